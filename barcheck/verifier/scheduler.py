"""Decides one lifted kernel: enumeration first, then simulation and Z3 in rounds with growing resource limits.

No limit here reads the clock, so a verdict does not depend on the machine's load, and a hard obligation hides no
easy fault.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import count

from barcheck.counterexample.replay import Witness
from barcheck.counterexample.witnesses import WitnessFinder
from barcheck.encode.intra_wave_race import StoreCollisionObligation
from barcheck.encode.kernel import KernelEncoding
from barcheck.interpreter.interpreter import Race
from barcheck.model.kernel import Assumption, AssumptionKind, Check
from barcheck.model.obligations import BoundsObligation, NoConflictObligation, Obligation
from barcheck.model.queries import Model, Unknown, UnknownReason
from barcheck.solve import assumptions
from barcheck.solve.bounds import BoundsPolicy, NoUnderflowObligation
from barcheck.solve.enumeration import CandidateRace
from barcheck.solve.portfolio import Portfolio
from barcheck.solve.prover import Goal, Prover
from barcheck.support.errors import InconclusiveError
from barcheck.verifier import races
from barcheck.verifier.findings import build_finding, create_unknown_reason
from barcheck.verifier.results import CheckStatus, Finding, Verdict

_FIRST_RESOURCE_LIMIT = 1_000_000
_GROWTH_FACTOR = 8
# The happens-before analysis gets this many steps in the first round, and so many more for each event.
_FIRST_WORK_LIMIT, _WORK_PER_EVENT = 5000, 100
# By round: the lower bounds on the arguments of the concrete runs, and the iterations that a wave may run.
_SIMULATIONS = (((1,), 8), ((0, 2, 3, 5), 512))
_MAX_RACE_COUNT = 5
_MAX_FAILED_REPLAY_COUNT = 6  # for each check
_NOT_REPLAYED = InconclusiveError(
    "the solver's counterexample does not reproduce in the interpreter", None, "narrow it with --assume"
)


@dataclass
class ProofResult:
    """Updated as the proof proceeds, so that the findings from before the deadline are still reported."""

    findings: list[Finding] = field(default_factory=list)
    witnesses: list[Witness] = field(default_factory=list)  # one for each finding
    unknown_reasons: list[InconclusiveError] = field(default_factory=list)
    assumptions: list[Assumption] = field(default_factory=list)
    checks: dict[Check, CheckStatus] = field(default_factory=dict)
    open_obligations: list[Obligation] = field(default_factory=list)
    is_complete: bool = False
    needs_data: bool = False  # the verdict depends on values in LDS, so the kernel must be lifted again `with_data`
    encoding: KernelEncoding | None = None
    bounds: BoundsPolicy | None = None

    @property
    def assumed_in_bounds(self) -> frozenset[int]:
        """The ids of the accesses that are assumed to be in bounds."""
        return self.bounds.get_assumed_accesses() if self.bounds else frozenset()

    @property
    def verdict(self) -> Verdict:
        if self.findings:
            return self.findings[0].verdict
        return Verdict.SAFE if self.is_complete and not self.unknown_reasons else Verdict.UNKNOWN


class Scheduler:
    def __init__(
        self, portfolio: Portfolio, witnesses: WitnessFinder, checks: Collection[Check], proof_result: ProofResult
    ) -> None:
        assert proof_result.encoding and proof_result.bounds
        self._encoding, self._bounds, self._outcome = proof_result.encoding, proof_result.bounds, proof_result
        self._portfolio, self._witnesses, self._checks = portfolio, witnesses, checks
        self._prover = Prover(self._encoding, portfolio, self._bounds, checks, witnesses.has_data)
        self._barrier_intervals: list[races.BarrierInterval] = []
        self._faulty_checks = set[Check]()
        self._failed_replay_counts = dict.fromkeys(Check, 0)
        self._inspected_goals = set[Goal]()
        self._has_checked_assumptions = False
        witnesses.checks_bounds = Check.BOUNDS in checks
        witnesses.in_bounds_values = self._bounds.in_bounds_values
        if self._bounds.assumptions.options or self._bounds.assumptions.unsized_buffers:
            witnesses.assumed_accesses = _get_watched_accesses(self._prover.goals)

    def run(self) -> None:
        """Fills the `ProofResult`, even if the deadline expires."""
        proof_result = self._outcome
        try:
            next(filter(self._run_round, count()))
            if all(map(self._is_proved, self._checks)):
                proof_result.assumptions += self._collect_assumptions()
                proof_result.is_complete = True
            elif not proof_result.unknown_reasons:
                proof_result.unknown_reasons += [
                    create_unknown_reason(goal.obligation, InconclusiveError("the solver returned unknown"))
                    for goal in self._prover.goals
                ]
        finally:
            proof_result.checks = {check: self._get_status(check) for check in self._checks}
            proof_result.open_obligations = [goal.obligation for goal in self._prover.goals]

    def _is_proved(self, check: Check) -> bool:
        # Until then, the bounds assumptions may be contradictory.
        has_premises = check is Check.BARRIER or self._has_checked_assumptions or not self._bounds.assumed_obligations
        return has_premises and check not in self._faulty_checks and self._prover.is_proved(check)

    def _get_status(self, check: Check) -> CheckStatus:
        if check in self._faulty_checks:
            return CheckStatus.FAULTY
        return CheckStatus.PROVED if self._is_proved(check) else CheckStatus.UNKNOWN

    @property
    def _must_stop(self) -> bool:
        """Races are not defined after a barrier fault."""
        return Check.BARRIER in self._faulty_checks or self._outcome.needs_data

    def _run_round(self, round_index: int) -> bool:
        """Returns whether this round is the last."""
        prover, scale = self._prover, _GROWTH_FACTOR**round_index
        has_later_simulation = round_index + 1 < len(_SIMULATIONS)
        if not round_index:
            self._simulate_barriers()
            if self._must_stop:
                return True
        work_limit = scale * (_FIRST_WORK_LIMIT + _WORK_PER_EVENT * len(self._encoding.events))
        prover.generate_race_goals(work_limit if round_index < len(_SIMULATIONS) or prover.active_goals else math.inf)
        self._replay_candidate_races()
        if not self._must_stop:
            self._simulate_kernel(round_index)
        if self._must_stop:
            return True
        self._apply_bounds_assumptions()
        # The last goal delays no other, so restarting it with a larger limit would only waste work.
        is_last_goal = len(prover.active_goals) == 1 and prover.has_all_goals and not has_later_simulation
        resource_limit = None if is_last_goal and not self._faulty_checks else scale * _FIRST_RESOURCE_LIMIT
        for goal, result in prover.run_round(resource_limit):
            self._replay_model(goal, result.model)
            if self._must_stop:
                return True
        is_exhausted = resource_limit is None or (prover.has_all_goals and not prover.active_goals)
        if self._faulty_checks:
            # After a bounds fault, the race check gets one more round.
            is_race_open = Check.RACE in self._checks and self._get_status(Check.RACE) is CheckStatus.UNKNOWN
            return is_exhausted or not has_later_simulation or not is_race_open
        return is_exhausted and not (prover.goals and has_later_simulation)

    def _replay_candidate_races(self) -> None:
        """Replays each pair that overlaps by enumeration. No race means an omitted guard or too small an input."""
        for goal in self._prover.active_goals:
            obligation = goal.obligation
            if goal in self._inspected_goals or not goal.is_active or self._must_stop:
                continue
            self._inspected_goals.add(goal)
            if isinstance(obligation, StoreCollisionObligation) and not self._barrier_intervals:
                result = self._portfolio.check_obligation(obligation)
                self._outcome.needs_data = result == Unknown(UnknownReason.LIKELY_FALSE)
            elif isinstance(obligation, NoConflictObligation) and (
                candidate_race := races.find_candidate_race(obligation, self._portfolio)
            ):
                if self._is_reported(obligation, candidate_race):
                    goal.is_active = False
                elif self._witnesses.needs_data or (candidate_race.has_two_writes and not self._witnesses.has_data):
                    self._outcome.needs_data = True
                elif not candidate_race.has_two_writes:
                    inputs = self._witnesses.find_small_inputs(
                        races.narrow_obligation(obligation, candidate_race).counterexample
                    )
                    witness = self._witnesses.replay_inputs(inputs, candidate_race.access_ids, candidate_race.waves)
                    if isinstance(witness, Witness) and self._add_finding(witness) is Check.RACE:
                        goal.is_active = False

    def _simulate_barriers(self) -> None:
        """Runs before the happens-before analysis, which is slow where waves may disagree on barriers."""
        if not any(goal.check is Check.BARRIER for goal in self._prover.goals):
            return
        if self._witnesses.needs_data:
            self._outcome.needs_data = True
        elif witness := self._witnesses.simulate_kernel(*_SIMULATIONS[0], watched=()):
            self._add_finding(witness)

    def _simulate_kernel(self, round_index: int) -> None:
        """The first simulation monitors only the accesses of open goals, since most kernels that get here are safe."""
        prover = self._prover
        if round_index >= len(_SIMULATIONS) or self._faulty_checks or (prover.has_all_goals and not prover.goals):
            return
        if self._witnesses.needs_data:
            self._outcome.needs_data = round_index > 0
            return
        watched = _get_watched_accesses(prover.goals)
        watches_all = round_index > 0 or not prover.has_all_goals
        sizes, max_trip_count = _SIMULATIONS[round_index]
        if witness := self._witnesses.simulate_kernel(sizes, max_trip_count, None if watches_all else watched):
            self._add_finding(witness)

    def _apply_bounds_assumptions(self) -> None:
        """An access that no input keeps in bounds is a fault, whatever is assumed."""
        if self._has_checked_assumptions or Check.BOUNDS in self._faulty_checks:
            return
        self._prover.split_bounds_goals()
        self._witnesses.assumed_accesses = self._bounds.get_assumed_accesses()
        try:
            self._prover.goals += [
                Goal(Check.BOUNDS, obligation) for obligation in self._bounds.iterate_unsatisfiable_assumptions()
            ]
        except InconclusiveError as reason:
            self._outcome.unknown_reasons.append(reason)
            self._prover.goals += [
                Goal(Check.BOUNDS, obligation, is_active=False) for obligation in self._bounds.assumed_obligations
            ]
        self._has_checked_assumptions = True

    def _replay_model(self, goal: Goal, model: Model) -> None:
        obligation, witnesses = goal.obligation, self._witnesses
        if isinstance(obligation, StoreCollisionObligation) or witnesses.needs_data:
            self._outcome.needs_data = not self._barrier_intervals
            return
        if isinstance(obligation, NoConflictObligation):
            witness = self._replay_race(obligation, model)
        else:
            # A plain bounds obligation fails only where no assumption applies to it, or none can hold.
            ignores_assumptions = isinstance(obligation, BoundsObligation) and not isinstance(
                obligation, NoUnderflowObligation
            )
            inputs, watched = (
                witnesses.generate_inputs(obligation.counterexample, model),
                _get_access_ids(obligation),
            )
            witness = witnesses.replay_inputs(inputs, watched, (), ignores_assumptions) or _NOT_REPLAYED
        if isinstance(witness, Witness):
            witness = None if self._add_finding(witness) else _NOT_REPLAYED
        if witness:
            self._outcome.unknown_reasons.append(create_unknown_reason(obligation, witness))
            self._failed_replay_counts[goal.check] += 1
            if goal.check in self._faulty_checks or self._failed_replay_counts[goal.check] >= _MAX_FAILED_REPLAY_COUNT:
                self._abandon_goals(goal.check)

    def _replay_race(self, obligation: NoConflictObligation, model: Model) -> Witness | InconclusiveError | None:
        """None if there is nothing to report."""
        candidate_race, formula, model = races.find_conflicting_pair(obligation, model, self._portfolio)
        if self._is_reported(obligation, candidate_race):
            return None
        if candidate_race.has_two_writes and not self._witnesses.has_data:
            self._outcome.needs_data = True
            return None
        witness = self._witnesses.replay_inputs(
            self._witnesses.generate_inputs(formula, model), candidate_race.access_ids, candidate_race.waves
        )
        return witness or (
            races.explain_unequal_stores(candidate_race) if candidate_race.has_two_writes else _NOT_REPLAYED
        )

    def _is_reported(self, obligation: NoConflictObligation, candidate_race: CandidateRace) -> bool:
        return any(interval.is_covering(obligation, candidate_race) for interval in self._barrier_intervals)

    def _add_finding(self, witness: Witness) -> Check | None:
        """Returns the check that `witness` refutes, if that is selected."""
        check, proof_result, fault = witness.check, self._outcome, witness.fault
        if check not in self._checks:
            return None
        interval = races.find_barrier_interval(self._encoding, fault) if isinstance(fault, Race) else None
        finding = build_finding(
            witness, (interval.after.location.line, interval.before.location.line) if interval else None
        )
        is_repeat = interval and any(
            (interval.after, interval.before, interval.copy_access_id)
            == (other.after, other.before, other.copy_access_id)
            for other in self._barrier_intervals
        )
        if not is_repeat and all(finding.lines != other.lines for other in proof_result.findings):
            index = sum(
                list(Check).index(Check(other.verdict)) <= list(Check).index(check) for other in proof_result.findings
            )
            proof_result.findings.insert(index, finding)
            proof_result.witnesses.insert(index, witness)
        self._faulty_checks.add(check)
        self._barrier_intervals += [interval] if interval else []
        self._witnesses.checks_bounds &= check is not Check.BOUNDS
        # If the barriers are not uniform, one missing barrier shifts every later phase.
        if not interval or len(self._barrier_intervals) >= (
            _MAX_RACE_COUNT if self._encoding.has_uniform_barriers else 1
        ):
            self._abandon_goals(check)
        return check

    def _abandon_goals(self, check: Check) -> None:
        for goal in self._prover.goals:
            goal.is_active &= goal.check is not check

    def _collect_assumptions(self) -> list[Assumption]:
        collected = [*self._bounds.list_assumptions(), *assumptions.collect_value_assumptions(self._encoding)]
        if Check.RACE in self._checks:
            collected += assumptions.collect_ordering_assumptions(self._encoding, self._portfolio)
            collected += [
                Assumption(AssumptionKind.UNSELECTED_CHECK, f"there is no {check} fault, which --checks leaves out")
                for check in Check
                if check not in self._checks
            ]
        if self._prover.values and self._prover.values.assumes_commutativity:
            text = (
                "swapping the operands of a float op changes no bit of a stored value; "
                "a multiply fused into an addition, or two NaNs, can make it do so"
            )
            collected.append(Assumption(AssumptionKind.FLOAT_COMMUTATIVITY, text))
        return collected


def _get_watched_accesses(goals: list[Goal]) -> frozenset[int]:
    return frozenset(access_id for goal in goals for access_id in _get_access_ids(goal.obligation))


def _get_access_ids(obligation: Obligation) -> set[int]:
    match obligation:
        case BoundsObligation():
            return {access.access_id for access, _ in obligation.byte_ranges}
        case NoConflictObligation():
            return {
                access.access_id
                for instance in (*obligation.earlier, obligation.later)
                for access in instance.group.accesses
            }
        case StoreCollisionObligation():
            return {obligation.access.access_id}
    return set()
