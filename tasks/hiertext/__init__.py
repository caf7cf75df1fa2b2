"""HierText, with questions written from its annotations."""
