"""Decides obligations by enumeration with NumPy: proves one, finds a candidate race, or leaves it to the SMT solver."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial

from barcheck.analysis.periodicity import PeriodicPattern
from barcheck.model import term_builder
from barcheck.model.kernel import Access, Effect, Kernel
from barcheck.model.obligations import (
    AccessGroup,
    BoundsObligation,
    DynamicAccessGroup,
    FormulaObligation,
    NoConflictObligation,
)
from barcheck.model.substitution import substitute_term
from barcheck.model.terms import FALSE, Term
from barcheck.model.uniformity import ThreadPair
from barcheck.solve.finite_domain import FiniteDomainSolver
from barcheck.solve.footprints import BufferLayout, Footprint, FootprintTemplate
from barcheck.support.errors import Deadline

type AtomValues = tuple[int, ...]

_MAX_COMBINATION_COUNT = 1 << 14


@dataclass(frozen=True)
class CandidateRace:
    """Two unordered `accesses` that may conflict in `waves`."""

    earlier: DynamicAccessGroup
    accesses: tuple[Access, Access]
    waves: tuple[int, int]

    @property
    def has_two_writes(self) -> bool:
        return all(access.effect is Effect.WRITE for access in self.accesses)

    @property
    def access_ids(self) -> list[int]:
        return [access.access_id for access in self.accesses]


class EnumerationSolver:
    def __init__(self, kernel: Kernel, threads: ThreadPair, deadline: Deadline) -> None:
        self._threads, self._deadline = threads, deadline
        self._layout = BufferLayout(kernel.buffers)
        self.finite_domain = FiniteDomainSolver(precondition.condition for precondition in kernel.preconditions)
        self._get_combinations = cache(self.finite_domain.enumerate_combinations)
        self._get_template = cache(self._create_template)
        self._get_footprint = cache(self._create_footprint)

    def _create_template(self, group: AccessGroup, accesses: tuple[Access, ...] | None = None) -> FootprintTemplate:
        return FootprintTemplate(group, accesses or group.accesses, self._threads, self.finite_domain)

    def _get_subset_template(self, group: AccessGroup, accesses: tuple[Access, ...]) -> FootprintTemplate:
        return self._get_template(group) if accesses == group.accesses else self._get_template(group, accesses)

    def _create_footprint(self, template: FootprintTemplate, atom_values: AtomValues) -> Footprint:
        self._deadline.raise_if_expired()
        return Footprint(template, atom_values, self._threads, self._layout)

    def can_prove(self, obligation: FormulaObligation | BoundsObligation | NoConflictObligation) -> bool:
        if isinstance(obligation, FormulaObligation):
            return self.finite_domain.is_unsatisfiable(obligation.counterexample)
        if isinstance(obligation, BoundsObligation):
            template = self._get_template(obligation.group)
            return all(
                self._get_footprint(template, atom_values).is_in_bounds
                for atom_values in template.enumerate_atom_values()
            )
        return all(self._is_conflict_free(obligation, earlier) for earlier in obligation.earlier)

    def _enumerate_joint_values(
        self, obligation: NoConflictObligation, sides: Sequence[tuple[DynamicAccessGroup, FootprintTemplate]]
    ) -> list[tuple[AtomValues, AtomValues]] | None:
        """Returns the values that the two templates' shared atoms may take together, or None if not enumerable."""
        requested: list[tuple[Term, PeriodicPattern]] = [
            (substitute_term(atom, dict(instance.iterations)), template.patterns[atom])
            for instance, template in sides
            for atom in template.shared_atoms
        ]
        rows = self._get_combinations(obligation.path_condition, tuple(requested))
        if rows is None or len(rows) > _MAX_COMBINATION_COUNT:
            return None
        columns = [(atom, template.patterns[atom]) for _, template in sides for atom in template.shared_atoms]
        first_atom_count, joint_values = len(sides[0][1].shared_atoms), dict[tuple[AtomValues, AtomValues], None]()
        for row in rows:
            # No run reaches an iteration past the loop's bound.
            if all(atom.lo <= value <= atom.hi for (atom, _), value in zip(columns, row, strict=True)):
                representatives = tuple(
                    pattern.get_representative(atom, value) for (atom, pattern), value in zip(columns, row, strict=True)
                )
                joint_values[representatives[:first_atom_count], representatives[first_atom_count:]] = None
        return list(joint_values)

    def _enumerate_footprint_pairs(
        self, obligation: NoConflictObligation, earlier: DynamicAccessGroup
    ) -> Iterator[tuple[Footprint, Footprint]] | None:
        templates = self._get_template(earlier.group), self._get_template(obligation.later.group)
        joint_values = self._enumerate_joint_values(
            obligation, list(zip((earlier, obligation.later), templates, strict=True))
        )
        if joint_values is None:
            return None
        return (
            (self._get_footprint(templates[0], first), self._get_footprint(templates[1], second))
            for first, second in joint_values
        )

    def _is_conflict_free(self, obligation: NoConflictObligation, earlier: DynamicAccessGroup) -> bool:
        pairs, partners = self._enumerate_footprint_pairs(obligation, earlier), obligation.get_partner_masks()
        if obligation.is_within_wave:
            return pairs is not None and not any(self._may_lanes_conflict(obligation, earlier, *pair) for pair in pairs)
        if pairs is not None and not any(any(first.find_overlaps(second, partners)) for first, second in pairs):
            return True
        return self._is_conflict_free_by_guards(obligation, earlier)

    def _is_conflict_free_by_guards(self, obligation: NoConflictObligation, earlier: DynamicAccessGroup) -> bool:
        """Handles the case where one side is a single access, such as a masked copy and its zero fill.

        An access whose guard contradicts that of the single access can overlap it only in another lane.
        """
        instances = earlier, obligation.later
        side = next((index for index, instance in enumerate(instances) if len(instance.group.accesses) == 1), None)
        if side is None:
            return False
        single, other = instances[side], instances[1 - side]
        if single.group.inner_iterations or other.group.inner_iterations:
            return False
        guard = _get_execution_condition(single, single.group.accesses[0])
        partition: dict[bool, list[Access]] = {}
        for access in other.group.accesses:
            partition.setdefault(
                term_builder.all_of(guard, _get_execution_condition(other, access)) is FALSE, []
            ).append(access)
        for is_exclusive, accesses in partition.items() if True in partition else ():
            templates = self._get_template(single.group), self._get_subset_template(other.group, tuple(accesses))
            if (
                joint_values := self._enumerate_joint_values(
                    obligation, list(zip((single, other), templates, strict=True))
                )
            ) is None:
                return False
            for first, second in (
                (self._get_footprint(templates[0], first_values), self._get_footprint(templates[1], second_values))
                for first_values, second_values in joint_values
            ):
                may_overlap_other_lanes = not is_exclusive or (
                    first.may_conflict_across_lanes(second, True) or second.may_conflict_across_lanes(first, False)
                )
                sides = (second, first) if side else (first, second)
                overlaps = sides[0].find_overlaps(sides[1], obligation.get_partner_masks())
                if any(wave != partner or may_overlap_other_lanes for wave, partner, *_ in overlaps):
                    return False
        return True in partition

    @staticmethod
    def _may_lanes_conflict(
        obligation: NoConflictObligation, earlier: DynamicAccessGroup, first: Footprint, second: Footprint
    ) -> bool:
        effects = {overlap[2:4] for overlap in first.find_overlaps(second, obligation.get_partner_masks())}
        if first is second and first.has_disjoint_writes():
            effects.discard((Effect.WRITE, Effect.WRITE))
        return bool(effects) and (
            first.may_conflict_across_lanes(second, obligation.compares_writes)
            or (first is not second and second.may_conflict_across_lanes(first, False))
        )

    def is_exact(self, obligation: NoConflictObligation) -> bool:
        """Whether every address of the obligation was enumerated."""
        groups = [instance.group for instance in (*obligation.earlier, obligation.later)]
        is_enumerated = all(
            self._enumerate_footprint_pairs(obligation, earlier) is not None for earlier in obligation.earlier
        )
        return is_enumerated and not any(self._get_template(group).symbolic_ranges for group in groups)

    def find_candidate_race(self, obligation: NoConflictObligation) -> CandidateRace | None:
        """Finds the earliest access that overlaps an earlier one. Write pairs come last: they may store one value."""
        partners = obligation.get_partner_masks()
        overlaps = [
            (first_effect is second_effect, -index, wave, partner)
            for index, earlier in enumerate(obligation.earlier)
            for first, second in self._enumerate_footprint_pairs(obligation, earlier) or ()
            for wave, partner, first_effect, second_effect, _ in first.find_overlaps(second, partners)
        ]
        if not overlaps:
            return None
        both_write, index, wave, partner = min(overlaps)
        earlier = obligation.earlier[-index]
        for pair in self._find_overlapping_accesses(obligation, earlier, (wave, partner)):
            if both_write or pair[0].effect is not pair[1].effect:
                return CandidateRace(earlier, pair, (wave, partner))
        return None

    def _find_overlapping_accesses(
        self, obligation: NoConflictObligation, earlier: DynamicAccessGroup, waves: tuple[int, int]
    ) -> Iterator[tuple[Access, Access]]:
        later = obligation.later
        partners = [1 << waves[1] if wave == waves[0] else 0 for wave in range(self._threads.launch.wave_count)]

        def has_overlap(first_accesses: tuple[Access, ...], second_accesses: tuple[Access, ...]) -> bool:
            templates = (
                self._get_subset_template(earlier.group, first_accesses),
                self._get_subset_template(later.group, second_accesses),
            )
            joint_values = (
                self._enumerate_joint_values(obligation, list(zip((earlier, later), templates, strict=True))) or ()
            )
            footprints = (
                (self._get_footprint(templates[0], first_values), self._get_footprint(templates[1], second_values))
                for first_values, second_values in joint_values
            )
            return any(any(first.find_overlaps(second, partners)) for first, second in footprints)

        first_accesses = earlier.group.accesses
        for second in _filter_by_group_testing(later.group.accesses, partial(has_overlap, first_accesses)):
            conflicting = sorted(
                (first for first in first_accesses if first.effect.conflicts_with(second.effect)),
                key=lambda first: (earlier == later and first.access_id > second.access_id, -first.access_id),
            )
            yield from (
                (first, second)
                for first in _filter_by_group_testing(
                    tuple(conflicting), partial(has_overlap, second_accesses=(second,))
                )
            )


def _get_execution_condition(instance: DynamicAccessGroup, access: Access) -> Term:
    """Returns the condition under which a thread's `access` covers at least one byte."""
    condition = term_builder.all_of(access.guard, term_builder.any_of(*[span.guard for span in access.byte_ranges]))
    return substitute_term(condition, dict(instance.iterations))


def _filter_by_group_testing(
    accesses: tuple[Access, ...], has_match: Callable[[tuple[Access, ...]], bool]
) -> Iterator[Access]:
    """Yields the matching `accesses` in order. It tests growing chunks, since one costs little more than one access."""
    start = 0
    while chunk := accesses[start : 4 * start + 1]:
        if has_match(chunk):
            yield from chunk if len(chunk) == 1 else _filter_by_group_testing(chunk, has_match)
        start += len(chunk)
