"""`harness leaderboard`: the static site, from stored results."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", nargs="?", default="runs", metavar="DIR", help="where the result files are (default: runs)")
    add("--output_path", "-o", required=True, metavar="OUT", help="the site's folder; its entry is index.html")
    add("--samples", action="store_true", help="also publish questions, answers and images from --log_samples")


def main(arguments: argparse.Namespace) -> int:
    from harness.report import build_leaderboard

    print(build_leaderboard(arguments.folder, arguments.output_path, samples=arguments.samples))
    return 0
