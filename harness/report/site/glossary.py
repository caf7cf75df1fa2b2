"""A plain line on each metric and method."""

from functools import cache
from importlib.resources import files
from typing import Any

import yaml

from harness.core.result import Result
from harness.report.site.parts import Column


@cache
def read_data(name: str) -> Any:
    return yaml.safe_load((files(__package__) / "data" / f"{name}.yaml").read_text("utf-8"))


def metric_column(key: str) -> Column:
    metric = read_data("glossary")["metrics"][key]
    lower = metric.get("better") == "lower"
    order = "ascending" if lower else "descending"
    return Column(metric["label"] + ("\N{NO-BREAK SPACE}↓" if lower else ""), metric["line"], order)


def method_line(result: Result) -> str:
    """A method's line comes with its result. The bounds are the harness's own."""
    bounds = read_data("glossary")["bounds"] if result.role == "bound" else {}
    return result.description or bounds.get(result.identity.method) or ""
