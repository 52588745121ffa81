"""Obligations that a change preserves every ordering of global memory, and the termination of polling loops.

Each rule projects the kernel onto LDS accesses and LDS synchronisation, to reuse the analyses of `order_preservation`.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

from barcheck.analysis.access_groups import flat_map_events, list_nested_events
from barcheck.analysis.loop_summary import LoopSummary
from barcheck.encode.kernel import KernelEncoding
from barcheck.model import term_builder
from barcheck.model.kernel import (
    BUFFER_WIDTH,
    Access,
    Barrier,
    ByteRange,
    CompletionQueue,
    Counter,
    CounterWait,
    Effect,
    Event,
    Fence,
    GlobalAccess,
    GlobalFence,
    GlobalWait,
    OrderingMechanism,
    SyncFlag,
)
from barcheck.model.obligations import DynamicAccessGroup, NoConflictObligation, build_wave_pair_condition
from barcheck.model.substitution import substitute_term
from barcheck.model.terms import TRUE, Term, const
from barcheck.transform.validation.order_preservation import (
    OrderingObligation,
    OrderingViolationKind,
    generate_fence_obligations,
    generate_order_obligations,
)
from barcheck.transform.validation.product_program import (
    OnlyIn,
    Version,
    get_event_in_version,
    restrict_to_version,
    unwrap_event,
)

_INTRA_WAVE_MECHANISMS = (OrderingMechanism.LANE_FENCES, OrderingMechanism.LANE_BARRIER)
# If an event of one of these classes lies between a flag and another access, an edit must keep one of that class.
_FLAG_ORDERING_PREDICATES: tuple[Callable[[Event], bool], ...] = (
    lambda event: isinstance(event, GlobalFence) and OrderingMechanism.LOAD_WAIT in event.releases,
    lambda event: isinstance(event, GlobalFence) and OrderingMechanism.STORE_WAIT in event.releases,
    lambda event: isinstance(event, GlobalFence) and OrderingMechanism.FENCES in event.releases,
    lambda event: isinstance(event, GlobalFence) and OrderingMechanism.FENCES in event.acquires,
    lambda event: isinstance(event, GlobalFence) and event.is_seq_cst,
    lambda event: isinstance(event, GlobalFence) and event.is_seq_cst and OrderingMechanism.FENCES in event.releases,
    lambda event: isinstance(event, Fence) and event.releases,
    lambda event: isinstance(event, Fence) and event.acquires,
    lambda event: isinstance(event, Fence) and event.acquires and not event.is_wave_local,
    lambda event: isinstance(event, Fence) and event.is_seq_cst,
    lambda event: isinstance(event, Fence) and event.is_seq_cst and not event.is_wave_local,
    # lgkmcnt also counts scalar loads from global memory.
    lambda event: isinstance(event, CounterWait) and CompletionQueue.DS in event.queues,
)


def generate_global_order_obligations(product: KernelEncoding) -> Iterator[OrderingObligation]:
    events = [unwrap_event(event) for event, _ in list_nested_events(product.summarized_body)]
    used_mechanisms = {
        mechanism for event in events if isinstance(event, GlobalFence) for mechanism in event.releases | event.acquires
    }
    for mechanism in (
        filter(used_mechanisms.__contains__, OrderingMechanism)
        if any(isinstance(event, GlobalAccess) for event in events)
        else ()
    ):
        projected = product.replace_body(flat_map_events(product.summarized_body, partial(_project_to_lds, mechanism)))
        if mechanism is OrderingMechanism.ANY_WAIT:
            yield from generate_order_obligations(projected, OrderingViolationKind.GLOBAL)
        else:
            yield from (
                OrderingObligation(OrderingViolationKind.GLOBAL, obligation)
                for obligation in generate_fence_obligations(projected, mechanism in _INTRA_WAVE_MECHANISMS)
            )
    yield from _generate_wait_obligations(product)
    if any(isinstance(event, GlobalAccess) and event.flag and event.alias_classes for event in events):
        yield from _generate_flag_obligations(product, events)


def _generate_flag_obligations(product: KernelEncoding, events: list[Event]) -> Iterator[OrderingObligation]:
    """A flag keeps its order with every global access: by any barrier between waves, and by each wait within one."""
    yield from generate_order_obligations(
        _project_flags(product, _add_instant_completion), OrderingViolationKind.GLOBAL
    )
    waits = {(wait.counter, wait.count, wait.queues): wait for wait in events if isinstance(wait, GlobalWait)}
    predicates: list[Callable[[Event], bool]] = [
        *_FLAG_ORDERING_PREDICATES,
        *(partial(_is_wait_covered, wait) for wait in waits.values()),
    ]
    for predicate in (predicate for predicate in predicates if any(map(predicate, events))):
        projected = _project_flags(product, partial(_select_fences, predicate))
        yield from (
            OrderingObligation(OrderingViolationKind.GLOBAL, obligation)
            for obligation in generate_fence_obligations(projected, same_wave=True)
        )


def _is_wait_covered(wait: GlobalWait, event: Event) -> bool:
    if isinstance(event, GlobalWait):
        return event.implies(wait)
    is_release = isinstance(event, GlobalFence) and OrderingMechanism.FENCES in event.releases
    return is_release and not any(queue.is_async for queue in wait.queues)


def _select_fences(predicate: Callable[[Event], bool], event: Event) -> list[Event]:
    return [Fence(event.location, event.guard, True, True)] if predicate(event) else []


def _add_instant_completion(event: Event) -> list[Event]:
    """Every barrier then orders the accesses before it with those after it."""
    return (
        [CounterWait(event.location, event.guard, frozenset({CompletionQueue.DS})), event]
        if isinstance(event, Barrier)
        else []
    )


def _project_events(
    product: KernelEncoding, project: Callable[[Event], list[Event]], swaps_versions: bool = False
) -> KernelEncoding:
    """Returns `product` with each event replaced by `project(event)`, in the same version as that event."""

    def project_version(event: Event) -> list[Event]:
        if not isinstance(event, OnlyIn):
            return [event] if isinstance(event, LoopSummary) else project(event)
        return [
            restrict_to_version(Version(event.version ^ swaps_versions), projected)
            for projected in project(event.event)
        ]

    return product.replace_body(flat_map_events(product.summarized_body, project_version))


def _project_flags(product: KernelEncoding, project_sync: Callable[[Event], list[Event]]) -> KernelEncoding:
    """Two global accesses then conflict exactly if one is a flag."""

    def project(event: Event) -> list[Event]:
        if isinstance(event, GlobalAccess):
            return [_create_access(event, bool(event.flag), [0])] if event.alias_classes else []
        return project_sync(event)

    return _project_events(product, project)


def generate_progress_obligations(product: KernelEncoding) -> Iterator[OrderingObligation]:
    """A polling loop may not terminate if a store to a flag is now ordered after it.

    Such pairs are the orderings lost when the versions are swapped. A store has a non-negative access id, and a
    polling read a negative one.
    """
    all_events = [event for event, _ in list_nested_events(product.summarized_body)]
    polls = {
        event.location.start
        for event in all_events
        if isinstance(event, GlobalAccess) and event.flag and event.flag.is_polled
    }
    if not polls:
        return
    polled_spans = [
        span
        for event in all_events
        if isinstance(event, Access) and event.location.start in polls
        for span in event.byte_ranges
    ]

    def may_write_polled_buffer(access: Access) -> bool:
        pairs = ((span.buffer, polled.buffer) for span in access.byte_ranges for polled in polled_spans)
        return access.effect.writes and any(span.lo <= polled.hi and polled.lo <= span.hi for span, polled in pairs)

    def project(event: Event) -> list[Event]:
        boundary = CounterWait(event.location, TRUE, frozenset())
        if isinstance(event, Access):
            return [_create_access(event, True, [1]), boundary] * may_write_polled_buffer(event)
        if not isinstance(event, GlobalAccess):
            return _add_instant_completion(event)
        flag = event.flag or SyncFlag()
        poll = [
            replace(_create_access(event, False, [int(flag.is_in_lds)]), access_id=-1 - event.location.start),
            boundary,
        ]
        return poll * flag.is_polled + [_create_access(event, True, [0]), boundary] * event.may_end_poll

    for ordering in generate_order_obligations(
        _project_events(product, project, swaps_versions=True), OrderingViolationKind.PROGRESS
    ):
        obligation = ordering.obligation
        for earlier in obligation.earlier:
            poll, store = (obligation.later, earlier) if ordering.is_reversed else (earlier, obligation.later)
            if _is_repeat(poll) and not _is_repeat(store):
                facts = obligation.path_condition | _get_thread_facts(obligation, earlier)
                yield ordering._replace(obligation=replace(obligation, earlier=(earlier,), path_condition=facts))


def _get_thread_facts(obligation: NoConflictObligation, earlier: DynamicAccessGroup) -> set[Term]:
    """The constraints on the thread pair implied by the wave pairs and the guards of two single accesses."""
    threads = obligation.thread_pair
    first, second = (
        term_builder.all_of(
            *filter(
                threads.is_thread_only,
                term_builder.get_conjuncts(term_builder.all_of(group.context, group.accesses[0].guard)),
            )
        )
        for group in (earlier.group, obligation.later.group)
    )
    return {
        build_wave_pair_condition(threads, obligation.wave_pairs),
        first,
        substitute_term(second, {threads.first: threads.second}),
    }


def _generate_wait_obligations(product: KernelEncoding) -> Iterator[OrderingObligation]:
    """A wait may be the first to complete an earlier access, so the access is modelled as repeated at the wait."""
    events = list_nested_events(product.summarized_body)
    waits = [
        (event, old)
        for event, _ in events
        if isinstance(old := get_event_in_version(Version.BEFORE, event), GlobalWait)
    ]
    by_kind: dict[tuple[Counter, int, frozenset[CompletionQueue]], dict[Event, list[GlobalAccess]]] = {}
    for event, wait in waits:
        if accesses := _find_awaited_accesses(wait, event, events):
            by_kind.setdefault((wait.counter, wait.count, wait.queues), {})[event] = accesses
    for awaited in by_kind.values():
        projected = product.replace_body(flat_map_events(product.summarized_body, partial(_insert_repeats, awaited)))
        for ordering in generate_order_obligations(projected, OrderingViolationKind.GLOBAL):
            repeats = tuple(instance for instance in ordering.obligation.earlier if _is_repeat(instance))
            if repeats and not _is_repeat(ordering.obligation.later):
                yield ordering._replace(obligation=replace(ordering.obligation, earlier=repeats), is_definite=False)


def _find_awaited_accesses(
    wait: GlobalWait, wait_event: Event, events: list[tuple[Event, tuple[LoopSummary, ...]]]
) -> list[GlobalAccess]:
    """One access per class that may precede `wait`, and that no `OrderingMechanism` is known to complete equally."""
    wait_index, outer_loop = next(
        (index, loops[:1]) for index, (event, loops) in enumerate(events) if event is wait_event
    )
    earlier = [
        event
        for index, (event, loops) in enumerate(events)
        if index < wait_index or (outer_loop and loops[:1] == outer_loop)
    ]
    queues = {queue for queue in wait.queues if queue.is_async}
    copies = {event.location.start for event in earlier if isinstance(event, Access) and event.queue in queues}
    is_partial = wait.count and wait.counter.counts_plain_accesses
    accesses = (
        event for event in earlier if isinstance(event, GlobalAccess) and (is_partial or event.location.start in copies)
    )
    return list({(access.writes or bool(access.flag), access.alias_classes): access for access in accesses}.values())


def _insert_repeats(awaited: dict[Event, list[GlobalAccess]], event: Event) -> list[Event]:
    """Only a wait on the same counter that is at least as strong completes an access. Repeats form their own group."""
    wait, required = unwrap_event(event), unwrap_event(next(iter(awaited)))
    is_sufficient = isinstance(wait, GlobalWait) and isinstance(required, GlobalWait) and wait.implies(required)
    projected = (
        _project_to_lds(OrderingMechanism.ANY_WAIT, event) if is_sufficient or not isinstance(wait, GlobalFence) else []
    )
    if event not in awaited:
        return projected
    repeats = [
        replace(_convert_to_lds_access(access), access_id=-1 - access.location.start) for access in awaited[event]
    ]
    return [CounterWait(event.location, event.guard, frozenset()), *repeats, *projected]


def _is_repeat(instance: DynamicAccessGroup) -> bool:
    return instance.group.accesses[0].access_id < 0


def _convert_to_lds_access(access: GlobalAccess) -> Access:
    """A flag may guard any buffer, so it is modelled as a write."""
    return _create_access(access, access.writes or bool(access.flag), access.alias_classes)


def _create_access(access: Event, writes: bool, memories: Iterable[int]) -> Access:
    spans = tuple(ByteRange(const(memory, BUFFER_WIDTH), const(0, 32), 1) for memory in memories)
    return Access(
        access.location,
        access.guard,
        access.location.start,
        Effect.WRITE if writes else Effect.READ,
        CompletionQueue.DS,
        spans,
    )


def _project_to_lds(mechanism: OrderingMechanism, event: Event) -> list[Event]:
    """Projects global accesses and `mechanism` onto their LDS counterparts, so that the LDS analyses apply."""
    match event:
        case OnlyIn():
            return [
                restrict_to_version(event.version, projected) for projected in _project_to_lds(mechanism, event.event)
            ]
        case GlobalAccess():
            return [_convert_to_lds_access(event)]
        case GlobalFence(site, guard, releases, _) if mechanism is OrderingMechanism.ANY_WAIT:
            return [CounterWait(site, guard, frozenset({CompletionQueue.DS}))] * (mechanism in releases)
        case GlobalFence(site, guard, releases, _) if mechanism is OrderingMechanism.LANE_BARRIER:
            return [Fence(site, guard, True, True)] * (mechanism in releases)
        case Barrier(site, guard) if mechanism is OrderingMechanism.ACQUIRE:
            return [Fence(site, guard, True, False), event]
        case GlobalFence(site, guard, releases, acquires):
            return [Fence(site, guard, mechanism in releases, mechanism in acquires)]
        case Barrier(site, guard) if mechanism in (OrderingMechanism.LOAD_WAIT, OrderingMechanism.STORE_WAIT):
            return [event, Fence(site, guard, False, True)]
        case Barrier() if mechanism not in _INTRA_WAVE_MECHANISMS:
            return [event]
    return [event] if isinstance(event, LoopSummary) else []
