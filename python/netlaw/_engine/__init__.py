"""From formulas to the tapes that the core runs."""
