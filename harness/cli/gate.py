"""`harness gate fit` and `harness gate apply`."""

import argparse
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from harness.cli.method_options import add_method_args
from harness.cli.model_options import add_model_arguments
from harness.cli.options import add_include_path, add_selection_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    steps = parser.add_subparsers(dest="step", required=True)
    fit = steps.add_parser("fit", help="Fit a method, and certify its threshold.", argument_default=argparse.SUPPRESS)
    add_selection_arguments(fit)
    add_model_arguments(fit)
    add_method_args(fit)
    add = fit.add_argument
    add("--max_error", type=rate, required=True, metavar="RATE", help="among accepted answers, as 0.05 or 5%%")
    add("--method", metavar="NAME", help="default: fused")
    add("--per_field", action="store_true", help="give each field its own threshold and its own guarantee")
    add("--blanks", choices=("absent", "unlabelled"), help="what an empty cell means (default: absent from the image)")
    add("--calibration_share", type=rate, metavar="SHARE", help="of the documents, from 0.4 (the default) to 0.8")
    add("--output_path", "-o", type=Path, metavar="DIR", help="where the gate goes (default: gate)")

    apply = steps.add_parser("apply", help="Answer on new documents, and accept or send for review.")
    apply.add_argument("gate", type=Path, help="the gate's folder")
    apply.add_argument("paths", nargs="+", metavar="PATH", help="images, folders, PDFs, or tables with an image column")
    apply.add_argument("--question", action="append", default=[], help="a field or question; repeatable (default: all)")
    apply.add_argument("--format", choices=("jsonl", "csv"), help="default: csv for a .csv file, else jsonl")
    apply.add_argument("--output_path", "-o", type=Path, metavar="FILE", help="write here, and resume what it holds")
    apply.add_argument("--separate_pages", action="store_true", help="each page of a file is a document of its own")
    add_include_path(apply)
    add_model_arguments(apply, one_process=True)


def rate(text: str) -> float:
    return float(text.removesuffix("%")) / 100 if text.endswith("%") else float(text)


def main(args: argparse.Namespace) -> int:
    flags = vars(args)
    return _fit(flags) if flags.pop("step") == "fit" else _apply(flags)


def _fit(flags: dict[str, Any]) -> int:
    from harness.gate import NotCertifiedError, fit_gate

    try:
        certificate = fit_gate(**flags)
    except NotCertifiedError as refusal:
        print(f"No gate was written: {refusal}.")
        return 4
    print(certificate.describe())
    return 3 if certificate.failures else 0


def _apply(flags: dict[str, Any]) -> int:
    from harness.core.progress import log, progress_bar
    from harness.gate import Gate, output

    own = ("gate", "paths", "question", "format", "output_path", "separate_pages")
    folder, paths, questions, format, path, separate_pages = (flags.pop(name) for name in own)
    format = format or ("csv" if path and path.suffix.lower() == ".csv" else "jsonl")
    counts: Counter[str] = Counter()
    with closing(Gate.load(folder, **flags)) as gate:
        file = path and output.DecisionFile(path.expanduser(), format, gate.identity(separate_pages=separate_pages))
        decisions = gate.apply(paths, questions, separate_pages=separate_pages, skip=file.has if file else None)
        with (
            file.open() if file else _stdout(output.header(format)) as stream,
            progress_bar("Answering", None, "answer") as bar,
        ):
            for decision in (output.as_written(each, format) for each in decisions):
                stream.write(output.encode(decision, format))
                stream.flush()
                counts["accepted" if decision.accepted else "failed" if decision.answer is None else "review"] += 1
                bar.update()
    log.info(
        "%d accepted, %d for review, and %d for review unanswered%s",
        *map(counts.__getitem__, ("accepted", "review", "failed")),
        f"; {file.skipped:,} more were in {path} already" if file and file.skipped else "",
    )
    if finding := gate.drift.finding():
        log.warning("%s", finding)
    return 3 if counts["failed"] else 0


@contextmanager
def _stdout(header: bytes) -> Iterator[BinaryIO]:
    """What was printed cannot be resumed, so an interruption must not advise the same command."""
    sys.stdout.buffer.write(header)
    try:
        yield sys.stdout.buffer
    except KeyboardInterrupt as interrupt:
        interrupt.add_note("the rows so far were printed, and only a run with --output_path FILE can be resumed")
        raise
