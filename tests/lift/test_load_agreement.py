"""When global loads of one address agree, so that the waves may store the loaded value to the same LDS bytes."""

import pytest
from op_kernels import build_op_kernel, collect_verdicts

RELEASE = 'fence syncscope("workgroup") release\n'
ACQUIRE = 'fence syncscope("workgroup") acquire\n'
BARE_BARRIER = "call void @llvm.amdgcn.s.barrier()\n"
BARRIER = RELEASE + BARE_BARRIER + ACQUIRE
STORE = "store i32 %n, ptr addrspace(1) %g\n"
BROADCAST = "%v = load i32, ptr addrspace(1) %g\nstore i32 %v, ptr addrspace(3) @tile\n"
ASYNC_STORE = (
    "call void @llvm.amdgcn.global.store.async.from.lds.b32"
    "(ptr addrspace(1) %g, ptr addrspace(3) @source, i32 0, i32 0)\n"
)
ASYNC_WAIT = "call void @llvm.amdgcn.s.wait.asynccnt(i16 0)\n"
PARTIAL_WAIT = "call void @llvm.amdgcn.s.wait.asynccnt(i16 1)\n"


def build_async_load(policy=0):
    operands = f"ptr addrspace(1) %g, ptr addrspace(3) @tile, i32 0, i32 {policy}"
    return f"call void @llvm.amdgcn.global.load.async.to.lds.b32({operands})\n"


def build_loop(body):
    return f"""br label %loop
loop:
%i = phi i32 [ 0, %entry ], [ %next, %loop ]
{body}%next = add nuw i32 %i, 1
%continue = icmp ult i32 %next, %n
br i1 %continue, label %loop, label %exit
exit:
"""


def verify_llvm_kernel(body, chip, parameters=""):
    text = f"""target triple = "amdgcn-amd-amdhsa"
@tile = internal addrspace(3) global [128 x i32] poison
@source = internal addrspace(3) global i32 poison
define amdgpu_kernel void @k(ptr addrspace(1) %g, i32 %n{parameters}) #0 !reqd_work_group_size !0 {{
entry:
{body}
ret void
}}
attributes #0 = {{ "target-cpu"="{chip}" }}
!0 = !{{i32 128, i32 1, i32 1}}
"""
    (verdict,) = collect_verdicts(text)
    return verdict


ASYNC_CASES = {
    "store in flight": (ASYNC_STORE + BARRIER + BROADCAST, "race"),
    "store completed": (ASYNC_STORE + ASYNC_WAIT + BARRIER + BROADCAST, "safe"),
    "store completed after the barrier": (ASYNC_STORE + BARRIER + ASYNC_WAIT + BROADCAST, "race"),
    "store after a partial wait": (ASYNC_STORE + PARTIAL_WAIT + BARRIER + BROADCAST, "race"),
    "store after the load": (BROADCAST + BARRIER + ASYNC_STORE, "safe"),
    "store of the previous iteration": (build_loop(BARRIER + BROADCAST + BARRIER + ASYNC_STORE + BARRIER), "race"),
    "store completed in its iteration": (build_loop(BROADCAST + BARRIER + ASYNC_STORE + ASYNC_WAIT + BARRIER), "safe"),
    "load in flight": (build_async_load() + BARRIER + STORE + ASYNC_WAIT, "race"),
    "load completed": (build_async_load() + ASYNC_WAIT + BARRIER + STORE, "safe"),
    "load after the store": (STORE + BARRIER + build_async_load() + ASYNC_WAIT, "safe"),
    "load with system scope": (build_async_load(24) + ASYNC_WAIT, "race"),
}


@pytest.mark.parametrize(("body", "expected"), ASYNC_CASES.values(), ids=ASYNC_CASES)
def test_barrier_does_not_complete_async_global_access(body, expected):
    assert verify_llvm_kernel(body, "gfx1250") == expected


@pytest.mark.parametrize(
    ("chip", "body", "expected"),
    [
        ("gfx1100", STORE + BARRIER + BROADCAST, "safe"),
        ("gfx1100", STORE + RELEASE + BARE_BARRIER + BROADCAST, "race"),
        ("gfx1100", STORE + RELEASE + ACQUIRE + BARE_BARRIER + BROADCAST, "race"),
        ("gfx1100", STORE + RELEASE + BARE_BARRIER + ACQUIRE.replace("workgroup", "wavefront") + BROADCAST, "race"),
        ("gfx1100", build_loop(BROADCAST + BARRIER + STORE + RELEASE + BARE_BARRIER), "race"),
        ("gfx1100", BROADCAST + RELEASE + BARE_BARRIER + STORE, "safe"),
        ("gfx942", STORE + RELEASE + BARE_BARRIER + BROADCAST, "safe"),
    ],
)
def test_load_after_store_needs_acquire_from_gfx10(chip, body, expected):
    assert verify_llvm_kernel(body, chip) == expected


@pytest.mark.parametrize(
    ("form", "resource", "expected"),
    [
        ("raw", "<4 x i32> <i32 0, i32 0, i32 64, i32 131072>", "safe"),
        ("raw", "<4 x i32> <i32 0, i32 0, i32 64, i32 8388608>", "race"),
        ("raw", "<4 x i32> %words", "race"),
        ("raw.ptr", "ptr addrspace(8) %resource", "race"),
    ],
)
def test_buffer_resource_may_add_lane_id(form, resource, expected):
    body = f"""%v = call i32 @llvm.amdgcn.{form}.buffer.load.i32({resource}, i32 0, i32 0, i32 0)
store i32 %v, ptr addrspace(3) @tile"""
    assert verify_llvm_kernel(body, "gfx942", ", <4 x i32> %words, ptr addrspace(8) %resource") == expected


@pytest.mark.parametrize(("policy", "expected"), [(0, "safe"), (2, "safe"), (17, "race")])
@pytest.mark.parametrize(
    "copy",
    [
        "rocdl.global.load.lds %p, %tile, 4, 0, POLICY",
        "rocdl.load.to.lds %p, %tile, 4, 0, POLICY {alias_scopes = [], noalias_scopes = []} : !llvm.ptr<1>",
        '"rocdl.load.to.lds"(%p, %tile) <{aux = POLICY : i32, offset = 0 : i32, size = 4 : i32}>'
        " : (!llvm.ptr<1>, !llvm.ptr<3>) -> ()",
        "%size = arith.constant 4 : i32\n%aux = arith.constant POLICY : i32\n"
        'llvm.call_intrinsic "llvm.amdgcn.global.load.lds"(%p, %tile, %size, %k0, %aux)'
        " : (!llvm.ptr<1>, !llvm.ptr<3>, i32, i32, i32) -> ()",
    ],
)
def test_coherent_copies_do_not_agree(copy, policy, expected):
    body = "%tile = llvm.mlir.addressof @tile : !llvm.ptr<3>\n" + copy.replace("POLICY", str(policy))
    tile = "llvm.mlir.global internal @tile() {addr_space = 3 : i32} : !llvm.array<64 x i32>"
    assert collect_verdicts(build_op_kernel(body, tile)) == [expected]
