"""Hashes that are the same on every machine and in every process."""

import hashlib
import json


def digest(*parts: object) -> str:
    """SHA-256 of JSON-compatible values, whatever the order of their dictionaries' keys."""
    text = json.dumps(parts, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(text.encode()).hexdigest()


def derive_seed(*parts: object) -> int:
    """A 63-bit seed. Nearby inputs give unrelated streams."""
    return int(digest(*parts)[:16], 16) >> 1


def unit_hash(*parts: object) -> float:
    """A number spread evenly over [0, 1)."""
    return int(digest(*parts)[:13], 16) / 16**13
