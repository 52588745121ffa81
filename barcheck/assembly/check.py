"""Checks a kernel's assembly against its proof.

If the assembly can reach a barrier with an outstanding access, the kernel's waits before that barrier are relaxed to
match the assembly's, and the kernel is verified again. A failure therefore has a replayed race as its counterexample.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from operator import itemgetter

from barcheck.analysis.thread_pair import PairState
from barcheck.assembly.counters import OutstandingAccesses, Stream, compute_outstanding_accesses
from barcheck.assembly.figures import compute_statistics, find_requested_schedules
from barcheck.assembly.matching import (
    BarrierMatcher,
    BarrierPair,
    KernelSuccessors,
    compute_kernel_successors,
    find_unpaired_half,
    is_signal_event,
)
from barcheck.encode.kernel import KernelEncoding
from barcheck.ir import isa
from barcheck.ir.ops import Op
from barcheck.model.kernel import (
    Access,
    AsyncMarkWait,
    Barrier,
    CompletionQueue,
    CounterWait,
    Effect,
    Event,
    Kernel,
    Loop,
    iterate_events,
)
from barcheck.solve.portfolio import Portfolio
from barcheck.support.errors import Deadline, DeadlineExceededError, InputError
from barcheck.verifier.dump_selection import check_kernels
from barcheck.verifier.input_files import (
    Input,
    Settings,
    create_source,
    get_input_name,
    get_kernel_name,
    read_input_text,
)
from barcheck.verifier.results import Finding, KernelResult, Report, Verdict
from barcheck.verifier.verify import KernelProof, create_timeout_reason, verify_kernel

# Triples of a barrier's source offset, a stream, and how many of its accesses may be outstanding at that barrier.
type Relaxations = frozenset[tuple[int, CompletionQueue, int]]


class _InterWaveEncoding(KernelEncoding):
    def _select_copy_violations(self, is_awaited: bool) -> Iterator[tuple[object, PairState]]:
        return iter(())


@dataclass
class _RelaxedProof(KernelProof):
    relaxations: Relaxations = field(default_factory=frozenset)
    missing: frozenset[int] = frozenset()  # the source offsets of the barriers that the assembly lacks

    def lift_function(self) -> Kernel:
        kernel = super().lift_function()
        body = _remove_barriers(kernel.body, self.missing)
        return replace(kernel, body=_relax_waits(body, self.relaxations, compute_kernel_successors(body)))

    def encode_kernel(self, lifted: Kernel, portfolio: Portfolio) -> KernelEncoding:
        """A relaxed wait for copies is moved to the barrier, past any access of the same wave that it also ordered."""
        encoding_class = (
            _InterWaveEncoding
            if any(stream is not CompletionQueue.DS for _, stream, _ in self.relaxations)
            else KernelEncoding
        )
        return encoding_class(
            portfolio.kernel,
            portfolio.summarize_loops(lifted),
            portfolio.threads,
            portfolio.check_query,
            portfolio.deadline,
        )


def _remove_barriers(body: tuple[Event, ...], barriers: frozenset[int]) -> tuple[Event, ...]:
    return tuple(
        replace(event, body=_remove_barriers(event.body, barriers)) if isinstance(event, Loop) else event
        for event in body
        if not (isinstance(event, Barrier) and event.location.start in barriers)
    )


def _relax_waits(body: tuple[Event, ...], relaxations: Relaxations, successors: KernelSuccessors) -> tuple[Event, ...]:
    """For each of `relaxations`, removes the stream from the waits before the barrier and adds the assembly's wait."""

    def relax_event(event: Event) -> Iterator[Event]:
        starts = {successor.location.start for successor in successors[event] if isinstance(successor, Barrier)}
        relaxed_streams = {stream for start, stream, _ in relaxations if start in starts}
        if isinstance(event, Loop):
            event = replace(event, body=_relax_waits(event.body, relaxations, successors))
        elif isinstance(event, CounterWait):
            event = replace(
                event, queues=frozenset(queue for queue in event.queues if queue.stream not in relaxed_streams)
            )
        elif isinstance(event, AsyncMarkWait) and relaxed_streams - {CompletionQueue.DS}:
            yield CounterWait(
                event.location,
                event.guard,
                frozenset(queue for queue in _get_awaited_queues(event) if queue.stream not in relaxed_streams),
            )
            return
        elif is_signal_event(event):
            counts = {
                stream: count
                for start, stream, count in sorted(relaxations, key=itemgetter(2))
                if start == event.location.start
            }
            for stream in counts.keys() - {CompletionQueue.DS}:
                yield CounterWait(
                    event.location,
                    event.guard,
                    frozenset(queue for queue in CompletionQueue if queue.stream is stream),
                    counts[stream],
                )
        yield event

    return tuple(new_event for event in body for new_event in relax_event(event))


def _get_awaited_queues(event: Event) -> frozenset[CompletionQueue]:
    if isinstance(event, AsyncMarkWait):
        return frozenset(queue for queue in CompletionQueue if queue.is_async)
    return event.queues if isinstance(event, CounterWait) else frozenset()


def verify_assembly(source: Input, assembly: Input, settings: Settings, name: str | None = None) -> Report:
    return check_kernels(
        source,
        name,
        settings,
        lambda function, kernel_settings: verify_kernel_assembly(function, kernel_settings, assembly),
    )


def verify_kernel_assembly(function: Op, settings: Settings, assembly: Input, name: str | None = None) -> KernelResult:
    """The result of `verify` for `function`, with the statistics of `assembly` and any fault that it introduces."""
    proof = KernelProof(function, settings.with_all_checks(), Deadline(settings.timeout))
    result, name = verify_kernel(proof), get_input_name(assembly, name)
    if not proof.portfolio:
        return result
    kernel = proof.portfolio.kernel
    try:
        text = create_source(read_input_text(assembly), name).text
        code = isa.parse_function(get_kernel_name(function), text)
        _require_same_launch(kernel, isa.find_assembly_chip(text), code.metadata)
        result = replace(result, assembly=compute_statistics(code, find_requested_schedules(function)))
    except InputError as error:
        raise InputError(f"{name}{f':{error.line}' if error.line else ''}: {error.message}") from None
    if result.verdict is not Verdict.SAFE or kernel.launch.wave_count == 1:
        return result
    try:
        return _AssemblyChecker(proof, kernel, code, name).check_assembly(result)
    except DeadlineExceededError:
        return _mark_unknown(result, name, f"{create_timeout_reason(settings)}; raise --timeout")


def _require_same_launch(kernel: Kernel, chip: str | None, facts: Mapping[str, int]) -> None:
    launch = kernel.launch
    if chip not in (None, launch.chip.name):
        raise InputError(f"the assembly is for {chip}, and the kernel for {launch.chip.name}")
    if (wave_size := facts.get("wavefront_size", launch.wave_size)) != launch.wave_size:
        raise InputError(f"the assembly has waves of {wave_size} lanes, and the kernel of {launch.wave_size}")
    if (max_threads := facts.get("max_flat_workgroup_size", launch.thread_count)) < launch.thread_count:
        raise InputError(f"the assembly is for at most {max_threads} threads, and the kernel has {launch.thread_count}")


def _get_queue(stream: Stream) -> CompletionQueue:
    return stream if isinstance(stream, CompletionQueue) else CompletionQueue.DS


class _AssemblyChecker:
    def __init__(self, proof: KernelProof, kernel: Kernel, code: isa.Function, name: str) -> None:
        self._proof, self._body, self._code, self._name = proof, kernel.body, code, name
        self._outstanding = compute_outstanding_accesses(code, kernel.launch.chip)
        self._matcher = BarrierMatcher(code, kernel.body, proof.deadline)
        all_events = list(iterate_events(kernel.body))
        self._awaited_streams = {
            (barrier, queue.stream)
            for event in all_events
            for queue in _get_awaited_queues(event)
            for barrier in self._matcher.kernel_successors[event]
        }
        next_stops = compute_kernel_successors(
            kernel.body, lambda event: is_signal_event(event) or CompletionQueue.DS in _get_awaited_queues(event)
        )
        # A ds access after the kernel's last wait accounts for an outstanding one with the same effect in the assembly.
        self._unawaited_effects = {
            (barrier, Effect.READ if event.effect is Effect.READ else Effect.WRITE)
            for event in all_events
            if isinstance(event, Access) and event.queue is CompletionQueue.DS
            for barrier in next_stops[event]
        }
        self._barriers = [event for event in all_events if isinstance(event, Barrier)]
        self._get_faults = cache(self._find_faults)

    def check_assembly(self, result: KernelResult) -> KernelResult:
        if any(
            instruction.name.startswith(("s_swappc", "s_swap_pc", "s_call")) for instruction in self._code.instructions
        ):
            return _mark_unknown(result, self._name, "it calls a function, and calls are not followed")
        if (index := find_unpaired_half(self._code)) is not None:
            half = self._code.instructions[index]
            return _mark_unknown(result, self._name, f"the {half.name} at line {half.line} lacks its other half")
        if (pairs := self._matcher.find_pairs()) is None or self._outstanding.keys() - {index for index, _ in pairs}:
            return _mark_unknown(
                result,
                self._name,
                "its barriers and accesses do not come in any order that the kernel's can; is it this kernel's?",
            )
        consistent_pairs = self._matcher.filter_loop_consistent_pairs(pairs)
        if inconsistent := self._outstanding.keys() - {index for index, _ in consistent_pairs}:
            line = self._code.instructions[min(inconsistent)].line
            return _mark_unknown(
                result, self._name, f"the loop with the barrier at line {line} lacks some of the kernel's barriers"
            )
        if failure := self._check_missing_barriers(result, {barrier.location.start for _, barrier in pairs}):
            return failure
        ordered = sorted(pairs, key=lambda pair: (pair[0], pair[1].location.start))
        matched_barriers = {barrier for _, barrier in consistent_pairs}
        merged = [
            f"LLVM merged the barrier of line {barrier.location.line} with a loop's, at "
            f"{self._name}:{self._code.instructions[index].line}, and did not lose it"
            for index, barrier in ordered
            if barrier not in matched_barriers
        ]
        result = replace(result, assumptions=(*result.assumptions, *dict.fromkeys(merged)))
        unsafe_pairs = [pair for pair in ordered if self._get_faults(self._get_relaxations(pair))]
        safe_pairs = self._matcher.find_pairs(excluded=set(unsafe_pairs)) or set()
        unexplained = self._outstanding.keys() - {index for index, _ in safe_pairs}
        if faulty_pairs := [pair for pair in unsafe_pairs if pair[0] in unexplained]:
            return self._report_fault(result, faulty_pairs[0], self._get_faults(self._get_relaxations(faulty_pairs[0])))
        # Relaxations that are safe individually may be unsafe in combination.
        unique_pairs = [
            pair for pair in ordered if pair in safe_pairs and sum(index == pair[0] for index, _ in safe_pairs) == 1
        ]
        if faults := self._get_faults(frozenset().union(*map(self._get_relaxations, unique_pairs))):
            return self._report_fault(result, next(filter(self._get_relaxations, unique_pairs)), faults)
        lines = sorted({self._code.instructions[index].line for index, _ in unsafe_pairs})
        assumption = (
            f"the barriers at {self._name}:{','.join(map(str, lines))} stand for barriers that need no more waits"
        )
        return replace(result, assumptions=(*result.assumptions, assumption)) if lines else result

    def _check_missing_barriers(self, result: KernelResult, present: set[int]) -> KernelResult | None:
        """LLVM may remove an unreachable barrier. Returns a failure unless the kernel is safe without such barriers."""
        missing_sites = [
            barrier.location for barrier in self._barriers if barrier.signals and barrier.location.start not in present
        ]
        if not missing_sites:
            return None
        starts = {site.start for site in missing_sites}
        next_waits = compute_kernel_successors(self._body, lambda event: isinstance(event, Barrier))
        for barrier in (
            barrier for barrier in self._barriers if barrier.location.start in starts and not barrier.waits
        ):
            starts |= {
                wait.location.start for wait in next_waits[barrier] if isinstance(wait, Barrier) and not wait.signals
            }
        if not (faults := self._verify_relaxed(frozenset(), frozenset(starts))):
            return None
        message = f"{self._name} lacks the barrier of line {missing_sites[0].line}: {faults[0].message}"
        finding = replace(faults[0], message=message, fix="check that the assembly was made from this kernel")
        return replace(result, verdict=finding.verdict, findings=(finding,))

    def _find_unexpected_accesses(self, pair: BarrierPair) -> OutstandingAccesses:
        index, barrier = pair
        return {
            stream: accesses
            for stream, accesses in self._outstanding[index].items()
            if (barrier, _get_queue(stream)) in self._awaited_streams
            and (barrier, stream) not in self._unawaited_effects
        }

    def _get_relaxations(self, pair: BarrierPair) -> Relaxations:
        return frozenset(
            (pair[1].location.start, _get_queue(stream), len(accesses))
            for stream, accesses in self._find_unexpected_accesses(pair).items()
        )

    def _find_faults(self, relaxations: Relaxations) -> tuple[Finding, ...]:
        ds_relaxations = frozenset(relaxation for relaxation in relaxations if relaxation[1] is CompletionQueue.DS)
        if faults := self._get_faults(ds_relaxations) if ds_relaxations != relaxations else ():
            return faults
        return self._verify_relaxed(relaxations) if relaxations else ()

    def _verify_relaxed(self, relaxations: Relaxations, missing: frozenset[int] = frozenset()) -> tuple[Finding, ...]:
        proof, settings = self._proof, replace(self._proof.settings, emit_smt=None)
        return (
            _RelaxedProof(
                proof.function, settings, proof.deadline, proof.options, relaxations=relaxations, missing=missing
            )
            .compute_result()
            .findings
        )

    def _report_fault(self, result: KernelResult, pair: BarrierPair, faults: tuple[Finding, ...]) -> KernelResult:
        index, barrier = pair
        line = min(accesses[-1].line for accesses in self._find_unexpected_accesses(pair).values())
        access = next(instruction.name for instruction in self._code.instructions if instruction.line == line)
        description = (
            f"the {access} at {self._name}:{line} can be unfinished at the barrier at "
            f"{self._name}:{self._code.instructions[index].line}, which is that of line {barrier.location.line}"
        )
        finding = replace(
            faults[0],
            message=f"{description}: {faults[0].message}",
            fix="write that wait into the kernel as a counter wait, which LLVM must keep, or try another scheduler",
        )
        return replace(result, verdict=finding.verdict, findings=(finding,))


def _mark_unknown(result: KernelResult, name: str, reason: str) -> KernelResult:
    message = f"the kernel is safe, but {name} cannot be checked: {reason}"
    return replace(
        result, verdict=Verdict.UNKNOWN, findings=(Finding(Verdict.UNKNOWN, "unknown", message, (result.line,)),)
    )
