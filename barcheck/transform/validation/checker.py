"""Discharges the obligations of a change of synchronisation, both for a candidate model and for the final text."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from barcheck.analysis.access_groups import AccessGroupEvent
from barcheck.encode.kernel import KernelEncoding
from barcheck.ir.source import SourceLocation
from barcheck.model import term_builder
from barcheck.model.kernel import Access, CompletionQueue
from barcheck.model.obligations import FormulaObligation, NoConflictObligation, PropertyKind
from barcheck.model.queries import Refuted
from barcheck.model.terms import SymbolKind, get_kind_mask
from barcheck.solve.assumptions import find_unfenced_barriers
from barcheck.solve.portfolio import NO_SOLVER, OPTIONAL_LIMIT, Portfolio
from barcheck.transform.validation.obligations import generate_ordering_obligations
from barcheck.transform.validation.order_preservation import OrderingObligation, OrderingViolationKind
from barcheck.transform.validation.product_program import Version, select_version
from barcheck.verifier.concretization import Concretizer
from barcheck.verifier.races import find_candidate_race, find_conflicting_pair

# Obligations of these kinds have no real addresses, so only their path conditions can discharge them.
_KINDS_WITHOUT_ADDRESSES = (OrderingViolationKind.GLOBAL, OrderingViolationKind.PROGRESS)


@dataclass(frozen=True)
class OrderingViolation:
    """Why a change fails validation. `access_pair` is expensive, so it is computed lazily."""

    kind: OrderingViolationKind | str  # a string is the complete reason
    is_definite: bool = True
    obligation: NoConflictObligation | None = None
    portfolio: Portfolio | None = None

    @cached_property
    def access_pair(self) -> tuple[Access, Access] | None:
        if not self.obligation or not self.portfolio:
            return None
        fallback = self.obligation.earlier[-1].group.accesses[-1], self.obligation.later.group.accesses[0]
        if self.kind is OrderingViolationKind.PROGRESS:
            # The polling read comes first, wherever it is in the program.
            return (fallback[1], fallback[0]) if fallback[0].effect.writes else fallback
        if self.kind is OrderingViolationKind.GLOBAL:
            earlier, later = (
                instance.group.accesses for instance in (self.obligation.earlier[-1], self.obligation.later)
            )
            return next(
                ((first, second) for second in later for first in reversed(earlier) if _may_alias(first, second)),
                fallback,
            )
        if pair := find_candidate_race(self.obligation, self.portfolio):
            return pair.accesses
        result = self.portfolio.check_obligation(self.obligation, None)
        if not isinstance(result, Refuted):
            return fallback
        return find_conflicting_pair(self.obligation, result.model, self.portfolio)[0].accesses

    @property
    def is_intra_wave_copy_race(self) -> bool:
        return bool(self.obligation and self.obligation.property_kind is PropertyKind.RACE)

    @property
    def sites(self) -> tuple[SourceLocation, ...]:
        return tuple(access.location for access in self.access_pair or ())

    def describe_ordering(self) -> str:
        """Describes the ordering that the change would lose, as in "orders the write at 25 before ..."."""
        if not self.access_pair:
            return str(self.kind)
        if self.kind is OrderingViolationKind.PROGRESS:
            poll, store = self.sites
            return f"lets the write at {store.line} run while the read at {poll.line} polls"
        memory = "global " if self.kind is OrderingViolationKind.GLOBAL else ""
        first, second = (
            f"the {memory}{_describe_access(access)} at {access.location.line}" for access in self.access_pair
        )
        suffixes = {
            OrderingViolationKind.LANES: " for the lanes of a wave",
            OrderingViolationKind.FENCES: " with fences",
            OrderingViolationKind.GLOBAL: ", which may alias it",
        }
        verb = "orders" if self.is_definite else "may order"
        suffix = suffixes.get(self.kind, "") if isinstance(self.kind, OrderingViolationKind) else ""
        return f"{verb} {first} before {second}{suffix}"


def _describe_access(access: Access) -> str:
    return access.effect.value if access.queue is CompletionQueue.DS else "copy"


def _may_alias(first: Access, second: Access) -> bool:
    return first.effect.conflicts_with(second.effect) and not {span.buffer for span in first.byte_ranges}.isdisjoint(
        span.buffer for span in second.byte_ranges
    )


def _find_unproved_case(
    obligation: NoConflictObligation, portfolio: Portfolio, sample: Concretizer | None
) -> NoConflictObligation | None:
    """Returns None if `obligation` is proved, and else the obligation or a failing case of it."""
    if portfolio.check_obligation(obligation).is_proved:
        return None
    if sample and obligation.property_kind is not PropertyKind.RACE and (case := sample.find_failing_case(obligation)):
        return case
    return None if portfolio.check_obligation(obligation, OPTIONAL_LIMIT if sample else None).is_proved else obligation


def check_ordering_obligation(
    ordering: OrderingObligation, portfolio: Portfolio, sample: Concretizer | None
) -> OrderingViolation | None:
    obligation: NoConflictObligation | None = ordering.obligation
    if ordering.kind in _KINDS_WITHOUT_ADDRESSES:
        claim = FormulaObligation(
            PropertyKind.CANDIDATE_INVARIANT,
            ordering.obligation.name,
            ordering.obligation.location,
            term_builder.all_of(*ordering.obligation.path_condition),
        )
        obligation = (
            None if portfolio.check_obligation(claim, NO_SOLVER if sample else OPTIONAL_LIMIT).is_proved else obligation
        )
    else:
        obligation = _find_unproved_case(ordering.obligation, portfolio, sample)
    return OrderingViolation(ordering.kind, ordering.is_definite, obligation, portfolio) if obligation else None


def find_violations(
    product: KernelEncoding, portfolio: Portfolio, sample: Concretizer | None
) -> Iterator[OrderingViolation]:
    """Yields the violations in `product`, the product program of the two versions.

    A candidate has a `sample`, which suffices to reject it. The final check passes None, and relies on a full proof
    for the safety of the new version.
    """
    yield from filter(
        None,
        (check_ordering_obligation(ordering, portfolio, sample) for ordering in generate_ordering_obligations(product)),
    )
    yield from find_safety_violations(product, portfolio, sample)


def find_safety_violations(
    product: KernelEncoding, portfolio: Portfolio, sample: Concretizer | None
) -> Iterator[OrderingViolation]:
    """Yields the violations other than lost orderings: copy races, unpaired halves and newly unfenced barriers."""
    after = product.replace_body(select_version(product.summarized_body, Version.AFTER))
    if sample:
        copy_races = (
            obligation
            for obligation in after.find_intra_wave_copy_pairs()
            if _find_unproved_case(obligation, portfolio, sample)
        )
        yield from (
            OrderingViolation(OrderingViolationKind.ORDER, True, obligation, portfolio) for obligation in copy_races
        )
        if not all(_is_proved(claim, portfolio) for claim in after.generate_alternation_obligations()):
            yield OrderingViolation("keeps signals and waits in turn")
    if (unfenced := _find_unfenced_positions(after)) and unfenced - _find_unfenced_positions(
        product.replace_body(select_version(product.summarized_body, Version.BEFORE))
    ):
        yield OrderingViolation("has the only fence between an access and a bare barrier", is_definite=False)


def _is_proved(claim: FormulaObligation, portfolio: Portfolio) -> bool:
    """An obligation that depends only on thread ids is decided by enumeration, without the solver."""
    input_symbols = claim.counterexample.symbol_mask & ~get_kind_mask(SymbolKind.THREAD)
    return portfolio.check_obligation(claim, OPTIONAL_LIMIT if input_symbols else NO_SOLVER).is_proved


def _find_unfenced_positions(encoding: KernelEncoding) -> set[int]:
    """The positions of the bare barriers next to an access, each as the number of preceding access groups."""
    bare_barriers, group_count, positions = find_unfenced_barriers(encoding), 0, set()
    for event, _ in encoding.events if bare_barriers else ():
        group_count += isinstance(event, AccessGroupEvent)
        positions |= {group_count} if event in bare_barriers else set()
    return positions
