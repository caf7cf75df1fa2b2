"""Collecting on Ray Data. Ray is imported only once there is something to collect."""

from harness.evidence.distributed.backend import OnRay

__all__ = ["OnRay"]
