"""A fitted method with a certified threshold, to put in front of new documents."""

from harness.gate.certifying import NotCertifiedError
from harness.gate.fitting import GateConfig, fit_gate
from harness.gate.gate import Decision, Gate

__all__ = ["Decision", "Gate", "GateConfig", "NotCertifiedError", "fit_gate"]
