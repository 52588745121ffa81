"""DPP controls and permlane selectors by chip, and the offsets of launch sizes in constant memory."""

import pytest
from llvm_kernels import assert_result_equals, verify_unreachable
from op_kernels import build_op_kernel, collect_verdicts, convert_with_mlir_opt, needs_mlir_opt

OLD = 99
SELECTORS = f"i32 {0x01234567}, i32 {0x7EDCBA98}"


def build_move(call: str, lane: int, active_lanes: int = 32) -> str:
    """`%result` is what `call`, on `%lane` plus 1 in `%value`, gives `lane` if only `active_lanes` lanes run it."""
    return f"""%lane = and i32 %t, 31
  %value = add i32 %lane, 1
  %is_active = icmp ult i32 %lane, {active_lanes}
  br i1 %is_active, label %move, label %join
move:
  %moved = call i32 @llvm.amdgcn.{call}
  br label %join
join:
  %merged = phi i32 [ %moved, %move ], [ 1000, %entry ]
  %result = call i32 @llvm.amdgcn.readlane.i32(i32 %merged, i32 {lane})"""


def build_dpp_call(control: int, bound_control: str = "false") -> str:
    return f"update.dpp.i32(i32 {OLD}, i32 %value, i32 {control}, i32 15, i32 15, i1 {bound_control})"


def build_permlane_call(name: str, fetch_inactive: str = "false", bound_control: str = "false") -> str:
    return f"{name}.i32(i32 {OLD}, i32 %value, {SELECTORS}, i1 {fetch_inactive}, i1 {bound_control})"


@pytest.mark.parametrize(
    ("control", "source_lane", "supported", "unsupported"),
    [
        (0x155, 21, ["gfx90a", "gfx9-4-generic", "gfx1030", "gfx1250"], ["gfx908", "gfx9-generic"]),
        (0x166, 21, ["gfx1030", "gfx1100", "gfx1310"], ["gfx908", "gfx950"]),
        (0x142, 15, ["gfx908", "gfx950"], ["gfx1030", "gfx1201"]),
    ],
    ids=["row_share", "row_xmask", "row_bcast"],
)
def test_dpp_control_is_modelled_only_on_chips_that_have_it(control, source_lane, supported, unsupported):
    body = build_move(build_dpp_call(control), 19)
    for chip in supported:
        assert verify_unreachable(body, f"ne i32 %result, {source_lane + 1}", chip=chip) == "safe"
    for chip in unsupported:
        assert verify_unreachable(body, f"ne i32 %result, {source_lane + 1}", chip=chip) == "unknown"


@pytest.mark.parametrize("call", [build_dpp_call(0x101), build_permlane_call("permlanex16")])
@pytest.mark.parametrize("chip", ["gfx1030", "gfx10-1-generic"])
def test_inactive_source_on_gfx10_gives_zero_or_the_old_value(call, chip):
    body = build_move(call, 6, active_lanes=7) + f"\n%other = sub i32 %result, {OLD}\n%both = mul i32 %result, %other"
    assert verify_unreachable(body, "eq i32 %result, 0", chip=chip) == "race"
    assert verify_unreachable(body, f"eq i32 %result, {OLD}", chip=chip) == "race"
    assert verify_unreachable(body, "ne i32 %both, 0", chip=chip) == "safe"


@pytest.mark.parametrize(
    ("call", "lane", "active_lanes", "chip", "expected"),
    [
        (build_dpp_call(0x101), 6, 7, "gfx942", OLD),
        (build_dpp_call(0x101), 6, 7, "gfx1100", OLD),
        (build_dpp_call(0x101, "true"), 6, 7, "gfx1030", 0),
        (build_dpp_call(0x101), 15, 32, "gfx1030", OLD),
        (build_permlane_call("permlane16"), 17, 32, "gfx1100", 23),
        (build_permlane_call("permlane16"), 15, 32, "gfx1100", 8),
        (build_permlane_call("permlanex16"), 1, 32, "gfx1100", 23),
        (build_permlane_call("permlanex16"), 25, 32, "gfx1100", 10),
        (build_permlane_call("permlanex16"), 1, 16, "gfx1100", OLD),
        (build_permlane_call("permlanex16", bound_control="true"), 1, 16, "gfx1100", 0),
    ],
)
def test_lane_move_gives_expected_value(call, lane, active_lanes, chip, expected):
    assert_result_equals(build_move(call, lane, active_lanes), expected, chip=chip)


def test_fetch_inactive_gives_an_arbitrary_value():
    body = build_move(build_permlane_call("permlanex16", fetch_inactive="true"), 1, active_lanes=16)
    assert verify_unreachable(body, "eq i32 %result, 12345", chip="gfx1100") == "race"


@needs_mlir_opt
@pytest.mark.parametrize("form", ["printed", "generic"])
@pytest.mark.parametrize(("bound_control", "expected"), [("false", "safe"), ("true", "race")])
def test_permlane_immediates_are_read_from_mlir(form, bound_control, expected):
    """Lane 0 of each wave reads an inactive lane, and uses the result as its LDS index."""
    body = f"""%lane = arith.andi %ti, %k7 : i32
  %is_active = arith.cmpi eq, %lane, %k0 : i32
  scf.if %is_active {{
    %moved = rocdl.permlanex16 %ti, %ti, %k1, %k1, false, {bound_control} : i32, i32
    %index = arith.index_cast %moved : i32 to index
    memref.store %ti, %m[%index] : BUF
  }}"""
    (text,) = convert_with_mlir_opt([build_op_kernel(body, chip="gfx1100")], form)
    assert collect_verdicts(text) == [expected]


def build_field_load(intrinsic: str, offset: int) -> str:
    return f"""%base = call ptr addrspace(4) @llvm.amdgcn.{intrinsic}.ptr()
  %field = getelementptr i8, ptr addrspace(4) %base, i64 {offset}
  %size = load i16, ptr addrspace(4) %field
  %result = zext i16 %size to i32"""


@pytest.mark.parametrize(("intrinsic", "offsets"), [("dispatch", (4, 6, 8)), ("implicitarg", (12, 14, 16))])
def test_workgroup_size_is_read_at_its_offsets(intrinsic, offsets):
    size = 128, 4, 2
    for offset, expected in zip(offsets, size, strict=True):
        assert_result_equals(build_field_load(intrinsic, offset), expected, size=size)


@pytest.mark.parametrize("offset", [0, 4, 8])
@pytest.mark.parametrize("axis", "xyz")
def test_workgroup_count_is_read_at_its_offset(offset, axis):
    body = f"""%base = call ptr addrspace(4) @llvm.amdgcn.implicitarg.ptr()
  %field = getelementptr i8, ptr addrspace(4) %base, i64 {offset}
  %count = load i32, ptr addrspace(4) %field
  %id = call i32 @llvm.amdgcn.workgroup.id.{axis}()"""
    expected = "safe" if offset == 4 * "xyz".index(axis) else "race"
    assert verify_unreachable(body, "uge i32 %id, %count") == expected


def test_code_object_version_4_has_no_implicit_workgroup_size():
    flags = '!llvm.module.flags = !{!1}\n!1 = !{i32 1, !"amdhsa_code_object_version", i32 400}'
    assert verify_unreachable(build_field_load("implicitarg", 12), "ne i32 %result, 128", module_text=flags) != "safe"
