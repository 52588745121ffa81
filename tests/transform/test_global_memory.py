"""Barriers that global memory orderings require, and the conditions under which two global loads are equal."""

import pytest
from kernels import LOAD, STORE, build_mlir_kernel, verify_single_kernel

from barcheck import Result, Settings, Verdict, compare, transform, verify

BARE = "rocdl.s.barrier"
READ, WRITE = "%y = memref.load %out[%peer] : memref<?xi32>", "memref.store %v, %in[%peer] : memref<?xi32>"
OTHER_STORE = "memref.store %v, %out[%n] : memref<?xi32>"
ASYNC_COPY = "amdgpu.gather_to_lds async %in[%t], %lds[%base] : i32, memref<?xi32>, memref<512xi32, 3>"
LANE_COPY = "amdgpu.global_load_async_to_lds %in[%t], %lds[%t] : i32, memref<?xi32>, memref<512xi32, 3>"
BASE = "%base = arith.andi %t, %c64 : index"


def format_store_wait(count):
    return f"amdgpu.memory_counter_wait store({count})"


def format_inline_assembly(instruction):
    return f'llvm.inline_asm has_side_effects "{instruction}", "" : () -> ()'


# Each case ends with the wait that completes an access, although an earlier wait and barrier also follow it.
LATE_WAITS = {
    "a smaller count": ("gfx942", [OTHER_STORE, format_store_wait(2), BARE, format_store_wait(1)], READ),
    "the same count later": ("gfx942", [format_store_wait(1), BARE, OTHER_STORE, format_store_wait(1)], READ),
    "gfx12's counter": ("gfx1201", [OTHER_STORE, "rocdl.s.wait.storecnt 2", BARE, "rocdl.s.wait.storecnt 1"], READ),
    "gfx12's clause": ("gfx1201", [OTHER_STORE, format_store_wait(2), BARE, format_store_wait(1)], READ),
    "assembly": (
        "gfx1201",
        [format_inline_assembly("s_wait_loadcnt 0x0"), BARE, format_inline_assembly("s_wait_storecnt 0x0")],
        READ,
    ),
    "gfx11's stores": (
        "gfx1100",
        [format_store_wait(0), BARE, format_inline_assembly("s_waitcnt_vscnt null, 0x0")],
        READ,
    ),
    "an async copy": ("gfx950", [BASE, ASYNC_COPY, "gpu.barrier", "amdgpu.memory_counter_wait load(0)"], WRITE),
    "a mark": ("gfx950", [BASE, ASYNC_COPY, "rocdl.asyncmark", "gpu.barrier", "rocdl.wait.asyncmark 0"], WRITE),
    "gfx1250's copy": ("gfx1250", [LANE_COPY, "gpu.barrier", "rocdl.s.wait.asynccnt 0"], WRITE),
}


def rewrite_text(text, **settings):
    result = transform(text, Settings(**settings), rewrites=["drop", "weaken"], emit="mlir")
    assert result.text is not None, result.report
    return result.text


@pytest.mark.parametrize("case", LATE_WAITS)
def test_barrier_after_completing_wait_is_kept(case):
    chip, start, access = LATE_WAITS[case]
    before, after = (build_mlir_kernel("\n".join([*start, *end]), chip) for end in ([BARE, access], [access]))
    assert BARE in rewrite_text(before).rpartition(start[-1])[2]
    assert compare(before, after).kernels[0].result in (Result.LOST, Result.UNKNOWN)


@pytest.mark.parametrize("case", LATE_WAITS)
def test_barrier_after_completing_wait_is_dropped_without_later_access(case):
    chip, start, _ = LATE_WAITS[case]
    assert BARE not in rewrite_text(build_mlir_kernel("\n".join([*start, BARE]), chip)).rpartition(start[-1])[2]


@pytest.mark.parametrize(("count", "is_kept"), [(0, True), (1, True), (2, True), (3, False)])
def test_wait_count_increase_loses_ordering(count, is_kept):
    before, after = (
        build_mlir_kernel("\n".join([OTHER_STORE, format_store_wait(max_outstanding), BARE, READ]))
        for max_outstanding in (2, count)
    )
    assert (compare(before, after).kernels[0].result is Result.KEPT) == is_kept


def test_wait_completes_accesses_of_previous_iteration():
    def build_loop(barrier):
        body = [
            format_store_wait(2),
            BARE,
            format_store_wait(1),
            barrier,
            READ,
            "gpu.barrier",
            OTHER_STORE,
            WRITE,
            WRITE,
        ]
        text = build_mlir_kernel("\n".join(["scf.for %i = %c0 to %n step %c1 {", *body, "}"]))
        return text.replace("memref.store %v, %out[%t] : memref<?xi32>", "")

    assert compare(build_loop(BARE), build_loop("")).kernels[0].result is Result.UNKNOWN


@pytest.mark.parametrize(("memory", "space"), [("%in : memref<?xi32>", 1), ("%lds : memref<512xi32, 3>", 3)])
@pytest.mark.parametrize(("ordering", "is_kept"), [("release", True), ("acq_rel", True), ("monotonic", False)])
def test_barrier_after_ordering_atomic_is_kept(memory, space, ordering, is_kept):
    body = f"""%address = memref.extract_aligned_pointer_as_index {memory} -> index
    %number = arith.index_cast %address : index to i64
    %p = llvm.inttoptr %number : i64 to !llvm.ptr<{space}>
    %old = llvm.atomicrmw add %p, %v syncscope("workgroup") {ordering} : !llvm.ptr<{space}>, i32
    amdgpu.lds_barrier
    {READ}"""
    # An atomic in global memory is a flag, whatever its ordering.
    assert ("amdgpu.lds_barrier" in rewrite_text(build_mlir_kernel(body))) == (is_kept or space == 1)


def build_exchange(load):
    """Returns a kernel that races unless both waves load the same value."""
    body = f"""{load}
    %shift = arith.index_cast %l : i32 to index
    %low = arith.andi %shift, %c64 : index
    %at = arith.xori %t, %low : index
    {STORE.format("%t")}
    amdgpu.lds_barrier
    {LOAD.format("x", "%at")}
    amdgpu.lds_barrier
    %own = arith.index_cast %t : index to i32
    memref.store %own, %lds[%at] : memref<512xi32, 3>"""
    return build_mlir_kernel(body).replace("memref.store %v, %out[%t] : memref<?xi32>", "")


@pytest.mark.parametrize(("start", "is_safe"), [("%n", True), ("%wave", False)])
def test_buffer_resources_with_different_bases_load_different_values(start, is_safe):
    view, fat = "memref<1xi32, strided<[1], offset: ?>>", "memref<1xi32, #amdgpu.address_space<fat_raw_buffer>>"
    load = f"""%wave = arith.divui %t, %c64 : index
    %row = memref.subview %in[{start}] [1] [1] : memref<?xi32> to {view}
    %fat = amdgpu.fat_raw_buffer_cast %row resetOffset : {view} to {fat}
    %l = memref.load %fat[%c0] : {fat}"""
    assert (verify_single_kernel(build_exchange(load)).verdict is Verdict.SAFE) == is_safe


@pytest.mark.parametrize(("start", "is_safe"), [("%n", True), ("%wave", False)])
def test_pointer_buffer_resources_with_different_bases_load_different_values(start, is_safe):
    load = f"""%wave = arith.divui %t, %c64 : index
    %row = arith.index_cast {start} : index to i64
    %p = llvm.getelementptr %table[%row] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i32
    %stride = arith.constant 0 : i16
    %size = arith.constant 4 : i64
    %flags = arith.constant 159744 : i32
    %fat = rocdl.make.buffer.rsrc %p, %stride, %size, %flags : !llvm.ptr<1> to !llvm.ptr<7>
    %l = llvm.load %fat : !llvm.ptr<7> -> i32"""
    text = build_exchange(load).replace("%m: index", "%table: !llvm.ptr<1>")
    assert (verify_single_kernel(text).verdict is Verdict.SAFE) == is_safe


@pytest.mark.parametrize(("start", "is_safe"), [("%n", True), ("%wave", False)])
def test_subspans_with_different_offsets_load_different_values(start, is_safe):
    load = f"""%wave = arith.andi %t, %c64 : index
    {format_binding("table", 0, start, "flags(ReadOnly)")}
    %l = memref.load %table[%c0] : memref<64xi32>"""
    assert (verify_single_kernel(build_exchange(load)).verdict is Verdict.SAFE) == is_safe


def format_binding(name, binding_index, offset="%c0", flags=""):
    attributes = f"layout(#layout) binding({binding_index}) alignment(64) offset({offset}) {flags}"
    return f"%{name} = hal.interface.binding.subspan {attributes} : memref<64xi32>"


@pytest.mark.parametrize(("written", "is_safe"), [(1, True), (0, False)])
def test_store_to_same_binding_makes_loads_non_uniform(written, is_safe):
    load = f"""{format_binding("table", 0)}
    {format_binding("result", written)}
    memref.store %v, %result[%c0] : memref<64xi32>
    %l = memref.load %table[%c0] : memref<64xi32>"""
    assert (verify_single_kernel(build_exchange(load)).verdict is Verdict.SAFE) == is_safe
    assert (verify_single_kernel(build_exchange(load), assume=["noalias"]).verdict is Verdict.SAFE) == is_safe


def test_noalias_assumption_is_recorded_in_output():
    text = build_mlir_kernel("gpu.barrier\n%y = memref.load %in[%peer] : memref<?xi32>")
    assert rewrite_text(text) == text
    output = rewrite_text(text, assume=["noalias"])
    assert "gpu.barrier" not in output
    assert "assuming: noalias" in output


def test_lds_size_assumption_is_recorded_in_output():
    dynamic = "memref<?xi8, #gpu.address_space<workgroup>>"
    body = f"""%all = gpu.dynamic_shared_memory : {dynamic}
    %size = memref.dim %all, %c0 : {dynamic}
    %at = arith.remui %t, %size : index
    %x = memref.load %all[%at] : {dynamic}
    amdgpu.lds_barrier
    %byte = arith.constant 1 : i8
    memref.store %byte, %all[%at] : {dynamic}"""
    output = rewrite_text(build_mlir_kernel(body), lds_size=128)
    assert "lds_barrier" not in output
    assert "assuming: 128 bytes of dynamic LDS" in output
    assert "assuming" not in rewrite_text(build_mlir_kernel("amdgpu.lds_barrier"))


def test_negative_lds_size_is_rejected():
    assert verify(build_mlir_kernel(""), Settings(lds_size=-1)).exit_code == 2


@pytest.mark.parametrize(("start", "is_safe"), [("%n", True), ("%i", False)])
def test_buffer_resource_base_may_vary_between_iterations(start, is_safe):
    view, fat = "memref<1xi32, strided<[1], offset: ?>>", "memref<1xi32, #amdgpu.address_space<fat_raw_buffer>>"
    body = f"""scf.for %i = %c0 to %m step %c1 {{
    %row = memref.subview %in[{start}] [1] [1] : memref<?xi32> to {view}
    %fat = amdgpu.fat_raw_buffer_cast %row resetOffset : {view} to {fat}
    %l = memref.load %fat[%c0] : {fat}
    %shift = arith.index_cast %l : i32 to index
    %low = arith.andi %shift, %c64 : index
    %at = arith.xori %t, %low : index
    {STORE.format("%at")}
    }}"""
    text = build_mlir_kernel(body).replace("memref.store %v, %out[%t] : memref<?xi32>", "")
    assert (verify_single_kernel(text).verdict is Verdict.SAFE) == is_safe


@pytest.mark.parametrize(("barrier", "is_safe"), [("amdgpu.lds_barrier", True), ("gpu.barrier", False)])
def test_plain_loads_are_separated_only_by_global_barrier(barrier, is_safe):
    body = f"""%first = memref.load %in[%c0] : memref<?xi32>
    {barrier}
    %second = memref.load %in[%c0] : memref<?xi32>
    %differs = arith.cmpi ne, %first, %second : i32
    scf.if %differs {{
      memref.store %v, %lds[%t] : !lds
      %x = memref.load %lds[%peer] : !lds
    }}
    gpu.barrier
    memref.store %v, %out[%t] : memref<?xi32>"""
    assert (verify_single_kernel(build_mlir_kernel(body)).verdict is Verdict.SAFE) == is_safe
