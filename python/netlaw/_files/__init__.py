"""Series, networks, laws and results as files."""
