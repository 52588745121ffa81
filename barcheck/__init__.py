"""Proves the LDS barriers of AMD GPU kernels correct, or shows the race. docs/api.md describes these names."""

# A package is bound to its name at its first import. Doing that now leaves the name to the function.
import barcheck.explain
import barcheck.transform  # noqa: F401

# A call imports only what it needs, since importing takes longer than most proofs.
lazy from barcheck.assembly.check import verify_assembly
lazy from barcheck.explain.driver import explain
lazy from barcheck.explain.results import Explanation
lazy from barcheck.transform.driver import transform
lazy from barcheck.transform.repair.driver import repair
lazy from barcheck.transform.results import Comparison, Result, Transformed
lazy from barcheck.transform.validation.compare import compare, compare_pass
lazy from barcheck.verifier.input_files import Settings
lazy from barcheck.verifier.results import Finding, KernelResult, Report, Verdict
lazy from barcheck.verifier.verify import verify

__all__ = [
    "Comparison",
    "Explanation",
    "Finding",
    "KernelResult",
    "Report",
    "Result",
    "Settings",
    "Transformed",
    "Verdict",
    "compare",
    "compare_pass",
    "explain",
    "repair",
    "transform",
    "verify",
    "verify_assembly",
]
