"""A fitted method with a certified threshold, to put in front of new documents."""

from harness.gate.apply import Gate
from harness.gate.audit import audit_gate
from harness.gate.certificate import NotCertifiedError
from harness.gate.decisions import Decision
from harness.gate.fit import GateConfig, fit_gate

__all__ = ["Decision", "Gate", "GateConfig", "NotCertifiedError", "audit_gate", "fit_gate"]
