"""Executes the lanes of one wave in lockstep, and yields the events that the wave reaches."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from barcheck.model import floats
from barcheck.model.evaluator import Values, create_values, evaluate_operator
from barcheck.model.inputs import Inputs
from barcheck.model.kernel import (
    Access,
    CompletionQueue,
    Event,
    GlobalAccess,
    Kernel,
    Loop,
    PoisonFlagCheck,
    collect_loop_definitions,
    find_source_terms,
    iterate_events,
)
from barcheck.model.terms import TRUE, SymbolKind, Term, collect_subterms, get_symbol_mask
from barcheck.support.errors import Deadline

type LaneMask = NDArray[np.bool_]


class NotConcreteError(Exception):
    """The run needs a value that the model does not compute."""

    def __init__(self, description: str, line: int | None) -> None:
        super().__init__(description)
        self.description, self.line = description, line


@dataclass(frozen=True)
class DynamicEvent:
    event: Event
    lanes: LaneMask
    iterations: tuple[tuple[Loop, int], ...]


class ProgramSlice:
    """A backward slice: the events that a run must execute, and the loop variables that those depend on."""

    def __init__(self, kernel: Kernel, watched: Collection[int] | None, with_data: bool) -> None:
        all_events = list(iterate_events(kernel.body))
        self.watched = {
            event
            for event in all_events
            if isinstance(event, Access) and (watched is None or event.access_id in watched)
        }
        self.events = {event for event in all_events if event in self.watched or _is_synchronizing(event)}
        terms = [
            term
            for event in self.events
            for term in (event.iterate_terms() if event in self.watched else (event.guard,))
        ]
        data = [term for event in self.watched for span in event.byte_ranges for term in span.data if with_data]
        loops = [event for event in reversed(all_events) if isinstance(event, Loop)]
        for loop in loops:
            if not self.events.isdisjoint(loop.body):
                self.events.add(loop)
                terms += (loop.guard, loop.continue_condition)
        definitions = collect_loop_definitions(kernel.body)
        definitions |= {result: (*definitions[result], loop.guard) for loop in loops for result, _ in loop.results}
        variables = {variable.symbol_mask: variable for variable in definitions}
        variable_mask = sum(variables)

        def iterate_loop_variables(term: Term) -> Iterator[Term]:
            """Reads the symbol mask of `term`, which is faster than visiting its subterms."""
            mask = term.symbol_mask & variable_mask
            while bit := mask & -mask:
                yield variables[bit]
                mask ^= bit

        self.symbols = get_symbol_mask(find_source_terms(definitions, terms + data, iterate_loop_variables))
        self.events.update(
            loop for loop in loops if any(result.symbol_mask & self.symbols for result, _ in loop.results)
        )


def _is_synchronizing(event: Event) -> bool:
    return (
        event.queue is not CompletionQueue.DS
        if isinstance(event, Access)
        else not isinstance(event, (Loop, PoisonFlagCheck, GlobalAccess))
    )


class WaveExecutor:
    def __init__(
        self, kernel: Kernel, wave: int, inputs: Inputs, program_slice: ProgramSlice, deadline: Deadline
    ) -> None:
        launch = kernel.launch
        self.first_thread = wave * launch.wave_size
        self.threads = np.arange(
            self.first_thread, min(self.first_thread + launch.wave_size, launch.thread_count), dtype=np.uint64
        )
        self.iteration_count = 0
        self._kernel, self._inputs, self._slice, self._deadline = kernel, inputs, program_slice, deadline
        self._values: dict[Term, Values] = {kernel.thread: self.threads}
        self._errors: dict[Term, NotConcreteError] = {}
        # For each active loop: the symbol mask of its variables, and the terms cached for this iteration only.
        self._scopes: list[tuple[int, list[Term]]] = []

    def evaluate_term(self, root: Term) -> Values:
        """Returns the value of `root` in each lane, or a single value if it is uniform."""
        cached_values = self._values
        if root not in cached_values:
            for term in collect_subterms((root,), cached_values):
                if term in self._errors:
                    raise self._errors[term]
                self._cache_value(
                    term, evaluate_operator(term, [cached_values[arg] for arg in term.args], self._evaluate_external)
                )
        return cached_values[root]

    def evaluate_per_lane(self, term: Term) -> Values:
        return np.broadcast_to(self.evaluate_term(term), self.threads.shape)

    def filter_lanes(self, guard: Term, lanes: LaneMask) -> LaneMask:
        return lanes if guard is TRUE else lanes & self.evaluate_term(guard).astype(bool)

    def assign_value(self, term: Term, value: Values | NotConcreteError) -> None:
        """Sets the value of the load `term` until the iteration ends."""
        self._values.pop(term, None)
        self._cache_value(term, value)

    def _cache_value(self, term: Term, value: Values | NotConcreteError) -> None:
        if isinstance(value, NotConcreteError):
            self._errors[term] = value
        else:
            self._values[term] = value
        for mask, terms in reversed(self._scopes):
            if term.symbol_mask & mask:
                terms.append(term)
                break

    def _evaluate_external(self, term: Term, args: list[Values]) -> Values:
        if term.op == "of_thread":
            lanes = np.minimum(args[1] - np.uint64(self.first_thread), len(self.threads) - 1)
            return np.asarray(np.broadcast_to(args[0], self.threads.shape)[lanes])
        if term.op == "of_first_lane":
            return np.broadcast_to(args[0], self.threads.shape)[[np.argmax(args[1])]]
        if term.data.kind is SymbolKind.FLOAT:
            return floats.evaluate_float_function(term.data.name, args)
        if term.data.kind in (SymbolKind.OPAQUE, SymbolKind.LOOP):
            raise NotConcreteError(f"the value of '{term.data.name}'", term.data.line)
        if term.data.kind is SymbolKind.BUFFER_ADDRESS:
            raise NotConcreteError("the address at which a buffer is placed", None)
        return self._inputs.get_values(term.data, args)

    def _try_evaluate(self, term: Term) -> Values | NotConcreteError:
        """Returns the error instead of raising it, since it matters only if the value of `term` is used."""
        try:
            return self.evaluate_term(term)
        except NotConcreteError as error:
            return error

    def generate_events(self) -> Iterator[DynamicEvent]:
        return self._execute_body(self._kernel.body, np.ones(len(self.threads), bool), ())

    def _execute_body(
        self, body: tuple[Event, ...], lanes: LaneMask, iterations: tuple[tuple[Loop, int], ...]
    ) -> Iterator[DynamicEvent]:
        for event in body:
            if event in self._slice.events:
                active_lanes = self.filter_lanes(event.guard, lanes)
                if isinstance(event, Loop):
                    yield from self._execute_loop(event, active_lanes, iterations)
                elif active_lanes is lanes or active_lanes.any():
                    yield DynamicEvent(event, active_lanes, iterations)

    def _execute_loop(
        self, loop: Loop, lanes: LaneMask, outer_iterations: tuple[tuple[Loop, int], ...]
    ) -> Iterator[DynamicEvent]:
        required_mask = self._slice.symbols
        carried = [value for value in loop.carried_values if value.variable.symbol_mask & required_mask]
        results: dict[Term, Values | NotConcreteError] = {result: create_values(0) for result, _ in loop.results}
        inner_results = [result for event in loop.body if isinstance(event, Loop) for result, _ in event.results]
        scope_mask = get_symbol_mask(
            [loop.iteration, loop.active, *(value.variable for value in carried), *inner_results]
        )
        carried_values = [self._try_evaluate(value.initial_value) for value in carried] if lanes.any() else []
        iteration_index = 0
        while lanes.any():
            self._deadline.raise_if_expired()
            self.iteration_count += 1
            self._scopes.append((scope_mask, []))
            self._cache_value(loop.iteration, create_values(iteration_index))
            self._cache_value(loop.active, lanes.astype(np.uint64))
            for carried_value, value in zip(carried, carried_values, strict=True):
                self._cache_value(carried_value.variable, value)
            yield DynamicEvent(loop, lanes, outer_iterations)
            yield from self._execute_body(loop.body, lanes, (*outer_iterations, (loop, iteration_index)))
            continuing_lanes = self.filter_lanes(loop.continue_condition, lanes)
            if (exiting_lanes := lanes & ~continuing_lanes).any():
                for result, term in loop.results:
                    if result.symbol_mask & required_mask:
                        results[result] = _merge_lanes(results[result], exiting_lanes, self._try_evaluate(term))
            carried_values, lanes, iteration_index = (
                [self._try_evaluate(value.next_value) for value in carried],
                continuing_lanes,
                iteration_index + 1,
            )
            for term in self._scopes.pop()[1]:
                self._values.pop(term, None)
                self._errors.pop(term, None)
        for result, value in results.items():
            self._cache_value(result, value)


def _merge_lanes(
    old: Values | NotConcreteError, lanes: LaneMask, new: Values | NotConcreteError
) -> Values | NotConcreteError:
    return (
        old
        if isinstance(old, NotConcreteError)
        else new
        if isinstance(new, NotConcreteError)
        else np.where(lanes, new, old)
    )
