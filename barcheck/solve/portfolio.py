"""The one place that orders the decision procedures. It caches every result, and logs each proof."""

from collections.abc import Callable, Hashable
from functools import cached_property

from barcheck.analysis.loop_fusion import fuse_loops
from barcheck.analysis.loop_summary import summarize_loops
from barcheck.encode.intra_wave_race import EqualValuesObligation, StoreCollisionObligation
from barcheck.encode.kernel import KernelEncoding
from barcheck.encode.thread_dependence import ThreadDependence
from barcheck.model import term_builder
from barcheck.model.kernel import Effect, Event, Kernel
from barcheck.model.obligations import (
    BoundsObligation,
    FormulaObligation,
    NoConflictObligation,
    Obligation,
    PropertyKind,
)
from barcheck.model.queries import CheckResult, Procedure, Proved, Refuted, Unknown, UnknownReason
from barcheck.model.terms import FALSE, SymbolKind, get_kind_mask, get_symbol_mask
from barcheck.model.uniformity import ThreadPair
from barcheck.solve.enumeration import EnumerationSolver
from barcheck.solve.input_generation import has_small_model
from barcheck.solve.lane_collisions import has_no_collisions
from barcheck.solve.value_numbering import ValueNumbering
from barcheck.support.errors import Deadline
lazy from barcheck.solve.smt import SmtSolver  # most proofs need no solver, and importing one takes longer than they do

# Resource limits, in units of Z3's `rlimit`. None is no limit.
NO_SOLVER = 0
OPTIONAL_LIMIT = 6_000_000  # for an obligation whose failure costs only precision or an assumption
_ABSTRACTION_LIMIT = 10 * OPTIONAL_LIMIT
_ASSUMABLE_PROPERTIES = (
    PropertyKind.POISON_FLAG,
    PropertyKind.EXIT_COMPLETION,
    PropertyKind.COMPILER_WAIT,
    PropertyKind.LANE_ORDER,
)
_OPTIONAL_PROPERTIES = (PropertyKind.CANDIDATE_INVARIANT, *_ASSUMABLE_PROPERTIES)


class Portfolio:
    def __init__(self, kernel: Kernel, smt_only: bool, deadline: Deadline, progress: Callable[[str], None]) -> None:
        self.kernel, self.deadline, self._report_progress = kernel, deadline, progress
        self.threads = ThreadPair(kernel)
        self.enumeration = None if smt_only else EnumerationSolver(kernel, self.threads, deadline)
        self.proof_log: dict[Hashable, tuple[Obligation, CheckResult]] = {}
        self._results: dict[Hashable, tuple[CheckResult, int | None]] = {}  # each with the limit that it was given
        self._solved_obligations: dict[Hashable, Obligation] = {}

    @cached_property
    def solver(self) -> SmtSolver:
        return SmtSolver((precondition.condition for precondition in self.kernel.preconditions), self.deadline)

    def summarize_loops(self, kernel: Kernel) -> tuple[Event, ...]:
        return fuse_loops(summarize_loops(kernel, self.threads, self.check_query), self.threads)

    def check_query(self, obligation: Obligation) -> CheckResult:
        """The `QueryChecker`: `check_obligation` with a limit only if `obligation` is optional."""
        return self.check_obligation(
            obligation, OPTIONAL_LIMIT if obligation.property_kind in _OPTIONAL_PROPERTIES else None
        )

    def check_obligation(
        self, obligation: Obligation, resource_limit: int | None = NO_SOLVER, values: StoredValues | None = None
    ) -> CheckResult:
        """Tries NumPy, then Z3 within `resource_limit`. With `values`, it can prove that two stores are equal."""
        self.deadline.raise_if_expired()
        if (key := obligation.key) not in self._results:
            self._report_progress(obligation.name)
            self._results[key] = self._check_with_numpy(obligation, values), NO_SOLVER
        result, previous_limit = self._results[key]
        if (
            isinstance(result, Refuted)
            and isinstance(obligation, NoConflictObligation)
            and self._solved_obligations[key] is not obligation
        ):
            # The model has the variables of the other obligation.
            result, previous_limit = Unknown(UnknownReason.NEEDS_SOLVER), NO_SOLVER
        is_larger_limit = previous_limit is not None and (resource_limit is None or resource_limit > previous_limit)
        if isinstance(result, Unknown) and is_larger_limit:
            self._report_progress(obligation.name)
            result = self._check_with_smt(obligation, resource_limit, values)
            self._results[key], self._solved_obligations[key] = (result, resource_limit), obligation
        if result.is_proved:
            self.proof_log.setdefault(key, (obligation, result))
        return result

    def _check_with_numpy(self, obligation: Obligation, values: StoredValues | None) -> CheckResult:
        enumeration = self.enumeration
        match obligation:
            case FormulaObligation() if obligation.counterexample is FALSE or (
                enumeration and enumeration.can_prove(obligation)
            ):
                return Proved(Procedure.ENUMERATION)
            case StoreCollisionObligation() if enumeration and has_no_collisions(obligation, enumeration.finite_domain):
                return Proved(Procedure.FOOTPRINTS)
            case StoreCollisionObligation() if enumeration and self._has_thread_only_offsets(obligation):
                return Unknown(UnknownReason.LIKELY_FALSE)
            case EqualValuesObligation() if (
                enumeration and values and values.has_equal_lanes(obligation.store, enumeration)
            ):
                result = Proved(Procedure.VALUE_NUMBERING)
                self.proof_log[obligation.key] = values.abstract_obligation(obligation) or obligation, result
                return result
            case BoundsObligation() | NoConflictObligation() if enumeration and enumeration.can_prove(obligation):
                return Proved(Procedure.FOOTPRINTS)
        return Unknown(UnknownReason.NEEDS_SOLVER)

    def _has_thread_only_offsets(self, store: StoreCollisionObligation) -> bool:
        return not get_symbol_mask(offset for _, offset, _ in store.layout) & ~self.threads.first.symbol_mask

    def _check_with_smt(self, obligation: Obligation, limit: int | None, values: StoredValues | None) -> CheckResult:
        is_optional = obligation.property_kind in _OPTIONAL_PROPERTIES
        if is_optional and limit is not None and self._is_likely_false(obligation):
            return Unknown(UnknownReason.LIKELY_FALSE)
        if (
            values
            and isinstance(obligation, NoConflictObligation)
            and (abstraction := values.abstract_obligation(obligation))
        ):
            result = self._check_formula(abstraction, min(limit or _ABSTRACTION_LIMIT, _ABSTRACTION_LIMIT), False)
            if result.is_proved:
                values.is_used = True
                self.proof_log[obligation.key] = abstraction, result
                return result
        return self._check_formula(
            obligation, limit, not is_optional and obligation.property_kind is not PropertyKind.STORE_COLLISION
        )

    def _is_likely_false(self, obligation: Obligation) -> bool:
        """Most candidate invariants are wrong, and NumPy shows that in less time than Z3 takes to start."""
        if not self.enumeration:
            return False
        if isinstance(obligation, NoConflictObligation):
            return obligation.property_kind in _ASSUMABLE_PROPERTIES and self.enumeration.is_exact(obligation)
        return has_small_model(
            [obligation.counterexample, *(precondition.condition for precondition in self.kernel.preconditions)]
        )

    def _check_formula(self, obligation: Obligation, limit: int | None, prefers_small_model: bool) -> CheckResult:
        formula = obligation.counterexample
        # Constraints on loops that are independent of the threads seldom matter, and may be hard to solve.
        components = [
            component
            for component in term_builder.split_independent_conjuncts(formula)
            if component.symbol_mask & get_kind_mask(SymbolKind.THREAD)
        ]
        core = term_builder.all_of(*components) if components else formula
        result = self.solver.check(core, limit)
        if result.is_proved:
            return result
        if prefers_small_model and (refuted := self.solver.find_small_model(formula, limit)) is not None:
            return refuted
        return result if core is formula else self.solver.check(formula, limit)


class StoredValues:
    """Proves stored values equal by the bits of the thread id that they depend on. The kernel must have its data."""

    def __init__(self, encoding: KernelEncoding, portfolio: Portfolio) -> None:
        self._encoding, self._portfolio = encoding, portfolio
        self._value_numbering = ValueNumbering(portfolio.threads)
        self.is_used = False

    @property
    def assumes_commutativity(self) -> bool:
        return self.is_used and self._value_numbering.has_swapped_float_operands

    @cached_property
    def _thread_dependence(self) -> ThreadDependence | None:
        portfolio, dependence = self._portfolio, ThreadDependence(self._encoding, self._value_numbering.get_thread_bits)
        if portfolio.enumeration:
            # The value numbering that proposed the bits is exact, so it also proves these obligations.
            portfolio.proof_log |= {
                obligation.key: (obligation, Proved(Procedure.VALUE_NUMBERING))
                for obligation in dependence.generate_obligations()
            }
        elif not all(
            portfolio.check_obligation(obligation, _ABSTRACTION_LIMIT).is_proved
            for obligation in dependence.generate_obligations()
        ):
            return None
        return dependence

    def abstract_obligation(self, obligation: NoConflictObligation) -> NoConflictObligation | None:
        """`obligation` with an uninterpreted function for each stored value, if it compares two stores."""
        sides = obligation.earlier, [obligation.later]
        if not all(
            any(access.effect is Effect.WRITE for instance in side for access in instance.group.accesses)
            for side in sides
        ):
            return None
        return self._thread_dependence.abstract_stored_values(obligation) if self._thread_dependence else None

    def has_equal_lanes(self, store: StoreCollisionObligation, enumeration: EnumerationSolver) -> bool:
        terms = self._thread_dependence.get_stored_terms(store.access) if self._thread_dependence else []
        is_proved = has_no_collisions(
            store, enumeration.finite_domain, list(map(self._value_numbering.compute_tuple_numbers, terms))
        )
        self.is_used |= is_proved
        return is_proved
