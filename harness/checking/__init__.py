"""Holds a method to the contract, on made-up evidence."""

from harness.checking.contract import Finding, check_method

__all__ = ["Finding", "check_method"]
