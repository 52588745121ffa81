"""Proof obligations. An obligation holds if its `counterexample` formula is unsatisfiable."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property, reduce
from typing import NamedTuple, Protocol

from barcheck.ir.source import SourceLocation
from barcheck.model import term_builder
from barcheck.model.kernel import BUFFER_WIDTH, Access, Buffer, ByteRange, CompletionQueue, Effect
from barcheck.model.queries import CheckResult
from barcheck.model.substitution import Substitution
from barcheck.model.terms import FALSE, TRUE, SymbolKind, Term, const, create_variable
from barcheck.model.uniformity import ThreadPair


class PropertyKind(Enum):
    LOOP_SUMMARY = "summary"
    CANDIDATE_INVARIANT = "invariant"  # a failure only discards the candidate
    POISON_FLAG = "flag"
    BARRIER = "barrier"
    BOUNDS = "bounds"
    RACE = "race"
    INTRA_WAVE_RACE = "wave"  # lanes of one wave do not conflict unless program order separates them
    STORE_COLLISION = "collision"  # the lanes of one store share no byte
    VALUE_EQUALITY = "values"  # threads that agree on some bits of their ids have the same value
    ORDER_PRESERVATION = "order"  # two accesses that a rewrite would reorder do not overlap
    # If one of the following fails, the proof lists an assumption.
    EXIT_COMPLETION = "exit"
    COMPILER_WAIT = "compiler_wait"
    LANE_ORDER = "lanes"


@dataclass(frozen=True, eq=False)
class FormulaObligation:
    property_kind: PropertyKind
    name: str
    location: SourceLocation
    counterexample: Term

    @property
    def key(self) -> Hashable:
        return self.counterexample


@dataclass(frozen=True, eq=False)
class AccessGroup:
    """Accesses that a wave issues and completes as a unit with respect to barriers."""

    accesses: tuple[Access, ...]
    queue: CompletionQueue
    context: Term  # the lane is in this iteration of the synchronising loops that enclose the group
    inner_iterations: dict[Term, int]  # the iteration variables of loops inside the group, with their loop depths

    @cached_property
    def effect_ranges(self) -> frozenset[tuple[Effect, int, int]]:
        """Each effect of the group, with the inclusive range of buffer ids that it may apply to."""
        return frozenset(
            (access.effect, byte_range.buffer.lo, byte_range.buffer.hi)
            for access in self.accesses
            for byte_range in access.byte_ranges
        )

    def may_conflict(self, other: AccessGroup) -> bool:
        return any(
            effect.conflicts_with(other_effect) and lo <= other_hi and other_lo <= hi
            for effect, lo, hi in self.effect_ranges
            for other_effect, other_lo, other_hi in other.effect_ranges
        )

    @property
    def line_range_text(self) -> str:
        first, last = self.accesses[0].location.line, self.accesses[-1].location.line
        return f"line {first}" if first == last else f"lines {first} to {last}"


type IterationBindings = tuple[tuple[Term, Term], ...]


class DynamicAccessGroup(NamedTuple):
    """`group` in specific `iterations` of its enclosing loops."""

    group: AccessGroup
    iterations: IterationBindings


def build_buffer_size(buffer: Term, buffers: Sequence[Buffer]) -> Term:
    size = const(0, 32)
    for buffer_id in range(buffer.lo, min(buffer.hi + 1, len(buffers))):
        size = term_builder.ite(
            term_builder.eq(buffer, const(buffer_id, BUFFER_WIDTH)), const(buffers[buffer_id].size, 32), size
        )
    return size


def build_in_bounds_condition(byte_range: ByteRange, buffers: Sequence[Buffer]) -> Term:
    size, length = build_buffer_size(byte_range.buffer, buffers), const(min(byte_range.size, 1 << 31), 32)
    return term_builder.all_of(
        term_builder.not_(term_builder.ult(size, length)),
        term_builder.not_(term_builder.ult(term_builder.sub(size, length), byte_range.offset)),
    )


@dataclass(frozen=True, eq=False)
class BoundsObligation:
    """The `byte_ranges` of `group` are within the bounds of their buffers."""

    group: AccessGroup
    byte_ranges: tuple[tuple[Access, ByteRange], ...]
    buffers: Sequence[Buffer]
    property_kind = PropertyKind.BOUNDS

    @property
    def name(self) -> str:
        return f"the accesses at {self.group.line_range_text} stay in bounds"

    @property
    def location(self) -> SourceLocation:
        return self.byte_ranges[0][0].location

    @property
    def key(self) -> Hashable:
        return self

    @property
    def may_have_unknown_buffer(self) -> bool:
        return any(byte_range.buffer.hi >= len(self.buffers) for _, byte_range in self.byte_ranges)

    def build_out_of_bounds_condition(self, access: Access, byte_range: ByteRange) -> Term:
        return term_builder.all_of(
            access.guard, byte_range.guard, term_builder.not_(build_in_bounds_condition(byte_range, self.buffers))
        )

    @cached_property
    def counterexample(self) -> Term:
        return term_builder.all_of(
            self.group.context,
            term_builder.any_of(
                *[self.build_out_of_bounds_condition(access, byte_range) for access, byte_range in self.byte_ranges]
            ),
        )


class CandidateAccess(NamedTuple):
    """An access, and the `condition` under which it accesses the conflicting byte."""

    instance: DynamicAccessGroup
    access: Access
    condition: Term


@dataclass(frozen=True, eq=False)
class NoConflictObligation:
    """Under `path_condition`, no access of `earlier` by one thread conflicts with an access of `later` by another.

    Bit `i * wave_count + j` of `wave_pairs` allows the first thread to be in wave i and the second in wave j.
    """

    property_kind: PropertyKind
    earlier: tuple[DynamicAccessGroup, ...]
    later: DynamicAccessGroup
    wave_pairs: int
    path_condition: frozenset[Term]
    thread_pair: ThreadPair
    buffers: Sequence[Buffer]
    excludes_write_write: bool = False  # ignores write-write conflicts

    @property
    def name(self) -> str:
        earlier = ", ".join(dict.fromkeys(instance.group.line_range_text for instance in self.earlier))
        return f"the accesses at {earlier} do not conflict with those at {self.later.group.line_range_text}"

    @property
    def location(self) -> SourceLocation:
        return self.later.group.accesses[0].location

    @property
    def key(self) -> Hashable:
        return (
            self.property_kind,
            self.earlier,
            self.later,
            self.wave_pairs,
            self.path_condition,
            self.excludes_write_write,
        )

    def get_partner_masks(self) -> list[int]:
        """For each wave of the first thread, the bitmask of the waves of the second thread."""
        wave_count = self.thread_pair.launch.wave_count
        return [self.wave_pairs >> wave * wave_count & (1 << wave_count) - 1 for wave in range(wave_count)]

    @property
    def is_within_wave(self) -> bool:
        """Whether the two threads are different lanes of one wave."""
        return self.property_kind in (PropertyKind.LANE_ORDER, PropertyKind.INTRA_WAVE_RACE)

    @property
    def compares_writes(self) -> bool:
        """No fence can order two lanes of one store, so `PropertyKind.INTRA_WAVE_RACE` covers that case."""
        group = self.later.group
        is_one_store = not group.inner_iterations and sum(access.effect.writes for access in group.accesses) == 1
        return not (self.property_kind is PropertyKind.LANE_ORDER and self.earlier == (self.later,) and is_one_store)

    @cached_property
    def _conflict_address(self) -> tuple[Term, Term]:
        max_size = max(buffer.size for buffer in self.buffers)
        return (
            create_variable("buffer", SymbolKind.AUXILIARY, BUFFER_WIDTH, 0, len(self.buffers) - 1),
            create_variable("byte", SymbolKind.AUXILIARY, 32, 0, max(max_size - 1, 0)),
        )

    @cached_property
    def _stored_values(self) -> tuple[Term, Term]:
        return create_variable("first_value", SymbolKind.AUXILIARY, 8), create_variable(
            "second_value", SymbolKind.AUXILIARY, 8
        )

    @cached_property
    def candidate_accesses(self) -> tuple[list[CandidateAccess], list[CandidateAccess]]:
        """For each of the two threads, the accesses that may overlap the conflicting byte."""
        fresh_iterations = {
            iteration: create_variable("iteration", SymbolKind.ITERATION, 64, 0, iteration.hi)
            for iteration in self.later.group.inner_iterations
        }
        renaming = {self.thread_pair.first: self.thread_pair.second, **fresh_iterations}
        return (
            [
                candidate
                for instance in self.earlier
                for candidate in self._iterate_candidates(instance, {}, self._stored_values[0])
            ],
            list(self._iterate_candidates(self.later, renaming, self._stored_values[1])),
        )

    def _iterate_candidates(
        self, instance: DynamicAccessGroup, renaming: dict[Term, Term], stored_value: Term
    ) -> Iterator[CandidateAccess]:
        rewrite, (buffer, byte) = Substitution(dict(instance.iterations) | renaming), self._conflict_address
        for access in instance.group.accesses:
            cases = []
            for byte_range in (byte_range.substitute_terms(rewrite) for byte_range in access.byte_ranges):
                relative_offset = term_builder.sub(byte, byte_range.offset)
                overlaps = term_builder.all_of(
                    term_builder.eq(byte_range.buffer, buffer),
                    term_builder.ult(relative_offset, const(byte_range.size, 32)),
                )
                is_compared = (
                    access.effect is Effect.WRITE
                    and byte_range.data
                    and self.property_kind is not PropertyKind.LANE_ORDER
                )
                stores_value = (
                    term_builder.eq(stored_value, _extract_byte(byte_range, relative_offset)) if is_compared else TRUE
                )
                cases.append(
                    term_builder.all_of(
                        byte_range.guard, overlaps, build_in_bounds_condition(byte_range, self.buffers), stores_value
                    )
                )
            is_executed = term_builder.all_of(rewrite(instance.group.context), rewrite(access.guard))
            yield CandidateAccess(instance, access, term_builder.all_of(is_executed, term_builder.any_of(*cases)))

    @cached_property
    def counterexample(self) -> Term:
        def group_by_effect(candidates: Iterable[CandidateAccess]) -> dict[Effect, Term]:
            return {
                effect: term_builder.any_of(
                    *[candidate.condition for candidate in candidates if candidate.access.effect is effect]
                )
                for effect in Effect
            }

        first, second = map(group_by_effect, self.candidate_accesses)
        values_differ = (
            term_builder.not_(term_builder.eq(*self._stored_values))
            if self.compares_writes and not self.excludes_write_write
            else FALSE
        )
        conflicts = [
            term_builder.all_of(
                first[first_effect],
                second[second_effect],
                values_differ if first_effect is second_effect is Effect.WRITE else TRUE,
            )
            for first_effect in Effect
            for second_effect in Effect
            if first_effect.conflicts_with(second_effect)
        ]
        return term_builder.all_of(
            *self.path_condition,
            build_wave_pair_condition(self.thread_pair, self.wave_pairs),
            self._build_distinct_lanes_condition(),
            term_builder.any_of(*conflicts),
        )

    def _build_distinct_lanes_condition(self) -> Term:
        return (
            term_builder.not_(term_builder.eq(self.thread_pair.first, self.thread_pair.second))
            if self.is_within_wave
            else TRUE
        )


def get_same_wave_pairs(wave_count: int) -> int:
    """The `NoConflictObligation.wave_pairs` of two threads in the same wave."""
    return sum(1 << wave * (wave_count + 1) for wave in range(wave_count))


def build_wave_pair_condition(thread_pair: ThreadPair, wave_pairs: int) -> Term:
    """The condition that the two threads are in one of `wave_pairs`."""
    wave_count = thread_pair.launch.wave_count
    first, second = thread_pair.build_wave_id(thread_pair.first), thread_pair.build_wave_id(thread_pair.second)
    same_wave_pairs = get_same_wave_pairs(wave_count)
    if wave_pairs in (same_wave_pairs, (1 << wave_count * wave_count) - 1 ^ same_wave_pairs):
        return (
            term_builder.eq(first, second)
            if wave_pairs == same_wave_pairs
            else term_builder.not_(term_builder.eq(first, second))
        )
    rows = [const(wave_pairs >> wave * wave_count & (1 << wave_count) - 1, 32) for wave in range(wave_count)]
    row = reduce(
        lambda rest, wave: term_builder.ite(term_builder.eq(first, const(wave, 32)), rows[wave], rest),
        range(wave_count),
        rows[0],
    )
    return term_builder.resize(term_builder.lshr(row, second), 1)


def _extract_byte(byte_range: ByteRange, offset: Term) -> Term:
    length = sum(term.width for term in byte_range.data) // 8
    offset = term_builder.urem(offset, const(length, 32)) if length < byte_range.size else offset
    result, start = const(0, 8), 0
    for term in byte_range.data:
        term_offset = term_builder.add_const(offset, -start)
        byte = term_builder.resize(
            term_builder.lshr(term, term_builder.resize(term_builder.mul_const(term_offset, 8), term.width)), 8
        )
        result = term_builder.ite(term_builder.ult(term_offset, const(term.width // 8, 32)), byte, result)
        start += term.width // 8
    return result


class Obligation(Protocol):
    @property
    def property_kind(self) -> PropertyKind: ...
    @property
    def name(self) -> str: ...
    @property
    def location(self) -> SourceLocation: ...
    @property
    def counterexample(self) -> Term: ...
    @property
    def key(self) -> Hashable:
        """Equal for two obligations that state the same condition."""


# The interface through which an analysis calls the decision procedures.
type QueryChecker = Callable[[Obligation], CheckResult]
