"""SEED-Bench-2-Plus."""
