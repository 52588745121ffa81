"""The SMT solver interface: checks formulas with Z3 and minimizes their models."""

import threading
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain

import z3
from pysmt.exceptions import SolverReturnedUnknownResultError
from pysmt.logics import QF_BV, QF_UFBV
from pysmt.solvers.z3 import Z3Converter, Z3Solver

from barcheck.encode.smtlib import Formula, SmtTranslator, share_remainders, split_iterations
from barcheck.model import term_builder
from barcheck.model.kernel import TermRewriter
from barcheck.model.queries import (
    INPUT_SYMBOL_KINDS,
    CheckResult,
    Model,
    Procedure,
    Proved,
    Refuted,
    Unknown,
    UnknownReason,
)
from barcheck.model.substitution import Substitution
from barcheck.model.terms import (
    FALSE,
    SymbolKind,
    Term,
    collect_atoms,
    const,
    create_variable,
    get_kind_mask,
    instantiate_axioms,
    to_signed,
)
from barcheck.support.errors import Deadline, DeadlineExceededError

# Z3's default context, and the environment that pySMT falls back on, belong to the whole process.
Z3_LOCK = threading.RLock()
# The cycle collector frees Z3's objects from any thread, without that lock.
z3.Z3_enable_concurrent_dec_ref(z3.main_ctx().ref())
# In units of Z3's `rlimit`, of which it spends a few million a second.
_MINIMIZATION_LIMIT = 4_000_000
_SMALL_MODEL_MINIMIZATION_LIMIT = 400_000  # a model within an input limit replays as it is
_MAX_FAILED_MINIMIZATION_COUNT = 3
_INPUT_LIMITS = (3, 4095)


class SmtSolver:
    def __init__(self, preconditions: Iterable[Term], deadline: Deadline) -> None:
        self._preconditions, self._deadline = list(preconditions), deadline
        self._translator = SmtTranslator()
        self._converter: Z3Converter | None = None

    def _build_assertions(self, formula: Term, input_limit: int | None = None) -> tuple[list[Term], TermRewriter]:
        """Returns the terms to assert for `formula`, and a function that rewrites a term into their variables."""
        roots = instantiate_axioms([formula, *self._preconditions])
        restrict_ranges = Substitution(_restrict_ranges(roots, input_limit) if input_limit else {})
        roots = list(map(restrict_ranges, roots))
        split, ranges = split_iterations(roots)
        roots = [*map(split, roots), *ranges]
        return list(map(share_remainders(roots), roots)), lambda term: split(restrict_ranges(term))

    def format_script(self, formula: Term, title: str, result: CheckResult) -> str:
        roots = self._build_assertions(formula)[0]
        status = "unsat" if result.is_proved else "sat" if isinstance(result, Refuted) else "unknown"
        with Z3_LOCK, self._translator.environment:
            return self._translator.format_script(roots, title, status)

    def find_small_model(self, formula: Term, resource_limit: int | None) -> Refuted | None:
        """Searches among small inputs and iterations, which is far quicker where a model is likely."""
        resource_limit = min(resource_limit or _MINIMIZATION_LIMIT, _MINIMIZATION_LIMIT)
        results = (self.check(formula, resource_limit, input_limit=input_limit) for input_limit in _INPUT_LIMITS)
        return next((result for result in results if isinstance(result, Refuted)), None)

    def check(
        self,
        formula: Term,
        resource_limit: int | None = None,
        requested: Sequence[Term] = (),
        input_limit: int | None = None,
    ) -> CheckResult:
        """`Proved` if `formula` has no model. Reaching `resource_limit` is a result; reaching the deadline raises.

        With `input_limit`, inputs and iterations range only from 0 to that, so `Proved` says nothing of `formula`.
        """
        self._deadline.raise_if_expired()
        if formula is FALSE:
            return Proved(Procedure.ENUMERATION)
        roots, rewrite = self._build_assertions(formula, input_limit)
        inputs = collect_atoms([formula, *self._preconditions], get_kind_mask(*INPUT_SYMBOL_KINDS))
        observed = dict.fromkeys((*requested, *inputs, *(arg for atom in inputs for arg in atom.args)))
        with Z3_LOCK, self._translator.environment:
            solver = self._create_solver(roots, resource_limit)
            ranges = self._translator.build_range_constraints([*roots, *map(rewrite, observed)])
            for assertion in chain(map(self._translator.translate_term, roots), ranges):
                self._deadline.raise_if_expired()
                solver.add_assertion(assertion)
            solver.z3.set("timeout", max(int(1000 * min(self._deadline.get_remaining_seconds(), 1e6)), 1))
            try:
                if not solver.solve():
                    return Proved(Procedure.SMT)
            except SolverReturnedUnknownResultError:
                if "interrupted" in (reason := solver.z3.reason_unknown()):
                    raise KeyboardInterrupt from None
                if resource_limit is None and reason in ("timeout", "canceled"):
                    raise DeadlineExceededError from None
                self._deadline.raise_if_expired()
                return Unknown(UnknownReason.RESOURCE_LIMIT)
            evaluate = partial(self._evaluate_term, solver.z3.model(), rewrite)
        return Refuted(Model({term: evaluate(term) for term in observed}, evaluate, input_limit))

    def _evaluate_term(self, model: z3.ModelRef, rewrite: TermRewriter, term: Term) -> int:
        with Z3_LOCK, self._translator.environment:
            return int(
                model.eval(self._convert_to_z3(self._translator.translate_to_bit_vector(rewrite(term))), True).as_long()
            )

    def _convert_to_z3(self, formula: Formula) -> Formula:
        assert self._converter
        return self._converter.convert(formula)

    def _create_solver(self, roots: list[Term], resource_limit: int | None) -> Z3Solver:
        """A fresh solver bit-blasts with Z3's best tactics. The converter is kept, with all it has converted."""
        logic = QF_UFBV if any(atom.args for atom in collect_atoms(roots)) else QF_BV
        solver = Z3Solver(self._translator.environment, logic, solver_options={"rlimit": resource_limit or 0})
        solver.converter = self._converter = self._converter or solver.converter
        return solver

    def minimize_model(self, formula: Term, model: Model, inputs: Sequence[Term]) -> Model:
        """Minimizes the largest magnitude among `inputs`, then each one's, and prefers non-negative values."""
        resource_limit = _SMALL_MODEL_MINIMIZATION_LIMIT if model.input_limit else _MINIMIZATION_LIMIT
        model_inputs = [term for term in inputs if term in model.values]
        remaining_attempts = _MAX_FAILED_MINIMIZATION_COUNT

        def try_constraint(condition: Term) -> bool:
            nonlocal model, remaining_attempts
            if not remaining_attempts:
                return False
            result = self.check(
                term_builder.all_of(formula, condition), resource_limit, model_inputs, model.input_limit
            )
            remaining_attempts -= isinstance(result, Unknown)
            model = result.model if isinstance(result, Refuted) else model
            return isinstance(result, Refuted)

        for group in (model_inputs, *([term] for term in model_inputs if len(model_inputs) > 1)):
            rejected_bound = -1
            while rejected_bound + 1 < (magnitude := _get_max_magnitude(model, group)):
                bound = min(max(4 * rejected_bound, rejected_bound + 1), (rejected_bound + magnitude) // 2)
                rejected_bound = rejected_bound if try_constraint(_build_magnitude_bound(group, bound)) else bound
            formula = term_builder.all_of(formula, _build_magnitude_bound(group, magnitude))
        for term in model_inputs:
            is_positive = term_builder.not_(term_builder.is_negative(term))
            if not to_signed(model.values[term], term.width) < 0 or try_constraint(is_positive):
                formula = term_builder.all_of(formula, is_positive)
        return model


def _restrict_ranges(roots: list[Term], input_limit: int) -> dict[Term, Term]:
    variables = [
        atom
        for atom in collect_atoms(roots, get_kind_mask(SymbolKind.ARGUMENT, SymbolKind.WORKGROUP, SymbolKind.ITERATION))
        if not atom.args
    ]
    return {
        atom: create_variable(atom.data.name, atom.data.kind, atom.width, atom.lo, max(atom.lo, input_limit))
        for atom in variables
        if atom.hi > input_limit
    }


def _get_max_magnitude(model: Model, terms: Sequence[Term]) -> int:
    return max((abs(to_signed(model.values[term], term.width)) for term in terms), default=0)


def _build_magnitude_bound(terms: Sequence[Term], bound: int) -> Term:
    wide_terms = [term for term in terms if bound < 1 << term.width - 1]
    return term_builder.all_of(
        *[
            term_builder.ult(term_builder.add_const(term, bound), const(2 * bound + 1, term.width))
            for term in wide_terms
        ]
    )
