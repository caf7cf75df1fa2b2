import argparse
import json

import pytest

from harness.cli import Parser
from harness.cli.options import add_data_arguments, key_values
from harness.data import split_of


def test_json_lines(project, cli):
    project.fill(9)
    finished = cli("show", "-t", "notes", "--include-path", project.folder, "-L", 5, "--seed", 3, "--json")
    rows = [json.loads(line) for line in finished.out.splitlines()]
    assert (finished.status, len(rows)) == (0, 5)
    for row in rows:
        number = row["id"][1:]
        assert (row["media"], row["question"], row["answers"]) == (
            f"{number}.png",
            "Which code?",
            [f"K{number}"],
        )
        assert row["split"] == split_of(row["group"], 3)


def test_missing_and_broken_images_are_named_and_the_rest_is_shown(project, cli):
    project.fill(3, question="Which\x1b[2J code?")
    project.write_task("synthetic: true")
    (project.pages / "0.png").unlink()
    (project.pages / "1.png").write_text("not an image")
    finished = cli("show", "--tasks", project.path)
    assert finished.status == 3
    assert "notes (synthetic)  q2" in finished.out
    assert r"Which\x1b[2J code?" in finished.out
    for part in ("q0: 0.png: No such file", "q1: 1.png: not an image", "2 failed"):
        assert part in finished.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "--tasks"),
        (["-t", "sroei"], "did you mean 'sroie'"),
        (["-t", "sroie", "--data_dir", "absent"], "--data_dir absent is not a folder"),
        (["-t", "sroie", "--data_name", "mine"], "needs --data_dir"),
        (["-t", "sroie", "--limit", "0"], "a whole number from 1 up"),
        (["-t", "sroie", "--gen_kwargs", "temperature=1"], "always greedy"),
        (["-t", "sroie", "--gen_kwargs", "max_tokens=1"], "did you mean 'max_new_tokens'"),
        (["-t", "sroie", "--gen_kwargs", "until"], "expected key=value"),
    ],
)
def test_a_mistake_is_one_line(cli, arguments, message):
    finished = cli("show", *arguments)
    assert (finished.status, finished.out, finished.err.count("\n")) == (2, "", 1)
    assert message in finished.err


def test_only_typed_flags_are_set():
    parser = Parser()
    add_data_arguments(parser)
    assert vars(parser.parse_args(["-t", "a, b", "c", "--tasks", "a,d"])) == {"tasks": ["a", "b", "c", "d"]}


def test_key_values():
    assert key_values("a=1, b=x,y,c=p=q,") == {"a": "1", "b": "x,y", "c": "p=q"}
    with pytest.raises(argparse.ArgumentTypeError, match="twice"):
        key_values("a=1,a=2")
