"""Compare the ways of knowing when a vision-language model has misread."""
