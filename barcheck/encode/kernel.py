"""Generates the proof obligations of one kernel."""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import product, starmap

from barcheck.analysis import happens_before
from barcheck.analysis.access_groups import AccessGroupEvent, get_loop_condition, group_accesses, list_nested_events
from barcheck.analysis.loop_summary import LoopSummary
from barcheck.analysis.thread_pair import AbstractDomain, PairAnalysis, PairState
from barcheck.model import term_builder
from barcheck.model.aliasing import is_awaited_by_compiler
from barcheck.model.kernel import Barrier, CompletionQueue, Event, Kernel, PoisonFlagCheck
from barcheck.model.obligations import (
    AccessGroup,
    BoundsObligation,
    DynamicAccessGroup,
    FormulaObligation,
    NoConflictObligation,
    PropertyKind,
    QueryChecker,
    build_in_bounds_condition,
    build_wave_pair_condition,
)
from barcheck.model.substitution import Substitution
from barcheck.model.terms import FALSE, TRUE, SymbolKind, Term, create_variable
from barcheck.model.uniformity import ThreadPair, UniformityLevel
from barcheck.support.errors import Deadline


class KernelEncoding:
    def __init__(
        self,
        kernel: Kernel,
        summarized_body: tuple[Event, ...],
        threads: ThreadPair,
        check_query: QueryChecker,
        deadline: Deadline,
        group_cache: dict[object, AccessGroup] | None = None,
    ) -> None:
        self.kernel, self.summarized_body, self.threads, self.deadline = kernel, summarized_body, threads, deadline
        self._check_query = check_query
        self._happens_before: tuple[AbstractDomain, list[PairState]] | None = None
        self._group_cache = {} if group_cache is None else group_cache
        self.body = group_accesses(summarized_body, self._group_cache)
        self.events = list_nested_events(self.body)
        self.groups = [
            event.group for event, _ in self.events if isinstance(event, AccessGroupEvent) and event.group.effect_ranges
        ]
        self.barriers = [(event, loops) for event, loops in self.events if isinstance(event, Barrier)]
        self.completion = happens_before.CompletionDomain([event for event, _ in self.events])

    def replace_body(
        self, summarized_body: tuple[Event, ...], check_query: QueryChecker | None = None
    ) -> KernelEncoding:
        """Returns the encoding of `summarized_body`, which has the same accesses and different synchronization."""
        return KernelEncoding(
            self.kernel,
            summarized_body,
            self.threads,
            check_query or self._check_query,
            self.deadline,
            self._group_cache,
        )

    @cached_property
    def loops(self) -> list[LoopSummary]:
        return [event for event, _ in list_nested_events(self.summarized_body) if isinstance(event, LoopSummary)]

    @cached_property
    def has_uniform_barriers(self) -> bool:
        """Whether all waves are known to execute the same barriers in the same order."""
        return not any(self.is_wave_dependent(*entry) for entry in self.barriers)

    def is_wave_dependent(self, barrier: Barrier, loops: tuple[LoopSummary, ...]) -> bool:
        thread_mask = barrier.guard.symbol_mask & self.threads.first.symbol_mask
        return self.threads.launch.wave_count > 1 and bool(thread_mask or any(loop.uniformity_level for loop in loops))

    def generate_flag_obligations(self) -> Iterator[FormulaObligation]:
        """Yields an obligation that each poison flag, such as `nsw`, holds."""
        for event, loops in list_nested_events(self.summarized_body):
            if isinstance(event, PoisonFlagCheck):
                name = f"the flag at line {event.location.line} holds"
                yield FormulaObligation(
                    PropertyKind.POISON_FLAG,
                    name,
                    event.location,
                    term_builder.all_of(get_loop_condition(loops), event.guard),
                )

    def generate_convergence_obligations(self) -> Iterator[FormulaObligation]:
        """Yields obligations that no barrier diverges: a lane reaches it only together with its whole wave."""
        threads, seen = self.threads, set[Term]()
        as_second = Substitution({threads.first: threads.second})
        same_wave = term_builder.eq(threads.build_wave_id(threads.first), threads.build_wave_id(threads.second))
        for barrier, loops in self.barriers:
            conditions = [barrier.guard, *(loop.guard for loop in loops)]
            for loop in loops:
                if loop.uniformity_level is UniformityLevel.LANE:
                    earlier_iteration = create_variable(
                        "earlier_iteration", SymbolKind.ITERATION, 64, 0, loop.iteration.hi
                    )
                    continues = Substitution({loop.iteration: earlier_iteration})(loop.continue_condition)
                    continues = term_builder.implies(continues, as_second(continues))
                    conditions.append(
                        term_builder.implies(term_builder.ult(earlier_iteration, loop.iteration), continues)
                    )
            conjuncts = [
                conjunct
                for term in conditions
                for conjunct in term_builder.get_conjuncts(term)
                if conjunct.symbol_mask & threads.first.symbol_mask
            ]
            second_reaches = term_builder.all_of(
                *[term if term.symbol_mask & threads.second.symbol_mask else as_second(term) for term in conjuncts]
            )
            counterexample = term_builder.all_of(
                same_wave, get_loop_condition(loops), barrier.guard, term_builder.not_(second_reaches)
            )
            if counterexample is not FALSE and counterexample not in seen:
                seen.add(counterexample)
                yield FormulaObligation(
                    PropertyKind.BARRIER,
                    f"whole waves reach the barrier at line {barrier.location.line}",
                    barrier.location,
                    counterexample,
                )

    def generate_alternation_obligations(self) -> Iterator[FormulaObligation]:
        """Yields obligations that signals and waits alternate, and that no wave exits between the two."""
        if all(barrier.opens and barrier.closes for barrier, _ in self.barriers):
            return
        domain = happens_before.BarrierAlternationDomain()
        final_states = self.run_pair_analysis(domain, False, same_wave=True)
        contexts = {barrier: get_loop_condition(loops) for barrier, loops in self.barriers}
        for barrier, state in [
            *domain.violations,
            *((state.abstract_value, state) for state in final_states if state.abstract_value),
        ]:
            assert isinstance(barrier, Barrier)
            # After the signal's loop, the path condition no longer refers to the signal's iteration.
            context = TRUE if state in final_states else contexts[barrier]
            counterexample = term_builder.all_of(
                *state.path_condition, context, build_wave_pair_condition(self.threads, state.wave_pairs)
            )
            yield FormulaObligation(
                PropertyKind.BARRIER,
                f"signal and wait alternate at line {barrier.location.line}",
                barrier.location,
                counterexample,
            )

    def generate_bounds_obligations(self) -> Iterator[BoundsObligation]:
        buffers = self.kernel.buffers
        for group in self.groups:
            spans = [
                (access, span)
                for access in group.accesses
                for span in access.byte_ranges
                if build_in_bounds_condition(span, buffers) is not TRUE
            ]
            if spans:
                yield BoundsObligation(group, tuple(spans), buffers)

    def compute_happens_before(self, work_limit: float = math.inf) -> tuple[AbstractDomain, list[PairState]] | None:
        """The unordered pairs of different waves, and the final states. None if that takes more than `work_limit`."""
        if not self._happens_before:
            domain = happens_before.InterWaveDomain(happens_before.PhaseDomain(self.completion))
            analysis = PairAnalysis(self.threads, domain, self._check_query, self.deadline)
            analysis.remaining_work = work_limit
            final_states = analysis.analyze_kernel(self.body, happens_before.NoAccessSelected(), same_wave=False)
            self._happens_before = (domain, final_states) if analysis.remaining_work >= 0 else None
        return self._happens_before

    def generate_race_obligations(self, work_limit: float = math.inf) -> list[NoConflictObligation] | None:
        if not (analysis := self.compute_happens_before(work_limit)):
            return None
        return self.build_conflict_obligations(
            PropertyKind.RACE, [*analysis[0].violations, *self._select_copy_violations(is_awaited=False)]
        )

    def find_pairs_awaited_by_compiler(self) -> list[NoConflictObligation]:
        """The pairs within a wave that only LLVM's own wait for a tracked copy puts in order."""
        return self.build_conflict_obligations(
            PropertyKind.COMPILER_WAIT, self._select_copy_violations(is_awaited=True)
        )

    def _select_copy_violations(self, is_awaited: bool) -> Iterator[tuple[object, PairState]]:
        for later, state in self._copy_violations:
            assert isinstance(later, DynamicAccessGroup)
            first_accesses = frozenset(
                earlier
                for earlier in state.first_accesses
                if all(starmap(is_awaited_by_compiler, product(earlier.group.accesses, later.group.accesses)))
                == is_awaited
            )
            yield later, state._replace(first_accesses=first_accesses)

    def find_reversed_pairs(self) -> list[NoConflictObligation]:
        """The pairs whose later access in program order may happen first, because its wave is in a later phase."""
        domain = happens_before.ReversedOrderDomain(happens_before.PhaseDomain(self.completion))
        self.run_pair_analysis(domain, happens_before.NoAccessSelected(), same_wave=False)
        return self.build_conflict_obligations(
            PropertyKind.ORDER_PRESERVATION,
            [
                violation
                for violation in domain.violations
                if violation[1].abstract_value is happens_before.Order.BACKWARD
            ],
        )

    def find_intra_wave_copy_pairs(self) -> list[NoConflictObligation]:
        """The pairs of a copy and an access of its own wave that no wait in the kernel puts in order."""
        return self.build_conflict_obligations(PropertyKind.RACE, self._copy_violations)

    @cached_property
    def _copy_violations(self) -> list[tuple[object, PairState]]:
        domain = happens_before.IntraWaveCopyDomain(self.completion)
        if any(group.queue is not CompletionQueue.DS for group in self.groups):
            self.run_pair_analysis(domain, "idle", same_wave=True)
        return domain.violations

    def find_pairs_ordered_by_exit(self) -> list[NoConflictObligation]:
        """The pairs that are in order only because a wave's exit completes its accesses."""
        analysis = self.compute_happens_before()
        assert analysis
        final_states = analysis[1]
        return self.build_conflict_obligations(
            PropertyKind.EXIT_COMPLETION,
            [
                (state.abstract_value.later, state)
                for state in final_states
                if isinstance(state.abstract_value, happens_before.SelectedPair)
            ],
        )

    def find_unfenced_lane_pairs(self) -> list[NoConflictObligation]:
        domain = happens_before.UnfencedLaneDomain()
        self.run_pair_analysis(domain, "idle", same_wave=True)
        return self.build_conflict_obligations(PropertyKind.LANE_ORDER, domain.violations)

    def run_pair_analysis(self, domain: AbstractDomain, abstract_value: object, same_wave: bool) -> list[PairState]:
        return PairAnalysis(self.threads, domain, self._check_query, self.deadline).analyze_kernel(
            self.body, abstract_value, same_wave
        )

    def build_conflict_obligations(
        self, property_kind: PropertyKind, violations: Iterable[tuple[object, PairState]]
    ) -> list[NoConflictObligation]:
        """Returns one obligation per later group and path condition in `violations`, in program order."""
        wave_pairs_by_key: dict[tuple[DynamicAccessGroup, DynamicAccessGroup, frozenset[Term]], int] = {}
        for later, state in violations:
            assert isinstance(later, DynamicAccessGroup)
            for earlier in state.first_accesses:
                if earlier.group.may_conflict(later.group):
                    key = (earlier, later, state.path_condition)
                    wave_pairs_by_key[key] = wave_pairs_by_key.get(key, 0) | state.wave_pairs
        earlier_by_key: dict[tuple[DynamicAccessGroup, frozenset[Term], int, bool], list[DynamicAccessGroup]] = {}
        for (earlier, later, path_condition), wave_pairs in wave_pairs_by_key.items():
            earlier_by_key.setdefault((later, path_condition, wave_pairs, earlier == later), []).append(earlier)
        obligations = [
            NoConflictObligation(
                property_kind,
                tuple(sorted(earlier, key=_get_sort_key)),
                later,
                wave_pairs,
                path_condition,
                self.threads,
                self.kernel.buffers,
            )
            for (later, path_condition, wave_pairs, _), earlier in earlier_by_key.items()
        ]
        return sorted(
            obligations,
            key=lambda obligation: (
                _get_first_access_id(obligation.later.group),
                *map(_get_sort_key, (obligation.later, *obligation.earlier)),
            ),
        )


def _get_first_access_id(group: AccessGroup) -> int:
    return group.accesses[0].access_id


def _get_sort_key(instance: DynamicAccessGroup) -> tuple[int, list[int]]:
    return _get_first_access_id(instance.group), [iteration_index.id for _, iteration_index in instance.iterations]
