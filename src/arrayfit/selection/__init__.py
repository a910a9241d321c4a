"""Choosing rows and models."""
