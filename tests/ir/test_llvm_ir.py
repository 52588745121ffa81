import shutil
import subprocess

import pytest
from kernels import find_line_number, verify_single_kernel

import barcheck
from barcheck import Settings, Verdict, transform

BARRIER = """fence syncscope("workgroup") release, !mmra !1
  call void @llvm.amdgcn.s.barrier()
  fence syncscope("workgroup") acquire, !mmra !1"""
WRITE, READ = (
    "store i32 %v, ptr addrspace(3) %own_address, align 4",
    "%x = load i32, ptr addrspace(3) %peer_address, align 4",
)
needs_llc = pytest.mark.skipif(not shutil.which("llc-22"), reason="llc-22 is not on PATH")


def build_kernel(*lines, chip="gfx942"):
    body = "\n  ".join(lines)
    return f"""; a comment
target triple = "amdgcn-amd-amdhsa"
%pair = type {{ i8, [128 x i32] }}
@tile = internal addrspace(3) global [256 x i32] undef, align 4

define amdgpu_kernel void @k(ptr addrspace(1) align 4 %out, i32 noundef %v, i32 %n) #0 !reqd_work_group_size !0 {{
  %t = tail call range(i32 0, 1024) i32 @llvm.amdgcn.workitem.id.x()
  %peer = xor i32 %t, 64
  %own_address = getelementptr inbounds nuw i32, ptr addrspace(3) @tile, i32 %t
  %peer_address = getelementptr [256 x i32], ptr addrspace(3) @tile, i32 0, i32 %peer
  {body}
  ret void
}}

attributes #0 = {{ convergent "target-cpu"="{chip}" }}
!0 = !{{i32 128, i32 1, i32 1}}
!1 = !{{!"amdgpu-synchronize-as", !"local"}}
!2 = !{{!"amdgpu-synchronize-as", !"global"}}
"""


def build_double_buffered_kernel(second_half):
    return build_kernel(
        'br label %"the loop"',
        '"the loop":',
        '%i = phi i32 [ 0, %0 ], [ %next, %"the loop" ]',
        '%base = phi i32 [ 0, %0 ], [ %other, %"the loop" ]',
        f'%other = phi i32 [ {second_half}, %0 ], [ %base, %"the loop" ]',
        "%to = getelementptr i32, ptr addrspace(3) %own_address, i32 %base",
        "%from = getelementptr i32, ptr addrspace(3) %peer_address, i32 %base",
        *(WRITE.replace("%own_address", "%to"), BARRIER, READ.replace("%peer_address", "%from")),
        "%next = add nuw nsw i32 %i, 1\n  %more = icmp slt i32 %next, %n",
        'br i1 %more, label %"the loop", label %done',
        "done:",
    )


def test_finding_has_source_line_numbers():
    text = build_kernel(WRITE, READ)
    assert sorted(verify_single_kernel(text).findings[0].lines) == [
        find_line_number(text, WRITE),
        find_line_number(text, READ),
    ]


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        (build_kernel(WRITE, BARRIER, READ), Verdict.SAFE),
        (build_kernel(WRITE, BARRIER.replace("!1", "!2"), READ), Verdict.RACE),
        (build_double_buffered_kernel(128), Verdict.SAFE),
        (build_double_buffered_kernel(0), Verdict.RACE),
        (
            build_kernel("%flat = addrspacecast ptr addrspace(3) %own_address to ptr", "store i32 1, ptr %flat", READ),
            Verdict.RACE,
        ),
        (build_kernel(WRITE, "call void @elsewhere()", READ), Verdict.UNKNOWN),
    ],
    ids=["fenced", "global fence", "phis swap", "phis agree", "flat pointer", "unknown callee"],
)
def test_kernel_has_expected_verdict(text, verdict):
    assert verify_single_kernel(text).verdict is verdict


@pytest.mark.parametrize(("index", "verdict"), [(127, Verdict.SAFE), (126, Verdict.RACE)])
def test_constant_gep_into_named_struct_has_field_offset(index, verdict):
    address = f"getelementptr inbounds (%pair, ptr addrspace(3) @tile, i32 0, i32 1, i32 {index})"
    assert verify_single_kernel(build_kernel(WRITE, f"%y = load i32, ptr addrspace(3) {address}")).verdict is verdict


@pytest.mark.parametrize(("last", "verdict"), [("waits", Verdict.SAFE), ("joins", Verdict.RACE)])
def test_switch_case_that_skips_barrier_races(last, verdict):
    switch = f"switch i32 %n, label %waits [\n i32 3, label %waits ; why\n i32 -7, label %{last}\n ]"
    assert (
        verify_single_kernel(build_kernel(WRITE, switch, "waits:", BARRIER, "br label %joins", "joins:", READ)).verdict
        is verdict
    )


@pytest.mark.parametrize(("lane", "verdict"), [(0, Verdict.SAFE), (1, Verdict.RACE)])
def test_shuffle_of_vector_constants_selects_expected_lane(lane, verdict):
    text = build_kernel(
        "%one = insertelement <2 x i32> poison, i32 %t, i64 0",
        "%both = shufflevector <2 x i32> %one, <2 x i32> poison, <2 x i32> zeroinitializer",
        "%mixed = xor <2 x i32> %both, <i32 0, i32 64>",
        "%same = or <2 x i32> %mixed, splat (i32 0)",
        f"%index = extractelement <2 x i32> %same, i64 {lane}",
        "%at = getelementptr i32, ptr addrspace(3) @tile, i32 %index",
        *(WRITE, READ.replace("%peer_address", "%at")),
    )
    assert verify_single_kernel(text).verdict is verdict


@pytest.mark.parametrize(("other", "verdict"), [("0x3FF8000000000000", Verdict.SAFE), ("2.5e+00", Verdict.RACE)])
def test_float_literals_compare_by_value(other, verdict):
    stores = (
        "store float 1.500000e+00, ptr addrspace(3) %own_address",
        f"store float {other}, ptr addrspace(3) %peer_address",
    )
    assert verify_single_kernel(build_kernel(*stores)).verdict is verdict


def build_conditional_read_kernel(*lines):
    """A kernel that reads the other wave's element if `%across` is true."""
    choice = "%at = select i1 %across, ptr addrspace(3) %peer_address, ptr addrspace(3) %own_address"
    return build_kernel(WRITE, *lines, choice, READ.replace("%peer_address", "%at"))


@pytest.mark.parametrize(("flag", "verdict"), [("", Verdict.SAFE), ("samesign", Verdict.RACE)])
def test_violated_samesign_yields_arbitrary_value(flag, verdict):
    assert (
        verify_single_kernel(build_conditional_read_kernel(f"%across = icmp {flag} ugt i32 %t, -5")).verdict is verdict
    )


@pytest.mark.parametrize(("other", "quoted"), [("%a-b", "%a$2db"), ("%7", '%"7"')])
def test_escaped_names_stay_distinct(other, quoted):
    text = build_conditional_read_kernel(
        f"{other} = add i1 1, 0", f"{quoted} = add i1 0, 0", f"%across = add i1 {other}, 0"
    )
    assert verify_single_kernel(text).verdict is Verdict.RACE


def test_poison_may_differ_per_iteration():
    loop = ["br label %top", "top:", "%old = phi i1 [ 0, %0 ], [ %new, %top ]", "%i = phi i32 [ 0, %0 ], [ 1, %top ]"]
    loop += ["%new = freeze i1 poison", "%again = icmp eq i32 %i, 0", "br i1 %again, label %top, label %end", "end:"]
    assert (
        verify_single_kernel(build_conditional_read_kernel(*loop, "%across = xor i1 %old, %new")).verdict
        is not Verdict.SAFE
    )


def test_transposed_read_discarded_by_select_races():
    read = "%x = call <2 x i32> @llvm.amdgcn.ds.read.tr8.b64.v2i32(ptr addrspace(3) %peer_address)"
    select = "%y = select i1 false, <2 x i32> %x, <2 x i32> zeroinitializer"
    assert verify_single_kernel(build_kernel(WRITE, read, select, chip="gfx950")).verdict is Verdict.RACE


def test_second_instruction_on_line_is_error():
    text = build_kernel(f"{WRITE} {READ}")
    assert [error.line for error in barcheck.verify(text).errors] == [find_line_number(text, WRITE)]


def test_numeric_calling_convention_marks_kernel():
    text_with_two_kernels = (
        build_kernel(WRITE, READ).replace("amdgpu_kernel", "cc 91")
        + "define amdgpu_kernel void @other() #0 {\nret void\n}"
    )
    assert barcheck.verify(text_with_two_kernels, Settings(workgroup_size=(128, 1, 1))).exit_code == 1


def test_call_to_weak_function_is_unknown():
    helper = f"define {{}} void @sync() {{{{\n{BARRIER}\nret void\n}}}}"
    texts = (
        build_kernel(WRITE, "call void @sync()", READ) + helper.format(linkage) for linkage in ("internal", "weak")
    )
    assert [verify_single_kernel(text).verdict for text in texts] == [Verdict.SAFE, Verdict.UNKNOWN]


@pytest.mark.parametrize(
    "definition",
    ["addrspace(3) global i32 undef, !absolute_symbol !0", "alias [256 x i32], ptr addrspace(3) @tile"],
)
def test_aliasing_global_is_unknown(definition):
    text = build_kernel(WRITE, READ.replace("%peer_address", "@other")) + f"@other = {definition}\n"
    assert verify_single_kernel(text).verdict is Verdict.UNKNOWN


def test_truncated_file_raises_no_exception():
    text = build_double_buffered_kernel(128)
    for end in range(0, len(text), 7):
        for corrupted in (text[:end], text[:end] + text[end + 5 :]):
            report = barcheck.verify(corrupted, Settings(timeout=5))
            assert report.kernels or report.errors


def compile_to_assembly(text):
    return subprocess.run(["llc-22"], input=text, text=True, capture_output=True, check=True).stdout


@needs_llc
def test_dropped_barrier_is_absent_from_assembly():
    text = build_kernel(WRITE, BARRIER, READ, BARRIER, "store i32 %x, ptr addrspace(1) %out")
    assert [compile_to_assembly(module_text).count("s_barrier") for module_text in (text, transform(text).text)] == [
        2,
        1,
    ]


@needs_llc
@pytest.mark.parametrize(
    ("rewrite", "text"),
    [
        ("weaken", build_kernel(WRITE, BARRIER, READ).replace("%t, 64", "%t, 1")),
        ("split", build_kernel(WRITE, BARRIER, "%work = mul i32 %v, %v", READ, chip="gfx1201")),
    ],
    ids=["weaken", "split"],
)
def test_inserted_instructions_and_launch_attributes_are_valid_llvm_ir(rewrite, text):
    result = transform(
        text.replace(" !reqd_work_group_size !0", ""), Settings(workgroup_size=(128, 1, 1), assume=["n > 0"])
    )
    assert [change.rewrite for change in result.kernels[0].changes] == [rewrite]
    assert ("s_barrier_wait" in compile_to_assembly(result.text)) == (rewrite == "split")
    assert verify_single_kernel(result.text).launch.workgroup_size == (128, 1, 1)


def build_value_check_kernel(expected, *lines):
    """All threads store their ids to one word, unless the 32-bit `%r` equals `expected`."""
    choice = (
        f"%ok = icmp eq i32 %r, {expected}",
        "%to = select i1 %ok, ptr addrspace(3) %own_address, ptr addrspace(3) @tile",
    )
    return build_kernel(*lines, *choice, "store i32 %t, ptr addrspace(3) %to")


@pytest.mark.parametrize(
    ("float_type", "width", "literal", "bits"),
    [
        ("bfloat", 16, "+nan(0x3F)", 0x7FFF),
        ("half", 16, "-nan(0x1)", 0xFE01),
        ("half", 16, "+snan(0x100)", 0x7D00),
    ],
)
def test_nan_literal_keeps_payload(float_type, width, literal, bits):
    lines = f"%b = bitcast {float_type} {literal} to i{width}", f"%r = zext i{width} %b to i32"
    assert verify_single_kernel(build_value_check_kernel(bits, *lines)).verdict is Verdict.SAFE
    assert verify_single_kernel(build_value_check_kernel(bits + 1, *lines)).verdict is Verdict.RACE


def build_launch_field_load(table, offset, field_type):
    return (
        f"%table = call ptr addrspace(4) @llvm.amdgcn.{table}.ptr()",
        f"%field = getelementptr i8, ptr addrspace(4) %table, i64 {offset}",
        f"%f = load {field_type}, ptr addrspace(4) %field",
    )


@pytest.mark.parametrize(
    ("table", "offset", "size"), [("implicitarg", 12, 128), ("implicitarg", 14, 1), ("dispatch", 4, 128)]
)
def test_workgroup_size_load_returns_launch_size(table, offset, size):
    lines = *build_launch_field_load(table, offset, "i16"), "%r = zext i16 %f to i32"
    assert verify_single_kernel(build_value_check_kernel(size, *lines)).verdict is Verdict.SAFE
    assert verify_single_kernel(build_value_check_kernel(size + 1, *lines)).verdict is Verdict.RACE


def test_hidden_workgroup_count_requires_code_object_version_5():
    lines = (
        "%id = call i32 @llvm.amdgcn.workgroup.id.y()",
        "%below = icmp ult i32 %id, %f",
        "%r = zext i1 %below to i32",
    )
    text = build_value_check_kernel(1, *build_launch_field_load("implicitarg", 4, "i32"), *lines)
    assert verify_single_kernel(text).verdict is Verdict.SAFE
    assert (
        verify_single_kernel(text + '!3 = !{i32 1, !"amdhsa_code_object_version", i32 400}\n').verdict
        is Verdict.UNKNOWN
    )
    assert verify_single_kernel(text.replace("id.y", "id.x")).verdict is Verdict.RACE
