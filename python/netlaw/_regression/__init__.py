"""The regression and the selection rule that the verbs share."""
