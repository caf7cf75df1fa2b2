"""The subcommands that read stored results."""

import json
from argparse import SUPPRESS, ArgumentParser
from dataclasses import asdict
from pathlib import Path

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
    add("--bundle", metavar="FILE", help="a bundle with no text, or a folder of them, that 'Repeat this' may name")
    args = parser.parse_args(argv)

    from harness.report import build_leaderboard

    given = {"samples": args.samples, "include_path": args.include_path}
    if args.bundle:
        from harness.evaluate.text_free.manifest import tables_in

        given["bundles"] = tables_in(args.bundle)
    print(build_leaderboard(args.folder, args.output_path, **given))
    return 0


def pack(parser: ArgumentParser, argv: list[str]) -> int:
    _declare(parser, "methods", "tasks", plugins=False)
    parser.add_argument("--output_path", "-o", required=True, type=Path, metavar="FILE", help="as NAME.results.xz")
    flags = vars(parser.parse_args(argv))

    from harness.report import load_results
    from harness.report.choosing import Chosen
    from harness.report.packing import write_pack

    folder, path = flags.pop("folder"), flags.pop("output_path")
    written = write_pack(results := Chosen.parse(flags, "pack").among(load_results(folder)), path)
    others = (
        f", and left out {count:,} that are copies or from older code" if (count := len(results) - len(written)) else ""
    )
    print(f"Wrote {len(written):,} results to {path}{others}")
    return 0


def verify(parser: ArgumentParser, argv: list[str]) -> int:
    _declare(parser, "methods", "tasks")
    about = "a bundle, as `harness run` takes it, or a folder of them (default: bundles)"
    parser.add_argument("--bundle", default="bundles", metavar="FILE", help=about)
    parser.add_argument("--strict", action="store_true", help="also fail if a result cannot be computed again")
    flags = vars(parser.parse_args(argv))

    from harness.evaluate import verifying
    from harness.report import load_results

    strict = flags.pop("strict")
    verdicts = verifying.verify(load_results(flags.pop("folder")), **flags)
    print(verifying.describe_verdicts(verdicts))
    return 0 if verifying.passes(verdicts, strict=strict) else 3


def _declare(parser: ArgumentParser, *choices: str, plugins: bool = True) -> None:
    add = parser.add_argument
    add("folder", nargs="?", default="runs", metavar="DIR", help="where the result files are (default: runs)")
    for name in choices:
        flags = (f"--{name}", f"--{name[:-1]}")
        add(*flags, action="append", default=SUPPRESS, metavar="NAME,…", help=_CHOICES[name])
    if plugins:
        options.add_include_path(parser)
