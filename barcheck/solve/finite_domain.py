"""Decides finite-domain formulas with NumPy. It drops what it cannot enumerate, so it proves but never refutes."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from barcheck.analysis.periodicity import PeriodicityAnalysis, PeriodicPattern
from barcheck.model import term_builder
from barcheck.model.evaluator import Values, evaluate_term
from barcheck.model.substitution import Substitution
from barcheck.model.terms import SymbolKind, Term, collect_outer_atoms, get_kind_mask, get_term_id

_MAX_REPRESENTATIVE_COUNT = 1 << 12
_MAX_GRID_SIZE = 1 << 22
_MAX_ATOM_COUNT = 24


def create_axis_array(values: Sequence[int], axis: int) -> Values:
    """Returns `values` as an array along `axis`, counted from the last axis."""
    return np.array(values, np.uint64).reshape(-1, *(1,) * axis)


class FiniteDomainSolver:
    def __init__(self, preconditions: Iterable[Term]) -> None:
        self.periodicity = PeriodicityAnalysis()
        self._preconditions = [conjunct for term in preconditions for conjunct in term_builder.get_conjuncts(term)]
        self._atoms: dict[Term, frozenset[Term]] = {}

    def get_atoms(self, term: Term) -> frozenset[Term]:
        if term not in self._atoms:
            self._atoms[term] = frozenset(collect_outer_atoms([term]))
        return self._atoms[term]

    def find_patterns(self, term: Term) -> dict[Term, PeriodicPattern] | None:
        """Returns the pattern of `term` in each of its atoms, or None if an atom has none."""
        patterns = {}
        for atom in self.get_atoms(term):
            is_thread = atom.data.kind is SymbolKind.THREAD
            if not (
                pattern := PeriodicPattern(atom.hi + 1)
                if is_thread
                else self.periodicity.find_pattern([term], atom, _MAX_REPRESENTATIVE_COUNT)
            ):
                return None
            patterns[atom] = pattern
        return patterns

    def build_grid(
        self, constraints: Iterable[Term], required_patterns: Mapping[Term, PeriodicPattern]
    ) -> tuple[dict[Term, Values], Values] | None:
        """Returns representative values of the atoms of `required_patterns`, and where `constraints` may hold.

        A constraint is dropped if it has no pattern, or would make the grid exceed `_MAX_GRID_SIZE`.
        """
        patterns, included = dict(required_patterns), []
        if _get_grid_size(patterns) > _MAX_GRID_SIZE or len(patterns) > _MAX_ATOM_COUNT:
            return None
        constraints = sorted(constraints, key=lambda constraint: (len(self.get_atoms(constraint)), constraint.id))
        for constraint in (*constraints, *self._preconditions):
            if (constraint in constraints or self.get_atoms(constraint) <= patterns.keys()) and (
                constraint_patterns := self.find_patterns(constraint)
            ) is not None:
                merged_patterns = patterns | {
                    atom: pattern | patterns.get(atom, pattern) for atom, pattern in constraint_patterns.items()
                }
                if _get_grid_size(merged_patterns) <= _MAX_GRID_SIZE and len(merged_patterns) <= _MAX_ATOM_COUNT:
                    patterns = merged_patterns
                    included.append(constraint)
        assignment = {
            atom: create_axis_array(pattern.list_representatives(atom), axis)
            for axis, (atom, pattern) in enumerate(patterns.items())
        }
        return assignment, evaluate_term(term_builder.all_of(*included), assignment)

    def is_unsatisfiable(self, formula: Term) -> bool:
        grids = (
            self.build_grid(term_builder.get_conjuncts(component), {})
            for component in term_builder.split_independent_conjuncts(formula)
        )
        return any(grid is not None and not grid[1].any() for grid in grids)

    def enumerate_combinations(
        self, constraints: frozenset[Term], requested: Sequence[tuple[Term, PeriodicPattern]]
    ) -> list[tuple[int, ...]] | None:
        """Returns the value tuples of the `requested` terms under `constraints`, up to equivalence by their patterns.

        Each term must simplify to a constant, or to an atom plus a constant; otherwise the result is None.
        """
        thread_mask = get_kind_mask(SymbolKind.THREAD)
        substitute_equalities = _solve_equalities(term for term in constraints if not term.symbol_mask & thread_mask)
        terms, required_patterns = [substitute_equalities(term) for term, _ in requested], dict[Term, PeriodicPattern]()
        for term, (_, pattern) in zip(terms, requested, strict=True):
            addends, offset = term_builder.get_addends(term)
            if addends:
                (factor, atom), *others = addends
                if others or factor != 1 or atom.op != "symbol" or atom.hi + offset >> term.width:
                    return None
                required_patterns[atom] = pattern.shift_by(offset) | required_patterns.get(atom, PeriodicPattern())
        grid = self.build_grid(
            {
                term
                for term in constraints
                if not term.symbol_mask & thread_mask
                for term in term_builder.get_conjuncts(substitute_equalities(term))
            },
            required_patterns,
        )
        if grid is None:
            return None
        assignment, is_feasible = grid
        is_feasible, *columns = np.broadcast_arrays(is_feasible, *[evaluate_term(term, assignment) for term in terms])
        if not columns:
            return [()] if is_feasible.any() else []
        return list(dict.fromkeys(zip(*[column[is_feasible != 0].tolist() for column in columns], strict=True)))


def _get_grid_size(patterns: Mapping[Term, PeriodicPattern]) -> int:
    return math.prod(pattern.count_representatives(atom) for atom, pattern in patterns.items())


def _solve_equalities(constraints: Iterable[Term]) -> Substitution:
    """Replaces a loop's last iteration by the term that `constraints` equate it to. Any equal term is valid."""
    replacements = {}
    for constraint in sorted(constraints, key=get_term_id):
        for atom, value in (constraint.args, constraint.args[::-1]) if constraint.op == "eq" else ():
            if atom.op == "symbol" and atom.data.axiom and not value.symbol_mask & atom.data.bit:
                replacements[atom] = value
    return Substitution(replacements)
