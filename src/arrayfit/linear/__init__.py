"""Linear fits: from the user's arrays to a `Fit`."""
