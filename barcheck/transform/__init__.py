"""Edits of synchronisation, each of which must pass `transform.validation`."""
