"""Facts that hold only in one region, thread or target must not be applied to the whole launch."""

import pytest
from kernels import STORE, build_mlir_kernel, verify_single_kernel

import barcheck


@pytest.mark.parametrize("query", ["gpu.block_id x", "gpu.grid_dim x"])
def test_upper_bound_under_a_branch_does_not_hide_the_other_arm(query):
    body = f"""%value = {query}
    %is_small = arith.cmpi ult, %value, %c4 : index
    scf.if %is_small {{
      %bounded = {query} upper_bound 4
      %index = arith.addi %bounded, %t : index
      {STORE.format("%index")}
    }} else {{
      %is_large = arith.cmpi ugt, %value, %c4 : index
      scf.if %is_large {{
        {STORE.format("%c0")}
      }}
    }}"""
    assert verify_single_kernel(build_mlir_kernel(body)).verdict == "race"


def test_loads_of_a_per_thread_global_allocation_do_not_agree():
    body = """%own = memref.alloc() : memref<4xi32, 1>
    memref.store %v, %own[%c0] : memref<4xi32, 1>
    gpu.barrier
    %copy = memref.load %own[%c0] : memref<4xi32, 1>
    memref.store %copy, %lds[%c0] : memref<512xi32, 3>"""
    assert verify_single_kernel(build_mlir_kernel(body)).verdict in ("race", "unknown")


def test_matrix_store_with_overlapping_rows_is_unknown():
    matrix = '!gpu.mma_matrix<16x16xi32, "COp">'
    body = f"""%a = gpu.subgroup_mma_load_matrix %in[%c0] {{leadDimension = 16 : index}} : memref<?xi32> -> {matrix}
    gpu.subgroup_mma_store_matrix %a, %lds[%c0] {{leadDimension = 8 : index}} : {matrix}, memref<512xi32, 3>"""
    assert verify_single_kernel(build_mlir_kernel(body, "gfx1100", 32)).verdict == "unknown"


def test_second_target_with_the_default_chip_needs_a_choice():
    text = build_mlir_kernel("", "gfx1100").replace(">] {", ">, #rocdl.target] {")
    assert "gfx900" in barcheck.verify(text).errors[0].message


def test_launch_size_comes_from_its_own_region():
    kernel = build_mlir_kernel("").replace(" attributes {known_block_size = array<i32: 128, 1, 1>}", "")
    launch = "gpu.launch_func @m::@k blocks in (%one, %one, %one) threads in (%size, %one, %one)"
    text = f"""module attributes {{gpu.container_module}} {{
    {kernel}
    func.func @host(%condition: i1) {{
      %one = arith.constant 1 : index
      scf.if %condition {{
        %size = arith.constant 64 : index
      }} else {{
        %size = arith.constant 128 : index
        {launch}
      }}
      return
    }}
    }}"""
    assert verify_single_kernel(text).launch.workgroup_size == (128, 1, 1)


def test_upper_bound_after_an_assertion_does_not_hide_an_earlier_access():
    body = f"""%id = gpu.block_id x
    %index = arith.addi %id, %t : index
    {STORE.format("%index")}
    %is_small = arith.cmpi ult, %id, %c4 : index
    cf.assert %is_small, "too many workgroups"
    gpu.barrier
    %bounded = gpu.block_id x upper_bound 4
    %x = memref.load %lds[%bounded] : memref<512xi32, 3>"""
    assert verify_single_kernel(build_mlir_kernel(body)).verdict == "bounds"


def test_range_of_a_workgroup_id_is_a_listed_assumption():
    body = """%id = rocdl.workgroup.id.x range <i32, 0, 4> : i32
    %index = arith.index_cast %id : i32 to index
    %x = memref.load %lds[%index] : memref<512xi32, 3>"""
    result = verify_single_kernel(build_mlir_kernel(body))
    assert (result.verdict, result.assumption_kinds) == ("safe", ("ir",))


@pytest.mark.parametrize("memref", ["memref<1xi32>", "memref<1xi32, 1>"])
def test_barrier_after_a_store_to_a_heap_allocation_is_kept(memref):
    body = f"""gpu.barrier
    %own = memref.alloc() : {memref}
    %address = arith.index_cast %n : index to i64
    %pointer = llvm.inttoptr %address : i64 to !llvm.ptr<1>
    memref.store %v, %own[%c0] : {memref}
    gpu.barrier
    %x = llvm.load %pointer : !llvm.ptr<1> -> i32"""
    text = build_mlir_kernel(body).replace("memref.store %v, %out[%t] : memref<?xi32>", "")
    output = barcheck.transform(text, emit="mlir").text
    assert "gpu.barrier" in output.partition("memref.store %v, %own")[2]


def test_address_of_a_heap_allocation_differs_between_threads():
    body = """%own = memref.alloc() : memref<4xi32, 1>
    %address = memref.extract_aligned_pointer_as_index %own : memref<4xi32, 1> -> index
    %word = arith.index_cast %address : index to i32
    memref.store %word, %lds[%c0] : memref<512xi32, 3>"""
    assert verify_single_kernel(build_mlir_kernel(body)).verdict in ("race", "unknown")


def test_comparison_with_a_heap_pointer_is_not_uniform():
    descriptor = "!llvm.struct<(ptr<1>, ptr<1>, i64, array<1 x i64>, array<1 x i64>)>"
    body = f"""%own = memref.alloc() : memref<1xi32, 1>
    %descriptor = builtin.unrealized_conversion_cast %own : memref<1xi32, 1> to {descriptor}
    %pointer = llvm.extractvalue %descriptor[1] : {descriptor}
    %address = arith.index_cast %n : index to i64
    %limit = llvm.inttoptr %address : i64 to !llvm.ptr<1>
    %is_below = llvm.icmp "ult" %pointer, %limit : !llvm.ptr<1>
    scf.if %is_below {{ gpu.barrier }}"""
    assert verify_single_kernel(build_mlir_kernel(body)).verdict in ("barrier", "unknown")
