"""Finds the plain global loads that give every wave the same value at one address, and gives them shared symbols.

specs/machine.md has the rule. Whether a barrier separates a load from a store depends on all waves passing it, and
that may depend on earlier loads. So the analysis starts from every barrier, and discards the divergent ones.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache

from barcheck.lift.provenance import Bases, may_alias, may_share_argument
from barcheck.lift.state import LiftState, PlainLoad
from barcheck.model import term_builder
from barcheck.model.kernel import (
    Access,
    Assumption,
    AssumptionKind,
    Barrier,
    CompletionQueue,
    Counter,
    Event,
    GlobalAccess,
    GlobalFence,
    GlobalWait,
    Kernel,
    Loop,
    OrderingMechanism,
    format_lines,
    iterate_events,
    iterate_nested_events,
)
from barcheck.model.substitution import rebuild_term
from barcheck.model.terms import TRUE, Symbol, Term, apply_symbol, collect_subterms
from barcheck.model.uniformity import ThreadPair, UniformityAnalysis, UniformityLevel

_FULL_WAITS = (OrderingMechanism.LOAD_WAIT, OrderingMechanism.STORE_WAIT)
type NestedEvent = tuple[Event, tuple[Loop, ...]]


def share_agreeing_loads(
    kernel: Kernel, state: LiftState, loads: Mapping[Symbol, PlainLoad], bases: Mapping[int, Bases]
) -> Kernel:
    """`bases` must have every store and each of `loads`."""
    nested_events = _select_events(kernel)
    uniform_count = len(nested_events)
    while True:
        analysis = _AgreementAnalysis(kernel, state, nested_events, bases, uniform_count)
        rewriter = _LoadRewriter(state, analysis, loads)
        shared = replace(kernel, body=tuple(event.substitute_terms(rewriter) for event in kernel.body))
        first_divergent = _find_first_divergent_barrier(shared) if analysis.orders_global_memory else uniform_count
        if first_divergent >= uniform_count:
            break
        uniform_count = first_divergent
    if not rewriter.assumed_lines:
        return shared
    text = "no store through another argument, and no other workgroup, races with the global loads at " + format_lines(
        rewriter.assumed_lines
    )
    return replace(shared, assumptions=(*shared.assumptions, Assumption(AssumptionKind.GLOBAL_RACE_FREEDOM, text)))


def _select_events(kernel: Kernel) -> list[NestedEvent]:
    event_types = (Barrier, GlobalAccess, GlobalFence)
    return [(event, loops) for event, loops in iterate_nested_events(kernel.body) if isinstance(event, event_types)]


def _find_first_divergent_barrier(kernel: Kernel) -> int:
    """The index in `_select_events` from which waves may have passed different barriers."""
    nested_events, uniformity = _select_events(kernel), UniformityAnalysis(kernel, ThreadPair(kernel))
    for index, (event, loops) in enumerate(nested_events if kernel.launch.wave_count > 1 else ()):
        conditions = [event.guard, *(loop.active for loop in loops)]
        if isinstance(event, Barrier) and max(map(uniformity.get_level, conditions)) > UniformityLevel.WORKGROUP:
            return next(i for i, (_, outer) in enumerate(nested_events) if i == index or (loops and loops[0] in outer))
    return len(nested_events)


class _AgreementAnalysis:
    """All waves pass the same barriers among the first `uniform_count` of `nested_events`."""

    def __init__(
        self,
        kernel: Kernel,
        state: LiftState,
        nested_events: list[NestedEvent],
        bases: Mapping[int, Bases],
        uniform_count: int,
    ) -> None:
        self._state, self._events, self._bases, self._uniform_count = state, nested_events, bases, uniform_count
        self._indices = {
            event.access_id: index for index, (event, _) in enumerate(nested_events) if isinstance(event, GlobalAccess)
        }
        accesses = [event for event, _ in nested_events if isinstance(event, GlobalAccess)]
        self._stored_bases = {bases[access.access_id] for access in accesses if _is_global_store(access)}
        self._has_observed_flag = any(access.flag and access.flag.is_observed for access in accesses)
        self._fenced_signals = _find_fenced_signals(nested_events, kernel)
        self._acquiring_waits = _find_acquiring_waits(nested_events, kernel)
        self._ordering_barriers = _find_ordering_barriers(nested_events)
        self.orders_global_memory = bool(self._ordering_barriers)
        self._kernel_source = kernel.location.source
        self._epochs = self._compute_epochs()
        self._is_isolated = cache(self._check_isolation)
        queues = {event.location: event.queue for event in iterate_events(kernel.body) if isinstance(event, Access)}
        self._async_queues = {
            access.access_id: queue for access in accesses if (queue := queues.get(access.location)) and queue.is_async
        }
        self._async_stores = [access for access in accesses if access.writes and access.access_id in self._async_queues]
        self._get_in_flight_range = cache(self._compute_in_flight_range)

    def _is_epoch_boundary(self, event: Event) -> bool:
        if isinstance(event, GlobalAccess):
            return _is_global_store(event) or bool(event.flag and event.flag.is_observed)
        return event in self._ordering_barriers

    def _compute_epochs(self) -> list[tuple[int, int]]:
        """For each event: the index of its epoch (a range with no store, flag or barrier), and its loop depth."""
        repeating = {loop for event, loops in self._events if self._is_epoch_boundary(event) for loop in loops}
        epochs: list[tuple[int, int]] = []
        epoch_index, previous = 0, list[Loop]()
        for event, loops in self._events:
            current = [loop for loop in loops if loop in repeating]
            epoch_index, previous = epoch_index + (current != previous) + self._is_epoch_boundary(event), current
            epochs.append((epoch_index, len(current)))
        return epochs

    def is_read_only(self, load: PlainLoad) -> bool:
        """Whether neither the kernel nor an agent that it synchronises with can write what `load` reads."""
        base = self._bases[load.access_id]
        if base is not None and all(self._state.global_buffers[buffer_id].is_constant for buffer_id in base):
            return True
        return not self._has_observed_flag and not any(
            may_alias(self._state, base, stored_bases) for stored_bases in self._stored_bases
        )

    def find_epoch(self, load: PlainLoad) -> tuple[int, int] | None:
        """The number and depth of the epoch within which `load` agrees with others, if it does."""
        index = self._indices[load.access_id]
        if index >= self._uniform_count or self._may_overlap_async_access(load.access_id):
            return None
        epoch = self._epochs[index]
        # Consecutive plain loads in one loop are equivalent, so the first represents all with the same guard.
        first = index
        while first and self._is_plain_load(first - 1) and self._events[first - 1][1] == self._events[index][1]:
            first -= 1
        return epoch if self._is_isolated(first, self._bases[load.access_id], load.guard()) else None

    def _may_overlap_async_access(self, load_id: int) -> bool:
        """Whether the load and a store through the same argument may overlap, because no fence completes a copy."""
        base = self._bases[load_id]
        if load_id in self._async_queues and any(
            self._may_interfere(self._events[index][0], base, counts_flags=False)
            for index in self._get_in_flight_range(load_id)
        ):
            return True
        return any(
            self._may_interfere(store, base, counts_flags=False)
            and self._indices[load_id] in self._get_in_flight_range(store.access_id)
            for store in self._async_stores
        )

    def _compute_in_flight_range(self, access_id: int) -> range:
        """The indices of the events that may run before a counter wait and a fenced barrier complete an async copy."""
        issue_index, queue = self._indices[access_id], self._async_queues[access_id]
        loops = self._events[issue_index][1]
        end, depth = len(self._events), 0
        is_complete = is_signalled = False
        for index in range(issue_index + 1, self._uniform_count):
            event, event_loops = self._events[index]
            if event.guard is TRUE and event_loops == loops[: len(event_loops)]:
                is_complete |= event.location.source is self._kernel_source and _completes_queue(event, queue)
                is_signalled |= is_complete and event in self._fenced_signals
                if is_signalled and event in self._acquiring_waits:
                    end, depth = index, len(event_loops)
                    break
        if depth == len(loops):
            return range(issue_index, end)
        # The copy may still be in flight in the next iteration of `loops[depth]`.
        return range(next(index for index, (_, outer) in enumerate(self._events) if loops[depth] in outer), end)

    def _is_plain_load(self, index: int) -> bool:
        event = self._events[index][0]
        return isinstance(event, GlobalAccess) and not event.writes and not event.flag

    def _check_isolation(self, index: int, base: Bases, guard: Term) -> bool:
        loops = self._events[index][1]
        conditions = [frozenset(term_builder.get_conjuncts(term)) for term in (*(loop.guard for loop in loops), guard)]
        return all(self._scan_to_barrier(index + step, step, loops, conditions, base) for step in (1, -1))

    def _scan_to_barrier(
        self, start: int, step: int, loops: tuple[Loop, ...], conditions: list[frozenset[Term]], base: Bases
    ) -> bool:
        """Scans the events from `start` in the direction `step`, up to a barrier that orders global memory.

        False at a store through `base`, or an acquire before the load. `conditions` hold at each loop depth.
        """
        has_half = has_passed_barrier = False
        depth, index = len(loops), start
        while True:
            is_inside = 0 <= index < len(self._events) and self._events[index][1][:depth] == loops[:depth]
            if not is_inside:
                if not depth:
                    return True
                if not self._scan_back_edge(loops[:depth], step, base):
                    return False
                depth -= 1
                continue
            event, event_loops = self._events[index]
            if self._may_interfere(event, base, step < 0 and not has_passed_barrier):
                return False
            if len(event_loops) == depth and self._is_always_executed(index, conditions[depth]):
                assert isinstance(event, Barrier)
                halves = self._get_barrier_halves(event, step)
                has_half, has_passed_barrier = has_half or halves[0], has_passed_barrier or event.signals
                if has_half and halves[1]:
                    return True
            index += step

    def _scan_back_edge(self, loops: tuple[Loop, ...], step: int, base: Bases) -> bool:
        """As `_scan_to_barrier`, for the next or the previous iteration of the innermost of `loops`."""
        for index, (event, event_loops) in list(enumerate(self._events))[::step]:
            if event_loops[: len(loops)] == loops:
                if self._may_interfere(event, base, step < 0):
                    return False
                is_full_barrier = isinstance(event, Barrier) and all(self._get_barrier_halves(event, step))
                if is_full_barrier and event_loops == loops and self._is_always_executed(index, frozenset()):
                    break
        return True

    def _get_barrier_halves(self, barrier: Barrier, step: int) -> tuple[bool, bool]:
        """Whether its signal and its wait order global memory, in the direction `step`.

        Only a load after the barrier needs an acquire.
        """
        is_fenced = barrier in self._fenced_signals
        return (is_fenced, barrier.waits) if step > 0 else (barrier in self._acquiring_waits, is_fenced)

    def _is_always_executed(self, index: int, conditions: frozenset[Term]) -> bool:
        event = self._events[index][0]
        is_kernel_barrier = isinstance(event, Barrier) and event.location.source is self._kernel_source
        return (
            is_kernel_barrier
            and index < self._uniform_count
            and conditions.issuperset(term_builder.get_conjuncts(event.guard))
        )

    def _may_interfere(self, event: Event, base: Bases, counts_flags: bool) -> bool:
        if not isinstance(event, GlobalAccess):
            return False
        if counts_flags and event.flag and event.flag.is_observed:
            return True
        return _is_global_store(event) and may_share_argument(self._state, base, self._bases[event.access_id])


def _is_global_store(access: GlobalAccess) -> bool:
    return access.writes and not (access.flag and access.flag.is_in_lds)


def _completes_queue(event: Event, queue: CompletionQueue) -> bool:
    """A wait for marks does not count: it completes only the copies before a mark."""
    return (
        isinstance(event, GlobalWait)
        and event.counter is not Counter.MARKS
        and not event.count
        and queue in event.queues
    )


def _find_ordering_barriers(nested_events: list[NestedEvent]) -> set[Event]:
    """The barriers that may be the first to publish a store after a fence has waited for it."""
    barriers: set[Event] = set()
    # By the source, guard and loops of a fence: whether a signal has followed it.
    pending: dict[tuple[object, Term, tuple[Loop, ...]], bool] = {}
    for event, loops in nested_events:
        key = event.location.source, event.guard, loops
        if isinstance(event, GlobalFence) and OrderingMechanism.STORE_WAIT in event.releases:
            pending[key] = False
        elif isinstance(event, Barrier) and pending:
            barriers.add(event)
            if key in pending:
                pending[key] |= event.signals
                if pending[key] and event.waits:
                    del pending[key]
    # A fence that is pending at the end of an iteration precedes the barriers of the next.
    repeating = {loops[0] for _, _, loops in pending if loops}
    return barriers | {
        event for event, loops in nested_events if isinstance(event, Barrier) and repeating.intersection(loops)
    }


def _find_fenced_signals(nested_events: list[NestedEvent], kernel: Kernel) -> set[Event]:
    """The signals that directly follow a wait for all global loads and stores.

    The validator lifts two versions of a kernel as one. Only the kernel's own fences and barriers count.
    """
    signals: set[Event] = set()
    waits: set[tuple[OrderingMechanism, Term, tuple[Loop, ...]]] = set()
    for event, loops in nested_events:
        if isinstance(event, GlobalAccess):
            waits.clear()
        elif event.location.source is not kernel.location.source:
            continue
        elif isinstance(event, GlobalFence):
            waits |= {(mechanism, event.guard, loops) for mechanism in event.releases}
        elif (
            isinstance(event, Barrier)
            and event.signals
            and waits >= {(mechanism, event.guard, loops) for mechanism in _FULL_WAITS}
        ):
            signals.add(event)
    return signals


def _find_acquiring_waits(nested_events: list[NestedEvent], kernel: Kernel) -> set[Event]:
    """The barrier waits after which no load hits a stale cache line.

    On gfx9 all waves share one vector cache. Later chips need an acquire before the next global access.
    """
    waits: set[Event] = set()
    acquires: set[tuple[Term, tuple[Loop, ...]]] = set()
    shares_cache = kernel.launch.chip.generation == 9
    for event, loops in reversed(nested_events):
        if isinstance(event, GlobalAccess):
            acquires.clear()
        elif event.location.source is not kernel.location.source:
            continue
        elif isinstance(event, GlobalFence) and OrderingMechanism.ACQUIRE in event.acquires:
            acquires.add((event.guard, loops))
        elif isinstance(event, Barrier) and event.waits and (shares_cache or (event.guard, loops) in acquires):
            waits.add(event)
    return waits


class _LoadRewriter:
    """Replaces each application of an agreeing load by that of a symbol which does not depend on the wave."""

    def __init__(self, state: LiftState, analysis: _AgreementAnalysis, loads: Mapping[Symbol, PlainLoad]) -> None:
        self.assumed_lines: set[int] = set()
        self._rewritten: dict[Term, Term] = {}
        # By symbol: the shared one, how many leading arguments it keeps, and the index of the address.
        self._replacements: dict[Symbol, tuple[Symbol, int, int]] = {}
        for symbol, load in loads.items():
            epoch: tuple[int, int] | None = None
            depth = 0
            if not analysis.is_read_only(load):
                if not (epoch := analysis.find_epoch(load)):
                    continue
                depth = epoch[1]
                self.assumed_lines.add(symbol.line or 0)
            shared = state.get_symbol((epoch, load.addressing), symbol.name, symbol.kind, symbol.width, symbol.line)
            self._replacements[symbol] = shared, depth, load.loop_depth + 1
        self._mask = sum(symbol.bit for symbol in self._replacements)

    def __call__(self, root: Term) -> Term:
        rewritten = self._rewritten
        for term in collect_subterms((root,), rewritten, self._mask) if root.symbol_mask & self._mask else ():
            args = tuple([rewritten.get(arg, arg) for arg in term.args])
            if term.op == "symbol" and term.data in self._replacements:
                shared, depth, address_index = self._replacements[term.data]
                rewritten[term] = apply_symbol(shared, *args[:depth], *args[address_index:])
                continue
            new_term = rewritten[term] = rebuild_term(term, args)
            if new_term.op == term.op == "ite":
                # A minimum or maximum has a tighter range than its arms, which `rebuild` does not know.
                new_term.lo, new_term.hi = max(new_term.lo, term.lo), min(new_term.hi, term.hi)
        return rewritten.get(root, root)
