"""`harness run`."""

import argparse
from pathlib import Path

from harness.cli.options import JoinLists, JoinSettings, add_selection_arguments, comma_list, key_values


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.argument_default = argparse.SUPPRESS  # so that --config fills whatever is not typed
    add_selection_arguments(parser)
    add = parser.add_argument
    add(
        "--methods",
        type=comma_list,
        nargs="+",
        action=JoinLists,
        metavar="M,…",
        help="names from `harness ls methods`, or all (the default)",
    )
    add("--model", "-M", help="hf (the default), vllm, openai, or a checkpoint's name or folder")
    add(
        "--model_args",
        "-a",
        type=key_values,
        action=JoinSettings,
        metavar="K=V,…",
        help="pretrained, revision, dtype, longest_edge, …",
    )
    add("--device", help="cpu, cuda, cuda:1, … (default: a GPU if there is one)")
    add(
        "--batch_size",
        "-b",
        metavar="N|auto",
        help="images decoded together; auto halves it when memory runs out",
    )
    add(
        "--sampler",
        choices=("vllm", "hf"),
        help="who draws the samples (default: vllm if it and a GPU are there)",
    )
    add("--workers", type=int, metavar="N", help="collect on Ray, with N copies of the model, one per GPU")
    add("--ray_address", metavar="ADDRESS", help="a running Ray cluster (default: start one on this machine)")
    add("--folds", type=int, metavar="K", help="rotate the splits so that every question is tested once")
    add("--output_path", "-o", type=Path, metavar="DIR", help="where results go (default: runs)")
    add("--log_samples", "-s", action="store_true", help="also write each question, reply and label")
    add("--config", "-C", type=Path, metavar="FILE", help="a YAML file of these settings; typed flags win")


def main(args: argparse.Namespace) -> int:
    from harness.core.progress import log
    from harness.evaluate import RunConfig, evaluate
    from harness.report import render

    flags = vars(args)
    config = RunConfig.from_flags(flags, flags.pop("config", None))
    run = evaluate(config)
    print(render(run.results))
    for skipped in run.skipped:
        print(f"Skipped {skipped.method} on {skipped.task}: {skipped.reason}")
    log.info("Results are in %s", config.output_path)
    return 0 if run.complete else 3
