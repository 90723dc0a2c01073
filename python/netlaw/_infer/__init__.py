"""What the estimators share: the working form of a record, regression and selection."""
