"""From a law and a network to a series."""
