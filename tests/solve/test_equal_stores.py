"""Two waves store to the same bytes, which is safe only if the values are proved equal."""

import pytest
from kernels import verify_single_kernel
from op_kernels import (
    FORMS,
    build_op_kernel,
    build_value_check_kernel,
    collect_verdicts,
    convert_with_mlir_opt,
    needs_mlir_opt,
)

LANE = "%lane = arith.remui %t, %c64 : index\n%li = arith.index_cast %lane : index to i32\n"
FILL = """%zero = arith.constant 0.0 : f32
%loaded = memref.load %g[%t] : memref<256xi32>
memref.store %loaded, %m[%t] : BUF
gpu.barrier
"""
MFMA = """%c = vector.broadcast %s : f32 to vector<4xf32>
%d = rocdl.mfma.f32.16x16x4f32 %x, %x, %c, %k0, %k0, %k0 : (f32, f32, vector<4xf32>, i32, i32, i32) -> vector<4xf32>
%u = vector.extract %d[1] : f32 from vector<4xf32>"""
DIVERGENT = f"""%odd = arith.trunci %loaded : i32 to i1
%u = scf.if %odd -> f32 {{ {MFMA.replace("%u =", "%e =")}
scf.yield %e : f32 }} else {{
%less = arith.subf %s, %x : f32
scf.yield %less : f32 }}"""


def build_butterfly(operation="arith.addf", dtype="f32", move="%y, %ok = gpu.shuffle xor %x, %k1, %k64 : {dtype}"):
    return f"""{move.format(dtype=dtype)}
%both = {operation} %x, %y : {dtype}
%u = arith.add{dtype[0]} %s, %both : {dtype}"""


def build_reduction_kernel(
    step, load_index="%lane", store_index="%lane", initial_value="%zero", trip_count="%n", after="", dtype="f32"
):
    """A loop reads `%x` from LDS and takes `%s` to `%u`. Each wave then stores the result."""
    return build_op_kernel(
        f"""{LANE}{FILL}%pair = arith.divui %lane, %c2 : index
%mine = arith.bitcast %loaded : i32 to f32
%own_trips = arith.divui %t, %c64 : index
%total = scf.for %i = %c0 to {trip_count} step %c1 iter_args(%s = {initial_value}) -> ({dtype}) {{
  %bits = memref.load %m[{load_index}] : BUF
  %x = arith.bitcast %bits : i32 to {dtype}
  {step}
  {after}
  scf.yield %u : {dtype}
}}
%stored = arith.bitcast %total : {dtype} to i32
memref.store %stored, %flag[{store_index}] : BUF"""
    )


def build_float_dpp(control, banks=15):
    return f"%y = rocdl.update.dpp %s, %x with {control}, 15, {banks}, true : f32"


def build_reload_kernel(has_late_wave):
    """Wave 0 stores between two barriers. The other reads before them too, unless it is a phase late."""
    return build_op_kernel(
        f"""{LANE}%first = arith.cmpi ult, %t, %c64 : index
%late = arith.cmpi {"uge" if has_late_wave else "ult"}, %t, {"%c64" if has_late_wave else "%c0"} : index
scf.if %late {{ gpu.barrier\ngpu.barrier }}
%x = memref.load %m[%lane] : BUF
gpu.barrier
scf.if %first {{ memref.store %ti, %m[%lane] : BUF }}
gpu.barrier
%early = arith.cmpi ult, %t, {"%c64" if has_late_wave else "%c0"} : index
scf.if %early {{ gpu.barrier\ngpu.barrier }}
memref.store %x, %flag[%lane] : BUF"""
    )


ADD = "%u = arith.addf %s, %x : f32"
OVERWRITE = "memref.store %ti, %m[%t] : BUF"
EQUAL_VALUE_KERNELS = {
    "a sum of reads": build_reduction_kernel(ADD),
    "matrix products": build_reduction_kernel(MFMA),
    "a butterfly": build_reduction_kernel(build_butterfly(), store_index="%pair"),
    "a butterfly of products": build_reduction_kernel(build_butterfly("arith.mulf"), store_index="%pair"),
    "a butterfly of integers": build_reduction_kernel(
        build_butterfly("arith.addi", "i32"), store_index="%pair", initial_value="%k0", dtype="i32"
    ),
    "a butterfly by DPP": build_reduction_kernel(build_butterfly(move=build_float_dpp(0xB1)), store_index="%pair"),
    "writes between barriers": build_reduction_kernel(ADD, after=f"gpu.barrier\n{OVERWRITE}\ngpu.barrier"),
    "waves in step": build_reload_kernel(False),
}
# With the verdict: the interpreter does not compute a matrix product, so it cannot show that two differ.
DIFFERENT_VALUE_KERNELS = {
    "other addresses": (build_reduction_kernel(ADD, load_index="%t"), "race"),
    "other starts": (build_reduction_kernel(ADD, initial_value="%mine"), "race"),
    "other trip counts": (build_reduction_kernel(ADD, trip_count="%own_trips"), "race"),
    "other lanes": (build_reduction_kernel(ADD, store_index="%pair"), "race"),
    "a write in the phase of the read": (build_reduction_kernel(ADD, after=OVERWRITE), "race"),
    "a wave that is a phase late": (build_reload_kernel(True), "race"),
    "a butterfly that subtracts": (build_reduction_kernel(build_butterfly("arith.subf"), store_index="%pair"), "race"),
    "a butterfly of other addresses": (
        build_reduction_kernel(build_butterfly(), load_index="%t", store_index="%pair"),
        "race",
    ),
    "a butterfly over another bit": (
        build_reduction_kernel(build_butterfly(move=build_float_dpp(0x4E)), store_index="%pair"),
        "race",
    ),
    "a butterfly with a bank off": (
        build_reduction_kernel(build_butterfly(move=build_float_dpp(0xB1, 7)), store_index="%pair"),
        "race",
    ),
    "products of other operands": (build_reduction_kernel(MFMA, load_index="%t"), "unknown"),
    "products in other lanes": (build_reduction_kernel(MFMA, load_index="%c0", store_index="%pair"), "unknown"),
    "products in some lanes": (build_reduction_kernel(DIVERGENT), "unknown"),
    "a product whose operand differs in one lane": (
        build_reduction_kernel(
            "%is_last = arith.cmpi eq, %lane, %c7 : index\n%w = arith.select %is_last, %mine, %x : f32\n"
            + MFMA.replace("%x, %x", "%x, %w"),
        ),
        "unknown",
    ),
}


@pytest.mark.parametrize("engine", ["auto", "smt"])
@pytest.mark.parametrize("name", EQUAL_VALUE_KERNELS)
def test_equal_values_are_proved(name, engine):
    assert collect_verdicts(EQUAL_VALUE_KERNELS[name], engine=engine) == ["safe"]


@pytest.mark.parametrize("name", DIFFERENT_VALUE_KERNELS)
def test_different_values_are_not_proved(name):
    text, verdict = DIFFERENT_VALUE_KERNELS[name]
    assert collect_verdicts(text) == [verdict]


@pytest.mark.parametrize("name", EQUAL_VALUE_KERNELS)
def test_float_commutativity_is_listed_only_if_used(name):
    is_listed = "swapping the operands" in str(verify_single_kernel(EQUAL_VALUE_KERNELS[name]).assumptions)
    assert is_listed == ("butterfly" in name and "integers" not in name)


@needs_mlir_opt
@pytest.mark.parametrize("form", [form for form in FORMS if "generic" in form])
def test_equal_values_are_proved_in_other_forms(form):
    assert [collect_verdicts(text) for text in convert_with_mlir_opt(list(EQUAL_VALUE_KERNELS.values()), form)] == [
        ["safe"]
    ] * len(EQUAL_VALUE_KERNELS)


@pytest.mark.parametrize(("other", "expected"), [("%lane", "unknown"), ("%t", "race")])
def test_uninitialized_byte_has_one_value_in_a_witness(other, expected):
    body = f"""{LANE}%first = arith.cmpi ult, %t, %c64 : index
%x = memref.load %m[%lane] : BUF
%y = memref.load %m[{other}] : BUF
%either = arith.select %first, %x, %y : i32
memref.store %either, %flag[%lane] : BUF"""
    assert collect_verdicts(build_op_kernel(body)) == [expected]


def test_value_obligations_are_emitted_as_smtlib(tmp_path):
    z3 = pytest.importorskip("z3")
    assert collect_verdicts(EQUAL_VALUE_KERNELS["a butterfly"], emit_smt=tmp_path) == ["safe"]
    scripts = list(tmp_path.glob("*.values.smt2"))
    assert scripts
    for script in scripts:
        solver = z3.Solver()
        solver.from_file(str(script))
        assert solver.check() == z3.unsat


def build_permlane_swap(size, field):
    return f"""%no = arith.constant false
%second = arith.addi %li, %k64 : i32
%pair = llvm.call_intrinsic "llvm.amdgcn.permlane{size}.swap"(%li, %second, %no, %no)
  : (i32, i32, i1, i1) -> !llvm.struct<(i32, i32)>
%y = llvm.extractvalue %pair[{field}] : !llvm.struct<(i32, i32)>"""


def build_lane_id_dpp(control, rows=15, banks=15, zero="false"):
    return f"%y = rocdl.update.dpp %k64, %li with {control}, {rows}, {banks}, {zero} : i32"


def restrict_to_lanes_below_7(ops):
    return f"""%in = arith.cmpi ult, %lane, %c7 : index
%y = scf.if %in -> i32 {{ {ops.replace("%y =", "%z =")}\nscf.yield %z : i32 }} else {{ scf.yield %k1 : i32 }}"""


SWIZZLE = "%xor_1 = arith.constant 0x41f : i32\n%y = rocdl.ds_swizzle %li, %xor_1 : (i32, i32) -> i32"
PERMUTE = """%next = arith.addi %li, %k1 : i32
%byte = arith.muli %next, %k4 : i32
%y = rocdl.ds_bpermute %byte, %li : (i32, i32) -> i32"""
SELECTS = "%low = arith.constant 0x01234567 : i32\n%high = arith.constant 0x7edcba98 : i32\n"
# An op on the lane ids, with the expected result in some lanes. 64 is the old value.
CROSS_LANE_OPS = {
    "quad_perm": (build_lane_id_dpp(0x1B), {4: 7, 22: 21}),
    "row_shl": (build_lane_id_dpp(0x103), {16: 19, 29: 64}),
    "row_shr": (build_lane_id_dpp(0x113, zero="true"), {19: 16, 18: 0}),
    "row_ror": (build_lane_id_dpp(0x123), {19: 16, 18: 31}),
    "row_mirror": (build_lane_id_dpp(0x140), {17: 30}),
    "row_half_mirror": (build_lane_id_dpp(0x141), {25: 30}),
    "row_share": (build_lane_id_dpp(0x155), {40: 37}),
    "masks": (build_lane_id_dpp(0x140, 0b0010, 0b0100), {24: 23, 20: 64, 8: 64}),
    "an inactive source": (restrict_to_lanes_below_7(build_lane_id_dpp(0x101)), {5: 6, 6: 64}),
    "an inactive source, with bound_ctrl": (restrict_to_lanes_below_7(build_lane_id_dpp(0x101, zero="true")), {6: 0}),
    "ds_swizzle": (restrict_to_lanes_below_7(SWIZZLE), {5: 4, 6: 0}),
    "ds_bpermute": (restrict_to_lanes_below_7(PERMUTE), {5: 6, 6: 0}),
    "readlane takes the first lane's choice": ("%y = rocdl.readlane %li, %li : (i32, i32) -> i32", {9: 0}),
    "permlanex16": (f"{SELECTS}%y = rocdl.permlanex16 %k0, %li, %low, %high, true, false : i32, i32", {1: 22, 57: 41}),
    "swap of rows, first": (build_permlane_swap(16, 0), {3: 3, 19: 67}),
    "swap of halves, second": (build_permlane_swap(32, 1), {3: 35, 35: 99}),
}


@pytest.mark.parametrize("name", CROSS_LANE_OPS)
def test_cross_lane_op_reads_expected_lane(name):
    ops, expected_by_lane = CROSS_LANE_OPS[name]
    for lane, value in expected_by_lane.items():
        body = f"{LANE}{ops}\n%at = arith.constant {lane} : i32\n%r = rocdl.readlane %y, %at : (i32, i32) -> i32"
        assert collect_verdicts(build_value_check_kernel(body, "i32", value)) == ["safe"]
        assert collect_verdicts(build_value_check_kernel(body, "i32", value, negated=True)) == ["race"]
