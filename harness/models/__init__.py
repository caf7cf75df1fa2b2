"""Backends: the only code that touches a model."""

from harness.models.base import Backend
from harness.models.catalog import find_backend, find_backends
from harness.models.choice import ModelConfig
from harness.models.requests import ImageRequests, Outcome, Request

__all__ = ["Backend", "ImageRequests", "ModelConfig", "Outcome", "Request", "find_backend", "find_backends"]
