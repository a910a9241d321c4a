"""A finished fit: its numbers, predictions, intervals, summaries and tests."""
