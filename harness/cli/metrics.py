"""`harness metrics`: the metrics for confidences that were made elsewhere."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", metavar="FILE.csv", help="a table with the columns confidence, correct and optionally group and field"
    )
    parser.add_argument(
        "--threshold", type=float, required=True, metavar="X", help="answer when the confidence is at least X"
    )
    parser.add_argument("--json", action="store_true", help="print {metric: {value, low, high}}")


def main(arguments: argparse.Namespace) -> int:
    from harness.metrics import estimate
    from harness.report import read_confidences, render_metrics

    outcomes = read_confidences(arguments.file, arguments.threshold)
    print(render_metrics(estimate(outcomes), as_json=arguments.json))
    return 0
