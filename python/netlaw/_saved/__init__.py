"""Opens saved results of every format version."""
