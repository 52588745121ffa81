"""Parses LLVM IR into ops of the llvm dialect, each at the location of its instruction, so that one lifter suffices."""
