"""Concrete values for a kernel's inputs and nondeterministic values."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from barcheck.model.evaluator import Values, create_values
from barcheck.model.terms import Symbol

# By width: the bit pattern of 1.0 and the number of fraction bits.
_FLOAT_ONE_BY_WIDTH = {16: (0x3C00, 10), 32: (0x3F80 << 16, 23), 64: (0x3FF << 52, 52)}


def hash_columns(columns: list[Values], salt: int) -> Values:
    """An elementwise hash of `columns` and `salt`."""
    hashes = np.full(1, salt % (1 << 64), np.uint64)
    for column in (*columns, create_values(1), create_values(2)):
        hashes = (hashes + column) * np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(32)
    return hashes


@dataclass(frozen=True)
class Inputs:
    """Arguments, workgroup ids, loaded values and undefined values, keyed by symbol and then by operand values.

    A value that is not in `assignments` is the minimum of its range or, for the symbols in `random_symbol_mask`,
    a pseudorandom function of the operands.
    """

    assignments: Mapping[Symbol, Mapping[tuple[int, ...], int]] = field(default_factory=dict)
    random_symbol_mask: int = 0
    seed: int = 0
    # For some randomized symbols: the minimum value and the size of the range.
    random_ranges: Mapping[Symbol, tuple[int, int]] = field(default_factory=dict)

    def get_scalar(self, symbol: Symbol) -> int:
        return self.assignments.get(symbol, {}).get((), symbol.lo)

    def get_values(self, symbol: Symbol, args: list[Values]) -> Values:
        args = list(np.broadcast_arrays(*args))
        result = np.full(args[0].shape if args else 1, symbol.lo, np.uint64)
        if symbol.bit & self.random_symbol_mask:
            result = self._generate_random_values(symbol, args, result)
        for operands, value in self.assignments.get(symbol, {}).items():
            if len(operands) == len(args):
                result[np.all([arg == operand for arg, operand in zip(args, operands, strict=True)], axis=0)] = value
        return result

    def _generate_random_values(self, symbol: Symbol, args: list[Values], defaults: Values) -> Values:
        """Interpreted as floats, the values are between 1 and 2, so that arithmetic keeps them distinct."""
        hashes = hash_columns([defaults, *args], self.seed << 20 | symbol.bit.bit_length())
        if symbol in self.random_ranges:
            minimum, count = self.random_ranges[symbol]
            return hashes % np.uint64(count) + np.uint64(minimum % (1 << 64)) & np.uint64((1 << symbol.width) - 1)
        base, random_bit_count = _FLOAT_ONE_BY_WIDTH.get(symbol.width, (0, symbol.width))
        return hashes >> np.uint64(64 - random_bit_count) | np.uint64(base)
