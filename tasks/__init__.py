"""Built-in tasks: one YAML file each, with Python helpers beside it."""
