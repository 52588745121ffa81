"""Builds the user-facing `Finding` for a witness or an unknown result."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from barcheck.counterexample.replay import Witness
from barcheck.interpreter.interpreter import AccessInstance, BarrierFault, Interpreter, Race, WaveState
from barcheck.interpreter.wave import NotConcreteError
from barcheck.ir.debug_locations import find_debug_location
from barcheck.ir.source import Source, SourceLocation
from barcheck.model.faults import BoundsFaultError
from barcheck.model.inputs import Inputs
from barcheck.model.kernel import Access, Barrier, CompletionQueue, Effect, Kernel, Loop, iterate_events
from barcheck.model.obligations import Obligation
from barcheck.model.terms import SymbolKind, collect_atoms, get_kind_mask, get_symbol_mask, to_signed
from barcheck.support.errors import InconclusiveError
from barcheck.verifier.results import Excerpt, Finding, Participant, Verdict

type Iterations = tuple[tuple[Loop, int], ...]

_MAX_LOOKAHEAD_EVENT_COUNT = 2000
_MAX_NOTE_COUNT = 4
_MAX_VALUE_BYTES = 16


def create_excerpt(location: SourceLocation, label: str) -> Excerpt:
    text = location.source.get_line_text(location.line)
    length = max(min(location.end - location.start, len(text) - location.column + 1), 1)
    return Excerpt(location.line, location.column, length, text, label, find_debug_location(location))


def build_finding(witness: Witness, interval_lines: tuple[int, int] | None = None) -> Finding:
    """`interval_lines` are the lines between which a race lacks a barrier; by default, those of its two accesses."""
    builder = FindingBuilder(witness)
    match witness.fault:
        case Race() as race:
            return builder.build_race_finding(race, interval_lines)
        case BarrierFault() as fault:
            return builder.build_barrier_finding(fault)
        case fault:
            return builder.build_bounds_finding(fault)


def create_unknown_reason(obligation: Obligation, cause: InconclusiveError) -> InconclusiveError:
    reason = f"it is not proved that {obligation.name}, and no fault was replayed: {cause.reason}"
    return InconclusiveError(reason, obligation.location.line, cause.advice)


def build_unknown_finding(unknown_reason: InconclusiveError, source: Source, kernel_line: int) -> Finding:
    line = unknown_reason.line or kernel_line
    text, start = source.get_line_text(line), source.get_line_start(line)
    location = SourceLocation(source, start + len(text) - len(text.lstrip()), start + len(text))
    excerpts = (create_excerpt(location, ""),) if unknown_reason.line else ()
    return Finding(Verdict.UNKNOWN, "unknown", unknown_reason.reason, (line,), excerpts, fix=unknown_reason.advice)


def sort_race_accesses(race: Race) -> list[tuple[AccessInstance, int]]:
    """The two accesses of `race` with their entries, in the intended program order."""
    a, b = race.instances
    common_depth = sum(
        first_loop is second_loop for (first_loop, _), (second_loop, _) in zip(a.iterations, b.iterations, strict=False)
    )

    def get_sort_key(pair: tuple[AccessInstance, int]) -> tuple[object, ...]:
        instance = pair[0]
        return (
            instance.waits_before,
            [iteration_index for _, iteration_index in instance.iterations[:common_depth]],
            instance.access.access_id,
            instance.wave,
        )

    return sorted(zip(race.instances, race.entry_indices, strict=True), key=get_sort_key)


def find_crossed_loop(first: AccessInstance, second: AccessInstance) -> Loop | None:
    """The outermost common loop in which `first` and `second` are in different iterations."""
    rows = zip(first.iterations, second.iterations, strict=False)
    return next(
        (
            loop
            for (loop, first_index), (other_loop, second_index) in rows
            if loop is other_loop and first_index != second_index
        ),
        None,
    )


def collect_used_arguments(kernel: Kernel, inputs: Inputs) -> dict[str, int]:
    """The inputs that anything in the model depends on."""
    used_symbols = get_symbol_mask(term for event in iterate_events(kernel.body) for term in event.iterate_terms())
    used_symbols |= (
        sum(symbol.bit for symbol, values in inputs.assignments.items() if any(values.values())) & ~used_symbols
    )
    values = {term.data: inputs.get_scalar(term.data) for term in kernel.inputs if term.symbol_mask & used_symbols}
    return {
        symbol.name: value
        if symbol.kind is SymbolKind.WORKGROUP or symbol.width == 1
        else to_signed(value, symbol.width)
        for symbol, value in values.items()
    }


def describe_action(access: Access) -> str:
    if access.queue is CompletionQueue.DS:
        return access.effect.value
    return "copy into LDS" if access.effect.writes else "copy out of LDS"


def _format_participant(participant: Participant) -> str:
    iterations = ", ".join(map(str, participant.iterations))
    label = "iteration" if len(participant.iterations) == 1 else "iterations"
    return f"wave {participant.wave}, lane {participant.lane}" + (f", {label} {iterations}" if iterations else "")


class FindingBuilder:
    def __init__(self, witness: Witness) -> None:
        self.interpreter: Interpreter = witness.interpreter
        self.kernel: Kernel = witness.interpreter.kernel
        self.inputs, self.verdict = witness.inputs, Verdict(witness.check)

    def collect_notes(self) -> tuple[str, ...]:
        """The loaded and undefined values that the execution depends on."""
        terms = [term for event in iterate_events(self.kernel.body) for term in event.iterate_terms()]
        notes: dict[str, None] = {}
        for atom in collect_atoms(
            terms, get_kind_mask(SymbolKind.LOADED, SymbolKind.UNDEFINED) & get_symbol_mask(terms)
        ):
            symbol = atom.data
            if assigned_values := self.inputs.assignments.get(symbol):
                values = " and ".join(
                    map(str, sorted({to_signed(value, symbol.width) for value in assigned_values.values()})[:4])
                )
                description = (
                    "the load"
                    if symbol.kind is SymbolKind.LOADED
                    else f"'{symbol.name}', where its result is undefined,"
                )
                notes[f"{description} at line {symbol.line} gives {values}"] = None
                is_one_address = not get_symbol_mask(atom.args[-1:]) & self.kernel.thread.symbol_mask
                if symbol.kind is SymbolKind.LOADED and len(set(assigned_values.values())) > 1 and is_one_address:
                    notes["waves may load different values from memory that changes while the kernel runs"] = None
        return tuple(notes)[:_MAX_NOTE_COUNT]

    def create_participant(
        self, location: SourceLocation, action: str, wave: int, lane: int, iterations: Iterations
    ) -> Participant:
        launch = self.kernel.launch
        (x, y, _), flat_thread_id = launch.workgroup_size, wave * launch.wave_size + lane
        thread = (flat_thread_id % x, flat_thread_id // x % y, flat_thread_id // (x * y))
        return Participant(
            location.line, action, wave, lane, thread, tuple(iteration_index for _, iteration_index in iterations)
        )

    def create_finding(
        self,
        kind: str,
        message: str,
        locations: Sequence[SourceLocation],
        participants: Sequence[Participant],
        fix: str,
    ) -> Finding:
        labels = [
            f"{participant.action} by {_format_participant(participant)}"
            + (f", storing {participant.value}" if participant.value else "")
            for participant in participants
        ]
        excerpts = tuple(map(create_excerpt, locations, labels, strict=False))
        lines = tuple(location.line for location in locations)
        arguments = collect_used_arguments(self.kernel, self.inputs)
        names = {name: source_name for name, source_name in self.kernel.source_names.items() if name in arguments}
        finding = Finding(
            self.verdict, kind, message, lines, excerpts, tuple(participants), notes=self.collect_notes(), fix=fix
        )
        return replace(finding, arguments=arguments, argument_names=names)

    def build_race_finding(self, race: Race, interval_lines: tuple[int, int] | None) -> Finding:
        (first, first_entry), (second, second_entry) = sort_race_accesses(race)
        sides = (first, int(first.lanes[first_entry])), (second, int(second.lanes[second_entry]))
        stored = [_get_lane_bytes(*side) for side in sides]
        start = end = address = int(first.addresses[first_entry])
        while all(start - 1 in lane_bytes for lane_bytes in stored):
            start -= 1
        while all(end + 1 in lane_bytes for lane_bytes in stored):
            end += 1
        shown_addresses = range(start, end + 1)[(address - start) // _MAX_VALUE_BYTES * _MAX_VALUE_BYTES :][
            :_MAX_VALUE_BYTES
        ]
        both_write = first.access.effect is second.access.effect is Effect.WRITE
        participants = [
            replace(
                self.create_participant(
                    instance.access.location, describe_action(instance.access), instance.wave, lane, instance.iterations
                ),
                value=_format_hexadecimal([values[byte_address] for byte_address in shown_addresses])
                if both_write
                else None,
                barrier_before=self.find_barrier_before(instance),
                barrier_after=self.find_barrier_after(instance),
            )
            for (instance, lane), values in zip(sides, stored, strict=True)
        ]
        kind = "-after-".join("write" if instance.access.effect.writes else "read" for instance in (second, first))
        loop = find_crossed_loop(first, second)
        message = kind + (" within one wave" if first.wave == second.wave else "")
        message += f" across the back edge of the loop at line {loop.location.line}" if loop else ""
        buffer_id = int(self.interpreter.buffer_starts.searchsorted(address, "right")) - 1
        base, locations = (
            int(self.interpreter.buffer_starts[buffer_id]),
            (first.access.location, second.access.location),
        )
        lacks, fix = self.suggest_fix(first, second, interval_lines)
        finding = self.create_finding(kind, message, locations, participants, fix)
        return replace(
            finding, lacks=lacks, buffer=self.kernel.buffers[buffer_id].name, bytes=(start - base, end - base)
        )

    def find_barrier_before(self, instance: AccessInstance) -> int | None:
        return (
            self.interpreter.waves[instance.wave].waited_barriers[instance.waits_before - 1].location.line
            if instance.waits_before
            else None
        )

    def find_barrier_after(self, instance: AccessInstance) -> int | None:
        wave = self.interpreter.waves[instance.wave]
        barrier = (
            wave.signaled_barriers[instance.signals_before]
            if instance.signals_before < len(wave.signaled_barriers)
            else _find_next_signal(wave)
        )
        return barrier.location.line if barrier else None

    def suggest_fix(
        self, first: AccessInstance, second: AccessInstance, interval_lines: tuple[int, int] | None
    ) -> tuple[str | None, str]:
        description = f"the {describe_action(first.access)} at line {first.access.location.line}"
        wait, signals = (
            _describe_wait(self.kernel, first.access.queue),
            self.interpreter.waves[first.wave].signaled_barriers,
        )
        if first is second:
            return None, "no barrier can help: two lanes store different values to the same bytes in one op"
        if first.wave == second.wave and any(
            a.is_alternative_to(b) for a in first.access.arms for b in second.access.arms
        ):
            return (
                None,
                "the arms of a branch have no order: use two branches, with a wavefront fence pair between them",
            )
        if first.wave == second.wave and first.access.queue is second.access.queue is CompletionQueue.DS:
            return None, "no barrier can help: two lanes update the same bytes, so one update is lost; use an atomic"
        if first.wave == second.wave:
            return (
                "wait",
                f"a wait is missing before line {second.access.location.line}: complete {description} with {wait}",
            )
        if first.signals_before < second.waits_before <= len(signals):
            line = signals[second.waits_before - 1].location.line
            return "wait", f"a wait is missing before the barrier at line {line}: complete {description} with {wait}"
        if first.identity[1:] == second.identity[1:] and first.waits_before == second.waits_before:
            return None, "no barrier can help: two waves store different values to the same bytes in one op"
        after, before = interval_lines or (first.access.location.line, second.access.location.line)
        iteration_suffix = " of a later iteration" if find_crossed_loop(first, second) else ""
        if first.signals_before > first.waits_before or second.signals_before > second.waits_before:
            return (
                "barrier",
                f"a signal must follow line {after}, and its wait must precede line {before}{iteration_suffix}",
            )
        wait_advice = f", and a wait before it: {wait}" if first.access.queue.is_async else ""
        return "barrier", f"a barrier is missing between line {after} and line {before}{iteration_suffix}{wait_advice}"

    def build_barrier_finding(self, fault: BarrierFault) -> Finding:
        location = fault.barrier.location
        if fault.inactive_lane is not None:
            participant = self.create_participant(
                location, "not reached", fault.wave, fault.inactive_lane, fault.iterations
            )
            lane_count = len(self.interpreter.waves[fault.wave].lanes.threads)
            message = (
                f"only {fault.active_lane_count} of the {lane_count} lanes of wave {fault.wave} reach this barrier"
            )
            fix = "move the barrier out of the branch or loop, or make the condition the same for a whole wave"
            return self.create_finding("divergent-barrier", message, [location], [participant], fix)
        action = (
            "barrier" if fault.barrier.opens and fault.barrier.closes else "signal" if fault.barrier.opens else "wait"
        )
        participant = self.create_participant(location, action, fault.wave, 0, fault.iterations)
        if fault.is_exit:
            return self.create_finding(
                "exit-after-signal",
                "a wave signals and exits without waiting",
                [location],
                [participant],
                "add a wait before the return",
            )
        if not fault.open_signal:
            return self.create_finding(
                "wait-without-signal",
                "a wait has no signal before it",
                [location],
                [participant],
                "add a signal before it, or remove it",
            )
        earlier = fault.open_signal.location
        fix = f"add a wait between line {earlier.line} and line {location.line}"
        finding = self.create_finding(
            "double-signal", "a wave signals twice with no wait between", [location], [participant], fix
        )
        return replace(
            finding,
            lines=(earlier.line, location.line),
            excerpts=(create_excerpt(earlier, "the first signal"), *finding.excerpts),
        )

    def build_bounds_finding(self, fault: BoundsFaultError) -> Finding:
        location, buffer = fault.access.location, self.kernel.buffers[fault.buffer]
        participant = self.create_participant(
            location, describe_action(fault.access), fault.wave_id, fault.lane_id, fault.iterations
        )
        offset = to_signed(fault.offset, 32)
        message = f"an access leaves {buffer.name}, which has {buffer.size} bytes"
        fix = "correct the index or the buffer's size" + (
            "; if the caller limits the trip count, say so with --assume" if fault.iterations else ""
        )
        finding = self.create_finding("out-of-bounds", message, [location], [participant], fix)
        return replace(finding, buffer=buffer.name, bytes=(offset, offset + fault.size - 1))


def _get_lane_bytes(instance: AccessInstance, lane: int) -> dict[int, int]:
    lane_mask = instance.lanes == lane
    return dict(zip(instance.addresses[lane_mask].tolist(), instance.stored_bytes[lane_mask].tolist(), strict=True))


def _format_hexadecimal(little_endian: list[int]) -> str:
    return "0x" + "".join("??" if byte < 0 else f"{byte:02x}" for byte in reversed(little_endian))


def _find_next_signal(wave: WaveState) -> Barrier | None:
    """Advances `wave` past the fault, so it must be called only after the witness is complete."""
    try:
        if (
            not wave.is_waiting
            and wave.next_event
            and isinstance(wave.next_event.event, Barrier)
            and wave.next_event.event.signals
        ):
            return wave.next_event.event
        for step in islice(wave.program, _MAX_LOOKAHEAD_EVENT_COUNT):
            if isinstance(step.event, Barrier) and step.event.signals:
                wave.next_event, wave.is_waiting = step, False
                return step.event
    except NotConcreteError:
        pass
    return None


def _describe_wait(kernel: Kernel, queue: CompletionQueue) -> str:
    """The ops that complete an access in `queue` on the kernel's chip."""
    if queue is CompletionQueue.DS:
        counter = (
            "rocdl.s.wait.dscnt 0" if kernel.launch.chip.has_split_barriers else "amdgpu.memory_counter_wait ds(0)"
        )
        return f"'{counter}' or a workgroup release fence"
    if queue is CompletionQueue.TENSOR:
        return "'rocdl.s.wait.tensorcnt N', for an N that covers it"
    if queue.stream is not CompletionQueue.TRACKED:
        return "'rocdl.s.wait.asynccnt' or 'rocdl.wait.asyncmark' of a count that covers it"
    marks = " or 'rocdl.wait.asyncmark N'" if queue.is_async else ""
    return f"'amdgpu.memory_counter_wait load(N)'{marks}, for an N that covers it"
