"""A barrier's roles are the orderings that the kernel loses without it, according to translation validation."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

from barcheck.analysis.access_groups import flat_map_events
from barcheck.encode.kernel import KernelEncoding
from barcheck.explain.barriers import BarrierSequence, find_barrier_sequences, iterate_barrier_ops
from barcheck.explain.results import Endpoint, ExplainedBarrier, Ordering, Role
from barcheck.ir.ops import Op
from barcheck.lift.kinds import get_canonical_name
from barcheck.model import term_builder
from barcheck.model.kernel import Access, Barrier, CounterWait, Event, Fence, GlobalFence, iterate_events
from barcheck.model.obligations import AccessGroup, DynamicAccessGroup, NoConflictObligation, PropertyKind
from barcheck.support.errors import DeadlineExceededError, InconclusiveError
from barcheck.transform.plan import VerifiedKernel
from barcheck.transform.validation.checker import OrderingViolation, check_ordering_obligation, find_safety_violations
from barcheck.transform.validation.obligations import generate_ordering_obligations
from barcheck.transform.validation.order_preservation import OrderingObligation, OrderingViolationKind
from barcheck.transform.validation.product_program import Version, restrict_to_version
from barcheck.verifier.findings import describe_action
from barcheck.verifier.results import Verdict
from barcheck.verifier.verify import KernelProof

# For each role: whether the first and the second access write, in order of preference.
_WRITE_FLAGS_BY_ROLE = {Role.FORWARD: ((True, False),), Role.BACKWARD: ((False, True), (True, True))}


def explain_barriers(proof: KernelProof) -> tuple[ExplainedBarrier, ...]:
    proof.deadline.restart(proof.settings.timeout)
    barriers: list[ExplainedBarrier] = []
    role, note = Role.UNKNOWN, "the kernel could not be analysed"
    if proof.portfolio and proof.proof_result.encoding:
        with suppress(DeadlineExceededError, InconclusiveError):
            barriers = _RoleAnalysis(VerifiedKernel(proof)).explain_barriers()
            role, note = Role.NONE, "no wave reaches it"
    explained_lines = {line for barrier in barriers for line in barrier.lines}
    remaining_ops = [op for op in iterate_barrier_ops(proof.function) if op.line not in explained_lines]
    barriers += [replace(_build_unexplained_barrier((op,)), roles=(role,), notes=(note,)) for op in remaining_ops]
    return tuple(sorted(barriers, key=lambda barrier: barrier.line))


def _build_unexplained_barrier(barrier_ops: Sequence[Op], loop: int | None = None) -> ExplainedBarrier:
    lines = tuple(dict.fromkeys(op.line for op in barrier_ops))
    return ExplainedBarrier(lines[0], lines, get_canonical_name(barrier_ops[0]), loop, (Role.UNKNOWN,))


class _RoleAnalysis:
    def __init__(self, subject: VerifiedKernel) -> None:
        self._subject, self._portfolio, self._outcome = subject, subject.portfolio, subject.proof.proof_result
        self._sequences = find_barrier_sequences(subject)
        self._filter_group = cache(_filter_group)
        # Phases are well defined only if barriers are not divergent, and signals and waits alternate.
        self._has_phases = self._outcome.verdict not in (Verdict.BARRIER, Verdict.UNKNOWN)

    def explain_barriers(self) -> list[ExplainedBarrier]:
        barriers = {
            sequence: replace(
                _build_unexplained_barrier(sequence.barrier_ops, self._get_loop_line(sequence)),
                only_waves=self._find_executing_waves(sequence),
            )
            for sequence in self._sequences
        }
        try:
            for sequence, barrier in barriers.items():
                barriers[sequence] = self._assign_roles(sequence, barrier)
            redundant = [sequence for sequence, barrier in barriers.items() if barrier.roles == (Role.NONE,)]
            for sequence in redundant:
                barriers[sequence] = self._attach_shared_ordering(sequence, barriers[sequence], redundant)
        except (DeadlineExceededError, InconclusiveError) as error:
            note = (
                error.reason if isinstance(error, InconclusiveError) else "the role analysis timed out; raise --timeout"
            )
            return [
                replace(barrier, notes=(note,)) if Role.UNKNOWN in barrier.roles else barrier
                for barrier in barriers.values()
            ]
        return list(barriers.values())

    def _get_loop_line(self, sequence: BarrierSequence) -> int | None:
        loops = max((self._subject.loops_at[op.start] for op in sequence.barrier_ops), key=len)
        return loops[-1].location.line if loops else None

    def _find_executing_waves(self, sequence: BarrierSequence) -> tuple[int, ...]:
        threads, barrier_events = self._portfolio.threads, self._subject.events_at[sequence.start]
        guards = [term_builder.get_conjuncts(event.guard) for event in barrier_events if isinstance(event, Barrier)]
        thread_guard = term_builder.any_of(
            *[term_builder.all_of(*filter(threads.is_thread_only, conjuncts)) for conjuncts in guards]
        )
        _, may_execute = threads.compute_wave_bounds(thread_guard)
        return () if may_execute.all() else tuple(may_execute.nonzero()[0].tolist())

    def _assign_roles(self, sequence: BarrierSequence, barrier: ExplainedBarrier) -> ExplainedBarrier:
        faults = (finding for finding in self._outcome.findings if finding.verdict is Verdict.BARRIER)
        if fault := next((candidate for candidate in faults if set(candidate.lines) & set(barrier.lines)), None):
            return replace(barrier, notes=(f"it is at fault: {fault.message}",))
        product = self._encode_removal(sequence)
        orders, notes = self._find_lost_orderings(product), []
        is_unexplained = not orders and self._outcome.verdict is Verdict.SAFE
        failure = (
            next(find_safety_violations(product, self._portfolio, self._subject.sample), None)
            if is_unexplained
            else None
        )
        if failure and failure.is_intra_wave_copy_race:
            orders.append(self._build_ordering(failure, is_reversed=False))
            notes.append("only its wait is needed")
        elif failure:
            notes.append(f"it {failure.kind}")
        ordered_lines = {
            (ordering.first.line, ordering.second.line) for ordering in orders if ordering.role is not Role.GLOBAL
        }
        notes += [
            f"it does not order every run of lines {' and '.join(map(str, finding.lines))}: they also race"
            for finding in self._outcome.findings
            if finding.lines in ordered_lines
        ]
        roles = [ordering.role for ordering in orders] + [Role.PACING] * (
            sequence.start in self._subject.wave_dependent_barriers
        )
        default_role = Role.NONE if self._has_phases else Role.UNKNOWN
        if not roles and not self._has_phases:
            notes.append("no pair was found, but the kernel's barriers are not proved well formed")
        elif not roles and self._outcome.verdict is not Verdict.SAFE:
            notes.append("it may be needed once the fault is fixed")
        return replace(
            barrier, roles=tuple(dict.fromkeys(roles)) or (default_role,), orders=tuple(orders), notes=tuple(notes)
        )

    def _attach_shared_ordering(
        self, sequence: BarrierSequence, barrier: ExplainedBarrier, redundant: Sequence[BarrierSequence]
    ) -> ExplainedBarrier:
        """Finds the barriers that make `sequence` redundant: without them, it orders a pair of accesses."""
        others = tuple(other for other in redundant if other is not sequence)
        for removed in dict.fromkeys(
            [*((other,) for other in self._find_neighbors(sequence)), *([others] if others else [])]
        ):
            if orders := self._find_lost_orderings(self._encode_removal(sequence, removed)):
                return replace(
                    barrier, shared=orders[0], shared_with=tuple(other.barrier_ops[0].line for other in removed)
                )
        return barrier

    def _find_neighbors(self, sequence: BarrierSequence) -> list[BarrierSequence]:
        """The barriers before and after `sequence`: first cyclically in its loop, then in text order."""
        loop_line = self._get_loop_line(sequence)
        in_loop = [other for other in self._sequences if self._get_loop_line(other) == loop_line is not None]
        loop_neighbors = [in_loop[(in_loop.index(sequence) + offset) % len(in_loop)] for offset in (-1, 1) if in_loop]
        index = self._sequences.index(sequence)
        text_neighbors = self._sequences[max(index - 1, 0) : index + 2]
        return [other for other in (*loop_neighbors, *text_neighbors) if other is not sequence]

    def _encode_removal(self, sequence: BarrierSequence, removed: Collection[BarrierSequence] = ()) -> KernelEncoding:
        """The product program of the kernel with and without `sequence`. Neither version has the `removed` barriers."""
        removed_starts = {start for other in removed for start in other.starts}

        def map_event(event: Event) -> list[Event]:
            if not isinstance(event, (Barrier, CounterWait, Fence, GlobalFence)):
                return [event]
            if event.location.start in removed_starts:
                # An empty counter wait preserves the access groups, and so their cached footprints.
                return [CounterWait(event.location, event.guard, frozenset())]
            return [restrict_to_version(Version.BEFORE, event) if event.location.start in sequence.starts else event]

        # Removing a wave-dependent barrier can offset the waves' phases, and each offset would be a solver query.
        check_obligation = self._portfolio.check_obligation if self._find_executing_waves(sequence) else None
        return self._subject.encoding.replace_body(flat_map_events(self._subject.body, map_event), check_obligation)

    def _find_lost_orderings(self, product: KernelEncoding) -> list[Ordering]:
        """At most one ordering per role. Intra-wave orderings are reported only if there is no inter-wave one."""
        orderings: list[Ordering] = []
        for kind in (OrderingViolationKind.ORDER, OrderingViolationKind.FENCES, OrderingViolationKind.LANES):
            if violations := [] if orderings else list(generate_ordering_obligations(product, [kind])):
                orderings += filter(
                    None, (next(self._iterate_role_orderings(violations, role), None) for role in _WRITE_FLAGS_BY_ROLE)
                )
        for violation in generate_ordering_obligations(product, [OrderingViolationKind.GLOBAL]):
            if failure := check_ordering_obligation(violation, self._portfolio, self._subject.sample):
                return [*orderings, self._build_ordering(failure, violation.is_reversed)]
        return orderings

    def _iterate_role_orderings(self, violations: Sequence[OrderingObligation], role: Role) -> Iterator[Ordering]:
        portfolio = self._portfolio
        for writes in _WRITE_FLAGS_BY_ROLE[role]:
            unresolved = []
            for violation in violations:
                restricted = self._restrict_obligation(
                    violation, *(reversed(writes) if violation.is_reversed else writes)
                )
                if not restricted or portfolio.check_obligation(restricted.obligation).is_proved:
                    continue
                if case := self._subject.sample.find_failing_case(restricted.obligation):
                    yield self._build_ordering(
                        OrderingViolation(violation.kind, violation.is_definite, case, portfolio), violation.is_reversed
                    )
                else:
                    unresolved.append(restricted)
            for violation in unresolved:
                if failure := check_ordering_obligation(violation, portfolio, self._subject.sample):
                    yield self._build_ordering(failure, violation.is_reversed)

    def _restrict_obligation(
        self, violation: OrderingObligation, earlier_writes: bool, later_writes: bool
    ) -> OrderingObligation | None:
        """The part of `violation` whose accesses match `earlier_writes` and `later_writes`, or None if it is empty."""

        def filter_instances(instances: Sequence[DynamicAccessGroup], writes: bool) -> list[DynamicAccessGroup]:
            parts = ((self._filter_group(instance.group, writes), instance.iterations) for instance in instances)
            return [DynamicAccessGroup(group, iterations) for group, iterations in parts if group.accesses]

        for later in filter_instances([violation.obligation.later], later_writes):
            earlier = [
                instance
                for instance in filter_instances(violation.obligation.earlier, earlier_writes)
                if instance.group.may_conflict(later.group)
            ]
            if earlier:
                return violation._replace(obligation=replace(violation.obligation, earlier=tuple(earlier), later=later))
        return None

    def _build_ordering(self, failure: OrderingViolation, is_reversed: bool) -> Ordering:
        assert failure.access_pair and failure.obligation
        first, second = reversed(failure.access_pair) if is_reversed else failure.access_pair
        is_within_wave = failure.obligation.property_kind in (PropertyKind.LANE_ORDER, PropertyKind.RACE)
        is_sure = failure.is_definite and self._has_phases
        is_later = not is_reversed and _is_loop_carried(failure.obligation, first)
        if failure.kind is OrderingViolationKind.GLOBAL:
            endpoints = [Endpoint(access.location.line, f"global {access.effect.value}") for access in (first, second)]
            return Ordering(Role.GLOBAL, endpoints[0], endpoints[1], None, is_within_wave, is_sure, is_later)
        # Validation treats an atomic as a write, and an access that is assumed in bounds as accessing every byte.
        is_sure &= self._outcome.assumed_in_bounds.isdisjoint((first.access_id, second.access_id))
        first, second = self._get_original_access(first), self._get_original_access(second)
        endpoints = [Endpoint(access.location.line, describe_action(access)) for access in (first, second)]
        role = Role.BACKWARD if second.effect.writes else Role.FORWARD
        return Ordering(
            role, endpoints[0], endpoints[1], self._find_common_buffer(first, second), is_within_wave, is_sure, is_later
        )

    def _get_original_access(self, access: Access) -> Access:
        kernel_events = iterate_events(self._portfolio.kernel.body)
        return next(
            event for event in kernel_events if isinstance(event, Access) and event.access_id == access.access_id
        )

    def _find_common_buffer(self, *pair: Access) -> str | None:
        """The name of the only buffer that both accesses of `pair` may access, or None."""
        names = [
            buffer.name
            for index, buffer in enumerate(self._portfolio.kernel.buffers)
            if all(any(span.buffer.lo <= index <= span.buffer.hi for span in access.byte_ranges) for access in pair)
        ]
        return names[0] if len(names) == 1 else None


def _is_loop_carried(obligation: NoConflictObligation, earlier: Access) -> bool:
    """Whether `obligation.later` is provably in a later iteration of some loop than `earlier`."""
    later = dict(obligation.later.iterations)

    def is_in_earlier_iteration(instance: DynamicAccessGroup) -> bool:
        return any(
            term_builder.sub(later[loop], iteration).lo for loop, iteration in instance.iterations if loop in later
        )

    return all(
        is_in_earlier_iteration(instance) for instance in obligation.earlier if earlier in instance.group.accesses
    )


def _filter_group(group: AccessGroup, writes: bool) -> AccessGroup:
    accesses = tuple(access for access in group.accesses if access.effect.writes == writes)
    return group if len(accesses) == len(group.accesses) else replace(group, accesses=accesses)
