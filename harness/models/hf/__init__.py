"""The transformers backend. Only `backend` and `families` import without torch."""
