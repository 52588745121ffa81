"""Prints synchronisation ops, lowers barriers to ROCDL, and runs the LLVM tools."""
