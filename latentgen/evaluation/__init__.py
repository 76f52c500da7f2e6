"""Measures of how good, and how new, samples are."""
