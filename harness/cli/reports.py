"""The subcommands that read stored results."""

import json
from argparse import SUPPRESS, ArgumentParser
from dataclasses import asdict

from harness.cli import options

_CHOICES = {
    "methods": "only these methods, or rows by their whole names",
    "tasks": "only these tasks",
    "metrics": "names from `harness ls metrics`",
    "charts": "such as risk_coverage, reliability or learning_curve (default: all)",
}


def report(parser: ArgumentParser, argv: list[str]) -> int:
    _declare(parser, "methods", "tasks", "metrics")
    add, formats = parser.add_argument, ("table", "md", "csv", "latex", "json", "confidences")
    add("--format", choices=formats, default="table", help="default: table")
    add("--layout", choices=("metrics", "tasks"), default="metrics", help="what the columns are (default: metrics)")
    add("--label", default=SUPPRESS, help="of the LaTeX table (default: tab: and its title)")
    flags = vars(parser.parse_args(argv))

    from harness.report import load_results, render

    print(render(load_results(flags.pop("folder")), **flags))
    return 0


def compare(parser: ArgumentParser, argv: list[str]) -> int:
    parser.add_argument("a", metavar="A", help="a method, or a row by its whole name")
    parser.add_argument("b", metavar="B", help="another")
    _declare(parser, "tasks", "metrics")
    parser.add_argument("--json", action="store_true", help="print a JSON list of objects")
    flags = vars(parser.parse_args(argv))

    from harness.report import load_results, significance

    as_json = flags.pop("json")
    found = significance.compare(load_results(flags.pop("folder")), **flags)
    records = [asdict(own) | {"difference": own.difference._asdict()} for own in found]
    print(
        json.dumps(records, indent=2) if as_json else significance.describe_comparisons(found, flags["a"], flags["b"])
    )
    return 0


def plot(parser: ArgumentParser, argv: list[str]) -> int:
    _declare(parser, "methods", "tasks", "charts")
    parser.add_argument("--format", choices=("pdf", "svg", "png"), default="pdf", help="default: pdf")
    parser.add_argument("--output_path", "-o", default="figures", metavar="OUT", help="a folder (default: figures)")
    flags = vars(parser.parse_args(argv))

    from harness.report import load_results, plot

    print(*plot(load_results(flags.pop("folder")), **flags), sep="\n")
    return 0


def leaderboard(parser: ArgumentParser, argv: list[str]) -> int:
    _declare(parser)
    add = parser.add_argument
    add("--output_path", "-o", required=True, metavar="OUT", help="the site's folder; its entry is index.html")
    add("--samples", action="store_true", help="also publish questions, answers and images from --log_samples")
    args = parser.parse_args(argv)

    from harness.report import build_leaderboard

    print(build_leaderboard(args.folder, args.output_path, samples=args.samples, include_path=args.include_path))
    return 0


def _declare(parser: ArgumentParser, *choices: str) -> None:
    add = parser.add_argument
    add("folder", nargs="?", default="runs", metavar="DIR", help="where the result files are (default: runs)")
    for name in choices:
        flags = (f"--{name}", f"--{name[:-1]}")
        add(*flags, action="append", default=SUPPRESS, metavar="NAME,…", help=_CHOICES[name])
    options.add_include_path(parser)
