"""Matches the barriers of assembly with those of its kernel, by the orders in which a wave can execute them."""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import replace
from enum import Enum
from functools import cache
from heapq import heappop, heappush
from typing import NamedTuple

from barcheck.assembly.counters import get_ds_effect, is_signal, is_wait
from barcheck.ir.isa import Function
from barcheck.model import term_builder
from barcheck.model.kernel import Access, Barrier, CompletionQueue, Effect, Event, Loop
from barcheck.model.terms import TRUE, Term
from barcheck.support.errors import Deadline
from barcheck.support.graph import find_reachable


class Boundary(Enum):
    ENTRY = "entry"
    EXIT = "exit"


type BarrierPair = tuple[int, Barrier]
type KernelSuccessors = dict[Event | Boundary, frozenset[Event | Boundary]]
type _Node = tuple[int | Boundary, Event | Boundary]
type _Effects = frozenset[Effect]


def is_signal_event(event: Event) -> bool:
    return isinstance(event, Barrier) and event.signals


class _Path(NamedTuple):
    """A path to the event `stop`. Guards are sets of conjuncts over the current iteration of the current loop."""

    stop: Event | Boundary
    true_conjuncts: frozenset[Term] = frozenset()
    false_guards: frozenset[frozenset[Term]] = frozenset()


def compute_kernel_successors(
    body: tuple[Event, ...], is_stop: Callable[[Event], bool] = is_signal_event
) -> KernelSuccessors:
    """Maps each event and the entry to the events satisfying `is_stop` that a wave can reach next."""
    successors: KernelSuccessors = {}

    def find_first_stops(
        events: tuple[Event, ...], following: frozenset[Event | Boundary], follows_back_edge: bool
    ) -> frozenset[Event | Boundary]:
        paths = {_Path(stop) for stop in following}
        for event in reversed(events):
            guard = frozenset(term_builder.get_conjuncts(event.guard)) - {TRUE}
            successors[event] = next_stops = frozenset(
                path.stop for path in paths if not any(false_guard <= guard for false_guard in path.false_guards)
            )
            if isinstance(event, Loop):
                next_stops = find_first_stops(event.body, next_stops, False)
                next_stops = (
                    find_first_stops(event.body, successors[event] | next_stops, True)
                    if follows_back_edge
                    else next_stops
                )
            elif is_stop(event):
                next_stops = frozenset({event})
            else:
                continue
            bypassing_paths = {
                path._replace(false_guards=path.false_guards | {guard})
                for path in paths
                if not guard <= path.true_conjuncts
            }
            paths = bypassing_paths | {_Path(stop, guard) for stop in next_stops}
        return frozenset(path.stop for path in paths)

    successors[Boundary.ENTRY] = find_first_stops(body, frozenset({Boundary.EXIT}), True)
    return successors


def _reverse_body(body: tuple[Event, ...]) -> tuple[Event, ...]:
    return tuple(
        replace(event, body=_reverse_body(event.body)) if isinstance(event, Loop) else event for event in body[::-1]
    )


def _compute_preceding_effects(successors: KernelSuccessors) -> dict[Event | Boundary, set[Effect]]:
    """Maps each stop to the possible effects of the ds accesses since the previous stop."""
    effects = defaultdict[Event | Boundary, set[Effect]](set)
    for event, stops in successors.items():
        if isinstance(event, Access) and event.queue is CompletionQueue.DS:
            is_plain = event.effect in (Effect.READ, Effect.WRITE)
            for stop in stops:
                effects[stop] |= {event.effect} if is_plain else {Effect.READ, Effect.WRITE}
    return effects


def _compute_assembly_successors(function: Function) -> dict[int | Boundary, dict[int | Boundary, _Effects]]:
    """Maps each barrier and the entry to the next barriers, each with the ds effects common to all paths to it."""
    instructions, successors = function.instructions, list(function.successors)
    barriers = [index for index, instruction in enumerate(instructions) if is_signal(instruction)]
    for index, instruction in enumerate(instructions):
        # The kernel's conditional accesses count even if no lane is active, so these must too.
        if instruction.name == "s_cbranch_execz" and index + 1 < (target := successors[index][-1]):
            skipped = range(index + 1, target)
            is_single_exit = all(
                successors[inner] and all(index < successor <= target for successor in successors[inner])
                for inner in skipped
            )
            if is_single_exit and not any(inner in skipped for inner in barriers):
                successors[index] = (index + 1,)

    def find_next_barriers(starts: tuple[int, ...]) -> dict[int | Boundary, _Effects]:
        before: dict[int | Boundary, _Effects] = dict.fromkeys(starts or (Boundary.EXIT,), frozenset())
        worklist = sorted(starts)
        while worklist:
            if is_signal(instructions[index := heappop(worklist)]):
                continue
            after = before[index] | {effect} if (effect := get_ds_effect(instructions[index])) else before[index]
            for successor in successors[index] or (Boundary.EXIT,):
                if successor not in before or not before[successor] <= after:
                    before[successor] = before.get(successor, after) & after
                    if isinstance(successor, int):
                        heappush(worklist, successor)
        return {
            index: effects
            for index, effects in before.items()
            if isinstance(index, Boundary) or is_signal(instructions[index])
        }

    return {
        Boundary.ENTRY: find_next_barriers((0,)),
        **{index: find_next_barriers(successors[index]) for index in barriers},
    }


def find_unpaired_half(function: Function) -> int | None:
    """The index of a signal that reaches no wait, or of a wait that no signal reaches."""
    instructions, successors = function.instructions, function.successors
    halves = {index for index, instruction in enumerate(instructions) if is_signal(instruction) != is_wait(instruction)}
    unpaired = set(halves)
    for signal in (index for index in halves if is_signal(instructions[index])):
        reached = find_reachable(successors[signal], lambda index: () if index in halves else successors[index])
        if waits := {index for index in reached & halves if is_wait(instructions[index])}:
            unpaired -= {signal, *waits}
    return min(unpaired, default=None)


class BarrierMatcher:
    """Explores the product of the assembly's and the kernel's barrier graphs."""

    def __init__(self, function: Function, body: tuple[Event, ...], deadline: Deadline) -> None:
        self._deadline = deadline
        self.kernel_successors, self._assembly_successors = (
            compute_kernel_successors(body),
            _compute_assembly_successors(function),
        )
        self._effects_before = _compute_preceding_effects(self.kernel_successors)
        self._effects_after = _compute_preceding_effects(compute_kernel_successors(_reverse_body(body)))
        self._effects_after[Boundary.ENTRY] = self._effects_after[Boundary.EXIT]
        self._get_successors = cache(self._compute_successors)

    def _compute_successors(self, node: _Node) -> frozenset[_Node]:
        """Between two barriers, the assembly may read or write only if the kernel can."""
        self._deadline.raise_if_expired()
        if node[0] is Boundary.EXIT:
            return frozenset()
        kernel_stops = [
            (stop, self._effects_after[node[1]] & self._effects_before[stop])
            for stop in self.kernel_successors[node[1]]
        ]
        return frozenset(
            (index, stop)
            for index, effects in self._assembly_successors[node[0]].items()
            for stop, possible in kernel_stops
            if effects <= possible and (index is Boundary.EXIT) == (stop is Boundary.EXIT)
        )

    def find_pairs(self, excluded: Collection[BarrierPair] = ()) -> set[BarrierPair] | None:
        """The pairs on entry-to-exit paths of the product that avoid `excluded`, or None if there is no such path."""
        live_nodes: set[_Node] = {(Boundary.EXIT, Boundary.EXIT)}
        entry: _Node = Boundary.ENTRY, Boundary.ENTRY
        reached = find_reachable([entry], lambda node: self._get_successors(node).difference(excluded))
        if not live_nodes <= reached:
            return None
        # Reverse program order minimises the number of fixed-point iterations.
        remaining = sorted(reached - live_nodes, key=lambda node: -node[0] if isinstance(node[0], int) else 1)
        while True:
            previous_count = len(live_nodes)
            for node in remaining:
                if node not in live_nodes and not live_nodes.isdisjoint(self._get_successors(node)):
                    live_nodes.add(node)
            if len(live_nodes) == previous_count:
                return {
                    (index, stop) for index, stop in live_nodes if isinstance(index, int) and isinstance(stop, Barrier)
                }

    def filter_loop_consistent_pairs(self, pairs: set[BarrierPair]) -> set[BarrierPair]:
        """The `pairs` that can hold in every iteration of the assembly's loops. LLVM unrolls but never rerolls."""

        def is_on_cycle(pair: BarrierPair) -> bool:
            self._deadline.raise_if_expired()
            return pair in find_reachable(
                self._get_successors(pair), lambda node: () if node[0] == pair[0] else self._get_successors(node)
            )

        successors = self._assembly_successors
        in_loops = {
            index
            for index in successors
            if index in find_reachable(successors[index], lambda barrier: successors.get(barrier, ()))
        }
        return {pair for pair in pairs if pair[0] not in in_loops or is_on_cycle(pair)}
