"""The one Gemini client, with its reply cache. google-genai is imported only when a call goes out."""

from harness.llm.call import Call
from harness.llm.choice import ROLES, GeminiChoice, Role
from harness.llm.gemini import Gemini

__all__ = ["ROLES", "Call", "Gemini", "GeminiChoice", "Role"]
