"""Each op's result selects an LDS index, so that only the expected value is safe."""

import pytest
from op_kernels import FORMS, build_value_check_kernel, collect_verdicts, convert_with_mlir_opt, needs_mlir_opt

MINUS_7 = "%a = arith.constant -7 : i32\n"
ROW = "%v = arith.constant dense<[1, 2, 3, 4]> : vector<4xi32>\n"
GRID = "%v = arith.constant dense<[[1, 2, 3], [4, 5, 6]]> : vector<2x3xi32>\n"
SUM = "iter_args(%s = %c1) -> (index) { %u = arith.addi %s, %i : index"
HELPERS = """func.func private @pick(%a: index, %b: index) -> (index, index) {
  %less = arith.cmpi ult, %a, %b : index
  cf.cond_br %less, ^low, ^high
^low: return %a, %b : index, index
^high: func.return %b, %a : index, index
}
llvm.func @__ockl_get_local_size(i32) -> i64
llvm.func @__ockl_printf_begin(i64) -> i64"""

# By name: the ops, then the type and value of `%r`.
VALUES = {
    **{
        op: (f"{MINUS_7}%r = {op} %a, %k2 : i32", "i32", value)
        for op, value in {
            "arith.divsi": -3,
            "arith.divui": 2**31 - 4,
            "arith.remsi": -1,
            "arith.floordivsi": -4,
            "arith.ceildivsi": -3,
            "arith.ceildivui": 2**31 - 3,
            "arith.shrsi": -2,
            "arith.shrui": 2**30 - 2,
            "arith.minui": 2,
            "arith.minsi": -7,
            "llvm.xor": -5,
            "llvm.shl": -28,
        }.items()
    },
    "extended product": (f"{MINUS_7}%l, %r = arith.mulsi_extended %a, %k2 : i32", "i32", -1),
    "carry": (f"{MINUS_7}%s:2 = arith.addui_extended %a, %k7 : i32, i1\n%r = arith.extui %s#1 : i1 to i32", "i32", 1),
    "unsigned cast": (f"{MINUS_7}%r = arith.index_castui %a : i32 to index", "index", 2**32 - 7),
    "index": (
        "%a = index.constant -7\n%b = index.cmp slt(%a, %c1)\n%r = arith.select %b, %a, %c1 : index",
        "index",
        -7,
    ),
    "leading zeros": ("%r = math.ctlz %k7 : i32", "i32", 29),
    "reversed bits": ("%r = llvm.intr.bitreverse(%k7) : (i32) -> i32", "i32", 0xE0000000),
    "reversed bytes": ("%r = llvm.intr.bswap(%k64) : (i32) -> i32", "i32", 0x40000000),
    "trailing zeros": ("%r = math.cttz %k64 : i32", "i32", 6),
    "funnel shift": (f"{MINUS_7}%r = llvm.intr.fshl(%k1, %a, %k2) : (i32, i32, i32) -> i32", "i32", 7),
    "names like keywords": ("%a.exact = arith.constant 7 : i32\n%r = arith.divui %a.exact, %k2 : i32", "i32", 3),
    "map": ("%r = affine.apply affine_map<(i)[s] -> (-i floordiv 2 + s mod 3 * 10)>(%c7)[%c4]", "index", 6),
    "min": ("%r = affine.min affine_map<(i) -> (i ceildiv 2, 5)>(%c7)", "index", 4),
    "delinearize": ("%q, %r, %s = affine.delinearize_index %c7 into (%c2, 3) : index, index, index", "index", 0),
    "linearize": ("%r = affine.linearize_index disjoint [%c1, %c2] by (2, %c7) : index", "index", 9),
    "set": (
        "%r = affine.if affine_set<(i, j) : (i >= j, j - 2 == 0)>(%c3, %c2) -> index { affine.yield %c1 : index }"
        " else { affine.yield %c2 : index }",
        "index",
        1,
    ),
    "loop": (f"%r = scf.for %i = %c1 to %c7 step %c2 {SUM} scf.yield %u : index }}", "index", 10),
    "loop that never runs": (f"%r = scf.for %i = %c7 to %c1 step %c2 {SUM} scf.yield %u : index }}", "index", 1),
    "affine loop": (
        "%to = arith.constant 1 : index\n"
        f"%r = affine.for %i = %to to min affine_map<()[s] -> (s, 9)>()[%c7] step 2 {SUM}"
        " affine.yield %u : index }",
        "index",
        10,
    ),
    "while": (
        "%r = scf.while (%a = %c1) : (index) -> index { %go = arith.cmpi ult, %a, %c7 : index\n"
        " scf.condition(%go) %a : index } do { ^bb0(%b: index): %d = arith.muli %b, %c2 : index scf.yield %d : index }",
        "index",
        8,
    ),
    "index switch": (
        "%r = scf.index_switch %c2 -> index case 1 { scf.yield %c1 : index } case 2 { scf.yield %c7 : index }"
        " default { scf.yield %c3 : index }",
        "index",
        7,
    ),
    "switch": (
        f"{MINUS_7}cf.switch %a : i32, [default: ^end(%c1 : index), 2: ^end(%c2 : index), -7: ^end(%c3 : index)]\n"
        "^end(%r: index):",
        "index",
        3,
    ),
    "switch on the least number": (
        "%a = arith.constant -2147483648 : i32\n"
        "llvm.switch %a : i32, ^end(%k1 : i32) [-2147483648: ^end(%k3 : i32)]\n^end(%r: i32):",
        "i32",
        3,
    ),
    "scope": ("%r = memref.alloca_scope -> i32 { memref.alloca_scope.return %k3 : i32 }", "i32", 3),
    "call": ("%q, %r = func.call @pick(%c7, %c2) : (index, index) -> (index, index)", "index", 7),
    "block size": ("%r = gpu.block_dim x", "index", 128),
    "lane": (
        "%l = gpu.lane_id\n%w = arith.andi %t, %c64 : index\n%r = arith.addi %l, %w : index",
        "index",
        "%t",
    ),
    "shuffle": (
        "%s, %ok = gpu.shuffle xor %ti, %k1, %k64 : i32\n%r = arith.xori %s, %k1 : i32",
        "i32",
        "%ti",
    ),
    "first lane": (
        "%f = rocdl.readfirstlane %ti : i32\n%l = arith.remui %ti, %k64 : i32\n%r = arith.addi %f, %l : i32",
        "i32",
        "%ti",
    ),
    "device library": (
        "%r = llvm.call @__ockl_get_local_size(%k0) : (i32) -> i64\n"
        "%s = llvm.call @__ockl_printf_begin(%r) : (i64) -> i64",
        "i64",
        128,
    ),
    "constant rows": (
        "%a = llvm.mlir.constant(dense<[[1, 2], [3, 4]]> : vector<2x2xi32>) : !llvm.array<2 x vector<2xi32>>\n"
        "%v = llvm.extractvalue %a[1] : !llvm.array<2 x vector<2xi32>>\n"
        "%r = llvm.extractelement %v[%k0 : i32] : vector<2xi32>",
        "i32",
        3,
    ),
    "dim": ("%r = memref.dim %m, %c0 : BUF", "index", 256),
    "extract": (f"{GRID}%r = vector.extract %v[1, %c2] : i32 from vector<2x3xi32>", "i32", 6),
    "insert": (
        f"{GRID}%w = vector.insert %k7, %v[1, 0] : i32 into vector<2x3xi32>\n"
        "%r = vector.extract %w[1, 0] : i32 from vector<2x3xi32>",
        "i32",
        7,
    ),
    "no dimensions": (
        "%v = vector.broadcast %k1 : i32 to vector<i32>\n%w = vector.insert %k7, %v[] : i32 into vector<i32>\n"
        "%r = vector.extract %w[] : i32 from vector<i32>",
        "i32",
        7,
    ),
    "transpose": (
        f"{GRID}%w = vector.transpose %v, [1, 0] : vector<2x3xi32> to vector<3x2xi32>\n"
        "%f = vector.shape_cast %w : vector<3x2xi32> to vector<6xi32>\n"
        "%r = vector.extract %f[1] : i32 from vector<6xi32>",
        "i32",
        4,
    ),
    "slices": (
        f"{ROW}%w = vector.extract_strided_slice %v {{offsets = [2], sizes = [2], strides = [1]}}"
        " : vector<4xi32> to vector<2xi32>\n"
        "%x = vector.insert_strided_slice %w, %v {offsets = [0], strides = [1]} : vector<2xi32> into vector<4xi32>\n"
        "%r = vector.reduction <add>, %x : vector<4xi32> into i32",
        "i32",
        14,
    ),
    "vector shuffle": (
        f"{ROW}%w = vector.shuffle %v, %v [7, 1] : vector<4xi32>, vector<4xi32>\n"
        "%r, %s = vector.to_elements %w : vector<2xi32>",
        "i32",
        4,
    ),
    "bitcast": (
        (
            f"{ROW}%w = vector.bitcast %v : vector<4xi32> to vector<2xi64>\n"
            "%r = vector.extract %w[0] : i64 from vector<2xi64>"
        ),
        "i64",
        2**33 + 1,
    ),
    "mask": (
        "%v = vector.create_mask %c3 : vector<4xi1>\n%w = arith.extui %v : vector<4xi1> to vector<4xi32>\n"
        "%r = vector.reduction <add>, %w : vector<4xi32> into i32",
        "i32",
        3,
    ),
    "struct": (
        "%u = llvm.mlir.poison : !llvm.struct<(i8, array<2 x i32>)>\n"
        "%s = llvm.insertvalue %k7, %u[1, 1] : !llvm.struct<(i8, array<2 x i32>)>\n"
        "%r = llvm.extractvalue %s[1, 1] : !llvm.struct<(i8, array<2 x i32>)>",
        "i32",
        7,
    ),
}


def build_kernel_pair(name):
    return [build_value_check_kernel(*VALUES[name], negated, HELPERS) for negated in (False, True)]


@pytest.mark.parametrize("name", VALUES)
def test_op_result_equals_expected_value(name):
    assert [collect_verdicts(text) for text in build_kernel_pair(name)] == [["safe"], ["race"]]


@needs_mlir_opt
@pytest.mark.parametrize("form", FORMS)
def test_converted_op_gives_same_value(form):
    texts = convert_with_mlir_opt([build_kernel_pair(name)[0] for name in VALUES], form)
    assert dict(zip(VALUES, map(collect_verdicts, texts), strict=True)) == {name: ["safe"] for name in VALUES}
