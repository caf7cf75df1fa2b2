"""The command under a figure gives back the settings of its results."""

import shlex

import pytest
import yaml

from harness.cli import Parser
from harness.cli.options import add_run_arguments
from harness.evaluate import RunConfig
from harness.evaluate.config import methods_of
from harness.models.openai.arguments import OpenAIArguments
from harness.report.commands import command, repeat

MACHINE_SETTINGS = {
    "output_path",
    "cache_dir",
    "device",
    "batch_size",
    "log_samples",
    "workers",
    "ray_address",
    "export",
    "dry_run",
    "stored_only",
    "predict_only",
}
EVERY_SETTING = {
    "tasks": ["sroie", "my tasks/it's $HOME.yaml"],
    "data_dir": {"sroie": "./a folder"},
    "data_name": "mine",
    "limit": 40,
    "seed": -3,
    "group_by": "-company; echo",
    "gen_kwargs": {"max_new_tokens": 32, "until": ["\n", ","]},
    "scorer": "anls",
    "date_order": "mdy",
    "questions": "questions.json",
    "gemini": [],
    "gemini_model": "flash",
    "model": "hf",
    "model_args": {"pretrained": "acme/reader", "longest_edge": "512"},
    "sampler": "hf",
    "folds": 5,
    "seeds": [0, 2],
    "train_size": [0.5, 20],
    "own_splits": True,
    "confidences": {"mine": "my file.csv"},
    "cross": True,
    "perturb": ["blur", "noise"],
    "include_path": ["one", "two,three"],
    "methods": ["honestvqa", "svar"],
    "method_args": {"honestvqa": {"lambda_2": 1e-05, "width": 8}, "svar": {"layers": [2, 5]}},
}


def parsed(text):
    parser = Parser()
    add_run_arguments(parser)
    program, subcommand, *flags = shlex.split(text)
    assert (program, subcommand) == ("harness", "run")
    return RunConfig.from_flags(vars(parser.parse_args(flags)))


def meaning(config):
    return config.model_dump(exclude={"method_args"}), [each.method.model_dump() for each in methods_of(config)]


@pytest.mark.parametrize("changes", [{}, {"data_dir": "./a,b", "gemini": ["judge", "extract"]}])
def test_the_parser_gives_back_every_setting(changes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in EVERY_SETTING["include_path"]:
        (tmp_path / name).mkdir()
    config = EVERY_SETTING | changes
    assert config.keys() >= RunConfig.model_fields.keys() - MACHINE_SETTINGS - {"sweep", "bundle", "answers"}
    assert meaning(parsed(command(config))) == meaning(RunConfig.from_flags(config))


@pytest.mark.parametrize(
    "config",
    [
        {"tasks": ["a,b.csv"]},
        {"model_args": {"pretrained": "a,b=c"}},
        {"model_args": {"extra": {"rate": 1e-05}}},
        {"method_args": {"mine": {"prompt": "[it's] $x\n"}}},
        {"a_later_setting": 1},
    ],
)
def test_what_no_flag_carries_goes_by_config(config):
    printf, _, text, *rest = shlex.split(command(config))
    assert [printf, *rest] == ["printf", "|", "harness", "run", "--config", "/dev/stdin"]
    assert yaml.safe_load(text) == config


def test_a_servers_lists_and_objects_are_typed_as_it_reads_them():
    arguments = {"pretrained": "reader", "omit": ["seed", "stop"], "extra_body": {"top_k": 1, "rate": 1e-05}}
    typed = parsed(command({"model_args": arguments})).model_args
    assert OpenAIArguments.read(typed) == OpenAIArguments.read(arguments)


def test_the_commands_of_a_study_cover_its_results(results):
    configs = [*map(parsed, repeat(results))]
    assert len(configs) == 4  # two tasks, the cross between them, and the ablation
    for result in (each for each in results if each.role != "bound"):
        identity = result.identity
        assert any(
            set(config.tasks) == {identity.task, identity.fitted_on}
            and identity.perturbation in (None, *config.perturb)
            and any(
                (each.method.name, each.method.changed_parameters()) == (identity.method, identity.parameters)
                for each in methods_of(config)
            )
            for config in configs
        )
