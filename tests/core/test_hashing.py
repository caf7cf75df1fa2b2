import importlib
import sys

import pytest

import harness
from harness.core.hashing import code_hash
from harness.core.registry import import_file

PLUGIN = """
from harness import Method

FLOOR = 0.5
UNUSED = 1


def shift(value):
    return value + FLOOR


class Mine(Method):
    name = "mine"

    def score(self, answers):  # a comment
        return [shift(0.1)] * len(answers)


class Other(Mine):
    name = "other"


first = lambda said: said[:1]
"""


@pytest.fixture
def hash_of(tmp_path):
    def find(text, name="Mine"):
        (path := tmp_path / f"plugin{len(list(tmp_path.iterdir()))}.py").write_text(text)
        return code_hash(getattr(import_file(path), name))

    return find


@pytest.mark.parametrize(("old", "new"), [("0.1", "0.2"), ("value + FLOOR", "value - FLOOR"), ("0.5", "0.4")])
def test_an_edit_of_anything_that_a_class_uses_changes_its_hash(hash_of, old, new):
    for name in ("Mine", "Other"):
        assert hash_of(PLUGIN, name) != hash_of(PLUGIN.replace(old, new), name)


@pytest.mark.parametrize(("old", "new"), [("a comment", "another"), ("UNUSED = 1", "UNUSED = 2"), ('"other"', '"x"')])
def test_other_edits_do_not(hash_of, old, new):
    assert hash_of(PLUGIN) == hash_of(PLUGIN.replace(old, new))


def test_a_lambda(hash_of):
    assert hash_of(PLUGIN, "first") != hash_of(PLUGIN.replace("[:1]", "[:2]"), "first")


def test_a_helper_module_of_a_package_counts_even_if_imported_late(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (package := tmp_path / "hashed_plugin").mkdir()
    (package / "__init__.py").write_text("def score():\n    from ._helper import VALUE\n    return VALUE\n")
    hashes = set()
    for value in (1, 2):
        (package / "_helper.py").write_text(f"VALUE = {value}")
        hashes.add(code_hash(importlib.import_module("hashed_plugin").score))
        del sys.modules["hashed_plugin"]
    assert len(hashes) == 2


def test_code_with_no_file():
    assert len({code_hash(eval(f"lambda: {value}", {"__name__": "typed"})) for value in (1, 2, 1)}) == 2


def test_built_in_code_has_none():
    assert code_hash(harness.find_methods()["token_prob"]) is None
