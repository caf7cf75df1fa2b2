import subprocess
import sys
from pathlib import Path

import pytest

from harness.core.errors import HarnessError
from harness.llm import ROLES, GeminiChoice


def roles(public, **values):
    choice = GeminiChoice.parse(values, "flags")
    return {role for role in ROLES if choice.gemini_for(role, public=public, cache_dir=Path("unused"))}


@pytest.mark.parametrize("variable", ["GEMINI_API_KEY", "GOOGLE_API_KEY"])
def test_a_key_alone_sends_public_data_and_nothing_else(monkeypatch, variable):
    monkeypatch.setenv(variable, " ")
    assert roles(public=True) == set()
    monkeypatch.setenv(variable, "a-dummy-key")
    assert roles(public=True) == set(ROLES)
    assert roles(public=False) == roles(public=False, gemini_model="gemini-4-neon") == set()


@pytest.mark.parametrize("public", [True, False])
@pytest.mark.parametrize(
    ("named", "expected"),
    [("judge", {"judge"}), ("Judge, extract", {"judge", "extract"}), (["all"], ROLES), ("none", ()), ([], ())],
)
def test_named_roles_hold_whatever_the_data(monkeypatch, public, named, expected):
    monkeypatch.setenv("GEMINI_API_KEY", "a-dummy-key")
    assert roles(public, gemini=named) == set(expected)


@pytest.mark.parametrize("named", ["juge", "none,judge", "", False, 3])
def test_unclear_roles_are_refused(named):
    with pytest.raises(HarnessError, match="expected all, none, or some of questions, extract, judge"):
        roles(True, gemini=named)


def test_the_model_is_a_plain_name():
    assert GeminiChoice(gemini_model="models/gemini-4-neon").gemini_model == "gemini-4-neon"
    with pytest.raises(HarnessError, match="expected a name such as"):
        roles(True, gemini_model="Gemini Flash")


def test_choosing_does_not_import_the_sdk():
    code = "import sys, harness.llm, harness.scoring; sys.exit('google.genai' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2]).returncode == 0
