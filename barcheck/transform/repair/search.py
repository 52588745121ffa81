"""Counterexample-guided search for barriers and waits that make a kernel safe.

Each race yields a placement constraint: a heuristic set of candidate edits, of which one is required. A minimum-cost
hitting set of the constraints is applied and verified, and each remaining race adds a constraint. A selection that
fails validation is excluded. The cost is minimal only among these candidates, not among all possible repairs.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import pairwise

from barcheck.ir import edits
from barcheck.ir.ops import Block, Op
from barcheck.lift.kernels import find_reachable_functions
from barcheck.lift.kinds import is_undefined
from barcheck.model.kernel import Access, AsyncMarkWait, Barrier, CompletionQueue, CounterWait
from barcheck.support.errors import Deadline, DeadlineExceededError, InconclusiveError
from barcheck.transform.callee_attributes import find_barrier_free_callees
from barcheck.transform.dump_editing import EditableDump
from barcheck.transform.repair.candidate import RepairCandidate
from barcheck.transform.repair.hitting_set import find_minimum_cost_hitting_set
from barcheck.transform.repair.insertion_points import InsertionPoint, InsertionPointGraph
from barcheck.transform.repair.insertions import InsertionPrinter
from barcheck.transform.results import LOST_ORDERING, LOST_PROGRESS, Change, Gain
from barcheck.transform.source_loops import get_end_index
from barcheck.transform.validation.compare import describe_lost_progress
from barcheck.transform.validation.text_validator import ValidationFailure, Validator
from barcheck.verifier.results import Finding, KernelResult, Verdict

MAX_SINGLE_ARM_ATTEMPT_COUNT = 40


@dataclass(frozen=True)
class _CandidateEdit:
    point: InsertionPoint
    wait_queue: CompletionQueue | None = None  # None for a barrier
    max_outstanding: int = 0


class RepairSearch:
    """Repairs the kernel at `kernel_index`, whose verdict in the input is `race`.

    `prior_edits` repair earlier kernels. The kernels at `safe_indices` are safe with them, and must remain so.
    """

    def __init__(
        self,
        dump: EditableDump,
        kernel_index: int,
        prior_edits: list[edits.Edit],
        original: RepairCandidate,
        validator: Validator,
        safe_indices: Sequence[int],
    ) -> None:
        self._dump, self._kernel_index, self._prior_edits = dump, kernel_index, prior_edits
        self._deadline = Deadline(dump.settings.timeout)
        original.proof.deadline.restart(dump.settings.timeout)
        self._original, self._validator, self._safe_indices = original, validator, safe_indices
        self._initial = RepairCandidate(dump, kernel_index, prior_edits, self._deadline) if prior_edits else original
        self._functions = find_reachable_functions(dump.functions[kernel_index])
        self._constraints: dict[frozenset[_CandidateEdit], str] = {}  # with a description of the race
        self._excluded = set[_CandidateEdit]()
        self._preferred_points = set[InsertionPoint]()
        self._has_cross_arm_race = False
        self._unknown_reason = ""  # why a race-free candidate was not proved
        self._validation_error = ""  # why the first safe candidate failed validation
        self._get_cost, self._get_guard_count = cache(self._compute_cost), cache(self._count_guards)
        self._get_run_interior = cache(self._find_run_interior)
        self.selected = frozenset[_CandidateEdit]()

    @cached_property
    def _read_only_functions(self) -> dict[Op, str]:
        return find_barrier_free_callees(self._dump.kernels) | self._dump.read_only_functions

    @cached_property
    def _graph(self) -> InsertionPointGraph:
        return InsertionPointGraph(
            self._functions, lambda op: op.start in self._initial.events_at and not is_undefined(op)
        )

    @cached_property
    def _printer(self) -> InsertionPrinter:
        assert self._initial.proof.portfolio
        return InsertionPrinter(
            self._functions, self._initial.proof.portfolio.kernel.launch.chip, self._initial.events_at
        )

    def create_edits(self, selected: Iterable[_CandidateEdit]) -> list[edits.Edit]:
        """At the same insertion point, a wait precedes a barrier."""
        return [
            edits.build_insertion(
                *edit.point,
                self._printer.format_wait(edit.wait_queue, edit.max_outstanding)
                if edit.wait_queue
                else self._printer.barrier_lines,
            )
            for edit in sorted(selected, key=lambda edit: (edit.wait_queue is None, str(edit.wait_queue)))
        ]

    def _verify_candidate(self, selected: Iterable[_CandidateEdit]) -> RepairCandidate:
        return RepairCandidate(
            self._dump, self._kernel_index, self._prior_edits + self.create_edits(selected), self._deadline
        )

    def find_repair(self) -> tuple[KernelResult, tuple[Change, ...]]:
        original = self._original.result
        if self._initial.result.verdict is not Verdict.RACE:
            # An earlier kernel's edits are in a function that this one calls.
            return self._initial.result, ()
        try:
            solution = self._search_candidates(in_both_arms=False, remaining_attempts=MAX_SINGLE_ARM_ATTEMPT_COUNT)
            if solution is None and self._has_cross_arm_race:
                solution = self._search_candidates(in_both_arms=True) or self._search_candidates(in_both_arms=False)
        except DeadlineExceededError:
            cause = f"no repair was found in {self._dump.settings.timeout:g} seconds; raise --timeout"
            return prepend_fix(original, "; ".join(filter(None, (self._validation_error, cause)))), ()
        except InconclusiveError:
            solution = None
        if solution is None:
            cause = (
                self._validation_error
                or self._unknown_reason
                or "no barrier or wait was found that helps and that whole waves reach"
            )
            read_only = filter(None, map(self._read_only_functions.get, self._functions))
            return prepend_fix(
                original, "; ".join([cause, *(f"{reason}, so it is not edited" for reason in read_only)])
            ), ()
        if isinstance(solution, Finding):
            return replace(original, findings=(solution,)), ()
        candidate, selected = solution
        reasons = {
            edit: next(cause for constraint, cause in self._constraints.items() if edit in constraint)
            for edit in selected
        }
        relaxed = self._relax_wait_counts(selected)
        self.selected = selected if self._validate_candidate(relaxed) else relaxed
        return candidate.result, tuple(
            sorted(map(self._describe_change, reasons, reasons.values(), strict=False), key=lambda change: change.line)
        )

    def _search_candidates(
        self, in_both_arms: bool, remaining_attempts: float = math.inf
    ) -> tuple[RepairCandidate, frozenset[_CandidateEdit]] | Finding | None:
        """With `in_both_arms`, a race between two arms of a branch gets a barrier in each, so the counts match."""
        self._constraints, self._excluded = {}, set()
        candidate, selected, paired = self._initial, frozenset[_CandidateEdit](), set[_CandidateEdit]()
        while not self._is_acceptable(candidate, selected):
            pairs = self._propose_arm_barriers(candidate)
            self._has_cross_arm_race |= bool(pairs)
            if in_both_arms and pairs.keys() - paired:
                paired |= pairs.keys()
                self._constraints |= {frozenset({edit}): reason for edit, reason in pairs.items()}
                arms = {edit.point.block for edit in paired}
                self._excluded |= {_CandidateEdit(point) for point in self._graph.candidates if point.block in arms}
                self._excluded -= paired
            elif unrepairable_race := self._refine_constraints(candidate, selected):
                return unrepairable_race
            if (remaining_attempts := remaining_attempts - bool(self._has_cross_arm_race)) < 0:
                return None
            constraints = [constraint - self._excluded for constraint in self._constraints]
            if (best := find_minimum_cost_hitting_set(constraints, self._get_cost, self._deadline)) is None:
                return None
            selected, candidate = best, self._verify_candidate(best)
            self._deadline.raise_if_expired()
        return candidate, selected

    def _is_acceptable(self, candidate: RepairCandidate, selected: frozenset[_CandidateEdit]) -> bool:
        if candidate.result.verdict is not Verdict.SAFE or candidate.reversed_pairs - self._initial.reversed_pairs:
            return False
        if failure := self._validate_candidate(selected):
            self._validation_error = self._validation_error or self._describe_failure(failure, candidate)
        return not failure

    def _validate_candidate(self, selected: frozenset[_CandidateEdit]) -> ValidationFailure | None:
        """Validates this kernel, and each safe kernel that reaches a function edited by `selected`."""
        parents = {self._graph.parent_ops[edit.point.block] for edit in selected}
        edited_ops = {op for parent in parents for op in (parent, *parent.iterate_ancestors())}
        kernels = self._dump.functions
        affected = [
            index for index in self._safe_indices if not edited_ops.isdisjoint(find_reachable_functions(kernels[index]))
        ]
        text = edits.apply_text_edits(
            self._dump.original, self._dump.source, self._prior_edits + self.create_edits(selected)
        )
        return self._validator.validate_rewrite(text, [self._kernel_index, *affected])

    def _describe_failure(self, failure: ValidationFailure, candidate: RepairCandidate) -> str:
        """The result uses the line numbers of the input; `failure` uses those of `candidate.text`."""
        name = self._validator.baselines[failure.kernel_index].result.name
        lines = self._get_input_lines(candidate.get_finding_offsets(failure.finding)) if failure.finding else []
        problem = failure.message
        if failure.finding and failure.finding.kind == LOST_ORDERING and len(lines) == 2:
            problem = f"the access at line {lines[0]} may no longer be ordered before the access at line {lines[1]}"
        elif failure.finding and failure.finding.kind == LOST_PROGRESS:
            problem = describe_lost_progress(*lines)
        return f"each repair that was found fails validation; with the first, in @{name}, {problem}"

    def _propose_arm_barriers(self, candidate: RepairCandidate) -> dict[_CandidateEdit, str]:
        """For each race between two arms of a branch, a barrier after the first access and one before the second."""
        reasons: dict[_CandidateEdit, str] = {}
        for race in (finding for finding in candidate.result.findings if finding.lacks == "barrier"):
            first, second = map(self._graph.point_before.get, offsets := candidate.get_finding_offsets(race))
            is_same_iteration = len({access.iterations for access in race.participants}) == 1
            if first and second and is_same_iteration and self._graph.is_mutually_exclusive(first, second):
                points = self._graph.get_next_candidate(first), second
                reasons |= {
                    _CandidateEdit(point): self._describe_race(race, offsets)
                    for point in points
                    if self._is_editable(point)
                }
        return reasons

    def _refine_constraints(self, candidate: RepairCandidate, selected: frozenset[_CandidateEdit]) -> Finding | None:
        """Adds constraints or exclusions that eliminate `selected`. Returns a race that no edit can fix, if any."""
        result, barriers = candidate.result, {edit for edit in selected if not edit.wait_queue}
        if result.verdict is Verdict.RACE:
            for finding in result.findings:
                offsets = candidate.get_finding_offsets(finding)
                if not finding.lacks:
                    return self._map_finding_to_input(finding, offsets)
                self._constraints[self._build_constraint(candidate, finding, selected)] = self._describe_race(
                    finding, offsets
                )
            return None
        reported_offsets = {-start for finding in result.findings for start in candidate.get_finding_offsets(finding)}
        reported_barriers = {edit for edit in barriers if self.create_edits([edit])[0].start in reported_offsets}
        if reported_barriers and result.findings[0].kind == "divergent-barrier":
            self._excluded |= {
                _CandidateEdit(point)
                for point in self._graph.candidates
                if any(point.block is edit.point.block for edit in reported_barriers)
            }
        if result.verdict is Verdict.UNKNOWN and not candidate.has_non_uniform_barriers:
            self._unknown_reason = self._unknown_reason or f"with a barrier or wait added, {result.findings[0].message}"
        # Only a conditional barrier can make barrier counts differ between waves.
        conditional_barriers = {
            edit for edit in barriers if candidate.has_non_uniform_barriers and self._get_guard_count(edit.point.block)
        }
        suspect_edits = conditional_barriers or barriers or selected
        optional_edits = [
            edit
            for edit in suspect_edits
            if all(constraint - self._excluded - {edit} for constraint in self._constraints)
        ]
        self._excluded |= reported_barriers or {max(optional_edits or suspect_edits, key=self._get_cost)}
        return None

    def _build_constraint(
        self, candidate: RepairCandidate, race: Finding, selected: frozenset[_CandidateEdit]
    ) -> frozenset[_CandidateEdit]:
        """The edits that may fix `race`, excluding those in `selected`, which did not."""
        for proposals in self._generate_candidate_edits(candidate, race):
            if constraint := {edit for edit in proposals if self._is_editable(edit.point)} - selected - self._excluded:
                return frozenset(constraint)
        return frozenset()

    def _generate_candidate_edits(self, candidate: RepairCandidate, race: Finding) -> Iterator[set[_CandidateEdit]]:
        """Yields sets of edits that may fix `race`, nearest to its accesses first."""
        graph, encoding, offsets = (
            self._graph,
            candidate.proof.proof_result.encoding,
            candidate.get_finding_offsets(race),
        )
        first, second = map(graph.point_before.get, offsets)
        queue = next(event.queue for event in candidate.events_at[offsets[0]] if isinstance(event, Access))
        earlier, later = race.participants
        if first and second and encoding and (encoding.has_uniform_barriers or race.lacks == "wait"):
            for is_direct in (True, False) if _has_consecutive_instances(race) else (False,):
                barriers = waits = graph.find_between(first, second, is_direct)
                if is_direct:
                    iteration_pairs = enumerate(zip(earlier.iterations, later.iterations, strict=False))
                    carrying_depth = next((depth for depth, (i, j) in iteration_pairs if i != j), None)
                    barriers = waits = barriers & graph.find_in_iterations(first, second, carrying_depth)
                if race.lacks == "barrier":
                    yield set(map(_CandidateEdit, barriers))
                    continue
                barrier_offsets = (
                    candidate.find_event_offsets(Barrier, later.barrier_before) if earlier.wave != later.wave else []
                )
                if last := next(filter(None, map(graph.point_before.get, barrier_offsets)), None):
                    waits = waits & graph.find_between(first, last, is_direct)
                if queue.is_async:
                    # A barrier does not complete an asynchronous copy, so it is useful only after a wait.
                    wait_points = (graph.point_before.get(start) for start in candidate.find_wait_offsets(queue))
                    barriers = barriers & {
                        point
                        for wait in wait_points
                        if wait in barriers and wait
                        for point in graph.find_between(wait, second, True)
                    }
                yield {*map(_CandidateEdit, barriers), *(_CandidateEdit(point, queue.stream) for point in waits)}
        wait_queues = [None] if race.lacks == "barrier" else [queue.stream, None]
        if first and second and not self._constraints:
            # With non-uniform barriers any earlier point may fix the race, but usually one of these does.
            empty = {point for point in graph.candidates if not get_end_index(point.block)}
            self._preferred_points = (
                empty | graph.find_between(first, second, True) | graph.find_between(second, first, True)
            )
        reaching_points = graph.find_reaching([first, second]) if first and second else graph.candidates
        yield {_CandidateEdit(point, wait_queue) for point in reaching_points for wait_queue in wait_queues}

    def _is_editable(self, point: InsertionPoint) -> bool:
        parent = self._graph.parent_ops[point.block]
        return self._read_only_functions.keys().isdisjoint((parent, *parent.iterate_ancestors()))

    def _compute_cost(self, edit: _CandidateEdit) -> tuple[int, ...]:
        """A lexicographic cost. The last component prefers late points, which hide the most latency."""
        block, op_index = edit.point
        is_barrier, next_op = edit.wait_queue is None, self._get_op_at(edit.point)
        return (
            1,
            is_barrier,
            edit.point not in self._preferred_points,
            self._get_guard_count(block) * is_barrier,
            self._graph.get_loop_depth(block),
            is_barrier and op_index in self._get_run_interior(block),
            -next_op.start - op_index,
        )

    def _find_run_interior(self, block: Block) -> set[int]:
        """The indices between two reads or two writes, where a barrier rarely fixes all the related races."""
        events_at = self._initial.events_at
        accesses = [
            (op_index, event) for op_index, op in enumerate(block.ops) for event in events_at.get(op.start, ())[:1]
        ]
        return {
            op_index
            for (_, previous), (op_index, current) in pairwise(accesses)
            if isinstance(previous, Access) and isinstance(current, Access) and previous.effect is current.effect
        }

    def _count_guards(self, block: Block) -> int:
        counts = self._initial.conditions_at
        return min((counts[op.start] for op in block.ops if op.start in counts), default=0)

    def _get_op_at(self, point: InsertionPoint) -> Op:
        ops = point.block.ops
        return ops[min(point.op_index, len(ops) - 1)] if ops else self._graph.parent_ops[point.block]

    def _relax_wait_counts(self, selected: frozenset[_CandidateEdit]) -> frozenset[_CandidateEdit]:
        """If the kernel has partial waits, raises the `max_outstanding` of each new wait while it stays safe."""
        waits = (
            event
            for events in self._initial.events_at.values()
            for event in events
            if isinstance(event, (CounterWait, AsyncMarkWait))
        )
        for wait in selected if any(event.max_outstanding for event in waits) else ():
            best = wait
            while wait.wait_queue not in (None, CompletionQueue.DS) and best.max_outstanding < 62:
                relaxed = replace(best, max_outstanding=best.max_outstanding + 1)
                if self._verify_candidate(selected - {best} | {relaxed}).result.verdict is not Verdict.SAFE:
                    break
                selected, best = selected - {best} | {relaxed}, relaxed
        return selected

    def _get_input_lines(self, offsets: list[int]) -> list[int]:
        return [self._dump.source.get_line_number(abs(start)) for start in offsets]

    def _describe_race(self, race: Finding, offsets: list[int]) -> str:
        first, second = (
            f"the {access.action} at {line}"
            for access, line in zip(race.participants, self._get_input_lines(offsets), strict=True)
        )
        return f"orders {first} before {second}"

    def _map_finding_to_input(self, race: Finding, offsets: list[int]) -> Finding:
        lines = self._get_input_lines(offsets)
        excerpts = tuple(replace(excerpt, line=line) for excerpt, line in zip(race.excerpts, lines, strict=True))
        participants = race.participants if tuple(lines) == race.lines else ()
        return replace(race, lines=tuple(lines), excerpts=excerpts, participants=participants)

    def _describe_change(self, edit: _CandidateEdit, reason: str) -> Change:
        block, op_index = edit.point
        gain = Gain.IN_LOOP if self._graph.get_loop_depth(block) else Gain.OUTSIDE_LOOPS
        side = "before" if op_index < len(block.ops) else "after"
        return Change(
            "wait" if edit.wait_queue else "barrier",
            self._get_op_at(edit.point).line,
            f"goes {side} this line, and {reason}",
            gain,
        )


def _has_consecutive_instances(race: Finding) -> bool:
    """Whether no other dynamic instance of either access executes between the two."""
    first, second = race.participants
    steps = [j - i for i, j in zip(first.iterations, second.iterations, strict=False) if i != j]
    return not steps or (steps[0] == 1 and second.line <= first.line)


def prepend_fix(result: KernelResult, text: str) -> KernelResult:
    first, *others = result.findings
    return replace(result, findings=(replace(first, fix=f"{text} ({first.fix})"), *others))
