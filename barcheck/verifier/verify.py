"""`verify`: a verdict for each kernel of a file."""

import re
from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field, replace
from pathlib import Path

from barcheck.counterexample.witnesses import WitnessFinder
from barcheck.encode.kernel import KernelEncoding
from barcheck.ir.ops import Op
from barcheck.lift.kernels import find_reachable_symbols
from barcheck.lift.kinds import get_canonical_name
from barcheck.lift.state import LiftOptions
from barcheck.model.kernel import Access, Assumption, AssumptionKind, Barrier, Kernel, Loop, iterate_events
from barcheck.model.obligations import BoundsObligation, Obligation
from barcheck.model.queries import Procedure, Proved
from barcheck.solve.assumptions import classify_flags
from barcheck.solve.bounds import BoundsPolicy
from barcheck.solve.portfolio import OPTIONAL_LIMIT, Portfolio
from barcheck.support.errors import Deadline, DeadlineExceededError, InconclusiveError, InputError
from barcheck.verifier.bounds_options import resolve_bounds_assumptions
from barcheck.verifier.dump_selection import check_kernels
from barcheck.verifier.findings import build_unknown_finding
from barcheck.verifier.input_files import Input, Settings, get_kernel_name
from barcheck.verifier.results import CheckStatus, Counts, KernelResult, LaunchFacts, Report, Verdict
from barcheck.verifier.scheduler import ProofResult, Scheduler
lazy from barcheck.verifier.safe_if import propose_bounds_conditions  # it loads Z3

_MAX_UNKNOWN_REASON_COUNT = 3


def verify(source: Input, settings: Settings | None = None, name: str | None = None) -> Report:
    """Checks every kernel in IR text, or in the file at a path. Errors in the input are part of the report."""
    return check_kernels(
        source,
        name,
        settings or Settings(),
        lambda function, kernel_settings: verify_kernel(
            KernelProof(function, kernel_settings, Deadline(kernel_settings.timeout))
        ),
    )


def verify_kernel(proof: KernelProof) -> KernelResult:
    """Runs `proof`, and adds a `safe if` to its result if one is proved before the same deadline."""
    deadline = copy(proof.deadline)  # --emit-smt restarts `proof.deadline`
    result = proof.compute_result()
    with suppress(InputError, DeadlineExceededError, InconclusiveError):
        return replace(result, safe_if=_find_safe_if(proof, deadline))
    return result


def _find_safe_if(proof: KernelProof, deadline: Deadline) -> tuple[str, ...]:
    proof_result = proof.proof_result
    obligations = [
        obligation for obligation in proof_result.open_obligations if isinstance(obligation, BoundsObligation)
    ]
    has_other_fault = any(finding.verdict is not Verdict.BOUNDS for finding in proof_result.findings)
    if not proof_result.encoding or not proof_result.bounds or not obligations or has_other_fault:
        return ()
    if not (conditions := propose_bounds_conditions(proof_result.encoding, proof_result.bounds, obligations, deadline)):
        return ()
    settings = replace(proof.settings, assume=(*proof.settings.assume, *conditions), emit_smt=None)
    is_safe = KernelProof(proof.function, settings, deadline).compute_result().verdict is Verdict.SAFE
    return tuple(conditions) if is_safe else ()


def create_timeout_reason(settings: Settings) -> InconclusiveError:
    return InconclusiveError(f"no answer in {settings.timeout:g} seconds", None, "raise --timeout")


def _generate_warnings(kernel: Op, settings: Settings) -> Iterator[str]:
    if ambiguity := settings.describe_size_ambiguity(kernel):
        yield ambiguity
    if "iglp.opt" in kernel.module.source.text:
        lines = {
            get_canonical_name(op): op.line
            for function in find_reachable_symbols(kernel)
            for op in function.iterate_descendants()
        }
        if (iglp_line := lines.get("rocdl.iglp.opt")) and (group_line := lines.get("rocdl.sched.group.barrier")):
            yield f"'iglp.opt' at line {iglp_line} must not share a region with group barriers, as at line {group_line}"


def build_kernel_result(
    function: Op, settings: Settings, kernel: Kernel | None, proof_result: ProofResult
) -> KernelResult:
    source = function.module.source
    unknown_findings = [
        build_unknown_finding(unknown_reason, source, function.line)
        for unknown_reason in proof_result.unknown_reasons[:_MAX_UNKNOWN_REASON_COUNT]
    ]
    findings = tuple(proof_result.findings or unknown_findings)
    result = KernelResult(source.name, get_kernel_name(function), function.line, proof_result.verdict, findings)
    checks = {str(check): proof_result.checks.get(check, CheckStatus.UNKNOWN) for check in settings.selected_checks}
    checks |= {str(finding.verdict): CheckStatus.FAULTY for finding in proof_result.findings}
    result = replace(result, warnings=tuple(_generate_warnings(function, settings)), checks=checks)
    if kernel is None:
        return result
    launch = kernel.launch
    launch_facts = LaunchFacts(
        launch.chip.name, launch.workgroup_size, launch.wave_size, launch.wave_count, launch.index_width
    )
    assumptions = dict.fromkeys(proof_result.assumptions)
    texts = tuple(
        (f"line {assumption.line}: " if assumption.line else "") + assumption.text for assumption in assumptions
    )
    return replace(
        result,
        assumptions=texts,
        assumption_kinds=tuple(assumption.kind for assumption in assumptions),
        launch=launch_facts,
    )


@dataclass
class KernelProof:
    """The proof attempt for one kernel, with its intermediate results."""

    function: Op
    settings: Settings
    deadline: Deadline
    options: LiftOptions = field(default_factory=LiftOptions)
    portfolio: Portfolio | None = None
    proof_result: ProofResult = field(default_factory=ProofResult)
    split_barrier_proof: KernelProof | None = None  # before gfx12: the proof with real signals and waits, if it holds

    def compute_result(self) -> KernelResult:
        try:
            self._prove()
            if self.proof_result.verdict is Verdict.SAFE and self._is_safe_only_as_lowered():
                text = "this chip runs 'lds_barrier_signal' as a whole barrier; with gfx12's halves it is not proved"
                self.proof_result.assumptions.append(Assumption(AssumptionKind.SIGNAL_LOWERING, text))
        except InconclusiveError as unknown_reason:
            self.proof_result.unknown_reasons.append(unknown_reason)
        except DeadlineExceededError:
            timeout = create_timeout_reason(self.settings)
            self.proof_result.unknown_reasons += [
                InconclusiveError(
                    f"{timeout.reason} on whether {obligation.name}", obligation.location.line, timeout.advice
                )
                for obligation in self.proof_result.open_obligations
            ] or [timeout]
        result = build_kernel_result(
            self.function, self.settings, self.portfolio.kernel if self.portfolio else None, self.proof_result
        )
        if self.portfolio and self.settings.emit_smt:
            _emit_smt(
                self.portfolio,
                self.proof_result.open_obligations,
                self.settings.emit_smt,
                f"{Path(result.file).stem}.{result.name}.{result.line}",
            )
        return replace(result, counts=_compute_counts(self.portfolio)) if self.portfolio else result

    def _prove(self) -> None:
        """Lifts the kernel with the least precision that decides its verdict."""
        while (options := self._prove_with_options()) != self.options:
            self.options = options

    def _prove_with_options(self) -> LiftOptions:
        """Returns `self.options`, or else those with which the kernel must be lifted again."""
        settings, options, lifted = self.settings, self.options, self.lift_function()
        portfolio = Portfolio(
            self.extract_kernel_to_prove(lifted), settings.engine == "smt", self.deadline, settings.progress
        )
        self.portfolio, self.proof_result, kernel = portfolio, ProofResult(), portfolio.kernel
        bounds_assumptions = resolve_bounds_assumptions(self.function, lifted, settings, self.deadline)
        witnesses = WitnessFinder(portfolio, options.with_data, bounds_assumptions)
        encoding = self.proof_result.encoding = self.encode_kernel(lifted, portfolio)
        violated_flags, flag_assumptions = classify_flags(encoding, portfolio)
        if violated_flags:
            return replace(options, violated_flags=options.violated_flags | violated_flags)
        self.proof_result.assumptions += [
            precondition.assumption for precondition in kernel.preconditions if precondition.is_listed
        ]
        self.proof_result.assumptions += [*kernel.assumptions, *flag_assumptions]
        self.proof_result.bounds = BoundsPolicy(encoding, portfolio, bounds_assumptions)
        Scheduler(portfolio, witnesses, settings.selected_checks, self.proof_result).run()
        return replace(options, with_data=options.with_data or self.proof_result.needs_data)

    def lift_function(self) -> Kernel:
        return self.settings.lift(self.function, self.options, self.deadline)

    def extract_kernel_to_prove(self, lifted: Kernel) -> Kernel:
        """The kernel to prove. For translation validation, `lifted` contains additional events."""
        return lifted

    def encode_kernel(self, lifted: Kernel, portfolio: Portfolio) -> KernelEncoding:
        return KernelEncoding(
            portfolio.kernel,
            portfolio.summarize_loops(lifted),
            portfolio.threads,
            portfolio.check_query,
            portfolio.deadline,
        )

    def _is_safe_only_as_lowered(self) -> bool:
        all_events = iterate_events(self.portfolio.kernel.body if self.portfolio else ())
        if not any(isinstance(event, Barrier) and event.waits != event.closes for event in all_events):
            return False
        split_barrier_proof = replace(self, options=replace(self.options, with_split_barriers=True))
        split_barrier_proof._prove()
        self.split_barrier_proof = (
            split_barrier_proof if split_barrier_proof.proof_result.verdict is Verdict.SAFE else None
        )
        return not self.split_barrier_proof


def _compute_counts(portfolio: Portfolio) -> Counts:
    all_events = list(iterate_events(portfolio.kernel.body))
    accesses, loops = (sum(isinstance(event, event_type) for event in all_events) for event_type in (Access, Loop))
    barriers = sum(isinstance(event, Barrier) and event.opens for event in all_events)
    smt_count = sum(result == Proved(Procedure.SMT) for _, result in portfolio.proof_log.values())
    return Counts(accesses, barriers, loops, len(portfolio.proof_log), smt_count)


def _emit_smt(portfolio: Portfolio, open_obligations: list[Obligation], directory: Path, stem: str) -> None:
    stem = re.sub(r"[^\w.-]", "_", stem, flags=re.ASCII)[-200:].lstrip(".-")
    portfolio.deadline.restart(None)
    pending = [(obligation, portfolio.check_obligation(obligation, OPTIONAL_LIMIT)) for obligation in open_obligations]
    pending = [(obligation, result) for obligation, result in pending if not result.is_proved]
    written_count = logged_count = 0
    try:
        directory.mkdir(parents=True, exist_ok=True)
        # Writing an obligation may prove an invariant, which then joins the log.
        while pending := [*list(portfolio.proof_log.values())[logged_count:], *pending]:
            logged_count = len(portfolio.proof_log)
            for index, (obligation, result) in enumerate(pending, written_count):
                script = portfolio.solver.format_script(obligation.counterexample, obligation.name, result)
                (directory / f"{stem}.{index:03}.{obligation.property_kind.value}.smt2").write_text(script)
            written_count, pending = written_count + len(pending), []
    except OSError as error:
        raise InputError(f"cannot write to {directory}: {error.strerror}") from None
