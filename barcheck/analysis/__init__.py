"""Static analyses of the model: loop summaries, access groups and happens-before."""
