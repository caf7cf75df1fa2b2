"""The transformers backend. Only `backend` imports without torch."""
