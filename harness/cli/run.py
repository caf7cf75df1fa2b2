"""`harness run`."""

import argparse
from pathlib import Path

from harness.cli.method_options import add_method_arguments
from harness.cli.model_options import add_model_arguments
from harness.cli.options import JoinLists, add_selection_arguments, comma_list


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.argument_default = argparse.SUPPRESS  # so that --config fills whatever is not typed
    add_selection_arguments(parser)
    add_model_arguments(parser)
    add_method_arguments(parser)
    add = parser.add_argument
    add("--folds", type=int, metavar="K", help="rotate the splits so that every question is tested once")
    add("--cross", action="store_true", help="also test each task's fits on every other task")
    add(
        "--perturb",
        type=comma_list,
        nargs="+",
        action=JoinLists,
        metavar="P,…",
        help="also test on perturbed questions: all, or names from `harness ls perturbations`",
    )
    add("--export", type=Path, metavar="FILE", help="also write all that the run used as a bundle, which holds text")
    add("--bundle", type=Path, metavar="FILE", help="score methods on a bundle's answers, with no model or dataset")
    add("--output_path", "-o", type=Path, metavar="DIR", help="where results go (default: runs)")
    add("--log_samples", "-s", action="store_true", help="also write each question, reply, label and image")
    add("--config", "-C", type=Path, metavar="FILE", help="a YAML file of these settings; typed flags win")


def main(args: argparse.Namespace) -> int:
    from harness.core.errors import HarnessError
    from harness.core.progress import log
    from harness.evaluate import RunConfig, evaluate
    from harness.report import build_leaderboard, render

    flags = vars(args)
    config = RunConfig.from_flags(flags, flags.pop("config", None))
    run = evaluate(config)
    print(render(run.results))
    for skipped in run.skipped:
        print(f"Skipped {skipped.method} on {skipped.task}: {skipped.reason}")
    log.info("Results are in %s", config.output_path)
    try:
        log.info("Leaderboard: %s", build_leaderboard(config.output_path, config.output_path / "leaderboard"))
    except HarnessError as error:
        log.error("The leaderboard was not built: %s", error)
        return 3
    return 0 if run.complete else 3
