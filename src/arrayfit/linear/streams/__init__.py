"""Linear fits of rows that are seen once, a batch at a time."""
