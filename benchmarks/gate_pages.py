"""The share of the pages in each folder that a gate holds back before it asks the model, and that it turns.

python -m benchmarks.gate_pages GATE FOLDER… [--turn 90] [--enlarge 3] [--files N]

`--enlarge` also tints the paper, to stand for a colour scan at a higher resolution.
"""

import argparse
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from PIL import Image, ImageOps
from tabulate import tabulate

from harness import Gate
from harness.core.files import default_cache_dir
from harness.core.media import Media
from harness.evidence import Collector, Store
from harness.gate.inputs import find_documents
from harness.gate.pages import Turn, read_documents


@dataclass(frozen=True)
class Enlarged:
    factor: int

    def identity(self) -> dict[str, object]:
        return {"enlarged": self.factor}

    def apply(self, image: Image.Image, frame: int) -> Image.Image:
        return ImageOps.scale(ImageOps.colorize(image.convert("L"), "#202060", "#fff0d8"), self.factor)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gate", type=Path)
    parser.add_argument("folders", type=Path, nargs="+")
    for name in ("--turn", "--enlarge", "--files"):
        parser.add_argument(name, type=int)
    args = parser.parse_args()
    gate, rows = Gate.load(args.gate), []
    collector = Collector(gate.backends, Store(default_cache_dir()))
    for folder in args.folders:
        files = [*islice((own.media for own in find_documents([folder]) if isinstance(own.media, Media)), args.files)]
        for edit in filter(None, (args.enlarge and Enlarged(args.enlarge), args.turn and Turn(args.turn))):
            files = [media.with_edit(edit) for media in files]
        pages = [page for own in read_documents(collector, files).values() if not isinstance(own, str) for page in own]
        held = sum(bool(gate.record.familiarity.checked(page).cause) for page in pages)
        upright = sum((page.turned + (args.turn or 0)) % 360 == 0 for page in pages)
        rows.append([folder.name, len(pages), held, upright])
    print(tabulate(rows, ["Folder", "Pages", "Held back", "As they were before --turn"], "github"))


if __name__ == "__main__":
    main()
