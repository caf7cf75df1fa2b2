"""`harness report`: tables from stored results."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", nargs="?", default="runs", metavar="DIR", help="where the result files are (default: runs)"
    )
    parser.add_argument(
        "--format", choices=("table", "md", "csv", "latex", "json"), default="table", help="default: table"
    )


def main(arguments: argparse.Namespace) -> int:
    from harness.report import load_results, render

    print(render(load_results(arguments.folder), arguments.format))
    return 0
