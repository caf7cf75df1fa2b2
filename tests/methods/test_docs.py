import re
from pathlib import Path

import pytest

from harness.core.registry import find_methods

PAGE = (Path(__file__).parents[2] / "docs" / "methods.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("method", find_methods().values())
def test_each_method_is_listed_with_its_threshold_and_parameters(method):
    (row,) = re.findall(rf"^\| `{method.name}` \|.*", PAGE, re.MULTILINE)
    assert f"| {method.threshold or 'tuned'} |" in row
    assert [name for name in method().parameters() if f"`{name}" not in PAGE] == []
