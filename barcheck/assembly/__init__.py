"""Analyses the assembly of a verified kernel: its statistics, and whether it has the waits that the proof requires."""
