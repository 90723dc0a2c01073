"""What every result can do, and the wiring that both verbs return."""
