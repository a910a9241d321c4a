"""The user's arrays: checking them, reading their values, and answering in their library."""
