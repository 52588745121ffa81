"""Keeps the obligations that are still open. A check is proved only here, when all of its obligations are."""

import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

from barcheck.encode.intra_wave_race import (
    StoreCollisionObligation,
    generate_arm_obligations,
    generate_store_obligations,
)
from barcheck.encode.kernel import KernelEncoding
from barcheck.model.kernel import Check, Effect
from barcheck.model.obligations import BoundsObligation, NoConflictObligation, Obligation
from barcheck.model.queries import Refuted, Unknown, UnknownReason
from barcheck.solve.bounds import BoundsPolicy
from barcheck.solve.portfolio import NO_SOLVER, Portfolio, StoredValues


@dataclass(eq=False)
class Goal:
    """An obligation that is not proved. It is active until it is refuted, or the scheduler abandons it."""

    check: Check
    obligation: Obligation
    is_active: bool = True


class Prover:
    def __init__(
        self,
        encoding: KernelEncoding,
        portfolio: Portfolio,
        bounds: BoundsPolicy,
        checks: Collection[Check],
        has_data: bool,
    ) -> None:
        """Gives the barrier and bounds obligations to the NumPy procedures."""
        self._encoding, self._portfolio, self._bounds, self._checks = encoding, portfolio, bounds, checks
        self.values = StoredValues(encoding, portfolio) if has_data else None
        self.goals: list[Goal] = []
        self.has_all_goals = Check.RACE not in checks
        self._has_split_bounds = False
        if Check.BARRIER in checks:
            self._add_goals(
                Check.BARRIER,
                chain(encoding.generate_convergence_obligations(), encoding.generate_alternation_obligations()),
            )
        self._add_goals(
            Check.BOUNDS,
            (obligation for obligation in encoding.generate_bounds_obligations() if self._is_needed(obligation)),
        )

    def _is_needed(self, obligation: BoundsObligation) -> bool:
        """The race check ignores a pointer whose buffer is unknown, so it needs the bounds of those."""
        return Check.BOUNDS in self._checks or (Check.RACE in self._checks and obligation.may_have_unknown_buffer)

    def _add_goals(self, check: Check, obligations: Iterable[Obligation]) -> None:
        for obligation in obligations:
            result = self._portfolio.check_obligation(obligation, NO_SOLVER, self.values)
            if (
                isinstance(obligation, StoreCollisionObligation)
                and self.values
                and result == Unknown(UnknownReason.LIKELY_FALSE)
            ):
                self._add_goals(check, obligation.generate_exact_obligations())
            elif not result.is_proved:
                self.goals.append(Goal(check, obligation))

    def generate_race_goals(self, work_limit: float = math.inf) -> None:
        """Does nothing if the happens-before analysis takes more than `work_limit`, or has been done."""
        if self.has_all_goals or (races := self._encoding.generate_race_obligations(work_limit)) is None:
            return
        self._add_goals(Check.RACE, sorted(races, key=_has_only_writes))
        self._add_goals(Check.RACE, generate_arm_obligations(self._encoding))
        self._add_goals(Check.RACE, generate_store_obligations(self._encoding))
        self.has_all_goals = True

    @property
    def active_goals(self) -> list[Goal]:
        return [goal for goal in self.goals if goal.is_active]

    def split_bounds_goals(self) -> None:
        """Replaces each bounds goal by the parts that no assumption covers. That may take optional solver queries."""
        for goal in [] if self._has_split_bounds else self.active_goals:
            if isinstance(goal.obligation, BoundsObligation):
                self._add_goals(Check.BOUNDS, self._bounds.split_obligation(goal.obligation))
                self.goals.remove(goal)
        self._has_split_bounds = True

    def run_round(self, resource_limit: int | None) -> Iterator[tuple[Goal, Refuted]]:
        """Gives each active goal to the solver. It yields those that are refuted, which stay open but inactive."""
        pending = sorted(self.active_goals, key=lambda goal: list(Check).index(goal.check))
        for goal in (goal for goal in pending if goal.is_active):
            result = self._portfolio.check_obligation(goal.obligation, resource_limit, self.values)
            if result.is_proved:
                self.goals.remove(goal)
            elif isinstance(goal.obligation, StoreCollisionObligation) and self.values and isinstance(result, Refuted):
                goal_count = len(self.goals)
                self._add_goals(goal.check, goal.obligation.generate_exact_obligations())
                pending += self.goals[goal_count:]
                self.goals.remove(goal)
            elif isinstance(result, Refuted):
                goal.is_active = False
                yield goal, result

    def is_proved(self, check: Check) -> bool:
        """Races are defined only where there is no barrier fault, and every access has a buffer."""

        def is_premise(goal: Goal) -> bool:
            is_unknown_buffer = (
                isinstance(goal.obligation, BoundsObligation) and goal.obligation.may_have_unknown_buffer
            )
            return check is Check.RACE and (goal.check is Check.BARRIER or is_unknown_buffer)

        is_generated = check in self._checks and (check is not Check.RACE or self.has_all_goals)
        return is_generated and not any(goal.check is check or is_premise(goal) for goal in self.goals)


def _has_only_writes(obligation: NoConflictObligation) -> bool:
    """Write-write obligations come last: a race with a read is simpler to report, and needs no stored values."""
    groups = [instance.group for instance in (*obligation.earlier, obligation.later)]
    return all(effect is Effect.WRITE for group in groups for effect, _, _ in group.effect_ranges)
