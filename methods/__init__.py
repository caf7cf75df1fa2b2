"""Built-in abstention methods: one file per method or family, found without registration."""
