"""Errors, limits and graph algorithms that every package may use."""
