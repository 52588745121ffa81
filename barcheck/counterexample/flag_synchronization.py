"""Recognises a race that a release/acquire flag may prevent. Flags are not modelled, so such a race is no witness."""

from collections.abc import Callable

from barcheck.interpreter.interpreter import AccessInstance, Race
from barcheck.model import term_builder
from barcheck.model.kernel import Access, Event, Fence, GlobalAccess, Kernel, Loop, SyncFlag, iterate_nested_events
from barcheck.model.terms import Term, collect_subterms
from barcheck.model.uniformity import ThreadPair
from barcheck.support.errors import InconclusiveError


def reject_flag_ordered_race(kernel: Kernel, race: Race) -> None:
    """Raises `InconclusiveError` if a release after one access may synchronise with an acquire before the other."""
    first, second = race.instances
    nested_events = list(iterate_nested_events(kernel.body))
    if first.wave == second.wave or not any(isinstance(event, GlobalAccess) for event, _ in nested_events):
        return
    threads = ThreadPair(kernel)
    for producer, consumer in ((first, second), (second, first)):
        after = _find_reachable_events(nested_events, producer, threads, 1)
        before = _find_reachable_events(nested_events, consumer, threads, -1)
        stores = _find_fenced_flags(after, lambda event: event.releases, lambda access: access.writes)
        loads = _find_fenced_flags(
            before, lambda event: event.acquires, lambda access: bool(access.flag and access.flag.is_observed)
        )
        for store, load in ((access, load) for access in stores for load in loads):
            if store.flag and load.flag and store.flag.is_in_lds == load.flag.is_in_lds:
                reason = (
                    f"the flag that line {store.location.line} releases and line {load.location.line} acquires "
                    "may order the "
                    f"accesses at lines {producer.access.location.line} and {consumer.access.location.line}, "
                    "and flags are not modelled"
                )
                raise InconclusiveError(reason, load.location.line, "order the accesses with a barrier")


def _find_reachable_events(
    nested_events: list[tuple[Event, tuple[Loop, ...]]], instance: AccessInstance, threads: ThreadPair, direction: int
) -> list[Event]:
    """The events that the wave of `instance` may run after it (`direction` is 1) or before it (-1), nearest first."""
    ordered = nested_events[::direction]
    index = next(
        index
        for index, (event, _) in enumerate(ordered)
        if isinstance(event, Access) and event.access_id == instance.access.access_id
    )
    outermost = ordered[index][1][:1]
    in_loop = [entry for entry in ordered if outermost and entry[1][:1] == outermost]
    return [
        event
        for event, loops in (*in_loop, *in_loop, *ordered[index + 1 :])
        if all(_may_run(entry, instance.wave, threads) for entry in (event, *loops))
    ]


def _may_run(event: Event, wave: int, threads: ThreadPair) -> bool:
    conjuncts = [
        term
        for term in term_builder.get_conjuncts(event.guard)
        if threads.is_thread_only(term) and not _has_cross_lane_op(term)
    ]
    return bool(threads.compute_wave_bounds(term_builder.all_of(*conjuncts))[1][wave])


def _has_cross_lane_op(term: Term) -> bool:
    return any(subterm.op.startswith("of_") for subterm in collect_subterms([term]))


def _find_fenced_flags(
    reachable: list[Event], has_ordering: Callable[[Fence | SyncFlag], bool], has_effect: Callable[[GlobalAccess], bool]
) -> list[GlobalAccess]:
    """The flags with the effect that have the ordering themselves, or come after a fence that has it."""
    flags, is_fenced = [], False
    for event in reachable:
        is_fenced |= isinstance(event, Fence) and has_ordering(event)
        if isinstance(event, GlobalAccess) and (flag := event.flag) and has_effect(event):
            is_synchronizing = flag.is_atomic or not flag.is_in_lds
            flags += [event] if is_synchronizing and (is_fenced or has_ordering(flag)) else []
    return flags
