"""Backends: the only code that touches a model."""

from harness.models.base import Backend, ModelConfig
from harness.models.registry import find_backend, find_backends
from harness.models.requests import ImageRequests, Outcome, Request

__all__ = ["Backend", "ImageRequests", "ModelConfig", "Outcome", "Request", "find_backend", "find_backends"]
