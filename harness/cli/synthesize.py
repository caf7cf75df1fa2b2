"""`harness synthesize`: a question file and its review page."""

import argparse
from collections import Counter
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("writing questions", argument_default=argparse.SUPPRESS).add_argument
    add("--tasks", "-t", metavar="TASK", help="hiertext (the default), or a task file that includes it")
    add("--data_dir", type=Path, metavar="DIR", help="annotated images in HierText's layout (default: its test set)")
    add("--data_name", metavar="NAME", help="what the question file calls them (default: their folder's name)")
    add("--limit", "-L", type=int, metavar="N", help="at most N questions, and N calls to Gemini")
    add("--seed", type=int, help="decides the questions and what a limit keeps (default: 0)")
    add(
        "--gemini",
        metavar="questions|none",
        help="whether Gemini writes them (default: only for the official set, if a key is set; else rules do)",
    )
    add("--gemini_model", metavar="NAME", help="the Gemini model")
    add("--cache_dir", type=Path, metavar="DIR", help="default: $HARNESS_CACHE, else in ~/.cache")
    add = parser.add_argument_group("output and review", argument_default=argparse.SUPPRESS).add_argument
    add("--output_path", "-o", type=Path, metavar="DIR", help="for questions.json and review.html (default: questions)")
    add(
        "--review",
        type=Path,
        nargs="+",
        action="extend",
        metavar="DECISIONS",
        help="read files that the review page saved into questions.json",
    )


def main(arguments: argparse.Namespace) -> int:
    from harness.core.progress import log
    from harness.synthesis import synthesize

    done = synthesize(**vars(arguments))
    counts = Counter(entry.review.decision if entry.review else None for entry in done.file.questions)
    log.info(
        "The file holds %d accepted, %d edited, %d rejected and %d unreviewed (%s) questions",
        counts["accept"], counts["edit"], counts["reject"], counts[None], done.file.writer.status,
    )  # fmt: skip
    log.info("To review them, open %s", done.page_path)
    print(done.questions_path)
    return 3 if done.failed else 0
