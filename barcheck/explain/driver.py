"""`explain`: verifies each kernel, then computes the roles of its barriers."""

from dataclasses import replace

from barcheck.explain.listing import build_listing
from barcheck.explain.results import ExplainedKernel, Explanation
from barcheck.explain.roles import explain_barriers
from barcheck.explain.trace import record_trace
from barcheck.ir.ops import Op
from barcheck.lift.state import LiftOptions
from barcheck.support.errors import Deadline
from barcheck.verifier.dump_selection import check_kernels
from barcheck.verifier.input_files import Input, Settings
from barcheck.verifier.results import KernelResult
from barcheck.verifier.verify import KernelProof, verify_kernel


def explain(
    source: Input, settings: Settings | None = None, name: str | None = None, with_trace: bool = False
) -> Explanation:
    """The verdict and the barriers of every kernel. `with_trace` adds one run and the source, for the HTML page."""
    explained_kernels: list[ExplainedKernel] = []

    def explain_kernel(function: Op, kernel_settings: Settings) -> KernelResult:
        proof = KernelProof(
            function, kernel_settings, Deadline(kernel_settings.timeout), LiftOptions(with_globals=True)
        )
        kernel = ExplainedKernel(verify_kernel(proof), explain_barriers(proof))
        if with_trace:
            kernel = replace(kernel, trace=record_trace(proof))
            kernel = replace(kernel, listing=build_listing(function, kernel))
        explained_kernels.append(kernel)
        return kernel.result

    report = check_kernels(
        source, name, replace(settings or Settings(), all_stages=False).with_all_checks(), explain_kernel
    )
    kernels = (replace(kernel, result=result) for kernel, result in zip(explained_kernels, report.kernels, strict=True))
    return Explanation(tuple(kernels), report.errors)
