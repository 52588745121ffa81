"""Parses IR text into ops with source locations."""
