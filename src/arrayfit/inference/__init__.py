"""Tests, intervals and their tables, on the host in float64. Nothing here knows a fit."""
