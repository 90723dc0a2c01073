"""From a series to its law, and to its network where none is given."""
