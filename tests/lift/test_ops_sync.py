"""What each barrier, fence and wait completes before another wave reads."""

import kernels
import pytest
from op_kernels import build_op_kernel, collect_verdicts, convert_with_mlir_opt, needs_mlir_opt

STORE = "memref.store %ti, %m[%t] : BUF"
COPY = "%base = arith.andi %t, %c64 : index\namdgpu.gather_to_lds %g[%t], %m[%base] : i32, memref<256xi32>, BUF"
BARE_BARRIER = "rocdl.s.barrier"
SPLIT_BARRIER = "rocdl.s.barrier.signal id = -1\nrocdl.s.barrier.wait id = -1"


def build_fence(scope, space=None, ordering="release"):
    tag = f' {{llvm.mmra = #llvm.mmra_tag<"amdgpu-synchronize-as":"{space}">}}' if space else ""
    return f'llvm.fence syncscope("{scope}") {ordering}{tag}\n{BARE_BARRIER}'


def build_inline_asm(text):
    return f'llvm.inline_asm has_side_effects "{text}", "" : () -> ()'


# The chip, the ops, and whether they complete a store and a copy; None where the chip has no such copy.
MLIR_22_CASES = [
    ("gfx942", "gpu.barrier", True, True),
    ("gfx942", "amdgpu.lds_barrier", True, True),
    ("gfx942", "rocdl.barrier", True, True),
    ("gfx942", BARE_BARRIER, False, False),
    ("gfx908", BARE_BARRIER, True, True),
    ("gfx908", build_inline_asm("s_barrier"), False, False),
    ("gfx942", build_inline_asm(r"s_waitcnt lgkmcnt(0)\0A\09s_barrier"), True, False),
    ("gfx942", build_fence("workgroup"), True, True),
    ("gfx942", build_fence("workgroup", "local", "seq_cst"), True, True),
    ("gfx942", build_fence("workgroup", "global"), False, False),
    ("gfx942", build_fence("agent"), True, True),
    ("gfx942", build_fence("agent", "local"), True, False),
    ("gfx942", build_fence("workgroup-one-as"), False, True),
    ("gfx942", build_fence("wavefront"), False, False),
    ("gfx942", f"rocdl.s.waitcnt 49279\n{BARE_BARRIER}", True, False),
    ("gfx942", f"rocdl.s.waitcnt 3952\n{BARE_BARRIER}", False, True),
    ("gfx1030", f"rocdl.s.waitcnt 16240\n{BARE_BARRIER}", False, None),
    ("gfx1100", f"rocdl.s.waitcnt 49279\n{BARE_BARRIER}", False, None),
    ("gfx1100", f"rocdl.s.waitcnt 64519\n{BARE_BARRIER}", True, None),
    ("gfx942", f"amdgpu.memory_counter_wait ds(0)\n{BARE_BARRIER}", True, False),
    ("gfx942", f"amdgpu.memory_counter_wait load(0) ds(1)\n{BARE_BARRIER}", False, True),
    ("gfx942", f"amdgpu.memory_counter_wait load(0) store(1)\n{BARE_BARRIER}", False, False),
    ("gfx1200", SPLIT_BARRIER, False, None),
    ("gfx1200", f"rocdl.s.wait.dscnt 0\n{SPLIT_BARRIER}", True, None),
    ("gfx1200", f"rocdl.s.wait.loadcnt 0\n{SPLIT_BARRIER}", False, None),
    (
        "gfx942",
        'llvm.call_intrinsic "llvm.amdgcn.s.waitcnt"(%k0) : (i32) -> ()\n'
        'llvm.call_intrinsic "llvm.amdgcn.s.barrier"() : () -> ()',
        True,
        True,
    ),
]
MLIR_24_CASES = [
    ("gfx942", "gpu.barrier memfence [LDS]", True, True),
    ("gfx942", "gpu.barrier memfence [#gpu.address_space<global>]", False, False),
    ("gfx942", "gpu.barrier memfence []", False, False),
    ("gfx942", "gpu.barrier scope <subgroup>", False, False),
    ("gfx942", "rocdl.wave.barrier", False, False),
]


def build_cases(rows):
    read = "%mirror = arith.xori %t, %c64 : index\n%x = memref.load %m[%mirror] : BUF\n"
    read += "memref.store %x, %g[%t] : memref<256xi32>"
    return [
        (build_op_kernel(f"{write}\n{ops}\n{read}", chip=chip), ["safe" if completes else "race"])
        for chip, ops, *completed in rows
        for write, completes in zip((STORE, COPY), completed, strict=True)
        if completes is not None
    ]


@pytest.mark.parametrize("row", MLIR_22_CASES + MLIR_24_CASES, ids=lambda row: f"{row[0]} {row[1]}")
def test_write_is_ordered_only_if_completed(row):
    for text, expected in build_cases([row]):
        assert collect_verdicts(text) == expected


@needs_mlir_opt
@pytest.mark.parametrize("form", ["printed", "generic", "local", "rocdl"])
def test_converted_sync_op_gives_same_verdict(form):
    texts, expected = zip(*build_cases(MLIR_22_CASES), strict=True)
    assert tuple(map(collect_verdicts, convert_with_mlir_opt(list(texts), form))) == expected


@pytest.mark.parametrize(
    ("stages", "expected"), [("all", "safe"), ("tensor | global_load_async_to_lds", "safe"), ("tensor", "race")]
)
def test_generic_mark_applies_to_its_stages(stages, expected):
    body = f"""amdgpu.global_load_async_to_lds %in[%t], %lds[%t] : i32, memref<?xi32>, memref<512xi32, 3>
    "rocdl.asyncmark"() <{{stages = #rocdl.async_stages<{stages}>}}> : () -> ()
    rocdl.wait.asyncmark 0
    %x = memref.load %lds[%t] : memref<512xi32, 3>"""
    assert kernels.verify_single_kernel(kernels.build_mlir_kernel(body, chip="gfx1250")).verdict == expected


@pytest.mark.parametrize(("mask", "expected"), [(0, "safe"), (32, "safe"), (2, "race"), (18, "race")])
def test_stage_mask_32_selects_gfx9_async_copies(mask, expected):
    body = f"""{COPY.replace("gather_to_lds", "gather_to_lds async")}
    %mask = arith.constant {mask} : i32
    llvm.call_intrinsic "llvm.amdgcn.asyncmark"(%mask) : (i32) -> ()
    rocdl.wait.asyncmark 0
    %x = memref.load %m[%t] : BUF
    memref.store %x, %g[%t] : memref<256xi32>"""
    assert collect_verdicts(build_op_kernel(body)) == [expected]


@pytest.mark.parametrize(
    "op",
    [
        "rocdl.asyncmark [tensor]",
        "rocdl.asyncmark tensor",
        "rocdl.asyncmark stages = [tensor]",
        "rocdl.asyncmark stages = future_stage",
        "rocdl.wait.asyncmark 0, tensor",
        "rocdl.wait.asyncmark 0 {stages = 1 : i32}",
        '"rocdl.asyncmark"() <{stage_mask = 1 : i32}> : () -> ()',
        '"rocdl.asyncmark"() <{stages = #rocdl.other<tensor>}> : () -> ()',
        'llvm.call_intrinsic "llvm.amdgcn.asyncmark"(%k64) : (i32) -> ()',
    ],
)
def test_unrecognised_stages_give_unknown(op):
    assert collect_verdicts(build_op_kernel(f"{STORE}\n{op}", chip="gfx1250")) == ["unknown"]
