"""SP-DocVQA."""
