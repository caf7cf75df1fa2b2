"""Our tree distance against the two libraries that the official scorer uses, and its limits."""

import apted
import numpy as np
import pytest
import zss
from hypothesis import given
from hypothesis import strategies as st

from harness.core.errors import QuestionError
from harness.scoring import find_scorer
from harness.scoring.ocrbench.structures import Tree, edit_distance

LABELS = st.sampled_from([0, 0.1, 0.35, 1])
TREES = st.recursive(
    st.builds(zss.Node, LABELS), lambda inner: st.builds(zss.Node, LABELS, st.lists(inner, max_size=5)), max_leaves=25
)


class Costs(apted.Config):
    def rename(self, one, other):
        return abs(one.label - other.label)


def walk(node, depth=0):
    yield depth, node.label
    for child in node.children:
        yield from walk(child, depth + 1)


def distance(one, other):
    trees = Tree(list(walk(one))), Tree(list(walk(other)))
    return edit_distance(*trees, lambda rows, columns: np.abs(np.subtract.outer(rows, columns, dtype=float)))


def table(rows, cell="7"):
    return "<table>" + f"<tr>{f'<td>{cell}</td>' * 4}</tr>" * rows


def score(kind, prediction, gold):
    return find_scorer("ocrbench_v2").score(prediction, [gold], {"type": kind})


@given(TREES, TREES)
def test_the_distance_equals_both_libraries(one, other):
    ours = distance(one, other)
    assert ours == pytest.approx(apted.APTED(one, other, Costs()).compute_edit_distance())
    assert ours == pytest.approx(
        zss.distance(one, other, zss.Node.get_children, lambda _: 1, lambda _: 1, Costs().rename)
    )


def test_a_looping_table_gets_its_true_score():
    assert score("table parsing cn", table(1_600, "8"), table(20)) == pytest.approx(20 / 8_000)


def test_past_the_limit_a_runaway_is_charged_for_its_surplus_alone():
    assert score("table parsing cn", table(2_000, "8"), table(420)) == pytest.approx(420 / 2_000)
    assert score("document parsing en", "\n" * 49_997, "line\n" * 497) == pytest.approx(500 / 50_000)


def test_past_the_limit_trees_of_like_size_are_refused():
    with pytest.raises(QuestionError, match="5,001 nodes and a gold of 4,501 are too large"):
        score("table parsing cn", table(1_000), table(900))


def test_an_endlessly_nested_outline_is_refused():
    with pytest.raises(QuestionError, match="limit of 100 levels"):
        score("document parsing en", "".join(f"part{n}\n#part{n}\n" for n in range(200)), "text")
