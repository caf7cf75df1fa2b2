"""InfographicVQA."""
