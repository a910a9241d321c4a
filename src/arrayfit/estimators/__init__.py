"""The estimators. Each takes a `Problem` to a `Solution`."""
