"""`transform`: plans the rewrites on the model, writes them into the text, and validates that text."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path

from barcheck.emit import launch_facts, rocdl
from barcheck.emit.strategy import create_strategy_edit
from barcheck.ir import edits
from barcheck.ir.ops import Op
from barcheck.lift.kernels import find_reachable_functions
from barcheck.lift.launch import LaunchResolver
from barcheck.lift.state import LiftOptions
from barcheck.model.scheduling import parse_strategy
from barcheck.model.terms import open_term_scope
from barcheck.support.errors import Deadline, DeadlineExceededError, InconclusiveError, InputError
from barcheck.support.garbage_collection import raise_gc_threshold
from barcheck.transform.barrier_sequences import (
    BarrierSequence,
    is_plain_assembly,
    iterate_barrier_sequences,
    iterate_blocks,
)
from barcheck.transform.dump_editing import EditableDump, edit_dumps
from barcheck.transform.output import OutputOptions
from barcheck.transform.passes.drop import drop_barrier, is_needed_between_waves, weaken_barrier
from barcheck.transform.passes.hints import propose_hints
from barcheck.transform.passes.setprio import propose_priorities
from barcheck.transform.passes.split import split_barrier
from barcheck.transform.plan import RewritePlan, VerifiedKernel
from barcheck.transform.results import KernelChanges, Transformed
from barcheck.transform.summary import summarise_changes
from barcheck.transform.validation.text_validator import Baseline, Validator
from barcheck.verifier.dump_index import DumpIndex
from barcheck.verifier.findings import build_unknown_finding
from barcheck.verifier.input_files import Input, Settings, get_input_name
from barcheck.verifier.results import Diagnostic, KernelResult, Report, Verdict
from barcheck.verifier.verify import KernelProof, create_timeout_reason

DEFAULT_REWRITES = ("drop", "weaken", "split")
_HINT_PASSES = {"hints": propose_hints, "setprio": propose_priorities}
REWRITES = (*DEFAULT_REWRITES, *_HINT_PASSES)


@raise_gc_threshold()
def transform(
    source: Input,
    settings: Settings | None = None,
    name: str | None = None,
    rewrites: Collection[str] = DEFAULT_REWRITES,
    emit: str = "rocdl",
    sched_strategy: str | None = None,
    llvm_bin: Path | None = None,
) -> Transformed:
    """Applies the `rewrites` that pass validation, and returns the text in the format `emit`."""
    settings, name = (settings or Settings()).with_all_checks(), get_input_name(source, name)
    try:
        if unknown := sorted(set(rewrites) - set(REWRITES)):
            raise InputError(f"{unknown[0]!r} is not a rewrite; they are {', '.join(REWRITES)}")
        output, dump_index = OutputOptions(emit, sched_strategy, llvm_bin), DumpIndex(source, name, settings)
        with open_term_scope():
            return edit_dumps(
                dump_index, lambda dump: _DumpTransformer(dump, output).apply_rewrites(rewrites), output.needs_tools
            )
    except InputError as error:
        return Transformed(None, Report(errors=(Diagnostic.from_error(name, error),)))


class _DumpTransformer:
    def __init__(self, dump: EditableDump, output: OutputOptions) -> None:
        self.dump, self.output, self.as_rocdl = dump, output, output.emit != "mlir"
        self.original, self.source = dump.original, dump.source
        self.settings, self.functions = dump.settings, dump.functions
        self._get_reachable_functions = cache(find_reachable_functions)
        self.proofs = [
            KernelProof(function, self.settings, Deadline(self.settings.timeout), LiftOptions(with_globals=True))
            for function in self.functions
        ]
        self.report = Report(tuple(proof.compute_result() for proof in self.proofs))

    def apply_rewrites(self, rewrites: Collection[str]) -> Transformed:
        if self.report.exit_code:
            return Transformed(None, self.report)
        for function in self.functions:
            if LaunchResolver(function).has_multiple_launches():
                message = "the IR gives this kernel several chips or sizes, and a rewrite holds for only one"
                raise InputError(f"{message}; make a copy for each", function.line)
        plan = RewritePlan(list(map(VerifiedKernel, self.proofs)), self.as_rocdl)
        events_at = {start: events for kernel in plan.kernels for start, events in kernel.events_at.items()}
        sequences = [
            sequence
            for op in self._candidate_functions
            for block in iterate_blocks(op)
            for sequence in iterate_barrier_sequences(block, events_at)
        ]
        pinned = {sequence: reason for sequence in sequences if (reason := self._find_pin_reason(plan, sequence))}
        # Innermost loops first: if only one of two barriers is removable, remove the one that executes most often.
        unpinned = sorted(
            (sequence for sequence in sequences if sequence not in pinned),
            key=lambda sequence: -_get_loop_depth(plan, sequence),
        )
        baselines = zip(self.report.kernels, self.proofs, strict=True)
        validator = Validator(self.dump, [Baseline(result, proof.options) for result, proof in baselines])
        requested, notes = set(rewrites), list[str]()
        for proof in self.proofs:
            proof.deadline.restart(self.settings.timeout and self.settings.timeout * len(self.proofs))
        try:
            while True:
                _run_passes(plan, unpinned, requested, self.dump.read_only_functions)
                text = self._apply_strategy(self._render_text(plan))
                if not (failure := validator.validate_rewrite(text)):
                    return self._build_result(plan, text, summarise_changes(plan, sequences, pinned, requested, notes))
                if not plan.rewrites:
                    return self._build_unknown_result(
                        InconclusiveError(
                            f"the lowered text was not proved: {failure.message}", None, "use --emit mlir"
                        )
                    )
                disabled = (
                    {"split"} if any(rewrite.name == "split" for rewrite in plan.rewrites.values()) else requested
                )
                names = " and ".join(sorted(disabled))
                notes.append(f"{names} left out, since the text was not proved with it: {failure.message}")
                requested, plan = requested - disabled, RewritePlan(plan.kernels, self.as_rocdl)
        except DeadlineExceededError:
            return self._build_unknown_result(create_timeout_reason(self.settings))

    def _render_text(self, plan: RewritePlan) -> str:
        return edits.apply_text_edits(self.original, self.source, self._generate_edits(plan))

    def _apply_strategy(self, text: str) -> str:
        if self.output.sched_strategy is None:
            return text
        kernels, strategy = self.dump.parse_edited_kernels(text), parse_strategy(self.output.sched_strategy)
        return edits.apply_text_edits(
            text, kernels[0].module.source, [create_strategy_edit(kernel, strategy) for kernel in kernels]
        )

    def _build_result(self, plan: RewritePlan, text: str, kernels: tuple[KernelChanges, ...]) -> Transformed:
        edited = Transformed(text, self.report, kernels, self.original)
        if not self.output.needs_tools:
            return edited
        return self.output.lower_dump(self.dump, edited, self._render_text(RewritePlan(plan.kernels, self.as_rocdl)))

    def _build_unknown_result(self, reason: InconclusiveError) -> Transformed:
        def mark_unknown(result: KernelResult) -> KernelResult:
            return replace(
                result, verdict=Verdict.UNKNOWN, findings=(build_unknown_finding(reason, self.source, result.line),)
            )

        return Transformed(None, Report(tuple(map(mark_unknown, self.report.kernels))))

    @cached_property
    def _candidate_functions(self) -> list[Op]:
        """The selected kernels and their callees; if all kernels are selected, also their sibling functions."""
        is_whole_file = not self.dump.unselected_kernels and not self.settings.kernel
        siblings = [op for kernel in self.functions for op in _list_sibling_functions(kernel)] if is_whole_file else []
        return list(
            dict.fromkeys(
                [*(op for kernel in self.functions for op in self._get_reachable_functions(kernel)), *siblings]
            )
        )

    def _find_pin_reason(self, plan: RewritePlan, sequence: BarrierSequence) -> str | None:
        read_only = self.dump.read_only_functions
        if reason := next(filter(None, map(read_only.get, sequence.barrier_ops[0].iterate_ancestors())), None):
            return reason
        kernels = plan.find_reaching_kernels(sequence)
        if any(sequence.barrier_ops[0].start in kernel.wave_dependent_barriers for kernel in kernels):
            return "it paces waves that do not pass the same barriers, as in a ping-pong schedule"
        if not sequence.is_paired:
            return "it is split already, across a loop or a branch"
        if any(op.name == "llvm.inline_asm" and not is_plain_assembly(op) for op in sequence.barrier_ops):
            return "it is inline assembly that does more"
        if len({kernel.launch.chip for kernel in kernels}) > 1:
            return "kernels for different chips share it"
        return None

    def _generate_edits(self, plan: RewritePlan) -> Iterator[edits.Edit]:
        yield from plan.generate_edits()
        edit_offsets = [sequence.barrier_ops[0].start for sequence in plan.rewrites]
        for kernel in plan.kernels:
            if self.output.needs_tools or launch_facts.reaches_edit(kernel.function, edit_offsets):
                yield from launch_facts.record_launch_facts(
                    kernel.function, self.settings.launch_flags, kernel.launch, self.settings.assume
                )
        rewritten = {op for sequence in plan.rewrites for op in sequence.ops}
        editable = [function for function in self._candidate_functions if function not in self.dump.read_only_functions]
        for function in editable if self.as_rocdl else ():
            callers = [kernel for kernel in plan.kernels if function in self._get_reachable_functions(kernel.function)]
            callers = callers or [kernel for kernel in plan.kernels if kernel.function.parent is function.parent]
            for op in function.iterate_descendants() if len({kernel.launch.chip for kernel in callers}) == 1 else ():
                if (
                    "barrier" in op.name
                    and op not in rewritten
                    and (lines := rocdl.lower_op(op, callers[0].printer)) is not None
                ):
                    yield edits.build_replacement(op, lines)


def _run_passes(
    plan: RewritePlan, unpinned: Sequence[BarrierSequence], requested: Collection[str], read_only: Collection[Op]
) -> None:
    """Runs the passes to a fixed point. Removing an ordering makes no other barrier redundant, so few are retried."""
    while True:
        changeable = [
            sequence
            for sequence in unpinned
            if sequence not in plan.rewrites or plan.rewrites[sequence].name == "split"
        ]
        redundant = (
            [sequence for sequence in changeable if not is_needed_between_waves(plan, sequence)] if requested else []
        )
        remaining = [sequence for sequence in redundant if "drop" not in requested or not drop_barrier(plan, sequence)]
        changed = [sequence for sequence in remaining if "weaken" in requested and weaken_barrier(plan, sequence)]
        # Weakening adds fences, and a split across a back edge adds a barrier: both may make others redundant.
        for sequence in (sequence for sequence in unpinned if sequence not in plan.rewrites and "split" in requested):
            if split_barrier(plan, sequence) and len(plan.rewrites[sequence].insertions) > 2:
                changed.append(sequence)
                break
        if not changed:
            break
    for kernel, hints in plan.hints.items():
        if kernel.function not in read_only:
            hints += [
                hint for name, propose in _HINT_PASSES.items() if name in requested for hint in propose(plan, kernel)
            ]


def _get_loop_depth(plan: RewritePlan, sequence: BarrierSequence) -> int:
    return max(len(kernel.loops_at[sequence.barrier_ops[0].start]) for kernel in plan.find_reaching_kernels(sequence))


def _list_sibling_functions(kernel: Op) -> list[Op]:
    """The device functions in the module of `kernel`."""
    is_device = kernel.parent and any(
        op.name in ("gpu.module", "hal.executable.variant") for op in kernel.iterate_ancestors()
    )
    return (
        [op for op in kernel.parent.iterate_children() if op.name.endswith(".func") and op.regions]
        if kernel.parent and is_device
        else []
    )
