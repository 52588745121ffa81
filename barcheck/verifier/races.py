"""Finds the pair of accesses that violates a race obligation, and the interval in which a race lacks a barrier."""

from dataclasses import dataclass, replace

from barcheck.encode.kernel import KernelEncoding
from barcheck.interpreter.interpreter import Race
from barcheck.model import term_builder
from barcheck.model.kernel import Access, CompletionQueue
from barcheck.model.obligations import DynamicAccessGroup, NoConflictObligation
from barcheck.model.queries import Model, Refuted
from barcheck.model.terms import SymbolKind, Term, collect_atoms, const, get_kind_mask
from barcheck.solve.enumeration import CandidateRace
from barcheck.solve.portfolio import OPTIONAL_LIMIT, Portfolio
from barcheck.support.errors import InconclusiveError
from barcheck.verifier.findings import find_crossed_loop, sort_race_accesses


@dataclass(frozen=True)
class BarrierInterval:
    """A barrier between the accesses `after` and `before` would order a reported pair, and all similar pairs."""

    access_ids: frozenset[int]
    after: Access
    before: Access
    copy_access_id: int | None  # a copy without a wait conflicts with every later access

    def is_covering(self, obligation: NoConflictObligation, candidate_race: CandidateRace) -> bool:
        access_ids = [access.access_id for access in candidate_race.accesses]
        first_id, second_id = sorted(access_ids) if candidate_race.earlier == obligation.later else access_ids
        later, insertion_id = dict(obligation.later.iterations), self.before.access_id
        crosses_back_edge = any(
            later.get(loop, iteration_index) is not iteration_index
            for loop, iteration_index in candidate_race.earlier.iterations
        )
        return (
            first_id < insertion_id <= second_id
            or (crosses_back_edge and (first_id < insertion_id or insertion_id <= second_id))
            or {first_id, second_id} == self.access_ids
            or first_id == self.copy_access_id
        )


def find_barrier_interval(encoding: KernelEncoding, race: Race) -> BarrierInterval:
    (first, _), (second, _) = sort_race_accesses(race)
    pair = frozenset({first.access.access_id, second.access.access_id})
    earlier, later = (
        next(
            group
            for group in encoding.groups
            if any(access.access_id == instance.access.access_id for access in group.accesses)
        )
        for instance in (first, second)
    )
    loop = find_crossed_loop(first, second)
    copy_access_id = None if first.access.queue is CompletionQueue.DS else first.access.access_id
    if earlier is later and (loop is None or earlier.inner_iterations):
        return BarrierInterval(pair, first.access, second.access, copy_access_id)
    return BarrierInterval(pair, earlier.accesses[-1], later.accesses[0], copy_access_id)


def find_candidate_race(obligation: NoConflictObligation, portfolio: Portfolio) -> CandidateRace | None:
    """Two accesses that overlap by enumeration, if every address can be enumerated."""
    enumeration = portfolio.enumeration
    return enumeration.find_candidate_race(obligation) if enumeration and enumeration.is_exact(obligation) else None


def find_conflicting_pair(
    obligation: NoConflictObligation, model: Model, portfolio: Portfolio
) -> tuple[CandidateRace, Term, Model]:
    """Two accesses that violate `obligation`, with the formula of that violation and a model of it."""
    threads = obligation.thread_pair
    first_hits, second_hits = (
        [hit for hit in hits if model.evaluate(hit.condition)] for hits in obligation.candidate_accesses
    )
    pairs = [
        (first, second)
        for second in second_hits
        for first in first_hits[::-1]
        if first.access.effect.conflicts_with(second.access.effect)
    ]
    first, second = min(pairs, key=lambda pair: pair[0].access.effect is pair[1].access.effect)
    waves = threads.build_wave_id(threads.first), threads.build_wave_id(threads.second)
    candidate_race = CandidateRace(
        first.instance, (first.access, second.access), (model.evaluate(waves[0]), model.evaluate(waves[1]))
    )
    if candidate_race.has_two_writes and not obligation.excludes_write_write:
        # A pair with a read gives a witness whatever the values are.
        with_reads = replace(obligation, excludes_write_write=True)
        if isinstance(result := portfolio.check_obligation(with_reads, OPTIONAL_LIMIT), Refuted):
            return find_conflicting_pair(with_reads, result.model, portfolio)
    in_waves = [
        term_builder.eq(wave, const(wave_id, 32)) for wave, wave_id in zip(waves, candidate_race.waves, strict=True)
    ]
    formula = term_builder.all_of(obligation.counterexample, first.condition, second.condition, *in_waves)
    return candidate_race, formula, model


def explain_unequal_stores(candidate_race: CandidateRace) -> InconclusiveError:
    data = [term for access in candidate_race.accesses for byte_range in access.byte_ranges for term in byte_range.data]
    reason = "two threads may store to the same bytes, and the values were neither proved equal nor seen to differ"
    for atom in collect_atoms(data, get_kind_mask(SymbolKind.OPAQUE))[:1]:
        reason += f"; they come from '{atom.data.name}' at line {atom.data.line}, which is not modelled"
    return InconclusiveError(reason, None, "let only one thread store there")


def narrow_obligation(obligation: NoConflictObligation, candidate_race: CandidateRace) -> NoConflictObligation:
    """`obligation` restricted to the two accesses and waves of `candidate_race`."""

    def restrict_to_access(instance: DynamicAccessGroup, access: Access) -> DynamicAccessGroup:
        return DynamicAccessGroup(replace(instance.group, accesses=(access,)), instance.iterations)

    wave_pair_mask = 1 << candidate_race.waves[0] * obligation.thread_pair.launch.wave_count + candidate_race.waves[1]
    earlier, later = map(
        restrict_to_access, (candidate_race.earlier, obligation.later), candidate_race.accesses, strict=False
    )
    return replace(obligation, earlier=(earlier,), later=later, wave_pairs=wave_pair_mask)
