"""Resolves a kernel's global accesses: which loads agree, which accesses may alias, which flags are polled."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache

from barcheck.lift.global_accesses import READ_ONLY_CLASS, WRITABLE_CLASSES
from barcheck.lift.load_agreement import share_agreeing_loads
from barcheck.lift.provenance import Bases, find_bases
from barcheck.lift.state import LiftState
from barcheck.model.kernel import (
    Access,
    Barrier,
    Event,
    GlobalAccess,
    GlobalFence,
    Kernel,
    Loop,
    SyncFlag,
    collect_loop_definitions,
    find_source_terms,
    iterate_events,
    iterate_nested_events,
    map_events,
)
from barcheck.model.terms import SymbolKind, Term, get_symbol_mask

_LOADED_KINDS = (SymbolKind.LOADED, SymbolKind.LOADED_FROM_LDS)


def resolve_global_memory(kernel: Kernel, state: LiftState) -> Kernel:
    """Keeps global accesses and fences only with `LiftOptions.with_globals`. Flag accesses are always kept."""
    all_events = list(iterate_events(kernel.body))
    accesses = [event for event in all_events if isinstance(event, GlobalAccess)]
    used_symbols = get_symbol_mask(term for event in all_events for term in event.iterate_terms())
    used_symbols |= get_symbol_mask(
        term
        for event in all_events
        if isinstance(event, Access)
        for byte_range in event.byte_ranges
        for term in byte_range.data
    )
    loads = {symbol: load for symbol, load in state.plain_loads.items() if symbol.bit & used_symbols}
    keeps_all = state.options.with_globals and any(isinstance(event, (Barrier, GlobalFence)) for event in all_events)
    polling_ids = _find_polling_loads(kernel, state) if state.options.with_globals else set()
    access_ids = {access.access_id for access in accesses if keeps_all or (loads and access.writes)}
    bases = (
        find_bases(state, sorted(access_ids | {load.access_id for load in loads.values()}))
        if access_ids or loads
        else {}
    )
    polled_classes = {
        alias_class
        for access in accesses
        if access.access_id in polling_ids and not _is_in_lds(access)
        for alias_class in _classify_bases(state, bases.get(access.access_id))
    }
    has_lds_flag = any(access.flag and access.flag.is_in_lds and access.flag.is_observed for access in accesses)
    has_flag = (
        has_lds_flag or bool(polling_ids) or any(access.flag and not access.flag.is_in_lds for access in accesses)
    )

    def complete_event(event: Event) -> Event | None:
        if isinstance(event, GlobalFence):
            return event if state.options.with_globals else None
        if not isinstance(event, GlobalAccess):
            return event
        if event.writes and not _is_in_lds(event):
            may_alias_poll = not polled_classes.isdisjoint(_classify_bases(state, bases.get(event.access_id)))
            event = replace(event, may_end_poll=bool(event.flag) or may_alias_poll)
        if flag := event.flag or (SyncFlag() if event.access_id in polling_ids else None):
            # A volatile flag in LDS is a race, and an atomic one that nothing reads orders nothing.
            orders_memory = not flag.is_in_lds or (flag.is_atomic and has_lds_flag)
            alias_classes = WRITABLE_CLASSES | {READ_ONLY_CLASS} if orders_memory else frozenset()
            return replace(
                event, flag=replace(flag, is_polled=event.access_id in polling_ids), alias_classes=alias_classes
            )
        alias_classes = (
            (event.alias_classes or _classify_bases(state, bases[event.access_id])) if keeps_all else frozenset()
        )
        return (
            replace(event, alias_classes=alias_classes)
            if alias_classes - (set() if has_flag else {READ_ONLY_CLASS})
            else None
        )

    kernel = share_agreeing_loads(kernel, state, loads, bases) if loads else kernel
    return replace(kernel, body=map_events(kernel.body, complete_event))


def _classify_bases(state: LiftState, bases: Bases) -> frozenset[int]:
    if bases is None:
        return WRITABLE_CLASSES
    buffers = {buffer_id: state.global_buffers[buffer_id] for buffer_id in bases}
    return frozenset(
        READ_ONLY_CLASS if info.is_constant else 1 + buffer_id % (len(WRITABLE_CLASSES) - 1) if info.is_unaliased else 0
        for buffer_id, info in buffers.items()
        if not info.is_private
    )


def _is_in_lds(access: GlobalAccess) -> bool:
    return bool(access.flag and access.flag.is_in_lds)


def _varies_in_loop(terms: Iterable[Term], loop: Loop) -> bool:
    variables = [loop.iteration, *(carried.variable for carried in loop.carried_values)]
    return bool(get_symbol_mask(terms) & get_symbol_mask(variables))


def _find_polling_loads(kernel: Kernel, state: LiftState) -> set[int]:
    """The ids of the loads that an enclosing loop's exit may depend on, and whose value may change per iteration."""
    definitions = collect_loop_definitions(kernel.body)

    @cache
    def find_exit_sources(loop: Loop) -> list[Term]:
        return [term for term in find_source_terms(definitions, [loop.continue_condition]) if term.op == "symbol"]

    @cache
    def has_fence(loop: Loop) -> bool:
        return any(isinstance(event, GlobalFence) for event in iterate_events(loop.body))

    def is_poll(access: GlobalAccess, loop: Loop, innermost_loop: Loop) -> bool:
        sources = find_exit_sources(loop)
        # An op that is not modelled, such as a ballot, hides what its result depends on.
        opaque_sources = [atom for atom in sources if atom.data.kind is SymbolKind.OPAQUE]
        if access.flag and access.flag.is_observed:
            # The flag's value may also reach the exit through memory, as when one lane broadcasts it in LDS.
            loaded_sources = [atom for atom in sources if atom.data.kind in _LOADED_KINDS]
            return (
                bool(opaque_sources)
                or _varies_in_loop(loaded_sources, loop)
                or any(atom.data.line == access.location.line for atom in sources)
            )
        addresses = [
            atom.args[load.loop_depth :]
            for atom in sources
            if (load := state.plain_loads.get(atom.data)) and load.access_id == access.access_id
        ]
        if has_fence(loop):
            # After a fence a load may observe a new value, and a varying address may repeat.
            return bool(addresses) or (not access.writes and _varies_in_loop(opaque_sources, loop))
        return any(
            not (_varies_in_loop(address, loop) and _varies_in_loop(address, innermost_loop)) for address in addresses
        )

    nested_events = iterate_nested_events(kernel.body)
    return {
        event.access_id
        for event, loops in nested_events
        if isinstance(event, GlobalAccess) and any(is_poll(event, loop, loops[-1]) for loop in loops)
    }
