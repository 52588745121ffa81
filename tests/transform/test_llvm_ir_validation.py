"""Validation of LLVM IR: compiler barriers, the parts of a statement that parsing drops, and polls by plain loads."""

import pytest
from llvm_kernels import build_kernel

from barcheck import Result, compare, transform

BARE_BARRIER = "call void @llvm.amdgcn.s.barrier()"
RELEASE, ACQUIRE = (f'fence syncscope("workgroup") {ordering}' for ordering in ("release", "acquire"))
BARRIER = f"{RELEASE}\n{BARE_BARRIER}\n{ACQUIRE}"
LDS_BARRIER = f"{RELEASE}, !mmra !1\n{BARE_BARRIER}\n{ACQUIRE}, !mmra !1"
LDS_TAG = '!1 = !{!"amdgpu-synchronize-as", !"local"}'


def compare_texts(before, after):
    (kernel,) = compare(before, after).kernels
    return kernel.result


def format_assembly(instruction, constraints="", keyword="sideeffect"):
    return f'call void asm {keyword} "{instruction}", "{constraints}"()'


def build_lane_exchange(synchronisation):
    body = f"""%element = getelementptr i32, ptr addrspace(1) %out, i32 %t
    %next = getelementptr i32, ptr addrspace(1) %element, i32 1
    store i32 %t, ptr addrspace(1) %element
    {synchronisation}
    %value = load i32, ptr addrspace(1) %next"""
    return build_kernel(body, module_text=LDS_TAG, size=(64, 1, 1))


@pytest.mark.parametrize("instruction", ["", "s_waitcnt lgkmcnt(0)", "s_nop 0"])
@pytest.mark.parametrize(("constraints", "keyword"), [("~{memory}", ""), ("", "sideeffect")])
def test_removing_compiler_barrier_loses_ordering(instruction, constraints, keyword):
    before = build_lane_exchange(format_assembly(instruction, constraints, keyword))
    assert compare_texts(before, build_lane_exchange("")) is Result.LOST
    assert compare_texts(before, build_lane_exchange(format_assembly(instruction, keyword=""))) is Result.LOST


def test_drop_keeps_assembly_wait_before_lds_barrier():
    wait = format_assembly("s_waitcnt lgkmcnt(0)", "~{memory}")
    output = transform(build_lane_exchange(f"{wait}\n{LDS_BARRIER}")).text
    assert wait in output
    assert BARE_BARRIER not in output


def test_removing_lds_barrier_with_memory_clobber_loses_ordering():
    barrier = LDS_BARRIER.replace(BARE_BARRIER, format_assembly("s_barrier", "~{memory}"))
    assert compare_texts(build_lane_exchange(barrier), build_lane_exchange("")) is Result.LOST


@pytest.mark.parametrize(
    ("instruction", "expected"),
    [("s_nop 0", Result.KEPT), ("v_mov_b32 v1, 0", Result.DIFFERENT), (r"s_nop 0\0Av_mov_b32 v1, 0", Result.DIFFERENT)],
)
def test_only_synchronising_assembly_may_be_added(instruction, expected):
    assert compare_texts(build_kernel(""), build_kernel(format_assembly(instruction))) is expected


ANNOTATED_KERNEL = build_kernel(
    """%row = load ptr addrspace(4), ptr addrspace(4) @rows, align 8, !invariant.load !1
    %value = load i32, ptr addrspace(4) %row, align 4, !range !2, !alias.scope !3
    %real = sitofp i32 %value to float
    %square = fmul contract float %real, %real
    store float %square, ptr addrspace(1) %out, align 4, !nontemporal !6, !dbg !7""",
    module_text="""@table = addrspace(4) constant [2 x i32] [i32 5, i32 6]
@rows = addrspace(4) constant ptr addrspace(4) @table
!1 = !{}
!2 = !{i32 0, i32 8}
!3 = !{!4}
!4 = distinct !{!4, !5}
!5 = distinct !{!5}
!6 = !{i32 1}
!7 = !DILocation(line: 3, scope: !5)""",
)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (", !nontemporal !6", "", Result.DIFFERENT),
        (", !invariant.load !1", "", Result.DIFFERENT),
        ("i32 0, i32 8", "i32 0, i32 4", Result.DIFFERENT),
        ("!{!4}", "!{!5}", Result.DIFFERENT),
        ("align 4", "align 16", Result.DIFFERENT),
        ("contract", "fast", Result.DIFFERENT),
        ("i32 6]", "i32 7]", Result.DIFFERENT),
        ("addrspace(4) @table", "addrspace(4) null", Result.DIFFERENT),
        ("!4", "!40", Result.KEPT),
        ("%value", "%renamed", Result.KEPT),
        ("line: 3", "line: 4", Result.KEPT),
        (", !dbg !7", "", Result.KEPT),
    ],
)
def test_compare_ignores_only_names_and_debug_information(old, new, expected):
    assert old in ANNOTATED_KERNEL
    assert compare_texts(ANNOTATED_KERNEL, ANNOTATED_KERNEL.replace(old, new)) is expected


def build_polling_kernel(loop_body, synchronisation, continuation):
    """Wave 0 loops until `loop_body` sets `%done`. Wave 1 runs `continuation` after `synchronisation`."""
    body = f"""%polls = icmp ult i32 %t, 64
    br i1 %polls, label %loop, label %join
    loop:
    %i = phi i32 [0, %entry], [%next, %loop]
    %next = add i32 %i, 1
    %index = and i32 %i, 7
    %slot = getelementptr i32, ptr addrspace(1) %flags, i32 %index
    {loop_body}
    br i1 %done, label %join, label %loop
    join:
    {synchronisation}
    br i1 %polls, label %exit, label %second_wave
    second_wave:
    {continuation}
    br label %exit
    exit:"""
    parameters = "ptr addrspace(1) %flags, ptr addrspace(1) %other, ptr addrspace(1) noalias %out"
    return build_kernel(body).replace("ptr addrspace(1) %out)", f"{parameters})")


PLAIN_TEST = "%flag = load i32, ptr addrspace(1) %slot\n%done = icmp ne i32 %flag, 0"
FLOAT_TEST = "%flag = load float, ptr addrspace(1) %slot\n%done = fcmp one float %flag, 0.0"
BALLOT_TEST = f"""{PLAIN_TEST.replace("%done", "%is_set")}
%mask = call i64 @llvm.amdgcn.ballot.i64(i1 %is_set)
%done = icmp ne i64 %mask, 0"""
ATOMIC_TEST = PLAIN_TEST.replace("load i32", "load atomic i32").replace("%slot", "%slot monotonic, align 4")
LOOP_BODIES = [(f"{ACQUIRE}\n{test}", True) for test in (PLAIN_TEST, FLOAT_TEST, BALLOT_TEST)] + [(PLAIN_TEST, False)]


@pytest.mark.parametrize(("loop_body", "is_poll"), LOOP_BODIES)
def test_barrier_after_fenced_loop_over_array_is_kept(loop_body, is_poll):
    text = build_polling_kernel(loop_body, BARRIER, "%data = load i32, ptr addrspace(1) %out")
    assert (BARE_BARRIER in transform(text).text) == is_poll


@pytest.mark.parametrize(
    ("loop_body", "continuation", "expected"),
    [
        *(
            (loop_body, "store i32 1, ptr addrspace(1) %flags", Result.LOST if is_poll else Result.KEPT)
            for loop_body, is_poll in LOOP_BODIES
        ),
        (ATOMIC_TEST, "store i32 1, ptr addrspace(1) %other", Result.LOST),
        (ATOMIC_TEST, "store i32 1, ptr addrspace(1) %out\nfence release", Result.LOST),
        (ATOMIC_TEST, "store i32 1, ptr addrspace(1) %out", Result.KEPT),
    ],
)
def test_new_barrier_must_not_delay_store_that_may_end_poll(loop_body, continuation, expected):
    before, after = (build_polling_kernel(loop_body, barrier, continuation) for barrier in ("", BARRIER))
    assert compare_texts(before, after) is expected


def test_new_barrier_must_not_delay_store_to_flag_polled_through_lds():
    loop_body = """%flag = load atomic i32, ptr addrspace(1) %flags monotonic, align 4
    store i32 %flag, ptr addrspace(3) %own
    %copy = load i32, ptr addrspace(3) %own
    %done = icmp ne i32 %copy, 0"""
    continuation = "store atomic i32 1, ptr addrspace(1) %flags monotonic, align 4"
    before, after = (build_polling_kernel(loop_body, barrier, continuation) for barrier in ("", BARRIER))
    assert compare_texts(before, after) is Result.LOST


@pytest.mark.parametrize(
    ("pointer", "old_fence", "new_fence"),
    [
        ("ptr addrspace(1) %out", RELEASE.replace("release", "seq_cst"), RELEASE.replace("release", "acq_rel")),
        ("ptr addrspace(3) @words", f"{RELEASE}, !mmra !1", ""),
        ("ptr addrspace(3) @words", f"{ACQUIRE}, !mmra !1", 'fence syncscope("wavefront") acquire'),
        ("ptr addrspace(3) @words", 'fence syncscope("wavefront") seq_cst', 'fence syncscope("wavefront") acq_rel'),
        ("ptr addrspace(1) %out", format_assembly("s_waitcnt 0"), format_assembly("s_waitcnt vmcnt(0)")),
    ],
)
def test_weakening_fence_between_flags_loses_ordering(pointer, old_fence, new_fence):
    def build_handshake(fence):
        body = f"""store atomic i32 1, {pointer} monotonic, align 4
        {fence}
        %flag = load atomic i32, {pointer} monotonic, align 4
        store i32 %flag, ptr addrspace(1) %out"""
        return build_kernel(body, module_text=LDS_TAG)

    assert compare_texts(build_handshake(old_fence), build_handshake(old_fence)) is Result.KEPT
    assert compare_texts(build_handshake(old_fence), build_handshake(new_fence)) is Result.LOST


@pytest.mark.parametrize("attributes", ["", "convergent nosync", "convergent memory(none)"])
def test_callee_attributes_that_permit_deleting_a_barrier_are_a_difference(attributes):
    before, after = (
        build_kernel(
            "call void @sync()", module_text=f"define internal void @sync() {text} {{\n{BARRIER}\nret void\n}}"
        )
        for text in ("convergent", attributes)
    )
    assert compare_texts(before, after) is Result.DIFFERENT
