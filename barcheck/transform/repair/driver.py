"""`repair`: runs a `RepairSearch` for each racy kernel of a file, and applies the resulting edits."""

from dataclasses import replace
from pathlib import Path

from barcheck.emit import launch_facts
from barcheck.ir import edits
from barcheck.model.terms import open_term_scope
from barcheck.support.errors import Deadline, InputError
from barcheck.support.garbage_collection import raise_gc_threshold
from barcheck.transform.driver import transform
from barcheck.transform.dump_editing import EditableDump, edit_dumps
from barcheck.transform.output import OutputOptions
from barcheck.transform.repair.candidate import RepairCandidate
from barcheck.transform.repair.search import RepairSearch, prepend_fix
from barcheck.transform.results import Change, KernelChanges, Transformed
from barcheck.transform.validation.text_validator import Baseline, Validator
from barcheck.verifier.dump_index import DumpIndex
from barcheck.verifier.input_files import Input, Settings, get_input_name
from barcheck.verifier.results import Diagnostic, Report, Verdict


@raise_gc_threshold()
def repair(
    source: Input,
    settings: Settings | None = None,
    name: str | None = None,
    emit: str = "mlir",
    sched_strategy: str | None = None,
    llvm_bin: Path | None = None,
) -> Transformed:
    """Returns the text with every kernel proved safe, or else a report of why no repair was found."""
    settings, name = (settings or Settings()).with_all_checks(), get_input_name(source, name)
    try:
        output = OutputOptions(emit, sched_strategy, llvm_bin)
        with open_term_scope():
            repaired = edit_dumps(DumpIndex(source, name, settings), _repair_dump)
    except InputError as error:
        return Transformed(None, Report(errors=(Diagnostic.from_error(name, error),)))
    if repaired.text is None or output == OutputOptions("mlir", None, llvm_bin):
        return repaired
    transformed = transform(repaired.text, replace(settings, stage=None), name, (), emit, sched_strategy, llvm_bin)
    if transformed.text is None:
        return transformed
    kernels = (
        replace(summary, after=lowered.after)
        for summary, lowered in zip(repaired.kernels, transformed.kernels, strict=True)
    )
    return replace(repaired, text=transformed.text, kernels=tuple(kernels), resume=transformed.resume)


def _repair_dump(dump: EditableDump) -> Transformed:
    originals = [
        RepairCandidate(dump, index, (), Deadline(dump.settings.timeout)) for index in range(len(dump.functions))
    ]
    validator = Validator(dump, [Baseline(candidate.result, candidate.proof.options) for candidate in originals])
    applied_edits, results, kernels = list[edits.Edit](), [], []
    safe_indices = [index for index, candidate in enumerate(originals) if candidate.result.verdict is Verdict.SAFE]
    for index, original in enumerate(originals):
        result, changes = original.result, tuple[Change, ...]()
        if result.verdict is Verdict.RACE:
            search = RepairSearch(dump, index, applied_edits, original, validator, safe_indices)
            result, changes = search.find_repair()
            applied_edits = applied_edits + search.create_edits(search.selected)
            safe_indices = safe_indices + [index] * (result.verdict is Verdict.SAFE)
        elif result.verdict.is_fault:
            result = prepend_fix(result, "no barrier or wait can help")
        results.append(result)
        kernels.append(KernelChanges(result.name, dump.functions[index].line, changes, (), (), ()))
    edit_offsets = [edit.start for edit in applied_edits]
    for function, original in zip(dump.functions, originals, strict=True):
        if (portfolio := original.proof.portfolio) and launch_facts.reaches_edit(function, edit_offsets):
            applied_edits += launch_facts.record_launch_facts(
                function, dump.settings.launch_flags, portfolio.kernel.launch, dump.settings.assume
            )
    text = edits.apply_text_edits(dump.original, dump.source, applied_edits)
    if not Report(tuple(results)).exit_code and (failure := validator.validate_rewrite(text)):
        reason = f"the repaired text failed validation for @{results[failure.kernel_index].name}: {failure.message}"
        results = [
            prepend_fix(candidate.result, reason) if candidate.result.findings else candidate.result
            for candidate in originals
        ]
    report = Report(tuple(results))
    return Transformed(None if report.exit_code else text, report, tuple(kernels), dump.original)
