"""The decision procedures, and the prover that tracks which obligations they have proved."""
