"""Loop summarization: afterwards, every term depends only on the thread id, the inputs and iteration indices."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Self

from barcheck.analysis import recurrences
from barcheck.model import term_builder
from barcheck.model.kernel import (
    MAX_ITERATION_COUNT,
    Event,
    Kernel,
    Loop,
    LoopCarriedValue,
    PoisonFlagCheck,
    TermRewriter,
)
from barcheck.model.obligations import FormulaObligation, PropertyKind, QueryChecker
from barcheck.model.substitution import Substitution, rebuild_term, substitute_term
from barcheck.model.terms import (
    FALSE,
    TRUE,
    Symbol,
    SymbolKind,
    Term,
    apply_symbol,
    collect_subterms,
    const,
    create_variable,
    get_symbol_mask,
)
from barcheck.model.uniformity import ThreadPair, UniformityAnalysis, UniformityLevel
from barcheck.support.errors import InconclusiveError

_MAX_CANDIDATE_CONSTANT_COUNT = 12
# A chain of cross-lane ops doubles the size of a term at each step, so a larger term is left uninterpreted.
_MAX_CROSS_LANE_TERM_SIZE = 400


@dataclass(frozen=True, eq=False)
class LoopSummary(Event):
    """A loop whose loop-carried values are replaced by functions of `iteration`."""

    iteration: Term
    reach_condition: Term  # true if a lane that entered the loop reaches `iteration`; an over-approximation
    body: tuple[Event, ...]
    continue_condition: Term
    last_iteration: Term  # the index of the lane's last iteration
    is_last_iteration_used: bool
    uniformity_level: UniformityLevel  # the uniformity of the set of lanes that are active in an iteration

    def substitute_terms(self, rewrite: TermRewriter) -> Self:
        guard, reach_condition, continue_condition, last_iteration = map(
            rewrite, (self.guard, self.reach_condition, self.continue_condition, self.last_iteration)
        )
        body = tuple(event.substitute_terms(rewrite) for event in self.body)
        return replace(
            self,
            guard=guard,
            reach_condition=reach_condition,
            body=body,
            continue_condition=continue_condition,
            last_iteration=last_iteration,
        )

    @property
    def may_be_infinite(self) -> bool:
        return self.iteration.hi == MAX_ITERATION_COUNT - 1


class _UnresolvedTermError(Exception):
    """The term depends on a loop variable that is not summarized yet."""


@dataclass(frozen=True)
class _LoopNest:
    iterations: tuple[Term, ...] = ()
    get_condition: Callable[[], Term] = lambda: TRUE


def summarize_loops(kernel: Kernel, threads: ThreadPair, check_query: QueryChecker) -> tuple[Event, ...]:
    return _LoopSummarizer(kernel, threads, check_query).summarize_body(kernel.body, _LoopNest())


class _LoopSummarizer:
    def __init__(self, kernel: Kernel, threads: ThreadPair, check_query: QueryChecker) -> None:
        self.threads, self.check_query = threads, check_query
        self.get_uniformity_level = UniformityAnalysis(kernel, threads).get_level
        self.closed_terms: dict[Term, Term] = {}
        self.first_lane_symbols: dict[Term, Symbol] = {}
        self.cross_lane_symbols: dict[Term, Symbol] = {}

    def close_term(self, root: Term) -> Term:
        return self.closed_terms.get(root) or self._close_subterms(root, self.closed_terms, self.closed_terms, 0)

    def _close_subterms(
        self, root: Term, outer_terms: dict[Term, Term], closed_terms: dict[Term, Term], unsolved_mask: int
    ) -> Term:
        for term in collect_subterms((root,), closed_terms):
            if term in outer_terms:
                closed_terms[term] = outer_terms[term]
            elif term.op == "symbol" and term.data.kind is SymbolKind.LOOP:
                raise _UnresolvedTermError
            elif term.op == "symbol" and term.data.reads_wave:
                # The thread id and the iterations identify its result, and the operands would only slow the solver.
                closed_terms[term] = apply_symbol(
                    term.data, *[closed_terms[arg] for arg in term.args if _is_iteration(arg)], term.args[1]
                )
            else:
                args = tuple([closed_terms[arg] for arg in term.args])
                closed_terms[term] = (
                    self._close_cross_lane_term(term, args, unsolved_mask)
                    if term.op[:3] == "of_"
                    else rebuild_term(term, args)
                )
        return closed_terms[root]

    def _close_cross_lane_term(self, term: Term, args: tuple[Term, ...], unsolved_mask: int) -> Term:
        (value, operand), thread = args, self.threads.first
        if self.get_uniformity_level(term.args[0]) <= UniformityLevel.WAVE:
            return value
        if term.symbol_mask & unsolved_mask:
            raise _UnresolvedTermError
        if term.op == "of_first_lane":
            leader = self.threads.build_first_lane_id(thread)
            if self.get_uniformity_level(term.args[1]) is UniformityLevel.LANE:
                # An unconstrained lane of the wave.
                symbol = self.first_lane_symbols.setdefault(
                    term, Symbol("first_lane", SymbolKind.SUMMARY, 32, 0, self.threads.launch.wave_size - 1)
                )
                iterations = filter(_is_iteration, collect_subterms(args))
                leader = term_builder.umin(
                    term_builder.add(leader, apply_symbol(symbol, *iterations, leader)), const(thread.hi, 32)
                )
            operand = leader
        if len(thread_terms := collect_subterms((value,), (), thread.symbol_mask)) > _MAX_CROSS_LANE_TERM_SIZE:
            if unsolved_mask:
                raise _UnresolvedTermError
            symbol = self.cross_lane_symbols.setdefault(value, Symbol("exchanged", SymbolKind.SUMMARY, value.width))
            return apply_symbol(symbol, *filter(_is_iteration, collect_subterms(thread_terms)), operand)
        return substitute_term(value, {thread: operand})

    def summarize_body(self, events: tuple[Event, ...], nest: _LoopNest) -> tuple[Event, ...]:
        closed = [
            self.summarize_loop(event, nest) if isinstance(event, Loop) else event.substitute_terms(self.close_term)
            for event in events
        ]
        return tuple(event for event in closed if event.guard is not FALSE)

    def apply_fresh_function(
        self, name: str, role: SymbolKind, width: int, hi: int, level: UniformityLevel, iterations: tuple[Term, ...]
    ) -> Term:
        """Returns an uninterpreted function of `iterations` and, depending on `level`, of the wave or the thread."""
        thread = self.threads.first
        thread_args = {
            UniformityLevel.WORKGROUP: (),
            UniformityLevel.WAVE: (self.threads.build_first_lane_id(thread),),
            UniformityLevel.LANE: (thread,),
        }[level]
        return apply_symbol(Symbol(name, role, width, 0, hi), *iterations, *thread_args)

    def set_axiom(self, application: Term, iterations: tuple[Term, ...], build_axiom: Callable[[], Term]) -> None:
        """Attaches an axiom to the function of `application`. `build_axiom` states it for that application."""

        def instantiate_axiom(args: tuple[Term, ...]) -> Term:
            # Terms are simplified for iterations in range, and are invalid at others.
            in_range = [
                term_builder.not_(term_builder.ult(const(iteration.hi, 64), arg))
                for iteration, arg in zip(iterations, args, strict=False)
            ]
            actuals = dict(zip((*iterations, self.threads.first), args, strict=False))
            return term_builder.implies(term_builder.all_of(*in_range), substitute_term(build_axiom(), actuals))

        if application.op == "symbol":
            application.data.axiom = instantiate_axiom

    def summarize_loop(self, loop: Loop, nest: _LoopNest) -> LoopSummary:
        guard, level = self.close_term(loop.guard), self.get_uniformity_level(loop.active)
        carried, continue_conjuncts, flag_conditions = self._close_loop_terms(loop, level)
        unsolved_mask = get_symbol_mask(value.variable for value in loop.carried_values)
        unresolved_mask = unsolved_mask & ~get_symbol_mask(value.variable for value in carried)
        closed_forms = recurrences.find_closed_forms(carried, loop.iteration, unresolved_mask)
        substitute_forms = Substitution(closed_forms)
        may_continue = term_builder.all_of(
            *[
                conjunct
                for term in continue_conjuncts + flag_conditions
                if not (conjunct := substitute_forms(term)).symbol_mask & unsolved_mask
            ]
        )
        iteration = create_variable(
            "iteration", SymbolKind.ITERATION, 64, 0, recurrences.compute_iteration_bound(may_continue, loop.iteration)
        )
        narrow_iteration = Substitution({loop.iteration: iteration})
        closed_forms = {value: narrow_iteration(form) for value, form in closed_forms.items()}
        if iteration.hi < loop.iteration.hi:
            substitute_forms = Substitution({**closed_forms, loop.iteration: iteration})
            remaining = [
                LoopCarriedValue(value.variable, value.initial_value, substitute_forms(value.next_value))
                for value in carried
                if value.variable not in closed_forms
            ]
            closed_forms |= recurrences.find_closed_forms(remaining, iteration, unresolved_mask)
        iterations = (*nest.iterations, iteration)
        self.closed_terms[loop.iteration] = iteration
        self.closed_terms[loop.active] = (
            TRUE
            if level < UniformityLevel.LANE
            else self.apply_fresh_function("active", SymbolKind.SUMMARY, 1, 1, level, iterations)
        )
        for value in loop.carried_values:
            self.closed_terms[value.variable] = closed_forms.get(value.variable) or self.apply_fresh_function(
                "carried",
                SymbolKind.SUMMARY,
                value.variable.width,
                -1,
                self.get_uniformity_level(value.variable),
                iterations,
            )

        @cache
        def get_reach_condition() -> Term:
            return _build_reach_condition(
                term_builder.all_of(self.close_term(loop.continue_condition), narrow_iteration(may_continue)), iteration
            )

        body = self.summarize_body(
            loop.body,
            _LoopNest(iterations, lambda: term_builder.all_of(nest.get_condition(), guard, get_reach_condition())),
        )
        continue_condition = self.close_term(loop.continue_condition)
        closed = [
            LoopCarriedValue(*map(self.close_term, (value.variable, value.initial_value, value.next_value)))
            for value in loop.carried_values
        ]
        self._prove_closed_forms(
            loop,
            [
                value
                for value, original in zip(closed, loop.carried_values, strict=True)
                if original.variable in closed_forms
            ],
            iteration,
        )
        self._axiomatize_recurrences(
            loop,
            [
                value
                for value, original in zip(closed, loop.carried_values, strict=True)
                if original.variable not in closed_forms
            ],
            iterations,
        )
        last_iteration = self._create_last_iteration(
            continue_condition,
            get_reach_condition(),
            level,
            iteration,
            replace(nest, get_condition=lambda: term_builder.all_of(nest.get_condition(), guard)),
        )
        at_exit = Substitution({iteration: last_iteration})
        results = {result: at_exit(self.close_term(value)) for result, value in loop.results}
        self.closed_terms |= results
        is_used = last_iteration.op == "symbol" and bool(get_symbol_mask(results.values()) & last_iteration.data.bit)
        return LoopSummary(
            loop.location,
            guard,
            iteration,
            get_reach_condition(),
            body,
            continue_condition,
            last_iteration,
            is_used,
            level,
        )

    def _close_loop_terms(
        self, loop: Loop, level: UniformityLevel
    ) -> tuple[list[LoopCarriedValue], list[Term], list[Term]]:
        """Returns the carried values, continue conjuncts and flag conditions that close up to `loop`'s variables."""
        loop_variables = {value.variable: value.variable for value in loop.carried_values}
        unsolved_mask = get_symbol_mask(loop_variables)
        closed_terms = loop_variables | ({loop.active: TRUE} if level < UniformityLevel.LANE else {})

        def try_close_term(term: Term) -> list[Term]:
            try:
                return [self._close_subterms(term, self.closed_terms, closed_terms, unsolved_mask)]
            except _UnresolvedTermError:
                return []

        carried = [
            LoopCarriedValue(value.variable, self.close_term(value.initial_value), term)
            for value in loop.carried_values
            for term in try_close_term(value.next_value)
        ]
        continue_conjuncts = set(term_builder.get_conjuncts(loop.continue_condition))
        flag_conditions = [
            term_builder.not_(term_builder.all_of(*(set(term_builder.get_conjuncts(event.guard)) - continue_conjuncts)))
            for event in loop.body
            if isinstance(event, PoisonFlagCheck)
        ]
        return (
            carried,
            [
                closed_term
                for term in term_builder.get_conjuncts(loop.continue_condition)
                for closed_term in try_close_term(term)
            ],
            [closed_term for value in flag_conditions for closed_term in try_close_term(value)],
        )

    def _prove_closed_forms(self, loop: Loop, carried: list[LoopCarriedValue], iteration: Term) -> None:
        at_zero = Substitution({iteration: const(0, 64)})
        at_next = Substitution({iteration: term_builder.add_const(iteration, 1)})
        has_next = term_builder.ult(iteration, const(iteration.hi, 64))
        base = term_builder.all_of(
            *[term_builder.eq(at_zero(value.variable), value.initial_value) for value in carried]
        )
        step = term_builder.all_of(*[term_builder.eq(at_next(value.variable), value.next_value) for value in carried])
        for induction_case, counterexample in (
            ("base", term_builder.not_(base)),
            ("step", term_builder.all_of(has_next, term_builder.not_(step))),
        ):
            obligation = FormulaObligation(
                PropertyKind.LOOP_SUMMARY,
                f"{induction_case} of the summary of the loop at line {loop.location.line}",
                loop.location,
                counterexample,
            )
            if carried and not self.check_query(obligation).is_proved:
                raise InconclusiveError("the summary of this loop could not be proved", loop.location.line)

    def _axiomatize_recurrences(
        self, loop: Loop, carried: list[LoopCarriedValue], iterations: tuple[Term, ...]
    ) -> None:
        """Gives each value with no closed form an axiom: its recurrence and its inductive invariants."""
        iteration = iterations[-1]
        at_previous = Substitution({iteration: term_builder.add_const(iteration, -1)})

        invariant_cache: list[Term] = []

        def build_axiom(carried_value: LoopCarriedValue) -> Term:
            if not invariant_cache:
                invariant_cache.append(TRUE)  # while the invariant is being proved
                invariant_cache[0] = self._infer_invariants(loop, carried)
            value = term_builder.ite(
                term_builder.is_zero(iteration), carried_value.initial_value, at_previous(carried_value.next_value)
            )
            return term_builder.all_of(
                term_builder.eq(carried_value.variable, value),
                _select_conjuncts_using(invariant_cache[0], carried_value.variable),
            )

        for carried_value in carried:
            self.set_axiom(carried_value.variable, iterations, partial(build_axiom, carried_value))

    def _infer_invariants(self, loop: Loop, carried: list[LoopCarriedValue]) -> Term:
        """Houdini: returns the largest set of candidate invariants that holds on entry and is inductive."""
        at_entry = Substitution({value.variable: value.initial_value for value in carried})
        at_next = Substitution({value.variable: value.next_value for value in carried})

        def is_proved(induction_case: str, counterexample: Term) -> bool:
            name = f"{induction_case} of an invariant of the loop at line {loop.location.line}"
            return self.check_query(
                FormulaObligation(PropertyKind.CANDIDATE_INVARIANT, name, loop.location, counterexample)
            ).is_proved

        candidates = [
            candidate
            for value in carried
            for candidate in _generate_candidate_invariants(value, carried)
            if is_proved("base", term_builder.not_(at_entry(candidate)))
        ]
        while True:
            inductive_candidates = [
                candidate
                for candidate in candidates
                if is_proved("step", term_builder.all_of(*candidates, term_builder.not_(at_next(candidate))))
            ]
            if inductive_candidates == candidates:
                return term_builder.all_of(*candidates)
            candidates = inductive_candidates

    def _create_last_iteration(
        self, continue_condition: Term, reach_condition: Term, level: UniformityLevel, iteration: Term, nest: _LoopNest
    ) -> Term:
        bound = const(iteration.hi, 64)
        if iteration.is_constant or (
            _has_no_early_exit(continue_condition, iteration)
            and substitute_term(continue_condition, {iteration: bound}) is FALSE
        ):
            return bound
        last_iteration = self.apply_fresh_function(
            "last_iteration", SymbolKind.ITERATION, 64, iteration.hi, level, nest.iterations
        )
        exit_condition = substitute_term(
            term_builder.all_of(reach_condition, term_builder.not_(continue_condition)), {iteration: last_iteration}
        )
        self.set_axiom(
            last_iteration, nest.iterations, lambda: term_builder.implies(nest.get_condition(), exit_condition)
        )
        return last_iteration


def _is_iteration(term: Term) -> bool:
    return term.op == "symbol" and not term.args and term.data.kind is SymbolKind.ITERATION


def _select_conjuncts_using(invariant: Term, application: Term) -> Term:
    return term_builder.all_of(
        *[term for term in term_builder.get_conjuncts(invariant) if term.symbol_mask & application.data.bit]
    )


def _has_no_early_exit(continue_condition: Term, iteration: Term) -> bool:
    if iteration.hi < 64 and continue_condition.symbol_mask == iteration.symbol_mask:
        return all(
            substitute_term(continue_condition, {iteration: const(index, 64)}) is TRUE for index in range(iteration.hi)
        )
    return (
        substitute_term(
            continue_condition, {iteration: create_variable("earlier", SymbolKind.AUXILIARY, 64, 0, iteration.hi - 1)}
        )
        is TRUE
    )


def _build_reach_condition(continue_condition: Term, iteration: Term) -> Term:
    """Over-approximates "every earlier iteration continued": checks the previous one, the first, and likely exits."""
    if iteration.is_constant or _has_no_early_exit(continue_condition, iteration):
        return TRUE
    continue_conditions = [
        term_builder.any_of(
            term_builder.is_zero(iteration),
            substitute_term(continue_condition, {iteration: term_builder.add_const(iteration, -1)}),
        )
    ]
    for exit_iteration in (const(0, 64), *recurrences.generate_exit_candidates(continue_condition, iteration)):
        if exit_iteration.lo < iteration.hi:
            continue_conditions.append(
                term_builder.implies(
                    term_builder.ult(exit_iteration, iteration),
                    substitute_term(continue_condition, {iteration: exit_iteration}),
                )
            )
    return term_builder.all_of(*continue_conditions)


def _generate_candidate_invariants(carried: LoopCarriedValue, all_carried: list[LoopCarriedValue]) -> list[Term]:
    value, width = carried.variable, carried.variable.width
    terms = collect_subterms([carried.next_value, carried.initial_value])
    if any(term.op == "symbol" and term.data.kind in (SymbolKind.FLOAT, SymbolKind.OPAQUE) for term in terms):
        return []
    initial_values = [other.initial_value for other in all_carried if other.initial_value.width == width]
    constants = sorted({term.lo for term in terms if term.is_constant and term.width == width})[
        :_MAX_CANDIDATE_CONSTANT_COUNT
    ]
    bounds = [
        carried.initial_value,
        *(const(bound, width) for constant in constants for bound in (constant - 1, constant)),
    ]
    bits = carried.initial_value.possible_bits
    for _ in range(4):
        masked_value = term_builder.and_(create_variable("any", SymbolKind.AUXILIARY, width), const(bits, width))
        bits |= substitute_term(carried.next_value, {value: masked_value}).possible_bits
    candidates = [
        *(term_builder.not_(term_builder.ult(bound, value)) for bound in bounds),
        term_builder.not_(term_builder.ult(value, carried.initial_value)),
        term_builder.is_zero(term_builder.and_(value, const(~bits, width))),
        term_builder.any_of(*[term_builder.eq(value, initial_value) for initial_value in initial_values]),
        *(
            term_builder.not_(term_builder.eq(value, other.variable))
            for other in all_carried
            if other.variable.width == width
        ),
    ]
    return [candidate for candidate in dict.fromkeys(candidates) if not candidate.is_constant]
