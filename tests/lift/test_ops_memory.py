"""The LDS elements that each op accesses: a write by another wave races with those elements only."""

import re

import pytest
from op_kernels import (
    FORMS,
    build_op_kernel,
    build_value_check_kernel,
    collect_verdicts,
    convert_with_mlir_opt,
    needs_mlir_opt,
)

GRID = "memref<16x16xi32, LDS>"
AS_GRID = f"%w = memref.expand_shape %m [[0, 1]] output_shape [16, 16] : BUF into {GRID}\n"
DATA = (
    "%v = arith.constant dense<1> : vector<4xi32>\n"
    "%mask = arith.constant dense<[true, false, true, false]> : vector<4xi1>\n"
)
MASKED = "BUF, vector<4xi1>, vector<4xi32>"
OFFSETS = "%d = arith.constant dense<[9, 1, -2, 3]> : vector<4xi32>\n"
POINTER = """%i = memref.extract_aligned_pointer_as_index %m : BUF -> index
%j = arith.index_cast %i : index to i32
%q = llvm.inttoptr %j : i32 to !llvm.ptr<3>
"""


def format_strided_type(shape, strides, offset):
    return f"memref<{shape}xi32, strided<{strides}, offset: {offset}>, LDS>"


ROW, TRANSPOSED = format_strided_type(4, [32], "?"), format_strided_type("16x16", [1, 16], 0)

# By name: the ops, an element of `%m` that they access, and one that they do not.
ACCESSES = {
    "subview": (
        f"{AS_GRID}%s = memref.subview %w[%c1, 3] [4, 1] [2, 1] : {GRID} to {ROW}\n%x = memref.load %s[%c2] : {ROW}",
        83,
        51,
    ),
    "transpose": (
        (
            f"{AS_GRID}%s = memref.transpose %w (i, j) -> (j, i) : {GRID} to {TRANSPOSED}\n"
            f"%x = memref.load %s[%c1, %c2] : {TRANSPOSED}"
        ),
        33,
        18,
    ),
    "collapse": (
        f"{AS_GRID}%s = memref.collapse_shape %w [[0, 1]] : {GRID} into BUF\n%x = memref.load %s[%c7] : BUF",
        7,
        8,
    ),
    "reinterpret": (
        f"%s = memref.reinterpret_cast %m to offset: [%c3], sizes: [4], strides: [32] : BUF to {ROW}\n"
        f"%x = memref.atomic_rmw addi %k1, %s[%c1] : (i32, {ROW}) -> i32",
        35,
        32,
    ),
    "generic atomic": (
        "%x = memref.generic_atomic_rmw %m[%c3] : BUF { ^bb0(%old: i32): memref.atomic_yield %old : i32 }",
        3,
        4,
    ),
    "affine": ("%x = affine.load %m[symbol(%c3) * 2 + %c1] : BUF", 7, 6),
    "affine vector": ("%x = affine.vector_load %m[%c3 + 1] : BUF, vector<2xi32>", 5, 6),
    "affine nest": (
        "affine.parallel (%i, %j) = (0, 1) to (20, 3) step (10, 1) { affine.store %k1, %m[%i + %j] : BUF }",
        12,
        13,
    ),
    "parallel": ("scf.parallel (%i) = (%c1) to (%c7) step (%c2) { memref.store %k1, %m[%i] : BUF }", 5, 7),
    "forall": ("scf.forall (%i) in (%c3) { memref.store %k1, %m[%i] : BUF }", 2, 3),
    "vector": (f"{DATA}vector.store %v, %m[%c3] : BUF, vector<4xi32>", 6, 7),
    "masked load": (f"{DATA}%x = vector.maskedload %m[%c3], %mask, %v : {MASKED} into vector<4xi32>", 5, 4),
    "masked store": (f"{DATA}vector.maskedstore %m[%c3], %mask, %v : {MASKED}", 5, 6),
    "compress": (f"{DATA}vector.compressstore %m[%c3], %mask, %v : {MASKED}", 4, 5),
    "expand": (f"{DATA}%x = vector.expandload %m[%c3], %mask, %v : {MASKED} into vector<4xi32>", 4, 5),
    "scatter": (
        f"{DATA}{OFFSETS}vector.scatter %m[%c3] [%d], %mask, %v : BUF, vector<4xi32>, vector<4xi1>, vector<4xi32>",
        1,
        4,
    ),
    "gather": (
        f"{DATA}{OFFSETS}%x = vector.gather %m[%c3] [%d], %mask, %v"
        " : BUF, vector<4xi32>, vector<4xi1>, vector<4xi32> into vector<4xi32>",
        12,
        6,
    ),
    "transfer past a row": (
        f"{AS_GRID}%e = arith.constant 14 : index\n%x = vector.transfer_read %w[%c0, %e], %k0 : {GRID}, vector<4xi32>",
        15,
        16,
    ),
    "transfer down a column": (
        f"{AS_GRID}{DATA}vector.transfer_write %v, %w[%c1, %c2], %mask"
        f" {{permutation_map = affine_map<(i, j) -> (i)>}} : vector<4xi32>, {GRID}",
        50,
        34,
    ),
    "tensor in an attribute": (
        f"{DATA}vector.transfer_write %v, %m[%c3] {{note = dense<1> : tensor<1xi8>}} : vector<4xi32>, BUF",
        6,
        7,
    ),
    "copy": (
        f"%s = memref.subview %m[%c3] [4] [32] : BUF to {ROW}\n%own = memref.alloca() : memref<4xi32>\n"
        f"memref.copy %own, %s : memref<4xi32> to {ROW}",
        99,
        4,
    ),
    "struct field": (
        f"{POINTER}%f = llvm.getelementptr inbounds %q[%k1, 1, 1]"
        " : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, !llvm.struct<(i8, array<2 x i64>)>\n"
        "%x = llvm.load %f : !llvm.ptr<3> -> i32",
        10,
        11,
    ),
    "flat pointer": (
        f"{POINTER}%f = llvm.addrspacecast %q : !llvm.ptr<3> to !llvm.ptr\nllvm.store %k1, %f : i32, !llvm.ptr",
        0,
        1,
    ),
    "memcpy": (
        f'{POINTER}"llvm.intr.memcpy"(%q, %p, %k7) <{{isVolatile = false}}> : (!llvm.ptr<3>, !llvm.ptr<1>, i32) -> ()',
        1,
        2,
    ),
    "cmpxchg": (f"{POINTER}%x = llvm.cmpxchg %q, %k0, %k1 acq_rel monotonic : !llvm.ptr<3>, i32", 0, 1),
    "descriptor": (
        "%s = builtin.unrealized_conversion_cast %m : BUF to"
        " !llvm.struct<(ptr<3>, ptr<3>, i64, array<1 x i64>, array<1 x i64>)>\n"
        "%q = llvm.extractvalue %s[1] : !llvm.struct<(ptr<3>, ptr<3>, i64, array<1 x i64>, array<1 x i64>)>\n"
        "%x = llvm.load %q : !llvm.ptr<3> -> i64",
        1,
        2,
    ),
    "copy into LDS": ("amdgpu.gather_to_lds %g[%t], %m[%c4] : i32, memref<256xi32>, BUF", 4, 5),
}
# Lowering drops the loads whose result is unused, and turns these into calls that are not modelled.
NOT_LOWERED = (
    "copy",
    "compress",
    *(name for name, (ops, *_) in ACCESSES.items() if re.search("%x = (?!.*(atomic|cmpx))", ops)),
)
# The data that these store is not modelled, so only a read shows the race.
WITHOUT_DATA = ("copy", "memcpy")


def build_concurrent_access_kernel(name, element):
    """Thread 0 runs the ops of `name` while thread 64 writes or reads `element`."""
    read = "%y = memref.load %m[%element] : BUF memref.store %y, %g[%t] : memref<256xi32>"
    other = read if name in WITHOUT_DATA else "memref.store %k7, %m[%element] : BUF"
    return build_op_kernel(
        f"""%first = arith.cmpi eq, %t, %c0 : index
  scf.if %first {{
{ACCESSES[name][0]}
  }}
  %other = arith.cmpi eq, %t, %c64 : index
  %element = arith.constant {element} : index
  scf.if %other {{ {other} }}"""
    )


@pytest.mark.parametrize("name", ACCESSES)
def test_op_accesses_only_its_elements(name):
    assert [collect_verdicts(build_concurrent_access_kernel(name, element)) for element in ACCESSES[name][1:]] == [
        ["race"],
        ["safe"],
    ]


@needs_mlir_opt
@pytest.mark.parametrize("form", FORMS)
def test_converted_op_accesses_same_elements(form):
    names = [name for name in ACCESSES if "rocdl" not in form or name not in NOT_LOWERED]
    cases = [(name, element) for name in names for element in ACCESSES[name][1:]]
    texts = convert_with_mlir_opt([build_concurrent_access_kernel(*case) for case in cases], form)
    expected = {case: ["race" if case[1] == ACCESSES[case[0]][1] else "safe"] for case in cases}
    assert dict(zip(cases, map(collect_verdicts, texts), strict=True)) == expected


def test_private_memory_through_flat_pointer_is_not_shared():
    body = """%own = llvm.alloca %k1 x i32 : (i32) -> !llvm.ptr<5>
    %flat = llvm.addrspacecast %own : !llvm.ptr<5> to !llvm.ptr
    llvm.store %ti, %flat : i32, !llvm.ptr
    %back = llvm.load %flat : !llvm.ptr -> i32
    %few = arith.cmpi ult, %back, %k7 : i32
    scf.if %few { gpu.barrier }"""
    assert collect_verdicts(build_op_kernel(body)) == ["unknown"]


@pytest.mark.parametrize(
    ("table", "load"),
    [
        (
            "memref.global constant @table : memref<1xi32> = dense<3>",
            "%a = memref.get_global @table : memref<1xi32>\n%r = memref.load %a[%c0] : memref<1xi32>",
        ),
        (
            "llvm.mlir.global internal constant @table(3 : i32) {addr_space = 4 : i32} : i32",
            "%a = llvm.mlir.addressof @table : !llvm.ptr<4>\n%r = llvm.load %a : !llvm.ptr<4> -> i32",
        ),
    ],
)
def test_constant_global_load_gives_no_counterexample(table, load):
    assert collect_verdicts(build_value_check_kernel(load, "i32", 3, module_text=table)) == ["unknown"]


def test_workgroup_buffer_without_address_space_is_unknown():
    text = build_op_kernel("memref.store %ti, %m[%c0] : BUF").replace(", #gpu.address_space<workgroup>", "")
    assert collect_verdicts(text) == ["unknown"]


def test_unrealized_cast_from_lds_is_unknown():
    body = (
        "%f = builtin.unrealized_conversion_cast %m : BUF to memref<256xi32>\n"
        "memref.store %ti, %f[%c0] : memref<256xi32>"
    )
    assert collect_verdicts(build_op_kernel(body)) == ["unknown"]


@pytest.mark.parametrize(
    "ops",
    [
        "%b = math.isnan %f : f32\n%r = arith.select %b, %k1, %k2 : i32",
        (
            "%z = complex.create %f, %f : complex<f32>\n%b = complex.re %z : complex<f32>\n"
            "%r = arith.bitcast %b : f32 to i32"
        ),
        "%z = arith.constant dense<1> : tensor<2xi32>\n%r = tensor.extract %z[%c0] : tensor<2xi32>",
        "%z, %b = gpu.rotate %ti, 1, 64 : i32\n%r = arith.select %b, %z, %k2 : i32",
    ],
)
def test_omitted_result_type_is_inferred(ops):
    assert collect_verdicts(build_value_check_kernel(f"%f = arith.sitofp %ti : i32 to f32\n{ops}", "i32", 2)) == [
        "unknown"
    ]


def test_complex_buffer_is_bounds_checked():
    body = "%z = memref.alloc() : memref<127xcomplex<f32>, 3>\n%x = memref.load %z[%t] : memref<127xcomplex<f32>, 3>"
    assert collect_verdicts(build_op_kernel(body)) == ["bounds"]
    assert collect_verdicts(build_op_kernel(body.replace("127", "128"))) == ["safe"]


@pytest.mark.parametrize(("step", "expected"), [("%k4", "safe"), ("%k0", "race")])
def test_selected_lds_address_converts_to_pointer(step, expected):
    body = f"""%a = memref.extract_aligned_pointer_as_index %m : BUF -> index
%b = memref.extract_aligned_pointer_as_index %flag : BUF -> index
%ai = arith.index_cast %a : index to i32
%bi = arith.index_cast %b : index to i32
%is_zero = arith.cmpi eq, %n, %c0 : index
%base = arith.select %is_zero, %ai, %bi : i32
%offset = arith.muli %ti, {step} : i32
%address = arith.addi %base, %offset : i32
%pointer = llvm.inttoptr %address : i32 to !llvm.ptr<3>
llvm.store %ti, %pointer : i32, !llvm.ptr<3>"""
    assert collect_verdicts(build_op_kernel(body)) == [expected]
