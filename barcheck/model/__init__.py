"""The kernel model: terms, events, proof obligations and targets."""
