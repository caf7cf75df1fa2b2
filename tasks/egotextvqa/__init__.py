"""EgoTextVQA's outdoor part."""
