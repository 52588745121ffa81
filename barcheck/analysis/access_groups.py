"""Groups the accesses between synchronization events, so that an obligation covers a pair of groups."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from barcheck.analysis.loop_summary import LoopSummary
from barcheck.model import term_builder
from barcheck.model.kernel import Access, CompletionQueue, Event, GlobalAccess, GlobalFence, PoisonFlagCheck
from barcheck.model.obligations import AccessGroup
from barcheck.model.terms import TRUE, Term


@dataclass(frozen=True, eq=False)
class AccessGroupEvent(Event):
    """The position of `group` in the program. An asynchronous copy is its own group, and `guard` is its guard."""

    group: AccessGroup


def _has_synchronization(loop: LoopSummary) -> bool:
    return any(
        _has_synchronization(event) if isinstance(event, LoopSummary) else not _is_non_synchronizing(event)
        for event in loop.body
    )


def _is_non_synchronizing(event: Event) -> bool:
    return isinstance(event, (PoisonFlagCheck, GlobalAccess, GlobalFence)) or (
        isinstance(event, Access) and event.queue is CompletionQueue.DS
    )


def _flatten_loop(
    loop: LoopSummary, outer_condition: Term, depth: int, private_iterations: dict[Term, int]
) -> list[Access]:
    """Returns the accesses of `loop`, which has no synchronization, each guarded by the loop's condition."""
    condition, accesses = term_builder.all_of(outer_condition, loop.guard, loop.reach_condition), []
    if not loop.iteration.is_constant:
        private_iterations[loop.iteration] = depth
    for event in loop.body:
        if isinstance(event, LoopSummary):
            accesses += _flatten_loop(event, condition, depth + 1, private_iterations)
        elif isinstance(event, Access):
            accesses.append(replace(event, guard=term_builder.all_of(condition, event.guard)))
    return accesses


def group_accesses(
    body: tuple[Event, ...], group_cache: dict[object, AccessGroup], context: Term = TRUE
) -> tuple[Event, ...]:
    """Returns `body` with `AccessGroupEvent`s instead of accesses, and only the loops that synchronize.

    A group in `group_cache`, from another placement of the kernel's barriers, is reused along with its footprints.
    """
    result: list[Event] = []
    pending_accesses: list[Access] = []
    private_iterations: dict[Term, int] = {}

    def create_group_event(accesses: Sequence[Access], guard: Term) -> AccessGroupEvent:
        key = (
            context,
            tuple(private_iterations),
            tuple((access.access_id, access.byte_ranges, access.effect) for access in accesses),
        )
        group = group_cache.setdefault(
            key, AccessGroup(tuple(accesses), accesses[0].queue, context, dict(private_iterations))
        )
        return AccessGroupEvent(accesses[0].location, guard, group)

    def flush_group() -> None:
        if pending_accesses:
            result.append(create_group_event(pending_accesses, TRUE))
        pending_accesses.clear()
        private_iterations.clear()

    for event in body:
        if isinstance(event, LoopSummary) and not _has_synchronization(event):
            pending_accesses += _flatten_loop(event, TRUE, 0, private_iterations)
        elif _is_non_synchronizing(event):
            pending_accesses += [event] if isinstance(event, Access) else []
        else:
            flush_group()
            if isinstance(event, LoopSummary):
                loop_body = group_accesses(
                    event.body, group_cache, term_builder.all_of(context, event.guard, event.reach_condition)
                )
                event = replace(event, body=loop_body)
            elif isinstance(event, Access):
                event = create_group_event([event], event.guard)
            result.append(event)
    flush_group()
    return tuple(result)


def list_nested_events(
    body: tuple[Event, ...], loops: tuple[LoopSummary, ...] = ()
) -> list[tuple[Event, tuple[LoopSummary, ...]]]:
    """Returns every event in program order, with its enclosing loops."""
    nested_events = []
    for event in body:
        nested_events.append((event, loops))
        if isinstance(event, LoopSummary):
            nested_events += list_nested_events(event.body, (*loops, event))
    return nested_events


def flat_map_events(body: tuple[Event, ...], transform: Callable[[Event], Iterable[Event]]) -> tuple[Event, ...]:
    """Replaces each event by the events that `transform` returns for it, in post-order."""
    mapped_events = (
        replace(event, body=flat_map_events(event.body, transform)) if isinstance(event, LoopSummary) else event
        for event in body
    )
    return tuple(replacement for event in mapped_events for replacement in transform(event))


def get_loop_condition(loops: tuple[LoopSummary, ...]) -> Term:
    return term_builder.all_of(*[term for loop in loops for term in (loop.guard, loop.reach_condition)])
