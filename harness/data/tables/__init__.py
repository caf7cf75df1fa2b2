"""A user's own table as a task, with no YAML. docs/own-data.md describes what is read."""
