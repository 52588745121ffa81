"""The intermediate forms of a kernel in IREE's pipeline."""

import pytest
from op_kernels import build_op_kernel, build_value_check_kernel, collect_verdicts

import barcheck
from barcheck.transform.driver import transform

LDS = "#gpu.address_space<workgroup>"
BUF, GLOBAL = f"memref<256xi32, {LDS}>", "memref<256xi32>"
BARRIER = "gpu.barrier\n"
THREADS, WORKGROUPS = "#gpu.thread<linear_dim_0>", "#iree_codegen.workgroup_mapping<x>"
THREAD_ID = "%t = gpu.thread_id x\n"


def build_dispatch(body, pipeline="TileAndFuse"):
    """A dispatch function of two waves, with LDS as `%m`."""
    constants = "\n".join(f"%c{n} = arith.constant {n} : index" for n in (0, 1, 2, 64))
    return f"""func.func @k(%g: {GLOBAL}, %n: index, %v: i32) attributes {{barcheck.chip = "gfx942", translation_info =
    #iree_codegen.translation_info<pipeline = #iree_gpu.pipeline<{pipeline}> workgroup_size = [128, 1, 1]>}} {{
{constants}
%m = memref.alloc() : {BUF}
{body}
return
}}"""


def build_forall(header, body, mapping=THREADS):
    return f"scf.forall {header} {{\n{body}\n}} {{mapping = [{mapping}]}}\n"


def build_store(index):
    return f"memref.store %v, %m[{index}] : {BUF}\n"


def build_load(expression, operands="%i"):
    return f"""%at = affine.apply affine_map<({operands.replace("%", "")}) -> ({expression})>({operands})
%x = memref.load %m[%at] : {BUF}\n"""


def build_subview(name, source, start, size):
    """The `memref.subview` op that defines `name`, and its result type."""
    source_type, space = (BUF, f", {LDS}") if source == "%m" else (GLOBAL, "")
    result_type = f"memref<{'?' if '%' in str(size) else size}xi32, strided<[1], offset: ?>{space}>"
    return f"{name} = memref.subview {source}[{start}] [{size}] [1] : {source_type} to {result_type}\n", result_type


def get_unknown_reason(text):
    (result,) = barcheck.verify(text).kernels
    assert result.verdict == "unknown"
    return result.findings[0].message


@pytest.mark.parametrize(
    ("header", "read", "verdict"),
    [
        ("(%i) in (128)", "(i floordiv 2) * 2", "safe"),
        ("(%i) in (128)", "127 - i", "race"),
        ("(%i) in (256)", "i mod 128", "safe"),
        ("(%i) in (256)", "i mod 64", "race"),
        ("(%i) in (200)", "i mod 128", "safe"),
        ("(%i) in (64)", "0", "safe"),
        ("(%i) in (65)", "0", "race"),
        ("(%i) = (4) to (132) step (2)", "4", "safe"),
        ("(%i) = (4) to (133) step (2)", "4", "race"),
    ],
)
def test_thread_forall_distributes_iterations_round_robin(header, read, verdict):
    assert collect_verdicts(build_dispatch(build_forall(header, build_store("%i") + build_load(read)))) == [verdict]


@pytest.mark.parametrize(("index", "verdict"), [("%i", "safe"), ("%j", "race")])
def test_forall_last_dimension_varies_fastest(index, verdict):
    body = build_forall(
        "(%i, %j) in (2, 64)",
        build_store(index) + build_load("i", index).replace("(i)", "(j)" if index == "%j" else "(i)"),
    )
    assert collect_verdicts(build_dispatch(body.replace(THREADS, f"#gpu.thread<linear_dim_1>, {THREADS}"))) == [verdict]


def test_thread_forall_has_implicit_barriers_and_is_not_transformed():
    text = build_dispatch(
        build_forall("(%i) in (128)", build_store("%i")) + build_forall("(%i) in (128)", build_load("127 - i"))
    )
    assert collect_verdicts(text) == ["safe"]
    assert transform(text).text is None


@pytest.mark.parametrize(("read", "verdict"), [("w * 64 + 63 - l", "safe"), ("l", "race")])
def test_wave_and_lane_forall_maps_iterations_to_ids(read, verdict):
    body = "%i = affine.linearize_index [%w, %l] by (2, 64) : index\n" + build_store("%i") + build_load(read, "%w, %l")
    lanes = build_forall("(%l) in (64)", body, "#iree_gpu.lane_id<0>")
    assert collect_verdicts(build_dispatch(build_forall("(%w) in (2)", lanes, "#gpu.warp<linear_dim_0>"))) == [verdict]


@pytest.mark.parametrize(("tiles", "verdict"), [("1", "safe"), ("2", "race"), ("%n", "race")])
def test_workgroup_forall_runs_arbitrary_iteration(tiles, verdict):
    body = THREAD_ID + build_store("%t") + build_load("(t + i) mod 128", "%t, %i")
    assert collect_verdicts(build_dispatch(build_forall(f"(%i) in ({tiles})", body, WORKGROUPS))) == [verdict]


@pytest.mark.parametrize(("separator", "verdict"), [(BARRIER, "safe"), ("", "race")])
@pytest.mark.parametrize(
    "write",
    [
        "linalg.copy ins(%from : {0}) outs(%to : {1})",
        "memref.copy %from, %to : {0} to {1}",
        "iree_gpu.coalesced_gather_dma %from into %to lane(%t) : {0}, {1}, index",
    ],
)
def test_copy_op_writes_whole_memref(write, separator, verdict):
    (source, a), (target, b) = build_subview("%from", "%g", "%t", 1), build_subview("%to", "%m", "%t", 1)
    body = THREAD_ID + source + target + write.format(a, b) + "\n" + separator + build_load("127 - t", "%t")
    assert collect_verdicts(build_dispatch(body)) == [verdict]


@pytest.mark.parametrize(("max_size", "verdict"), [("%c1", "safe"), ("%c2", "race")])
def test_dynamic_size_copy_accesses_up_to_its_size(max_size, verdict):
    (source, a), (target, b) = build_subview("%from", "%m", "%t", "%size"), build_subview("%to", "%g", "%t", "%size")
    size = f"%size = arith.minui %n, {max_size} : index\n"
    body = THREAD_ID + size + build_store("%t") + source + target + f"memref.copy %from, %to : {a} to {b}"
    assert collect_verdicts(build_dispatch(body)) == [verdict]


def test_self_copy_is_ignored():
    assert collect_verdicts(build_dispatch(THREAD_ID + build_store("%t") + f"memref.copy %m, %m : {BUF} to {BUF}")) == [
        "safe"
    ]


def test_identical_copies_from_two_waves_are_unknown():
    assert collect_verdicts(build_dispatch(THREAD_ID + f"memref.copy %g, %m : {GLOBAL} to {BUF}")) == ["unknown"]


@pytest.mark.parametrize(("index", "verdict"), [("%t", "safe"), ("%c0", "race")])
def test_swizzle_and_index_hints_preserve_overlap(index, verdict):
    body = f"""%s = iree_codegen.swizzle_hint %m[#iree_codegen.xor_shuffle<64, 8>] : {BUF}
%i = iree_codegen.index_hint {index}(#iree_gpu.lane_increment<16>) : index
memref.store %v, %s[%t] : {BUF}
%x = memref.load %s[%i] : {BUF}"""
    assert collect_verdicts(build_dispatch(THREAD_ID + body)) == [verdict]
    assert collect_verdicts(build_dispatch(THREAD_ID + build_store("%t") + body)) == ["unknown"]


@pytest.mark.parametrize(("length", "verdict"), [("%c1", "safe"), ("%c2", "race")])
@pytest.mark.parametrize(
    "masked",
    [
        "%r = vector.mask %mask { vector.transfer_read %m[%t], %ti : BUF, vector<4xi32> }"
        " : vector<4xi1> -> vector<4xi32>",
        "vector.mask %mask { vector.transfer_write %data, %m[%t] : vector<4xi32>, BUF } : vector<4xi1>",
    ],
)
def test_vector_mask_limits_transfer(masked, length, verdict):
    body = f"""memref.store %ti, %m[%t] : BUF
  %data = vector.broadcast %ti : i32 to vector<4xi32>
  %mask = vector.create_mask {length} : vector<4xi1>
  {masked}"""
    assert collect_verdicts(build_op_kernel(body)) == [verdict]


@pytest.mark.parametrize(
    ("text", "expected_reason"),
    [
        (build_dispatch(f"%a = iree_codegen.load_from_buffer %g : {GLOBAL} -> tensor<256xi32>"), "tensors"),
        (build_dispatch(THREAD_ID).replace("%n: index", "%n: tensor<4xi32>"), "tensors"),
        (build_dispatch(THREAD_ID + "%b = iree_vector_ext.to_layout %a to layout(#a) : vector<4xi32>"), "not yet"),
        (build_dispatch(build_forall("(%i) in (4)", build_store("%i"), WORKGROUPS)), "not yet"),
        (
            build_dispatch(
                f"memref.copy %g, %m : {GLOBAL} to {BUF}\n" + build_forall("(%i) in (128)", build_load("i"))
            ),
            "not yet",
        ),
        (build_dispatch(build_forall("(%i) in (128)", build_store("%i"), "#gpu.thread<x>")), "lowering"),
        (build_dispatch(build_forall("(%i) in (128)", build_store("%i")), "Distribute"), "lowering"),
        (
            build_dispatch(THREAD_ID + build_store("%t")).replace("alloc()", "get_global @shared"),
            "function alone",
        ),
    ],
)
def test_undistributed_stage_is_unknown(text, expected_reason):
    assert expected_reason in get_unknown_reason(text)


@pytest.mark.parametrize(("expected", "verdict"), [(3, "safe"), (2, "race")])
def test_stepvector_element_equals_its_index(expected, verdict):
    body = "%s = llvm.intr.stepvector : vector<4xi32>\n%r = vector.extract %s[3] : i32 from vector<4xi32>"
    assert collect_verdicts(build_value_check_kernel(body, "i32", expected)) == [verdict]


@pytest.mark.parametrize(("expected", "verdict"), [(128, "safe"), (64, "race")])
def test_call_with_result_attributes_is_lifted(expected, verdict):
    body = """%r = llvm.call @__ockl_get_local_size(%k0)
      : (i32 {llvm.noundef}) -> (i64 {llvm.range = #llvm.constant_range<i64, 1, 1025>})"""
    assert collect_verdicts(build_value_check_kernel(body, "i64", expected)) == [verdict]


def test_barrier_in_workgroup_forall_is_not_dropped():
    body = THREAD_ID + BARRIER + build_store("%t") + BARRIER + build_load("127 - t", "%t")
    text = build_dispatch(build_forall("(%i) in (%n)", body, WORKGROUPS))
    assert collect_verdicts(text) == ["safe"]
    assert transform(text).text is None


@pytest.mark.parametrize(("start", "verdict"), [("%t", "safe"), ("%c0", "race")])
@pytest.mark.parametrize(
    "op",
    [
        "linalg.fill ins(%v : i32) outs(%lds : {0})",
        "linalg.generic {2} ins(%lds : {0}) outs(%other : {1}) {{\n^bb0(%a: i32, %b: i32):\nlinalg.yield %a : i32\n}}",
        "linalg.generic {2} ins(%other : {1}) outs(%lds : {0}) {{\n^bb0(%a: i32, %b: i32):\nlinalg.yield %a : i32\n}}",
    ],
)
def test_linalg_op_accesses_its_lds_operand(op, start, verdict):
    (lds, a), (other, b) = build_subview("%lds", "%m", start, 1), build_subview("%other", "%g", "%t", 1)
    maps = '{indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}'
    own_access = build_store("%t") if "ins(%lds" in op else build_load("t", "%t")
    assert collect_verdicts(build_dispatch(THREAD_ID + own_access + lds + other + op.format(a, b, maps))) == [verdict]
