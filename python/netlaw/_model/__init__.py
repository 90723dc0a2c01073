"""The nouns: formulas, laws, networks and series."""
