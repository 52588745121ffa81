"""Proposes a closed form in the iteration index for each loop-carried value. `loop_summary` proves the forms."""

from collections.abc import Iterator

from barcheck.analysis.periodicity import PeriodicityAnalysis
from barcheck.model import term_builder
from barcheck.model.kernel import LoopCarriedValue
from barcheck.model.substitution import Substitution, substitute_term
from barcheck.model.terms import FALSE, Term, collect_subterms, const, get_symbol_mask

# Enough for a 64-bit stride that halves or doubles to reach zero.
_MAX_TABLE_LENGTH = 70
_MAX_TABLE_ENTRY_SIZE = 200


def find_closed_forms(carried: list[LoopCarriedValue], iteration: Term, unresolved_mask: int) -> dict[Term, Term]:
    """Returns closed forms by variable. `unresolved_mask` has the symbols of the loop's other carried values."""
    forms: dict[Term, Term] = {}
    unsolved_values = {value.variable: value for value in carried}
    while True:
        substitute_forms = Substitution(forms)
        unsolved_values = {
            variable: LoopCarriedValue(variable, value.initial_value, substitute_forms(value.next_value))
            for variable, value in unsolved_values.items()
            if variable not in forms
        }
        unsolved_mask = unresolved_mask | get_symbol_mask(unsolved_values)
        new_forms = {
            variable: form
            for variable, value in unsolved_values.items()
            if (form := _find_direct_form(value, iteration, unsolved_mask))
        }
        for value in () if new_forms else unsolved_values.values():
            if value.variable not in new_forms:
                new_forms |= _tabulate_recurrence(
                    _find_dependencies(value, unsolved_values), iteration, unresolved_mask
                )
        if not new_forms:
            return forms
        forms |= new_forms


def _find_direct_form(carried: LoopCarriedValue, iteration: Term, unsolved_mask: int) -> Term | None:
    variable, initial, next_value = carried.variable, carried.initial_value, carried.next_value
    if next_value in (variable, initial):
        return initial
    step = term_builder.sub(next_value, variable)
    if not step.symbol_mask & (unsolved_mask | iteration.symbol_mask):
        return term_builder.add(initial, term_builder.mul(term_builder.resize(iteration, step.width), step))
    if next_value.symbol_mask & unsolved_mask:
        return None
    # The value comes from iteration k - 1. If it is periodic, adding a period keeps k - 1 from wrapping.
    pattern = (
        None
        if iteration.is_constant
        else PeriodicityAnalysis().find_pattern([next_value], iteration, _MAX_TABLE_LENGTH)
    )
    is_periodic = (
        pattern
        and not pattern.breakpoints
        and pattern.period <= iteration.hi
        and not _has_application(next_value, iteration)
    )
    previous = substitute_term(
        next_value,
        {iteration: term_builder.add_const(iteration, (pattern.period if pattern and is_periodic else 0) - 1)},
    )
    if is_periodic and substitute_term(previous, {iteration: const(0, 64)}) is initial:
        return previous
    return term_builder.ite(term_builder.is_zero(iteration), initial, previous)


def _has_application(term: Term, iteration: Term) -> bool:
    return any(
        subterm.op == "symbol" and subterm.args for subterm in collect_subterms([term], (), iteration.symbol_mask)
    )


def _find_dependencies(root: LoopCarriedValue, unsolved_values: dict[Term, LoopCarriedValue]) -> list[LoopCarriedValue]:
    members = [root]
    for member in members:
        members += [
            value
            for variable, value in unsolved_values.items()
            if member.next_value.symbol_mask & variable.symbol_mask and value not in members
        ]
    return members


def _tabulate_recurrence(members: list[LoopCarriedValue], iteration: Term, unresolved_mask: int) -> dict[Term, Term]:
    """Unrolls the recurrence of `members` until its state repeats, or up to the bound of `iteration`."""
    used_mask = get_symbol_mask(member.next_value for member in members)
    is_autonomous, is_short = not used_mask & iteration.symbol_mask, iteration.hi < _MAX_TABLE_LENGTH
    if used_mask & unresolved_mask or not (is_autonomous or is_short):
        return {}
    variables = [member.variable for member in members]
    states = [tuple(member.initial_value for member in members)]
    while len(states) <= iteration.hi:
        step = Substitution({iteration: const(len(states) - 1, 64), **dict(zip(variables, states[-1], strict=True))})
        state = tuple(step(member.next_value) for member in members)
        if is_autonomous and state in states:
            cycle_start = states.index(state)
            break
        if len(states) == _MAX_TABLE_LENGTH or len(collect_subterms(state)) > _MAX_TABLE_ENTRY_SIZE * len(state):
            return {}
        states.append(state)
    else:
        cycle_start = len(states) - 1
    return {
        variable: _build_table_lookup([state[index] for state in states], cycle_start, iteration)
        for index, variable in enumerate(variables)
    }


def _build_table_lookup(entries: list[Term], cycle_start: int, iteration: Term) -> Term:
    """Returns the entry at index `iteration`, where the `entries` from `cycle_start` on repeat cyclically."""
    period, result = len(entries) - cycle_start, entries[-1]
    phase = term_builder.urem(iteration, const(period, 64))
    for index in reversed(range(len(entries) - 1)):
        comparison = (
            term_builder.eq(iteration, const(index, 64))
            if index < cycle_start
            else term_builder.eq(phase, const(index % period, 64))
        )
        result = term_builder.ite(comparison, entries[index], result)
    return result


def generate_exit_candidates(continue_condition: Term, iteration: Term) -> Iterator[Term]:
    """Yields iterations at which the loop may exit. A wrong candidate is harmless: callers check each one."""
    at_zero, at_one = (Substitution({iteration: const(index, 64)}) for index in (0, 1))
    for conjunct in term_builder.get_conjuncts(continue_condition):
        comparison = conjunct.args[0] if conjunct.op == "not" else conjunct
        if comparison.op not in ("eq", "ult") or not comparison.symbol_mask & iteration.symbol_mask:
            continue
        difference = term_builder.sub(*comparison.args)
        slope = term_builder.sub(at_one(difference), at_zero(difference))
        if not slope.is_constant or not slope.lo:
            continue
        low, high = map(at_zero, comparison.args[:: 1 if slope.signed_value > 0 else -1])
        step, overshoot = abs(slope.signed_value), int(comparison is not conjunct and comparison.op == "ult")
        yield const(max(-(-(high.hi - low.lo + overshoot) // step), 0), 64)
        distance = term_builder.resize(term_builder.sub(high, low), 64)
        yield term_builder.udiv(term_builder.add_const(distance, step - 1 + overshoot), const(step, 64))


def compute_iteration_bound(continue_condition: Term, iteration: Term) -> int:
    """Returns an upper bound of `iteration`: no iteration follows one in which `continue_condition` is false."""
    bound = iteration.hi
    candidates = list(generate_exit_candidates(continue_condition, iteration))
    if (
        any(term.op == "ite" for term in collect_subterms([continue_condition], (), iteration.symbol_mask))
        or continue_condition is FALSE
    ):
        candidates += [const(index, 64) for index in range(_MAX_TABLE_LENGTH)]
    for candidate in candidates:
        if candidate.hi < bound and substitute_term(continue_condition, {iteration: candidate}) is FALSE:
            bound = candidate.hi
    return bound
