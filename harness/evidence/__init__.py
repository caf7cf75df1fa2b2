"""What is needed, what is stored, and collecting the rest."""

from harness.evidence.backends import Backends
from harness.evidence.collector import Collector
from harness.evidence.store import MemoryStore, Store

__all__ = ["Backends", "Collector", "MemoryStore", "Store"]
