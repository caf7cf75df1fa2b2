"""Backends: the only code that touches a model."""

from harness.models.base import Backend, Outcome, Request, Visit
from harness.models.catalog import find_backend
from harness.models.choice import ModelChoice

__all__ = ["Backend", "ModelChoice", "Outcome", "Request", "Visit", "find_backend"]
