"""One file with all that a run used, so that methods can be scored on the same answers with no model or data."""

from harness.evaluate.bundle.reading import open_bundle
from harness.evaluate.bundle.writing import exporting

__all__ = ["exporting", "open_bundle"]
