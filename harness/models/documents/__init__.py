"""Donut, UDOP and LayoutLMv3: models that answer questions about a page, and do not chat."""
