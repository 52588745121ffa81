"""Finds the thread id bits that a stored value depends on. Threads that agree on those bits store the same value.

An abstracted value becomes an uninterpreted function of the iterations and those bits, justified by an obligation.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import reduce
from operator import or_

from barcheck.analysis.access_groups import list_nested_events
from barcheck.encode.kernel import KernelEncoding
from barcheck.model import floats, term_builder
from barcheck.model.kernel import (
    Access,
    Effect,
    Event,
    Loop,
    collect_loop_definitions,
    find_source_terms,
    iterate_events,
)
from barcheck.model.obligations import DynamicAccessGroup, FormulaObligation, NoConflictObligation, PropertyKind
from barcheck.model.substitution import rebuild_term, substitute_term
from barcheck.model.terms import (
    Symbol,
    SymbolKind,
    Term,
    apply_symbol,
    collect_atoms,
    const,
    get_kind_mask,
    get_symbol_mask,
    get_term_id,
)
from barcheck.model.uniformity import UniformityAnalysis, UniformityLevel


class ThreadDependence:
    """`get_thread_bits` proposes the bits for a term. Results are valid only once `generate_obligations` is proved."""

    def __init__(self, encoding: KernelEncoding, get_thread_bits: Callable[[Term], int]) -> None:
        self._encoding, self._get_thread_bits = encoding, get_thread_bits
        kernel, self._threads = encoding.kernel, encoding.threads
        self._thread, self._get_uniformity_level = kernel.thread, UniformityAnalysis(kernel, encoding.threads).get_level
        self._all_thread_bits = (1 << kernel.thread.hi.bit_length()) - 1
        self._iterations: list[Term] = []
        self._definitions = collect_loop_definitions(kernel.body)
        self._loop_variables: dict[Term, tuple[Term, ...]] = {}  # each with the iterations that it is a function of
        self._active_masks: dict[Term, tuple[Term, ...]] = {}
        self._collect_loop_variables(kernel.body, ())
        accesses = [event for event in iterate_events(kernel.body) if isinstance(event, Access)]
        self._stores = {access.access_id: access for access in accesses if access.effect is Effect.WRITE}
        self._uniform_load_mask = _find_wave_independent_loads(encoding)
        self._symbols: dict[object, Symbol] = {}
        self._iterations_by_access = {
            event.access_id: tuple(loop.iteration for loop in loops)
            for event, loops in list_nested_events(encoding.summarized_body)
            if isinstance(event, Access)
        }
        self._compute_fixed_point(
            [term for access in self._stores.values() for span in access.byte_ranges for term in span.data]
        )

    def _collect_loop_variables(self, body: tuple[Event, ...], outer_iterations: tuple[Term, ...]) -> None:
        for loop in (event for event in body if isinstance(event, Loop)):
            iterations = self._active_masks[loop.active] = (*outer_iterations, loop.iteration)
            self._iterations.append(loop.iteration)
            self._loop_variables |= {carried.variable: iterations for carried in loop.carried_values}
            self._loop_variables |= {result: outer_iterations for result, _ in loop.results}
            self._collect_loop_variables(loop.body, iterations)

    def _compute_fixed_point(self, stored_terms: list[Term]) -> None:
        """Computes the least fixed point of the loop variables' thread bits, starting from none."""
        terms = sorted(find_source_terms(self._definitions, stored_terms), key=get_term_id)
        self._exchanged_terms = {
            term.args[0] for term in terms if term.op == "of_thread" and self._is_computed(term.args[0])
        }
        self._exchanged_sums = [term for term in reversed(terms) if term.op == "sum" and term in self._exchanged_terms]
        self._variable_bits = {term: 0 for term in terms if term in self._loop_variables}
        previous_bits = None
        while previous_bits != self._variable_bits:
            previous_bits = dict(self._variable_bits)
            self._closed_terms: dict[Term, Term] = {}
            self._terms_to_prove: dict[Term, None] = {}
            for term in terms:
                self._encoding.deadline.raise_if_expired()
                self._closed_terms[term] = self._close_term(term)
            for variable in self._variable_bits:
                self._variable_bits[variable] |= self._require_thread_bits(
                    self._closed_terms[source] for source in self._definitions[variable]
                )
        self._stored_bits = {term: self._require_thread_bits([self._closed_terms[term]]) for term in stored_terms}

    def _is_computed(self, value: Term) -> bool:
        """A `value` that is only moved between lanes is not abstracted, so that two moves can form one exchange."""
        is_moved = value.op == "of_thread" or (
            value.op == "ite"
            and any(arm.op in ("of_thread", "ite") for arm in value.args[1:])
            and not value.args[0].symbol_mask
            & get_kind_mask(SymbolKind.LOADED, SymbolKind.LOADED_FROM_LDS, SymbolKind.FLOAT, SymbolKind.OPAQUE)
        )
        return (
            not is_moved
            and not self._threads.is_thread_only(value)
            and self._get_uniformity_level(value) is UniformityLevel.LANE
        )

    def _require_thread_bits(self, closed: Iterable[Term]) -> int:
        unique_terms = dict.fromkeys(closed)
        self._terms_to_prove |= unique_terms
        return reduce(or_, map(self._get_thread_bits, unique_terms), 0)

    def _apply_uninterpreted_function(self, key: object, width: int, iterations: Iterable[Term], bits: int) -> Term:
        if key not in self._symbols:
            self._symbols[key] = Symbol("agreed", SymbolKind.SUMMARY, width)
        return apply_symbol(self._symbols[key], *iterations, term_builder.and_(self._thread, const(bits, 32)))

    def _abstract_terms(self, key: object, width: int, closed: Iterable[Term], bits: int) -> Term:
        used_mask = get_symbol_mask(closed)
        return self._apply_uninterpreted_function(
            key, width, [iteration for iteration in self._iterations if iteration.symbol_mask & used_mask], bits
        )

    def _close_term(self, term: Term) -> Term:
        closed = self._localize_term(term, tuple([self._closed_terms[arg] for arg in term.args]))
        if closed.width == 1 and closed.symbol_mask and self._threads.is_thread_only(closed):
            wave_minima, wave_maxima = self._threads.compute_wave_bounds(closed)
            closed = const(int(wave_minima[0]), 1) if wave_minima.min() == wave_maxima.max() else closed
        if term in self._exchanged_terms and closed.symbol_mask & ~self._thread.symbol_mask:
            return self._abstract_terms((term, "passed"), term.width, [closed], self._require_thread_bits([closed]))
        return closed

    def _localize_term(self, term: Term, args: tuple[Term, ...]) -> Term:
        """Returns `term` without loop variables or cross-lane ops."""
        thread, launch = self._thread, self._threads.launch
        if term in self._loop_variables:
            return self._apply_uninterpreted_function(
                term, term.width, self._loop_variables[term], self._variable_bits[term]
            )
        if term in self._active_masks:
            is_wave_uniform = self._get_uniformity_level(term) < UniformityLevel.LANE
            return (
                const(1, 1)
                if is_wave_uniform
                else self._apply_uninterpreted_function(term, 1, self._active_masks[term], self._all_thread_bits)
            )
        if term.op in ("of_thread", "of_first_lane"):
            if self._get_uniformity_level(term.args[0]) < UniformityLevel.LANE:
                return args[0]
            if term.op == "of_thread" or self._get_uniformity_level(term.args[1]) < UniformityLevel.LANE:
                return substitute_term(
                    args[0], {thread: args[1] if term.op == "of_thread" else self._threads.build_first_lane_id(thread)}
                )
            return self._abstract_terms(term, term.width, args, self._all_thread_bits & -launch.wave_size)
        if term.op == "sum":
            return self._close_sum(term, args)
        if (
            term.op == "symbol"
            and term.data.bit & self._uniform_load_mask
            and args[-3] is self._threads.build_wave_id(thread)
        ):
            return apply_symbol(term.data, *args[:-3], const(0, 32), *args[-2:])
        is_wave_op = term.op == "symbol" and term.data.reads_wave
        if (
            is_wave_op
            and self._get_uniformity_level(term.args[0]) < UniformityLevel.LANE
            and not launch.thread_count % launch.wave_size
        ):
            return self._abstract_terms(
                term, term.width, args, launch.wave_size - 1 | self._require_thread_bits(args[2:])
            )
        return rebuild_term(term, args)

    def _close_sum(self, term: Term, args: tuple[Term, ...]) -> Term:
        """Sums are flattened, so in x plus another lane's x, the first x must be reassembled from its addends."""
        for exchanged_sum in self._exchanged_sums:
            if exchanged_sum.id < term.id and set(exchanged_sum.args) < set(term.args):
                other_addends, constant = term_builder.get_addends(term_builder.sub(term, exchanged_sum))
                if all(arg in self._closed_terms for _, arg in other_addends):
                    closed_addends = [(factor, self._closed_terms[arg]) for factor, arg in other_addends]
                    return term_builder.linear(
                        [(1, self._closed_terms[exchanged_sum]), *closed_addends], constant, term.width
                    )
        return rebuild_term(term, args)

    def get_stored_terms(self, access: Access) -> list[list[Term]]:
        """For each span of a store, its data as terms of the thread, the iterations and the inputs alone."""
        return [[self._closed_terms[term] for term in span.data] for span in self._stores[access.access_id].byte_ranges]

    def generate_obligations(self) -> Iterator[FormulaObligation]:
        site, thread = self._encoding.kernel.location, self._thread
        for term in self._terms_to_prove:
            if (bits := self._get_thread_bits(term)) != self._all_thread_bits and term.symbol_mask & thread.symbol_mask:
                masked_term = substitute_term(term, {thread: term_builder.and_(thread, const(bits, 32))})
                commutative_atoms = filter(
                    is_commutative, collect_atoms([term, masked_term], get_kind_mask(SymbolKind.FLOAT))
                )
                axioms = [
                    term_builder.eq(atom, apply_symbol(atom.data, *atom.args[::-1])) for atom in commutative_atoms
                ]
                name = f"a value depends only on the bits {bits:#x} of the thread id"
                yield FormulaObligation(
                    PropertyKind.VALUE_EQUALITY,
                    name,
                    site,
                    term_builder.all_of(*axioms, term_builder.not_(term_builder.eq(term, masked_term))),
                )

    def abstract_stored_values(self, obligation: NoConflictObligation) -> NoConflictObligation:
        """Returns `obligation` with an uninterpreted function of the thread bits for each non-constant stored value."""

        def abstract_store(access: Access) -> Access:
            if access.effect is not Effect.WRITE:
                return access
            iterations, spans = self._iterations_by_access[access.access_id], []
            for span, lifted_span in zip(access.byte_ranges, self._stores[access.access_id].byte_ranges, strict=True):
                data = [
                    self._apply_uninterpreted_function(
                        (term, iterations), term.width, iterations, self._stored_bits[term]
                    )
                    if term.symbol_mask
                    else term
                    for term in lifted_span.data
                ]
                spans.append(replace(span, data=tuple(data)))
            return replace(access, byte_ranges=tuple(spans))

        def abstract_instance(instance: DynamicAccessGroup) -> DynamicAccessGroup:
            return DynamicAccessGroup(
                replace(instance.group, accesses=tuple(map(abstract_store, instance.group.accesses))),
                instance.iterations,
            )

        return replace(
            obligation,
            earlier=tuple(map(abstract_instance, obligation.earlier)),
            later=abstract_instance(obligation.later),
        )


def is_commutative(term: Term) -> bool:
    if term.op == "symbol":
        return term.data.kind is SymbolKind.FLOAT and term.data.name.partition(".")[0] in floats.COMMUTATIVE
    return term.op in ("mul", "and", "or", "xor", "eq", "all")


def _find_wave_independent_loads(encoding: KernelEncoding) -> int:
    """Returns the symbol mask of the LDS loads that give all waves the same value, if they race with no write.

    The last arguments of such a symbol are the wave, the buffer and the offset.
    """
    load_mask = wave_dependent_mask = 0
    for access in (access for group in encoding.groups for access in group.accesses if not access.effect.writes):
        for span in access.byte_ranges:
            span_mask = sum({term.data.bit for term in span.data if term.op == "symbol"}) & get_kind_mask(
                SymbolKind.LOADED_FROM_LDS
            )
            load_mask |= span_mask
            if access.effect.is_atomic or span.buffer.hi >= len(encoding.kernel.buffers):
                wave_dependent_mask |= span_mask
    return load_mask & ~wave_dependent_mask if encoding.has_uniform_barriers else 0
