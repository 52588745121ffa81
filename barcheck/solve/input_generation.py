"""Finds small inputs that satisfy a condition by sampling, which is far faster than the solver at division."""

from collections.abc import Sequence

import numpy as np

from barcheck.model import term_builder
from barcheck.model.evaluator import Values, create_values, evaluate_term
from barcheck.model.inputs import Inputs, hash_columns
from barcheck.model.terms import (
    SymbolKind,
    Term,
    collect_outer_atoms,
    collect_subterms,
    get_kind_mask,
    get_symbol_mask,
    get_term_id,
    instantiate_axioms,
)

_SAMPLE_COUNT = 1 << 11
_MAX_SCAN_LENGTH = 1 << 14


def find_minimal_inputs(inputs: Sequence[Term], condition: Term, minimum: int = 0) -> Inputs | None:
    """Returns locally minimal values of `inputs`, from `minimum` up, for which `condition` holds in some iteration.

    Conjuncts that depend on the thread id are dropped, and loaded or undefined values are zero.
    """
    thread_mask, input_mask = get_kind_mask(SymbolKind.THREAD, SymbolKind.AUXILIARY), get_symbol_mask(inputs)
    uniform = term_builder.all_of(
        *[term for term in term_builder.get_conjuncts(condition) if not term.symbol_mask & thread_mask]
    )
    formula = term_builder.all_of(
        *[
            term
            for term in term_builder.split_independent_conjuncts(uniform)
            if term.symbol_mask & input_mask or not term.symbol_mask
        ]
    )
    atoms = sorted(collect_outer_atoms([formula]), key=get_term_id)
    free_atoms = [*(atom for atom in atoms if atom.data.kind is SymbolKind.ITERATION), *inputs]
    lower_bounds = {atom: min(max(atom.lo, minimum if atom in inputs else 0), atom.hi) for atom in free_atoms}

    def find_first_model(candidates: dict[Term, Values]) -> dict[Term, int] | None:
        assignment = {atom: create_values(atom.lo) for atom in atoms} | candidates
        is_satisfied, *columns = np.broadcast_arrays(evaluate_term(formula, assignment), *candidates.values())
        row = int(is_satisfied.argmax())
        return (
            {atom: int(column[row]) for atom, column in zip(candidates, columns, strict=True)}
            if is_satisfied[row]
            else None
        )

    best = (
        find_first_model({atom: create_values(lower_bound) for atom, lower_bound in lower_bounds.items()})
        if free_atoms
        else None
    )
    best = best or find_first_model(_sample_values(lower_bounds, inputs, formula))
    if best is None:
        return None
    for atom in free_atoms * 2:
        if best[atom] > lower_bounds[atom]:
            smaller_values = np.arange(
                lower_bounds[atom], min(best[atom], lower_bounds[atom] + _MAX_SCAN_LENGTH), dtype=np.uint64
            )
            best = (
                find_first_model(
                    {other: create_values(value) for other, value in best.items()} | {atom: smaller_values}
                )
                or best
            )
    return Inputs({atom.data: {(): best[atom]} for atom in inputs})


def has_small_model(roots: Sequence[Term]) -> bool:
    """Whether `roots` all hold for some values near zero or near their constants. False is inconclusive."""
    formula, rows = term_builder.all_of(*instantiate_axioms(roots)), np.arange(_SAMPLE_COUNT, dtype=np.uint64)
    pool = _build_value_pool(formula)

    def sample_atom(atom: Term, args: list[Values]) -> Values:
        symbol = atom.data
        hashes, range_size = hash_columns([rows, *args], symbol.bit.bit_length()), symbol.hi - symbol.lo + 1
        if symbol.kind is SymbolKind.THREAD:
            return np.asarray(hashes % np.uint64(range_size) + np.uint64(symbol.lo))
        in_range = pool.clip(np.uint64(symbol.lo), np.uint64(symbol.hi))
        return np.asarray(in_range[hashes % np.uint64(len(pool))])

    return bool(evaluate_term(formula, {}, sample_atom).any())


def _build_value_pool(formula: Term) -> Values:
    constants = {term.lo for term in collect_subterms([formula]) if term.is_constant and term.lo < 1 << 32}
    nearby_values = sorted(
        {
            *(constant + step for constant in constants for step in (0, 1, constant)),
            *(1 << exponent for exponent in range(13)),
        }
    )
    return np.array([*nearby_values, *(0, 0, 0, 1, 2, 3) * (len(nearby_values) // 4 + 1)], np.uint64)


def _sample_values(lower_bounds: dict[Term, int], inputs: Sequence[Term], formula: Term) -> dict[Term, Values]:
    """Returns samples near zero and near the constants of `formula`, sorted by their largest input."""
    pool = _build_value_pool(formula)
    rows, samples = np.arange(_SAMPLE_COUNT, dtype=np.uint64), {}
    for index, (atom, lower_bound) in enumerate(lower_bounds.items()):
        pool_indices = hash_columns([rows], index) % np.uint64(len(pool))
        samples[atom] = np.clip(pool[pool_indices], np.uint64(lower_bound), np.uint64(atom.hi))
    # A 64-bit size that comes as two halves is small if their sum is.
    input_mask = get_symbol_mask(inputs)
    sums = [term for term in collect_subterms([formula]) if term.op == "sum" and len(term.args) > 1]
    input_sums = [
        term_builder.add_const(term, -term.data[1])
        for term in sums
        if min(term.data[0]) > 0 and not term.symbol_mask & ~input_mask
    ]
    assignment = dict(samples)
    sizes = np.broadcast_arrays(
        rows * np.uint64(0), *[evaluate_term(term, assignment) for term in (*inputs, *input_sums)]
    )
    order = np.argsort(np.max(sizes, axis=0), kind="stable")
    return {atom: column[order] for atom, column in samples.items()}
