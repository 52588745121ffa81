"""Collects a proof's assumptions beyond the model: poison flags, compiler ordering and unconfirmed hardware."""

from collections.abc import Iterator

from barcheck.analysis.access_groups import AccessGroupEvent, list_nested_events
from barcheck.analysis.loop_summary import LoopSummary
from barcheck.encode.kernel import KernelEncoding
from barcheck.model import term_builder
from barcheck.model.kernel import Assumption, AssumptionKind, Barrier, Event, Fence, format_lines, iterate_events
from barcheck.model.obligations import FormulaObligation
from barcheck.model.substitution import Substitution
from barcheck.model.terms import (
    FALSE,
    TRUE,
    SymbolKind,
    Term,
    collect_atoms,
    collect_outer_atoms,
    const,
    get_kind_mask,
    get_symbol_mask,
)
from barcheck.solve.portfolio import Portfolio

# Maps the conjuncts of an access's guard to those of each fence since, which only some of its lanes may have run.
type _UnfencedAccesses = dict[frozenset[Term], tuple[frozenset[Term], ...]]


def classify_flags(encoding: KernelEncoding, portfolio: Portfolio) -> tuple[frozenset[int], list[Assumption]]:
    """Returns the source offsets of the ops that violate a poison flag, and the assumption for other unproved flags."""
    obligations = [
        obligation
        for obligation in encoding.generate_flag_obligations()
        if not portfolio.check_obligation(obligation).is_proved
    ]
    # A flag that fails for some thread whatever the inputs are cannot be assumed.
    non_input_mask = get_kind_mask(SymbolKind.THREAD, SymbolKind.ITERATION)
    input_dependent = [
        obligation for obligation in obligations if obligation.counterexample.symbol_mask & ~non_input_mask
    ]
    violated = [
        obligation
        for obligation in obligations
        if obligation not in input_dependent and not portfolio.check_query(obligation).is_proved
    ]
    violated += _find_always_violated_flags(input_dependent, portfolio)
    lines = format_lines({obligation.location.line for obligation in input_dependent})
    assumption = Assumption(
        AssumptionKind.POISON_FLAGS, f"the flags such as nsw, nuw, exact or disjoint at {lines} hold"
    )
    return frozenset(obligation.location.start for obligation in violated), [assumption] if input_dependent else []


def _find_always_violated_flags(obligations: list[FormulaObligation], portfolio: Portfolio) -> list[FormulaObligation]:
    formulas = [obligation.counterexample for obligation in obligations]
    at_minimum = Substitution({atom: const(atom.lo, atom.width) for atom in collect_outer_atoms(formulas)})
    return [
        obligation
        for obligation in obligations
        if at_minimum(obligation.counterexample) is not FALSE
        and portfolio.solver.check(term_builder.not_(obligation.counterexample)).is_proved
    ]


def collect_value_assumptions(encoding: KernelEncoding) -> Iterator[Assumption]:
    """Yields an assumption where the model defines a value that has none: an undefined op, or an infinite loop."""
    threads = encoding.threads
    if threads.launch.wave_count == 1:
        return
    terms = [term for event in iterate_events(encoding.kernel.body) for term in event.iterate_terms()]
    undefined = (
        collect_atoms(terms, get_kind_mask(SymbolKind.UNDEFINED))
        if get_symbol_mask(terms) & get_kind_mask(SymbolKind.UNDEFINED)
        else []
    )
    if lines := {atom.data.line for atom in undefined if threads.first not in atom.args}:
        yield Assumption(
            AssumptionKind.UNDEFINED_RESULTS,
            f"where the op at {format_lines(lines)} is undefined, equal operands give all waves equal results",
        )
    for loop, outer_loops in list_nested_events(encoding.summarized_body):
        loop_nest = (
            (*outer_loops, loop)
            if isinstance(loop, LoopSummary) and loop.may_be_infinite and loop.is_last_iteration_used
            else ()
        )
        if any(
            nest_loop.uniformity_level or nest_loop.guard.symbol_mask & threads.first.symbol_mask
            for nest_loop in loop_nest
        ):
            yield Assumption(AssumptionKind.TERMINATION, "the loop ends", loop.location.line)


def collect_ordering_assumptions(encoding: KernelEncoding, portfolio: Portfolio) -> Iterator[Assumption]:
    launch = encoding.kernel.launch
    for obligation in encoding.find_pairs_ordered_by_exit() if launch.chip.has_split_barriers else ():
        if not portfolio.check_query(obligation).is_proved:
            line = obligation.earlier[0].group.accesses[0].location.line
            yield Assumption(
                AssumptionKind.EXIT_COMPLETION,
                "a wave's exit completes its LDS accesses, which is unconfirmed on gfx12",
                line,
            )
            break
    if awaited_lines := {
        pair.location.line
        for pair in encoding.find_pairs_awaited_by_compiler()
        if not portfolio.check_query(pair).is_proved
    }:
        yield Assumption(
            AssumptionKind.COMPILER_WAIT,
            f"LLVM waits for a wave's own tracked copies before its accesses from {format_lines(awaited_lines)} on",
        )
    exchange_lines: set[int] = set()
    for obligation in encoding.find_unfenced_lane_pairs():
        if obligation.location.line not in exchange_lines and not portfolio.check_query(obligation).is_proved:
            exchange_lines.add(obligation.location.line)
    if exchange_lines:
        yield Assumption(
            AssumptionKind.LANE_ORDER,
            f"the compiler keeps the order of the accesses from {format_lines(exchange_lines)} on, "
            "where lanes of one wave share bytes with no fence between",
        )
    if unfenced_lines := {barrier.location.line for barrier in find_unfenced_barriers(encoding)}:
        yield Assumption(
            AssumptionKind.BARRIER_ORDER,
            f"the compiler moves no LDS access across the barriers with no fence at {format_lines(unfenced_lines)}",
        )


def find_unfenced_barriers(encoding: KernelEncoding) -> set[Barrier]:
    """Returns the barriers that no fence separates from an adjacent access."""
    barriers = set[Barrier]()
    for is_forward in (True, False) if encoding.kernel.launch.wave_count > 1 else ():
        _propagate_unfenced_accesses(encoding.body, is_forward, {}, barriers)
    return barriers


def _propagate_unfenced_accesses(
    body: tuple[Event, ...], is_forward: bool, unfenced: _UnfencedAccesses, barriers: set[Barrier]
) -> _UnfencedAccesses:
    """Propagates `unfenced` forward to a release or a signal, or backward to an acquire or a wait."""
    for event in body if is_forward else reversed(body):
        guard = frozenset(term_builder.get_conjuncts(event.guard))
        if isinstance(event, AccessGroupEvent):
            unfenced = unfenced | {
                frozenset(term_builder.get_conjuncts(access.guard)): () for access in event.group.accesses
            }
        elif isinstance(event, Fence) and (event.releases if is_forward else event.acquires):
            unfenced = {
                access_guard: (*fences, guard) for access_guard, fences in unfenced.items() if not guard <= access_guard
            }
        elif isinstance(event, Barrier) and (event.signals if is_forward else event.waits):
            if not all(any(fence <= guard for fence in fences) for fences in unfenced.values()):
                barriers.add(event)
        elif isinstance(event, LoopSummary):
            after_body = dict.fromkeys(_propagate_unfenced_accesses(event.body, is_forward, unfenced, barriers), ())
            if after_body.keys() - unfenced.keys() or any(unfenced.values()):
                _propagate_unfenced_accesses(event.body, is_forward, dict(after_body), barriers)
            unfenced = (unfenced if event.guard is not TRUE else {}) | after_body
    return unfenced
