"""`transform` and `repair` write only text that the validator accepts."""

from kernels import LOAD, STORE, build_mlir_kernel, find_line_number

from barcheck import Settings, compare, repair
from barcheck.model.terms import open_term_scope
from barcheck.support.errors import Deadline
from barcheck.transform.dump_editing import EditableDump
from barcheck.transform.validation.text_validator import Baseline, FailureKind, Validator
from barcheck.verifier.input_files import create_source, parse_kernels
from barcheck.verifier.verify import KernelProof

WRITE, READ = STORE.format("%t"), LOAD.format("x", "%peer")
GLOBAL_WRITE = "memref.store %v, %out[%peer] : memref<?xi32>"
GLOBAL_READ = "%g = memref.load %out[%t] : memref<?xi32>"
IF_FIRST_WAVE = "%b = arith.cmpi ult, %t, %c64 : index\nscf.if %b {"


def build_kernel(*lines):
    return build_mlir_kernel("\n".join(lines))


@open_term_scope()
def get_failure_kind(original, edited):
    source, settings = create_source(original, "kernel.mlir"), Settings()
    functions = parse_kernels(source)
    proof = KernelProof(functions[0], settings, Deadline())
    dump = EditableDump(original, source, settings, functions, functions)
    failure = Validator(dump, [Baseline(proof.compute_result(), proof.options)]).validate_rewrite(edited)
    return failure and failure.kind


def test_validator_returns_the_kind_of_each_failure():
    original = build_kernel(WRITE, GLOBAL_WRITE, "gpu.barrier", READ, GLOBAL_READ)
    assert get_failure_kind(original, original.replace("gpu.barrier", "gpu.barrier\ngpu.barrier")) is None
    assert get_failure_kind(original, original.replace("gpu.barrier", "")) is FailureKind.FAULTY
    lds_only = original.replace("gpu.barrier", "amdgpu.lds_barrier")
    assert get_failure_kind(original, lds_only) is FailureKind.ORDERING_VIOLATION
    assert get_failure_kind(original, original.replace(WRITE, "")) is FailureKind.STRUCTURAL_MISMATCH
    assert get_failure_kind(original, original.removesuffix("}\n")) is FailureKind.UNREADABLE


def test_validator_rejects_an_unchanged_racy_kernel():
    racy = build_kernel(WRITE, READ)
    assert get_failure_kind(racy, racy) is FailureKind.FAULTY


def test_validator_rejects_a_new_assumption():
    on_gfx12 = build_kernel("gpu.barrier").replace("gfx942", "gfx1201")
    with_wait = on_gfx12.replace("gpu.barrier", "rocdl.s.waitcnt 0\ngpu.barrier")
    assert get_failure_kind(on_gfx12, with_wait) is FailureKind.NEW_ASSUMPTION


def test_repair_keeps_global_ordering_with_a_barrier_in_each_arm():
    racy = build_kernel(IF_FIRST_WAVE, WRITE, "} else {", READ, GLOBAL_WRITE, "}", "gpu.barrier", GLOBAL_READ)
    repaired = repair(racy)
    assert [change.rewrite for change in repaired.kernels[0].changes] == ["barrier", "barrier"]
    assert compare(racy, repaired.text).exit_code == 0


def test_repair_writes_nothing_if_each_candidate_loses_an_ordering():
    # The third wave skips the branch, so a barrier in it pairs with that wave's later barrier.
    if_first_two_waves = IF_FIRST_WAVE.replace("%c64", "%c128")
    body = if_first_two_waves, WRITE, READ, GLOBAL_WRITE, "}", "gpu.barrier", GLOBAL_READ
    racy = build_mlir_kernel("\n".join(body), threads=192)
    repaired = repair(racy)
    assert (repaired.text, repaired.report.exit_code) == (None, 1)
    fix = repaired.report.kernels[0].findings[0].fix
    assert f"may no longer be ordered before the access at line {find_line_number(racy, GLOBAL_READ)}" in fix


def test_repair_validates_each_kernel_that_reaches_an_edited_callee():
    def build_module(*callers):
        parameters = "%lds: memref<512xi32, 3>, %t: index, %peer: index, %v: i32"
        callee = f"func.func private @swap({parameters}) {{\n{WRITE}\n{READ}\nreturn\n}}\n"
        header = callers[0].partition("\n")[0]
        bodies = [text.partition("\n")[2].removesuffix("}\n") for text in callers]
        return f"{header}\n{callee}{''.join(bodies)}}}\n"

    call = "func.call @swap(%lds, %t, %peer, %v) : (memref<512xi32, 3>, index, index, i32) -> ()"
    racy = build_kernel(call)
    # This kernel is safe, and a barrier in the callee would shift the phases of its first wave.
    body = IF_FIRST_WAVE, call, GLOBAL_WRITE, "}", "gpu.barrier", GLOBAL_READ
    safe = build_kernel(*body).replace("@k(", "@safe(")
    assert repair(build_module(racy, racy.replace("@k(", "@twin("))).text.count("gpu.barrier") == 1
    for callers in ((racy, safe), (safe, racy)):
        repaired = repair(build_module(*callers))
        assert (repaired.text, repaired.report.exit_code) == (None, 1)
        assert any("in @safe" in finding.fix for result in repaired.report.kernels for finding in result.findings)


def test_repair_does_not_edit_a_kernel_with_an_unknown_verdict():
    text = build_kernel(WRITE, '"foreign.op"() : () -> ()', READ)
    repaired = repair(text)
    assert (repaired.text, repaired.report.exit_code) == (None, 3)


HANDSHAKE = """@tile = internal addrspace(3) global [128 x i32] undef
define amdgpu_kernel void @k(ptr addrspace(1) %flag, i32 %value) {
  %t = call i32 @llvm.amdgcn.workitem.id.x()
  %is_first = icmp ult i32 %t, 64
  br i1 %is_first, label %poll, label %release
poll:
  %seen = load atomic i32, ptr addrspace(1) %flag acquire, align 4
  %is_clear = icmp eq i32 %seen, 0
  br i1 %is_clear, label %poll, label %acquired
acquired:
  ; after the loop
  br label %exit
release:
  ; before the store
  store atomic i32 1, ptr addrspace(1) %flag release, align 4
  br label %exit
exit:
  ret void
}
"""


def test_compare_reports_a_barrier_that_can_hang_a_polling_loop():
    barrier = "call void @llvm.amdgcn.s.barrier()"
    edited = HANDSHAKE.replace("; after the loop", barrier).replace("; before the store", barrier)
    (compared,) = compare(HANDSHAKE, edited, Settings("gfx942", 128)).kernels
    (finding,) = compared.findings
    poll_line, write_line = find_line_number(edited, "load atomic"), find_line_number(edited, "store atomic")
    assert (finding.kind, finding.lines) == ("lost-progress", (poll_line, write_line))
    assert f"makes the write at {write_line} wait for the polling read at {poll_line}" in finding.message
