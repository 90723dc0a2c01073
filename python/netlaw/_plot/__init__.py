"""Pictures and pages, from plain arrays and tables."""
