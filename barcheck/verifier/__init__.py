"""The driver of `verify`: input files, scheduling, results and findings."""
