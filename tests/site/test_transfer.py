"""The cross-dataset matrix, and its mean over unseen tasks."""

from dataclasses import replace

import pytest

from harness.report import rank, render
from harness.report.comparing import matrices
from tests.site.studies import Table

SIGNS = Table("signs")
FORMS, CHARTS = Table("forms", source="signs"), Table("charts", source="signs")


def means(results):
    (matrix,) = matrices(rank(results))
    (source,) = matrix.sources
    return {line.name: line.mean("a_acc", source.averaged) for line in source.lines}


def a_acc(table):
    return table.result("probe").metrics["a_acc"].value


def test_the_mean_is_over_the_real_unseen_tasks():
    drawn, empty = Table("drawn", source="signs", synthetic=True), Table("empty", source="signs", questions=0)
    results = [table.result("probe") for table in (SIGNS, FORMS, CHARTS, drawn, empty)] + [FORMS.result("shirker")]
    assert means(results) == {"probe": pytest.approx((a_acc(FORMS) + a_acc(CHARTS)) / 2), "shirker": None}
    assert "drawn (synthetic)" in render(results).partition("Transfer between tasks")[2]


def test_models_and_protocols_are_never_mixed():
    tables = [FORMS, replace(CHARTS, model="other"), replace(CHARTS, folds=3), replace(SIGNS, perturbation="blur")]
    found = matrices(rank(table.result("probe") for table in tables))
    assert sorted(source.targets for each in found for source in each.sources) == [["charts"], ["charts"], ["forms"]]
    assert len({each.title for each in found}) == 3


def test_the_diagonal_needs_the_examples_that_were_fitted_on():
    in_domain = SIGNS.result("probe")
    other = in_domain.model_copy(
        update={"fingerprints": in_domain.fingerprints.model_copy(update={"examples": "other"})}
    )
    for result, targets in ((in_domain, ["forms", "signs"]), (other, ["forms"])):
        assert matrices(rank([result, FORMS.result("probe")]))[0].sources[0].targets == targets


@pytest.mark.parametrize("format", ["table", "md", "latex"])
def test_reports_end_with_the_matrix(format):
    assert "Transfer between tasks" not in render([SIGNS.result("probe")], format)
    text = render([table.result("probe") for table in (SIGNS, FORMS, CHARTS)], format)
    (row,) = (line for line in text.partition("Transfer between tasks")[2].splitlines() if "probe" in line)
    charts, forms, in_domain = map(a_acc, (CHARTS, FORMS, SIGNS))
    expected = [f"{charts:.3f}", f"{forms:.3f}", f"({in_domain:.3f})", f"{(charts + forms) / 2:.3f}"]
    assert [word for word in row.split() if word not in "|&"][2:6] == expected
