"""Decides the bounds obligations. An access is proved, covered by a satisfiable assumption, or a candidate fault."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

from barcheck.encode.kernel import KernelEncoding
from barcheck.model import term_builder
from barcheck.model.kernel import BUFFER_WIDTH, Access, Assumption, AssumptionKind, ByteRange
from barcheck.model.obligations import BoundsObligation, build_buffer_size
from barcheck.model.substitution import Substitution, substitute_term
from barcheck.model.term_formatter import format_term
from barcheck.model.terms import (
    FALSE,
    TRUE,
    Symbol,
    SymbolKind,
    Term,
    collect_atoms,
    const,
    create_variable,
    get_kind_mask,
    get_symbol_mask,
    to_signed,
)
from barcheck.solve.bounds_assumptions import BoundsAssumptions
from barcheck.solve.portfolio import OPTIONAL_LIMIT, Portfolio
from barcheck.solve.synthesis import SynthesisResult, synthesize_values
from barcheck.support.errors import InconclusiveError

_IN_BOUNDS_PREFIX = "the access stays inside"
_MAX_SMALL_INPUT = 4095


@dataclass(frozen=True, eq=False)
class NoUnderflowObligation(BoundsObligation):
    """The spans stay in their buffers, given that none passes the end of one of `unsized_buffers`."""

    unsized_buffers: frozenset[int]
    induction_variables: tuple[Term, ...]

    def build_out_of_bounds_condition(self, access: Access, span: ByteRange) -> Term:
        """Only the first violation in a loop counts: an offset that grows until it wraps has passed the end before."""
        is_outside = super().build_out_of_bounds_condition(access, span)
        is_unsized = term_builder.any_of(
            *[term_builder.eq(span.buffer, const(index, BUFFER_WIDTH)) for index in self.unsized_buffers]
        )
        is_negative = term_builder.all_of(
            term_builder.is_negative(span.offset), term_builder.not_(_get_overflow_condition(span.offset))
        )
        conditions = [is_outside, term_builder.implies(is_unsized, is_negative)]
        for iteration in self.induction_variables:
            if span.offset.symbol_mask & iteration.symbol_mask:
                previous = substitute_term(
                    term_builder.all_of(self.group.context, is_outside),
                    {iteration: term_builder.add_const(iteration, -1)},
                )
                conditions.append(term_builder.any_of(term_builder.is_zero(iteration), term_builder.not_(previous)))
        return term_builder.all_of(*conditions)


def _get_overflow_condition(offset: Term) -> Term:
    """True where the 32-bit sum `offset` has its sign bit set only because its exact value is 2**31 or more.

    Every intermediate value must be non-negative, since a shift or a mask may have discarded the sign of one.
    """
    addends, constant = term_builder.get_addends(offset)
    if offset.op != "sum" or sum(abs(factor) for factor, _ in addends) >> 31:
        return FALSE
    operands, worklist = set[Term](), [addend for _, addend in addends]
    while worklist:
        if (term := worklist.pop()) not in operands and term.width > 1 and not term.is_constant:
            operands.add(term)
            worklist += term.args if term.op != "symbol" else ()
    exact = term_builder.linear(
        [(factor, term_builder.resize(addend, 64)) for factor, addend in addends], to_signed(constant, 32), 64
    )
    is_nonnegative = [
        term_builder.not_(term_builder.is_negative(term)) for term in (exact, *operands) if term.width >= 32
    ]
    return term_builder.all_of(*is_nonnegative)


def _build_wrap_condition(term: Term) -> Term:
    """True where the signed value of the 32-bit `term` differs from the exact value of its sums and truncations."""
    if term.op == "ite":
        return term_builder.ite(term.args[0], *map(_build_wrap_condition, term.args[1:]))
    if term.op == "resize" and (operand := term.args[0]).width > term.width:
        return term_builder.not_(term_builder.eq(term_builder.sign_resize(term, operand.width), operand))
    if term.op != "sum":
        return FALSE
    factors, constant = term.data
    addends = [(factor, term_builder.sign_resize(arg, 64)) for factor, arg in zip(factors, term.args, strict=True)]
    biased_sum = term_builder.linear(addends, to_signed(constant, 32) + (1 << 31), 64)
    overflows = term_builder.not_(term_builder.ult(biased_sum, const(1 << 32, 64)))
    return term_builder.any_of(overflows, *map(_build_wrap_condition, term.args))


def build_offset_wrap_condition(obligations: Sequence[BoundsObligation], input_mask: int) -> Term:
    """True where an access runs with an offset that wraps at 32 bits, and has a large input in `input_mask`.

    LDS addresses do wrap, so this is no fault, but such inputs are no evidence that an assumption can hold.
    """
    conditions = []
    for obligation in obligations:
        for access, span in obligation.byte_ranges:
            is_large = [
                term_builder.ult(
                    const(2 * _MAX_SMALL_INPUT, atom.width), term_builder.add_const(atom, _MAX_SMALL_INPUT)
                )
                for atom in collect_atoms([span.offset], input_mask)
                if atom.hi > 2 * _MAX_SMALL_INPUT
            ]
            if is_large:
                guards = obligation.group.context, access.guard, span.guard
                conditions.append(
                    term_builder.all_of(*guards, term_builder.any_of(*is_large), _build_wrap_condition(span.offset))
                )
    return term_builder.any_of(*conditions)


def _is_loaded_value(atom: Term) -> bool:
    """The old value that an atomic op returns is loaded too, though the model leaves it opaque."""
    symbol = atom.data
    return symbol.is_atomic_result or symbol.kind in (SymbolKind.LOADED, SymbolKind.LOADED_FROM_LDS)


def get_launch_mask() -> int:
    return get_kind_mask(SymbolKind.ARGUMENT, SymbolKind.WORKGROUP)


def split_by_span(obligation: BoundsObligation) -> list[BoundsObligation]:
    return [replace(obligation, byte_ranges=(entry,)) for entry in obligation.byte_ranges]


def get_execution_condition(obligation: BoundsObligation) -> Term:
    guards = [term_builder.all_of(access.guard, span.guard) for access, span in obligation.byte_ranges]
    return term_builder.all_of(obligation.group.context, term_builder.any_of(*guards))


class BoundsPolicy:
    def __init__(self, encoding: KernelEncoding, portfolio: Portfolio, assumptions: BoundsAssumptions) -> None:
        self._encoding, self._portfolio, self.assumptions = encoding, portfolio, assumptions
        self._assumed_by_option: list[BoundsObligation] = []
        self._assumed_by_size: list[BoundsObligation] = []
        self.in_bounds_values: dict[Symbol, int] = {}  # an example of inputs that satisfy the assumptions
        self._loop_guards = {
            conjunct
            for loop in encoding.loops
            for term in (loop.guard, loop.reach_condition)
            for conjunct in term_builder.get_conjuncts(term)
        }

    @cached_property
    def _data_mask(self) -> int:
        """The symbols that `--assume in-bounds` constrains: loaded values, and arguments other than trip counts."""
        trip_counts = get_symbol_mask(loop.continue_condition for loop in self._encoding.loops)
        return get_kind_mask(SymbolKind.ARGUMENT) & ~trip_counts | get_kind_mask(
            SymbolKind.LOADED, SymbolKind.LOADED_FROM_LDS, SymbolKind.OPAQUE
        )

    def iterate_unsatisfiable_assumptions(self) -> Iterator[BoundsObligation]:
        """The assumed obligations that no inputs satisfy. Every open obligation must have been split."""
        by_option = self._assumed_by_option
        check = _SatisfiabilityCheck(self._portfolio, self._data_mask, self.in_bounds_values)
        yield from check.find_unsatisfiable(by_option)
        if self._assumed_by_size:
            check = replace(check, data_mask=self._data_mask | get_launch_mask())
            yield from check.find_unsatisfiable(self._assumed_by_size + by_option)

    def excludes_any_guard(
        self, obligations: Sequence[BoundsObligation], guards: Iterable[Term], assumption: Term
    ) -> bool:
        """Whether one of `guards` is unsatisfiable under `assumption` once `obligations` are assumed too."""
        check = _SatisfiabilityCheck(self._portfolio, self._data_mask | get_launch_mask(), {})
        shared_mask = get_symbol_mask(obligation.counterexample for obligation in obligations) & check.data_mask
        return any(
            check.is_excluded(obligations, term_builder.all_of(assumption, guard))
            for guard in guards
            if guard.symbol_mask & shared_mask
        )

    @property
    def assumed_obligations(self) -> list[BoundsObligation]:
        return self._assumed_by_option + self._assumed_by_size

    def get_assumed_accesses(self) -> frozenset[int]:
        return frozenset(
            access.access_id for obligation in self.assumed_obligations for access, _ in obligation.byte_ranges
        )

    def list_assumptions(self) -> list[Assumption]:
        """What `--assume in-bounds` means for each span that needs it."""
        return [
            Assumption(AssumptionKind.USER, self._format_condition(obligation), obligation.location.line)
            for obligation in self._assumed_by_option
        ]

    def has_loaded_index(self, access: Access, span: ByteRange, context: Term) -> bool:
        """Whether the address depends on a loaded value, directly or through the trip count of a loop."""
        address_mask = span.buffer.symbol_mask | span.offset.symbol_mask
        guards = self._loop_guards.intersection(term_builder.get_conjuncts(term_builder.all_of(context, access.guard)))
        trip_counts = [
            guard for guard in guards if guard.symbol_mask & address_mask & get_kind_mask(SymbolKind.ITERATION)
        ]
        return any(map(_is_loaded_value, collect_atoms([span.buffer, span.offset, *trip_counts])))

    def split_obligation(self, obligation: BoundsObligation) -> list[BoundsObligation]:
        """Records the spans that an assumption covers, and returns what must be proved of the others."""
        unsized_buffers = self.assumptions.unsized_buffers
        selected, unsized, required = [], [], []
        for access, span in obligation.byte_ranges:
            if self._is_assumable(obligation, access, span) and self.assumptions.is_selected(access):
                selected.append((access, span))
            elif any(span.buffer.lo <= index <= span.buffer.hi for index in unsized_buffers):
                unsized.append((access, span))
            else:
                required.append((access, span))
        if len(required) == len(obligation.byte_ranges):
            return [obligation]
        sub_obligations = [replace(obligation, byte_ranges=tuple(required))] if required else []
        for sub_obligation in self._find_unproved_spans(replace(obligation, byte_ranges=tuple(selected))):
            (sub_obligations if self._may_have_unknown_buffer(sub_obligation) else self._assumed_by_option).append(
                sub_obligation
            )
        if unsized and not self._is_proved(sub_obligation := replace(obligation, byte_ranges=tuple(unsized))):
            self._assumed_by_size += split_by_span(sub_obligation)
            sub_obligations.append(
                NoUnderflowObligation(
                    sub_obligation.group,
                    sub_obligation.byte_ranges,
                    sub_obligation.buffers,
                    unsized_buffers,
                    self._induction_variables,
                )
            )
        return sub_obligations

    def _is_proved(self, obligation: BoundsObligation) -> bool:
        return self._portfolio.check_obligation(obligation, OPTIONAL_LIMIT).is_proved

    def _is_assumable(self, obligation: BoundsObligation, access: Access, span: ByteRange) -> bool:
        context = obligation.group.context
        guards = (
            set(term_builder.get_conjuncts(term_builder.all_of(context, access.guard, span.guard))) - self._loop_guards
        )
        depends_on_data = bool(get_symbol_mask([span.buffer, span.offset, *guards]) & self._data_mask)
        return depends_on_data or self.has_loaded_index(access, span, context)

    def _may_have_unknown_buffer(self, obligation: BoundsObligation) -> bool:
        """The race check ignores a pointer with no known buffer, so no assumption may cover one."""
        buffer = obligation.byte_ranges[0][1].buffer
        is_unknown = term_builder.not_(term_builder.ult(buffer, const(len(obligation.buffers), buffer.width)))
        formula = term_builder.all_of(obligation.counterexample, is_unknown)
        return not self._portfolio.solver.check(formula).is_proved

    def _find_unproved_spans(self, obligation: BoundsObligation) -> list[BoundsObligation]:
        if not obligation.byte_ranges or self._is_proved(obligation):
            return []
        sub_obligations = split_by_span(obligation)
        return [
            sub_obligation
            for sub_obligation in sub_obligations
            if len(sub_obligations) == 1 or not self._is_proved(sub_obligation)
        ]

    @cached_property
    def _induction_variables(self) -> tuple[Term, ...]:
        """`reached` is an over-approximation, so a loop qualifies only if no inner trip count depends on its index."""
        loops = self._encoding.loops
        return tuple(
            loop.iteration
            for loop in loops
            if not any(
                (other.continue_condition.symbol_mask | other.reach_condition.symbol_mask) & loop.iteration.symbol_mask
                for other in loops
                if other.iteration is not loop.iteration
            )
        )

    def _format_condition(self, obligation: BoundsObligation) -> str:
        (access, span), buffers = obligation.byte_ranges[0], obligation.buffers
        max_offset = term_builder.add_const(build_buffer_size(span.buffer, buffers), -span.size)
        guard = term_builder.all_of(
            *(set(term_builder.get_conjuncts(term_builder.all_of(access.guard, span.guard))) - self._loop_guards)
        )
        name = buffers[span.buffer.lo].name if span.buffer.is_constant else "its buffer"
        guard_text = "" if guard is TRUE else f" where {format_term(guard)}"
        range_text = f"0 <= {format_term(span.offset)} <= {format_term(max_offset)}"
        return f"{_IN_BOUNDS_PREFIX} {name}: {range_text} (bytes){guard_text}"


@dataclass(frozen=True)
class _SatisfiabilityCheck:
    """Whether some values of the symbols in `data_mask` keep accesses in bounds for all values of the others."""

    portfolio: Portfolio
    data_mask: int
    solution: dict[Symbol, int]  # output: updated with each solution that is found

    def find_unsatisfiable(self, obligations: Sequence[BoundsObligation]) -> list[BoundsObligation]:
        """Each access must be able to run with no thread out of bounds, and all must be able to stay in together."""
        get_reachability = cache(self._get_reachability)
        conditions = [get_reachability(get_execution_condition(obligation)) for obligation in obligations]
        if not obligations or self._synthesize_inputs(obligations, term_builder.all_of(*conditions)).values is not None:
            return []
        unsatisfiable = [
            obligation
            for obligation, condition in zip(obligations, conditions, strict=True)
            if not self._is_satisfiable([obligation], condition)
        ]
        if unsatisfiable or self._is_satisfiable(obligations, term_builder.any_of(*conditions)):
            return unsatisfiable
        return list(obligations)

    def is_excluded(self, obligations: Sequence[BoundsObligation], condition: Term) -> bool:
        """Whether `condition` may be satisfiable, and is proved not to be while `obligations` hold."""
        is_in_bounds = term_builder.not_(self._build_violation(obligations))
        required = self._get_reachability(term_builder.all_of(condition, is_in_bounds))
        result = self._synthesize_inputs(obligations, required)
        return (
            result.values is None
            and self._is_refuted(obligations, required, result)
            and not self.portfolio.solver.check(condition, OPTIONAL_LIMIT).is_proved
        )

    def _build_violation(self, obligations: Sequence[BoundsObligation]) -> Term:
        wraps = build_offset_wrap_condition(obligations, self.data_mask)
        return term_builder.any_of(wraps, *[obligation.counterexample for obligation in obligations])

    def _is_refuted(self, obligations: Sequence[BoundsObligation], required: Term, result: SynthesisResult) -> bool:
        """Whether the counterexamples in `result` also exclude data that differs from lane to lane."""
        violation = self._build_violation(obligations)
        instances = [term_builder.not_(counterexample(violation)) for counterexample in result.counterexamples]
        return self.portfolio.solver.check(term_builder.all_of(required, *instances)).is_proved

    def _get_universals(self, formula: Term) -> list[Term]:
        return collect_atoms([formula], ~self.data_mask)

    def _get_reachability(self, condition: Term) -> Term:
        """`condition` for a fresh thread and iteration."""
        fresh = {
            atom: create_variable("some", SymbolKind.AUXILIARY, atom.width, atom.lo, atom.hi)
            for atom in self._get_universals(condition)
        }
        return substitute_term(condition, fresh)

    def _is_satisfiable(self, obligations: Sequence[BoundsObligation], required: Term) -> bool:
        result = self._synthesize_inputs(obligations, required)
        if result.values is not None:
            return True
        if self._is_refuted(obligations, required, result):
            return False
        if self._synthesize_inputs(obligations, TRUE).values is not None:
            return True
        advice = "state the arguments' range with --assume"
        raise InconclusiveError(
            "no inputs were found that keep this access in bounds", obligations[0].location.line, advice
        )

    def _synthesize_inputs(self, obligations: Sequence[BoundsObligation], required: Term) -> SynthesisResult:
        """Searches for arguments, and one constant for each load, that satisfy `required` and the `obligations`."""
        violation = self._build_violation(obligations)
        data = collect_atoms([violation, required], self.data_mask)
        constants = {
            atom.data: create_variable("value", SymbolKind.AUXILIARY, atom.width, atom.lo, atom.hi)
            if atom.args
            else atom
            for atom in data
        }
        flatten = Substitution({atom: constants[atom.data] for atom in data if atom.args})
        parameters, flat_violation = list(constants.values()), flatten(violation)
        candidates = dict.fromkeys(self._get_universals(violation) + self._get_universals(flat_violation))
        universals = [atom for atom in candidates if atom not in parameters]
        result = synthesize_values(self.portfolio.solver, flatten(required), flat_violation, parameters, universals)
        if result.values is not None:
            self.solution.update({symbol: result.values[parameter] for symbol, parameter in constants.items()})
        return result
