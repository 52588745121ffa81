"""Periodicity analysis: finds a few values of an unbounded atom, such as an iteration index, that represent all."""

import math
from bisect import bisect_right
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from barcheck.model.substitution import substitute_term
from barcheck.model.terms import Term, collect_subterms, const, to_signed

_EXACT_BIT_COUNT = 1 << 10
_MAX_PERIOD = 1 << 16


class PeriodicPattern(NamedTuple):
    """A term has the same value at x and x + `period`, unless a breakpoint c has x < c <= x + `period`."""

    period: int = 1
    breakpoints: frozenset[int] = frozenset()

    def __or__(self, other: PeriodicPattern) -> PeriodicPattern:
        return PeriodicPattern(math.lcm(self.period, other.period), self.breakpoints | other.breakpoints)

    def shift_by(self, offset: int) -> PeriodicPattern:
        """Returns the pattern in x of a term that has this pattern in x + `offset`."""
        return PeriodicPattern(self.period, frozenset(point - offset for point in self.breakpoints))

    def count_representatives(self, atom: Term) -> int:
        return sum(map(len, self._list_ranges(atom)))

    def list_representatives(self, atom: Term) -> list[int]:
        return [value for values in self._list_ranges(atom) for value in values]

    def _list_ranges(self, atom: Term) -> list[range]:
        boundaries = [atom.lo, *sorted(point for point in self.breakpoints if atom.lo < point <= atom.hi), atom.hi + 1]
        return [range(start, min(start + self.period, end)) for start, end in pairwise(boundaries)]

    def get_representative(self, atom: Term, value: int) -> int:
        boundaries = [atom.lo, *sorted(point for point in self.breakpoints if atom.lo < point)]
        start = boundaries[bisect_right(boundaries, value) - 1]
        return start + (value - start) % self.period


class _Stride(NamedTuple):
    """Between the breakpoints of `pattern`, the term grows by `delta` each period, modulo 2 ** `bit_count`."""

    pattern: PeriodicPattern = PeriodicPattern()
    delta: int = 0
    bit_count: int = _EXACT_BIT_COUNT

    @property
    def is_periodic(self) -> bool:
        return self.bit_count == _EXACT_BIT_COUNT and not self.delta

    def scale_to_multiple(self, divisor: int) -> _Stride:
        """Returns the stride over the fewest periods that make `delta` a multiple of `divisor`."""
        factor = divisor // math.gcd(self.delta, divisor)
        return _Stride(
            PeriodicPattern(self.pattern.period * factor, self.pattern.breakpoints), self.delta * factor, self.bit_count
        )


_ZERO_STRIDE = _Stride()


class PeriodicityAnalysis:
    def __init__(self) -> None:
        self._strides: dict[Term, dict[Term, _Stride | None]] = {}

    def find_pattern(self, roots: Iterable[Term], atom: Term, max_count: int) -> PeriodicPattern | None:
        """Returns a pattern of `roots` in `atom` with at most `max_count` representatives. Other atoms are fixed."""
        pattern: PeriodicPattern | None = PeriodicPattern()
        for root in roots:
            stride = self._compute_stride(root, atom)
            pattern = pattern | stride.pattern if pattern and stride and stride.is_periodic else None
        if pattern and pattern.period <= _MAX_PERIOD and pattern.count_representatives(atom) <= max_count:
            return pattern
        return PeriodicPattern(atom.hi - atom.lo + 1) if atom.hi - atom.lo < max_count else None

    def _compute_stride(self, root: Term, atom: Term) -> _Stride | None:
        strides = self._strides.setdefault(atom, {atom: _Stride(delta=1)})
        if root not in strides:
            for term in collect_subterms((root,), strides, atom.data.bit):
                args = [strides.get(arg, _ZERO_STRIDE) for arg in term.args]
                arg_strides = [stride for stride in args if stride]
                strides[term] = (
                    _ZERO_STRIDE
                    if term.op == "symbol"
                    else _transfer_term(term, arg_strides, atom)
                    if arg_strides == args
                    else None
                )
        return strides.get(root, _ZERO_STRIDE)


def _transfer_term(term: Term, args: list[_Stride], atom: Term) -> _Stride | None:
    pattern = PeriodicPattern()
    for arg in args:
        pattern |= arg.pattern
    if pattern.period > _MAX_PERIOD:
        return None
    if all(arg.is_periodic for arg in args):
        return _Stride(pattern)
    if term.op == "sum":
        addends = list(zip(term.data[0], args, strict=True))
        delta = sum(factor * arg.delta * (pattern.period // arg.pattern.period) for factor, arg in addends)
        return _create_modular_stride(
            term, pattern, delta, min(arg.bit_count + (factor & -factor).bit_length() - 1 for factor, arg in addends)
        )
    if term.op == "resize":
        return _create_modular_stride(term, *args[0])
    if len(args) == 2 and term.args[1].is_constant and (constant := term.args[1].lo) + (term.op == "eq"):
        if term.op in ("eq", "ult"):
            return _transfer_comparison(term.args[0], args[0], atom, constant)
        return _transfer_division(term, args[0], constant)
    return None


def _create_modular_stride(term: Term, pattern: PeriodicPattern, delta: int, bit_count: int) -> _Stride:
    """A `delta` known modulo 2 ** `bit_count` is exact if the range of `term` admits no other value."""
    bit_count = min(bit_count, term.width)
    delta = to_signed(delta, bit_count)
    return _Stride(pattern, delta, _EXACT_BIT_COUNT if term.hi - term.lo + abs(delta) < 1 << bit_count else bit_count)


def _transfer_division(term: Term, stride: _Stride, constant: int) -> _Stride | None:
    divisor = 1 << constant.bit_length() if term.op == "and" else constant
    if term.op not in ("and", "urem", "udiv") or (
        stride.bit_count != _EXACT_BIT_COUNT and (1 << stride.bit_count) % divisor
    ):
        return None
    scaled = stride.scale_to_multiple(divisor)
    if term.op != "udiv":
        return _Stride(scaled.pattern)
    if stride.bit_count == _EXACT_BIT_COUNT:
        return _Stride(scaled.pattern, scaled.delta // divisor)
    remaining_bit_count = stride.bit_count - divisor.bit_length() + 1
    return (
        _create_modular_stride(term, scaled.pattern, scaled.delta // divisor, remaining_bit_count)
        if remaining_bit_count
        else None
    )


def _transfer_comparison(operand: Term, stride: _Stride, atom: Term, bound: int) -> _Stride | None:
    """An `operand` that is affine in `atom` crosses `bound` once."""
    if stride.pattern != PeriodicPattern() or stride.bit_count != _EXACT_BIT_COUNT:
        return None
    start = substitute_term(operand, {atom: const(atom.lo, atom.width)})
    if not start.is_constant:
        return None
    crossing = atom.lo + (bound - start.lo) // stride.delta
    return _Stride(PeriodicPattern(1, frozenset({crossing, crossing + 1})))
