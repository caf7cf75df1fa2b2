"""Signs, labels and tickets that the project draws itself."""
