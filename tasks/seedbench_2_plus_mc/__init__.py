"""SEED-Bench-2-Plus with its options."""
