"""A fitted method with a certified threshold, to put in front of new documents."""

from harness.gate.apply import Decision, Gate
from harness.gate.certificate import NotCertifiedError
from harness.gate.fit import GateConfig, fit_gate

__all__ = ["Decision", "Gate", "GateConfig", "NotCertifiedError", "fit_gate"]
