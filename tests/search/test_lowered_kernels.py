"""Differential tests: a kernel has the same verdict as MLIR, as LLVM IR, and as LLVM IR after `opt -O3`."""

import re
import shlex
import shutil
from collections import Counter
from pathlib import Path

import pytest
from kernels import ROOT

from barcheck import Settings, Verdict, verify
from barcheck.emit import lowering
from barcheck.emit.tools import LlvmTools
from barcheck.ir.source import Source
from barcheck.lift.launch import LaunchResolver
from barcheck.search import kernels
from barcheck.search.driver import run_property_test
from barcheck.support.errors import InputError
from barcheck.verifier.input_files import parse_kernels

pytestmark = pytest.mark.skipif(
    not all(map(shutil.which, ("mlir-opt-22", "mlir-translate-22", "opt-22"))), reason="needs LLVM 22"
)

LITMUS = ROOT / "specs" / "litmus"
MIN_LITMUS_COUNT = 170
GENERATED_COUNT, MIN_GENERATED_COUNT = 100, 30
# The lowering changes the meaning of these kernels.
NOT_PRESERVED_BY_LOWERING = {
    "bounds/assumption_location_faulty": "the source location that --assume names is dropped",
    "bounds/assumption_location_safe": "the source location that --assume names is dropped",
    "waves/loop_of_its_own_faulty": "the racing load is unused, so mlir-opt deletes it",
}
NOT_PRESERVED_BY_OPTIMIZATION = {
    "copies/plain_load_does_not_count_faulty": "the racing load feeds a dead store, so opt deletes it",
    "memory/acquire_between_loads_faulty": "opt deletes the only store to global memory",
    "values/division_by_zero_faulty": "opt folds the undefined quotient to 0",
    "values/oversized_shift_faulty": "opt deletes the racing load, whose address is poison",
}


@pytest.fixture(scope="module")
def tools():
    return LlvmTools(Path(shutil.which("opt-22")).resolve().parent, timeout=60)


def compute_verdict(text, **settings):
    report = verify(text, Settings(**settings))
    assert not report.errors, text
    (result,) = report.kernels
    return result.verdict


def lower_to_llvm_ir(functions, launch, tools):
    """Unoptimized LLVM IR, by the pipeline of `--emit llvm-ir`. None if mlir-opt rejects the source of `functions`."""
    try:
        dialect = lowering._lower_to_llvm_dialect(functions, launch, tools)
    except InputError:
        return None
    return tools.run_tool(
        "mlir-translate", ["--mlir-to-llvmir"], lowering._extract_device_module(dialect, functions), ""
    )


def optimize_llvm_ir(llvm_ir, launch, tools):
    # With internal linkage, opt deletes every access to a buffer that is only read or only written.
    llvm_ir = re.sub(r"= (?:internal|private) (addrspace\(3\) global)", r"= \1", llvm_ir)
    target = ["-mtriple=amdgcn-amd-amdhsa", f"-mcpu={launch.chip.name}", f"-mattr=+wavefrontsize{launch.wave_size}"]
    return tools.run_tool("opt", ["-O3", "-S", *target], llvm_ir, "")


def compute_verdicts(text, tools, **settings):
    """The verdict of `text` in the forms "mlir", "O0" and "O3". Empty if mlir-opt rejects `text`."""
    functions = parse_kernels(Source(text))
    launch = LaunchResolver(functions[0]).resolve_launch(Settings().launch_flags)
    if not (llvm_ir := lower_to_llvm_ir(functions, launch, tools)):
        return {}
    flags = {"chip": launch.chip.name, "wave_size": launch.wave_size}
    return {
        "mlir": compute_verdict(text, **settings),
        "O0": compute_verdict(llvm_ir, **settings, **flags),
        "O3": compute_verdict(optimize_llvm_ir(llvm_ir, launch, tools), **settings, **flags),
    }


def compute_litmus_verdicts(name, tools):
    text = (LITMUS / f"{name}.mlir").read_text()
    flags = shlex.split(" ".join(re.findall(r"^// FLAGS: (.+)$", text, re.MULTILINE)))
    assert set(flags[::2]) <= {"--assume"}, f"{name} has a flag that is not passed to Settings"
    return compute_verdicts(text, tools, assume=flags[1::2])


def test_litmus_kernels_keep_their_verdicts(tools):
    names = {f"{path.parent.name}/{path.stem}" for path in LITMUS.glob("*/*.mlir")}
    assert names >= {*NOT_PRESERVED_BY_LOWERING, *NOT_PRESERVED_BY_OPTIMIZATION}
    mismatches, lowered_count = {}, 0
    for name in sorted(names - set(NOT_PRESERVED_BY_LOWERING)):
        verdicts = compute_litmus_verdicts(name, tools)
        lowered_count += bool(verdicts)
        if name in NOT_PRESERVED_BY_OPTIMIZATION:
            del verdicts["O3"]
        if len(set(verdicts.values())) > 1:
            mismatches[name] = verdicts
    assert mismatches == {}
    assert lowered_count >= MIN_LITMUS_COUNT


def test_generated_kernels_keep_their_verdicts(tools):
    texts = []
    run_property_test(kernels(), texts.append, GENERATED_COUNT, seed=1)
    verdicts_by_text = {text: compute_verdicts(text, tools, timeout=10) for text in dict.fromkeys(texts)}
    lowered = {text: verdicts for text, verdicts in verdicts_by_text.items() if verdicts}
    for text, verdicts in lowered.items():
        # A kernel may have faults of several kinds, and only the first one found gives the verdict.
        assert not (Verdict.SAFE in verdicts.values() and any(verdict.is_fault for verdict in verdicts.values())), text
    assert len(lowered) >= MIN_GENERATED_COUNT
    for form in ("O0", "O3"):
        verdict_counts = Counter(verdicts[form] for verdicts in lowered.values())
        assert verdict_counts[Verdict.UNKNOWN] <= len(lowered) // 10, form
        assert min(verdict_counts[Verdict.SAFE], verdict_counts[Verdict.RACE]) >= len(lowered) // 10, form
