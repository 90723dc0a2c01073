"""Files, as plain arrays and tables."""
