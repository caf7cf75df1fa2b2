import pytest

from harness.core.errors import HarnessError
from harness.report import rank, render
from harness.report.comparing import overalls
from tests.report.results import made, make_result, make_run


def places(rows):
    return [(row.name, row.rank, row.tie) for row in rows]


def test_controls_are_ranked_but_bounds_and_own_answers_are_not():
    (ranking,) = rank(make_run())
    assert places(ranking.contenders) == [
        ("ensemble_attention", 1, True),
        ("token_prob", 2, True),
        ("question_only", 3, False),
    ]
    assert places(ranking.own_answers) == [("prompt_abstain", None, None)]
    assert places(ranking.bounds) == [(name, None, None) for name in ("always_abstain", "always_answer", "oracle")]
    assert (ranking.n, ranking.groups, ranking.failures) == (80, 40, 1)
    assert ranking.contenders[1].gap.value == pytest.approx(-1 / 80)


def test_order_and_copies_make_no_difference():
    run = make_run()
    assert rank(run[::-1] + run) == rank(run)


def test_equal_scores_share_a_rank():
    (ranking,) = rank([make_result("c", [1, 2]), make_result("a", [3]), make_result("b", [5])])
    assert [row.rank for row in ranking.contenders] == [1, 1, 3]


def test_a_lead_within_one_group_is_a_tie_and_a_lead_across_groups_is_not():
    results = [
        make_result("best", group_size=8),
        make_result("bunched", range(8), group_size=8),
        make_result("spread", range(0, 64, 8), group_size=8),
    ]
    assert {row.name: row.tie for row in rank(results)[0].contenders} == {
        "best": True,
        "bunched": True,
        "spread": False,
    }


@pytest.mark.parametrize(
    ("change", "told"),
    [
        ({"model": "other"}, "other"),
        (
            {"model_settings": {"dtype": "float32", "image": {"longest_edge": 512}}},
            "(image.longest_edge=512)",
        ),
        ({"task": "tickets"}, "tickets"),
        ({"task_settings": {"scorer": "anls"}}, "(task.scorer=anls)"),
        ({"fitted_on": "tickets"}, "fitted on tickets"),
        ({"perturbation": "blur"}, "perturbed by blur"),
        ({"folds": 5}, "5 folds"),
        ({"group_by": "shop"}, "grouped by shop"),
        ({"seed": 7}, "seed 7"),
        ({"limit": 400}, "limit 400"),
        ({"answers": "b" * 64}, "(answers=bbbbbbbb)"),
        ({"synthetic": True}, "(synthetic)"),
    ],
)
def test_other_conditions_get_a_table_whose_title_says_so(change, told):
    rankings = rank([make_result("usual"), make_result("changed", **change)])
    assert {each.contenders[0].name: told in each.title for each in rankings} == {
        "usual": False,
        "changed": True,
    }


def test_namesakes_show_the_parameters_that_differ():
    results = [
        make_result("probe", parameters={"depth": 4, "rate": 0.1}),
        make_result("probe", [1], parameters={"depth": 2, "rate": 0.1}),
        make_result("probe", [1, 2], parameters={"depth": 2, "rate": 0.1}),
        make_result("other", [1, 2, 3], parameters={"depth": 2}),
    ]
    names = [row.name for row in rank(results)[0].contenders]
    assert names == ["probe (depth=4)", "probe (depth=2)", "probe (depth=2) #2", "other"]


@pytest.mark.parametrize(
    ("right", "wrong", "group_size", "reason"),
    [
        (0, 0, 1, "too small"),
        (15, 14, 1, "too small"),
        (15, 15, 3, None),
        (18, 18, 4, "too small"),
        (36, 4, 1, "nearly all right (4 of 40 wrong; ranking needs 5)"),
        (35, 5, 1, None),
        (9, 191, 1, "nearly all wrong (9 of 200 right; ranking needs 10)"),
        (10, 190, 1, None),
        (971, 29, 10, "nearly all right"),
        (970, 30, 10, None),
    ],
)
def test_a_split_that_cannot_rank_gives_no_ranks(right, wrong, group_size, reason):
    split = {"labels": [1] * right + [0] * wrong, "group_size": group_size}
    (ranking,) = rank([make_result("b", **split), make_result("a", [0], **split)])
    if reason:
        assert reason in ranking.unranked_because
        assert places(ranking.contenders) == [("a", None, None), ("b", None, None)]
    else:
        assert ranking.unranked_because is None
        assert [(row.name, row.rank) for row in ranking.contenders] == [("b", 1), ("a", 2)]


def test_one_fingerprint_over_different_questions_is_an_error():
    with pytest.raises(HarnessError, match="'a' and 'b' claim the same answers"):
        rank([make_result("a"), make_result("b", group_size=4)])


@pytest.mark.parametrize("code", [{"version": 2, "hash": "old"}, {"hash": "new"}])
def test_an_edited_plugin_is_not_ranked_with_its_earlier_sweep(code):
    def setting(depth, **when):
        return make_result(
            "mine", parameters={"depth": depth}, config={"method_args": {"mine": {"depth": depth}}}, **when
        )

    results = [*(setting(depth, **made(1, hash="old")) for depth in (1, 2)), setting(1, **made(2, **code))]
    results.append(make_result("other", [1], **made(1)))
    (ranking,) = rank(results)
    assert [(row.name, row.result.created.day) for row in ranking.rows] == [("mine (depth=1)", 2), ("other", 1)]
    assert rank(results[::-1]) == [ranking]
    assert "mine (depth=2) [version 1, code old]" in " ".join(render(results).partition("Set aside")[2].split())


def test_a_repeat_counts_once_and_never_for_a_run_with_fewer_failures():
    complete = [make_result("a", failures=[], **made(day)) for day in (1, 2)]
    (ranking,) = rank([*complete, make_result("a", **made(3))])
    assert [row.result for row in ranking.rows] == complete[1:]


def counted(*tables):
    """The table of `signs` that Overall takes, beside one of another task."""
    other = make_result("a", task="forms", fitted_on="forms", code=tables[0].code)
    (overall,) = overalls(rank([*tables, other]))
    assert "passed over" in overall.notes[0]
    return overall.rankings[1].first


def test_overall_takes_the_newest_table_even_if_it_is_smaller():
    old, corrected = make_result("a", **made(1)), make_result("a", labels=(1, 0) * 35, examples="new", **made(2))
    assert counted(old, make_result("b", **made(1)), corrected) == corrected
    assert ["made=2026-03-02 09:30:00" in each.title for each in rank([old, corrected])] == [False, True]


def test_overall_takes_a_complete_table_before_a_newer_partial_one():
    complete = make_result("a", failures=[], **made(1))
    assert counted(complete, make_result("a", labels=(1, 0) * 39, answers="fewer", **made(2))) == complete


def test_a_repeat_with_other_answers_replaces_a_table_only_if_it_has_as_many_methods():
    first = [make_result(name, **made(1)) for name in "ab"]
    again = [make_result(name, answers="rounded otherwise", **made(2)) for name in "ac"]
    assert counted(*first, again[0]) in first
    assert counted(*first, *again) in again


def test_of_tables_with_no_date_overall_takes_the_one_that_tests_more():
    folded = make_result("a", labels=(1, 0) * 60, folds=5)
    assert counted(make_result("a", seed=1), make_result("b", seed=1), folded) == folded


def test_overall_keeps_the_main_table_after_a_side_study_on_one_task():
    main = make_result("a", **made(1))
    assert counted(main, make_result("b", folds=5, **made(2))) == main


def test_overall_never_averages_two_codes_of_a_method():
    forms = {"task": "forms", "fitted_on": "forms"}
    results = [make_result(name, **made(1), **task) for name in ("kept", "mine") for task in ({}, forms)]
    (overall,) = overalls(rank([*results, make_result("mine", **made(2, hash="edited"))]))
    assert list(overall.scores) == ["kept"]
    assert "mine [version 1]" in overall.notes[0]
