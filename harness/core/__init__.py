"""The records, contracts and helpers that every other package shares. Nothing here imports torch."""
