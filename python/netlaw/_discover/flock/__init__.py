"""From positions alone to a law of second order."""
