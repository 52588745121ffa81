"""Translation validation: an edited kernel is safe and preserves every ordering of the original."""
