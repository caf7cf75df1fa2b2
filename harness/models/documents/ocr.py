"""Words and boxes from Tesseract, for images whose dataset has none."""

import json
from contextlib import suppress
from pathlib import Path

from harness.core.errors import HarnessError, QuestionError, one_line, require_extra
from harness.core.example import Box, Word
from harness.core.files import write_atomic
from harness.core.hashing import digest
from harness.core.media import Media, load_image


class Tesseract:
    """It need not be installed until an image is read."""

    def __init__(self, language: str, cache_dir: Path) -> None:
        require_extra("documents", "a model that reads OCR words", "pytesseract")
        self.language, self.version = language, _installed_version()
        self.folder: Path | None = cache_dir / "ocr"
        """Where the words are kept, so that later rounds and runs read no image twice. With `None`, nothing is."""
        self._latest: dict[Media, tuple[Word, ...]] = {}

    def words(self, media: Media) -> tuple[Word, ...]:
        """In reading order."""
        if self.folder is None:
            self._latest = self._latest if media in self._latest else {media: self._read(media)}
            return self._latest[media]
        memo = self.folder / f"{digest(media.identity(), self.language, self.version)}.json"
        with suppress(FileNotFoundError, ValueError, TypeError):  # a damaged file is written anew
            return tuple(Word(text, Box(*box)) for text, box in json.loads(memo.read_bytes()))
        words = self._read(media)
        write_atomic(memo, json.dumps(words).encode())
        return words

    def _check(self, media: Media) -> None:
        import pytesseract

        if (version := _installed_version()) is None:
            raise HarnessError(
                f"{media.name} comes without OCR words, and Tesseract is not installed; install it "
                "(apt install tesseract-ocr, or brew install tesseract), or give the task doc_to_words"
            )
        if version != self.version:
            raise HarnessError(
                f"Tesseract is {version} here, and was {self.version or 'missing'} where the run began; "
                "install the same version on every machine"
            )
        # Of several languages, Tesseract would skip a missing one.
        if missing := sorted(set(self.language.split("+")) - set(pytesseract.get_languages())):
            raise HarnessError(
                f"Tesseract lacks the language {missing[0]!r}; install it, or change --model_args ocr_language"
            )

    def _read(self, media: Media) -> tuple[Word, ...]:
        import pytesseract

        self._check(media)
        image = load_image(media)
        try:
            table = pytesseract.image_to_data(image, self.language, output_type=pytesseract.Output.DICT)
        except pytesseract.TesseractError as error:
            raise QuestionError(f"{media.name}: Tesseract failed: {one_line(error):.200}") from error
        rows = zip(*(table.get(column, ()) for column in ("text", "left", "top", "width", "height")), strict=True)
        return tuple(
            Word(text.strip(), Box(x / image.width, y / image.height, (x + w) / image.width, (y + h) / image.height))
            for text, x, y, w, h in rows
            if text.strip()
        )


def _installed_version() -> str | None:
    import pytesseract

    try:
        return str(pytesseract.get_tesseract_version())
    except pytesseract.TesseractNotFoundError:
        return None
