"""OCRBench v2."""
