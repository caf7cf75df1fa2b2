"""A bundle that holds no image and no text, for data that may not be passed on.

It is a zip file of `manifest.json`, and `evidence/TABLE/KEY` for each kind of evidence that a table has.
"""
