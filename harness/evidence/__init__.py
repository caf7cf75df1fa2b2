"""What is needed, what is stored, and collecting the rest."""

from harness.evidence.adapters import adapter_for
from harness.evidence.collector import Collector, Evidence
from harness.evidence.distributed import OnRay
from harness.evidence.store import Store

__all__ = ["Collector", "Evidence", "OnRay", "Store", "adapter_for"]
