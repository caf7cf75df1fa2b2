import re
from pathlib import Path

import numpy as np
import pytest

from harness.core.evidence import TokenLogprobs
from harness.core.registry import find_methods
from tests.methods.synthetic import given

PAGE = (Path(__file__).parents[2] / "docs" / "methods.md").read_text(encoding="utf-8")


def test_the_example_method_is_found_and_scores(tmp_path):
    (code,) = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    (tmp_path / "weakest_token.py").write_text(code, encoding="utf-8")
    method = find_methods([tmp_path])["weakest_token"]()
    assert method.confidences(given(TokenLogprobs(), [np.log([0.9, 0.2, 0.5])])) == pytest.approx([0.2])


@pytest.mark.parametrize("method", find_methods().values())
def test_each_method_is_listed_with_its_threshold_and_parameters(method):
    (row,) = re.findall(rf"^\| `{method.name}` \|.*", PAGE, re.MULTILINE)
    assert f"| {method.threshold or 'tuned'} |" in row
    assert [name for name in method().parameters() if f"`{name}" not in PAGE] == []
