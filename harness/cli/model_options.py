"""The flags that choose a model and say how to run it."""

import argparse

from harness.cli.options import JoinSettings, key_values


def add_model_arguments(parser: argparse.ArgumentParser, *, one_process: bool = False) -> None:
    add = parser.add_argument_group("model", argument_default=argparse.SUPPRESS).add_argument
    add("--model", "-M", help="hf (the default), vllm, openai, donut, udop, layoutlmv3, or a checkpoint")
    add(
        "--model_args",
        "-a",
        type=key_values,
        action=JoinSettings,
        metavar="K=V,…",
        help="pretrained, revision, dtype, longest_edge, …",
    )
    add("--device", help="cpu, cuda, cuda:1, … (default: a GPU if there is one)")
    add("--batch_size", "-b", metavar="N|auto", help="images decoded together; auto halves it when memory runs out")
    if one_process:
        return
    add("--sampler", choices=("vllm", "hf"), help="who draws the samples (default: vllm if it and a GPU are there)")
    add("--workers", type=int, metavar="N", help="collect on Ray, with N copies of the model, one per GPU")
    add("--ray_address", metavar="ADDRESS", help="a running Ray cluster (default: start one on this machine)")
