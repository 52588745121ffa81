"""Obligations for lanes of one wave that program order does not order: in one store, or in two arms of a branch."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from barcheck.analysis.access_groups import get_loop_condition, list_nested_events
from barcheck.analysis.loop_summary import LoopSummary
from barcheck.encode.kernel import KernelEncoding
from barcheck.ir.source import SourceLocation
from barcheck.model import term_builder
from barcheck.model.kernel import (
    Access,
    BranchArm,
    CompletionQueue,
    CounterWait,
    Effect,
    Event,
    iterate_events,
)
from barcheck.model.lost_updates import find_update_sources
from barcheck.model.obligations import (
    AccessGroup,
    DynamicAccessGroup,
    NoConflictObligation,
    PropertyKind,
    get_same_wave_pairs,
)
from barcheck.model.substitution import Substitution
from barcheck.model.terms import FALSE, SymbolKind, Term, const, create_variable, get_symbol_mask
from barcheck.model.uniformity import UniformityLevel

type NestedAccess = tuple[Access, tuple[LoopSummary, ...]]


def _create_instance(accesses: Sequence[NestedAccess], loop_depth: int) -> DynamicAccessGroup:
    """The accesses in one iteration of their outermost `loop_depth` loops, and in any iteration of the others."""
    private_iterations = {
        loop.iteration: depth
        for _, loops in accesses
        for depth, loop in enumerate(loops[loop_depth:])
        if not loop.iteration.is_constant
    }
    guarded_accesses = [
        replace(access, guard=term_builder.all_of(get_loop_condition(loops[loop_depth:]), access.guard))
        for access, loops in accesses
    ]
    return DynamicAccessGroup(
        AccessGroup(
            tuple(guarded_accesses),
            CompletionQueue.DS,
            get_loop_condition(accesses[0][1][:loop_depth]),
            private_iterations,
        ),
        (),
    )


def _create_obligation(
    encoding: KernelEncoding, earlier: Sequence[DynamicAccessGroup], later: DynamicAccessGroup
) -> NoConflictObligation:
    wave_pairs = get_same_wave_pairs(encoding.kernel.launch.wave_count)
    return NoConflictObligation(
        PropertyKind.INTRA_WAVE_RACE,
        tuple(earlier),
        later,
        wave_pairs,
        frozenset(),
        encoding.threads,
        encoding.kernel.buffers,
    )


@dataclass(frozen=True, eq=False)
class StoreCollisionObligation:
    """The obligation that the lanes of one execution of a store share no offset, whatever their buffers and values.

    That is more than safety needs. Where it fails, `generate_exact_obligations` replaces it.
    """

    encoding: KernelEncoding
    access: Access
    loops: tuple[LoopSummary, ...]
    property_kind = PropertyKind.STORE_COLLISION

    @property
    def name(self) -> str:
        return f"the lanes of the store at line {self.location.line} share no byte"

    @property
    def location(self) -> SourceLocation:
        return self.access.location

    @property
    def key(self) -> Hashable:
        return self.layout

    @cached_property
    def layout(self) -> tuple[tuple[Term, Term, int], ...]:
        """Each span's guard, offset and size, without the uniform addends of the offset. Many stores share a layout."""
        offset, thread = self.access.byte_ranges[0].offset, self.encoding.threads.first
        addends, constant = term_builder.get_addends(offset)
        uniform_offset = term_builder.linear(
            [addend for addend in addends if not addend[1].symbol_mask & thread.symbol_mask], constant, offset.width
        )
        execution_condition = term_builder.all_of(get_loop_condition(self.loops), self.access.guard)
        return tuple(
            (
                term_builder.all_of(execution_condition, span.guard),
                term_builder.sub(span.offset, uniform_offset),
                span.size,
            )
            for span in self.access.byte_ranges
        )

    @cached_property
    def counterexample(self) -> Term:
        threads, byte = self.encoding.threads, create_variable("byte", SymbolKind.AUXILIARY, 32)
        first_covers_byte = term_builder.any_of(
            *[
                term_builder.all_of(guard, term_builder.ult(term_builder.sub(byte, offset), const(size, 32)))
                for guard, offset, size in self.layout
            ]
        )
        same_wave = term_builder.eq(threads.build_wave_id(threads.first), threads.build_wave_id(threads.second))
        second_covers_byte = Substitution({threads.first: threads.second})(first_covers_byte)
        return term_builder.all_of(
            same_wave,
            term_builder.not_(term_builder.eq(threads.first, threads.second)),
            first_covers_byte,
            second_covers_byte,
        )

    def generate_exact_obligations(self) -> Iterator[NoConflictObligation]:
        """The kernel must have been lifted with data."""
        yield from self._generate_update_obligations()
        if self.access.effect is Effect.WRITE:
            instance = _create_instance([(self.access, self.loops)], len(self.loops))
            yield EqualValuesObligation(**vars(_create_obligation(self.encoding, [instance], instance)), store=self)

    def _generate_update_obligations(self) -> Iterator[NoConflictObligation]:
        """Yields obligations that no lane stores to a byte that another read for its value: a lost update."""
        lifted_accesses = {
            event.access_id: event for event in iterate_events(self.encoding.kernel.body) if isinstance(event, Access)
        }
        store = lifted_accesses[self.access.access_id]
        if not (sources := find_update_sources(self.encoding.kernel, store)):
            return
        direct_sources = get_symbol_mask(term for span in store.byte_ranges for term in span.data)
        for read, loops, depth in self._generate_pending_reads():
            if symbols := lifted_accesses[read.access_id].loaded_symbol_mask & sources:
                # A value that a loop carries may have been read in any iteration.
                depth = depth if symbols & direct_sources else 0
                first, second = (
                    _create_instance([event], depth) for event in ((read, loops), (self.access, self.loops))
                )
                yield _create_obligation(self.encoding, [first], second)

    def _generate_pending_reads(self) -> Iterator[tuple[Access, tuple[LoopSummary, ...], int]]:
        """The accesses that may be in flight at the store, each with its loops and how many of those it shares."""
        all_events = list_nested_events(self.encoding.summarized_body)
        index = all_events.index((self.access, self.loops))
        earlier, later = all_events[:index][::-1], all_events[index + 1 :]
        depths = {
            event: sum(loop is store_loop for loop, store_loop in zip(loops, self.loops, strict=False))
            for event, loops in all_events
        }
        waits = (
            wait_index
            for wait_index, (event, loops) in enumerate(earlier)
            if depths[event] == len(loops) and self._is_wait_for_reads(event, len(loops))
        )
        end = next(waits, len(earlier))
        wait_depth = depths[earlier[end][0]] if end < len(earlier) else 0
        for event, loops in (*earlier[:end], *(entry for entry in later if depths[entry[0]] > wait_depth)):
            if isinstance(event, Access):
                yield event, loops, depths[event]

    def _is_wait_for_reads(self, event: Event, depth: int) -> bool:
        guard = (*self.loops, self.access)[depth].guard
        is_implied = set(term_builder.get_conjuncts(event.guard)) <= set(term_builder.get_conjuncts(guard))
        return isinstance(event, CounterWait) and CompletionQueue.DS in event.queues and is_implied


@dataclass(frozen=True, eq=False, kw_only=True)
class EqualValuesObligation(NoConflictObligation):
    """The lanes of `store` that share a byte put the same value in it."""

    store: StoreCollisionObligation


def generate_store_obligations(encoding: KernelEncoding) -> Iterator[StoreCollisionObligation]:
    for event, loops in list_nested_events(encoding.summarized_body) if encoding.kernel.launch.thread_count > 1 else ():
        if isinstance(event, Access) and event.is_lane_store and event.byte_ranges:
            yield StoreCollisionObligation(encoding, event, loops)


def generate_arm_obligations(encoding: KernelEncoding) -> Iterator[NoConflictObligation]:
    """Yields obligations that lanes in different arms of one execution of a branch do not conflict."""
    threads = encoding.threads
    branches: dict[object, dict[BranchArm, list[NestedAccess]]] = defaultdict(lambda: defaultdict(list))
    for event, loops in list_nested_events(encoding.summarized_body):
        for arm in event.arms if isinstance(event, Access) and event.byte_ranges else ():
            assert isinstance(event, Access)
            branches[arm.branch][arm].append((event, loops))
    as_second = Substitution({threads.first: threads.second})
    for arms in branches.values():
        earlier_arms: dict[BranchArm, Term] = {}
        earlier_bits = 0
        for arm, accesses in arms.items():
            guard = _get_arm_guard(accesses, arm.loop_depth)
            if not threads.may_split_waves(guard):
                continue
            candidates = earlier_arms.items() if earlier_bits & ~arm.predecessor_mask else ()
            alternatives = [
                _create_instance(arms[other], arm.loop_depth)
                for other, other_guard in candidates
                if arm.is_alternative_to(other) and term_builder.all_of(other_guard, as_second(guard)) is not FALSE
            ]
            for loop_arm in (other for other in arms if other.bit & arm.exited_loop_mask):
                # A `break` is an arm too. Lanes that take another exit may still be in the loop when it runs.
                is_divergent = any(
                    loop.uniformity_level is UniformityLevel.LANE
                    for _, loops in arms[loop_arm]
                    for loop in loops[arm.loop_depth :]
                )
                if is_divergent and term_builder.all_of(term_builder.not_(guard), as_second(guard)) is not FALSE:
                    in_loop_accesses = [
                        (replace(access, guard=term_builder.all_of(access.guard, term_builder.not_(guard))), loops)
                        for access, loops in arms[loop_arm]
                    ]
                    alternatives.append(_create_instance(in_loop_accesses, arm.loop_depth))
            earlier_arms[arm], earlier_bits = guard, earlier_bits | arm.bit
            later = _create_instance(accesses, arm.loop_depth) if alternatives else None
            if later and (
                conflicting := [earlier for earlier in alternatives if earlier.group.may_conflict(later.group)]
            ):
                yield _create_obligation(encoding, conflicting, later)


def _get_arm_guard(accesses: Sequence[NestedAccess], loop_depth: int) -> Term:
    """A condition that holds in every lane that runs one of the accesses."""
    return term_builder.any_of(*[(*loops, access)[loop_depth].guard for access, loops in accesses])
