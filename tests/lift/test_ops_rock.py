"""rocMLIR's Rock dialect: each rule has a safe kernel and an unsafe variant."""

import re

import pytest
from kernels import verify_single_kernel

from barcheck import transform
from barcheck.ir.reader import parse_mlir
from barcheck.ir.source import Source
from barcheck.lift.entry import lift_kernel
from barcheck.lift.launch import LaunchFlags
from barcheck.lift.state import LiftOptions
from barcheck.model.kernel import iterate_events
from barcheck.model.terms import open_term_scope
from barcheck.support.errors import Deadline

CONSTANTS = (0, 1, 2, 3, 4, 5, 7, 8, 64, 128, 256, 512)
BUF, REGS, PACKS = "memref<1024xf32, 3>", "memref<4xf32, 5>", "memref<256xvector<4xf32>, 3>"
HALF, ODD = "memref<512xf32, 3>", "memref<300xf32, 3>"
GLOBAL = "memref<4096xf32>"
BARRIER = "rock.lds_barrier\n"
GEMM = f"rock.blockwise_gemm %r += %b * %a {{}} : {REGS} += {BUF} * {BUF}\n"
REDUCE = (
    "rock.blockwise_broadcast_reduce sum [][][] %r into %r using %a {axis = 1 : index}"
    f" : {REGS} using {BUF} into {REGS}\n"
)


def build_rock_kernel(body, chip="gfx950", thread_count=128):
    """`%a` and `%b` are in LDS, `%r` in registers and `%g` in global memory; `%peer` is in the other wave."""
    constants = "\n".join(f"  %c{n} = arith.constant {n} : index" for n in CONSTANTS)
    return f"""func.func @k(%g: memref<4096xf32>, %n: index, %v: f32)
    attributes {{arch = "amdgcn-amd-amdhsa:{chip}", block_size = {thread_count} : i32, grid_size = 4 : i32, kernel}} {{
{constants}
  %true = arith.constant true
  %false = arith.constant false
  %t = rock.workitem_id : index
  %peer = arith.xori %t, %c64 : index
  %wave = arith.divui %t, %c64 : index
  %first = arith.cmpi eq, %wave, %c0 : index
  %raw = rock.alloc() : memref<4096xi8, 3>
  rock.live_in %raw : memref<4096xi8, 3>
  %a = memref.view %raw[%c0][] : memref<4096xi8, 3> to {BUF}
  %packs = memref.view %raw[%c0][] : memref<4096xi8, 3> to {PACKS}
  %b = rock.alloc() : {BUF}
  %r = rock.alloc() : {REGS}
{body}
  return
}}
"""


def get_verdict(body, **launch):
    return verify_single_kernel(build_rock_kernel(body, **launch)).verdict.value


def build_store(index, buffer="%a"):
    return f"rock.in_bounds_store %v -> {buffer}[{index}] : f32 -> {BUF}, index\n"


def build_load(index, buffer="%a", value_type="f32", name="%x"):
    return f"{name} = rock.in_bounds_load {buffer}[{index}] : {BUF}, index -> {value_type}\n"


def build_transform_map(affine, transform_text, upper, lower):
    upper_axes = list(range(len(upper)))
    names = ", ".join(f'"u{axis}"' for axis in upper_axes)
    return (
        f'#rock.transform_map<affine_map<{affine}> by [<{transform_text} [{names}] at {upper_axes} -> ["l"] at [0]>]'
        f" bounds = {upper} -> [{lower}]>"
    )


def build_per_thread_map(length, stride=None, lower=1024):
    stride = stride or length
    return build_transform_map(f"(d0, d1) -> (d0 * {stride} + d1)", f"Embed{{{stride}, 1}}", [128, length], lower)


def build_pad_map(left, size, right):
    return build_transform_map(f"(d0) -> (d0 - {left})", f"Pad{{{left}, {right}}}", [left + size + right], size)


def build_slice_map(begin, end):
    return build_transform_map(f"(d0) -> (d0 + {begin})", f"Slice{{{begin}, {end}}}", [end - begin], 1024)


def build_read_into(maps, source="%a", value_type=BUF, masks=""):
    return f"rock.threadwise_read_into {{forceUnroll}} [{maps}]({source}) [%t] -> %r {masks} : {value_type} -> {REGS}\n"


def build_write_all(maps, destination="%a", value_type=BUF):
    return f"rock.threadwise_write_all %r -> [{maps}]({destination}) [%t] by set : {REGS} -> {value_type}\n"


def build_transforming_for(maps, bounds, strides):
    return f"""rock.transforming_for {{forceUnroll}} (%i) = [{maps}](%t, %c0), (%y, %z) = [](%c0, %c0)
      (%ok, %always) = validity bounds {bounds} strides {strides} {{
    scf.if %ok {{
      {build_load("%i")}
    }}
  }}
"""


def build_threadwise_copy(maps, buffer="%a"):
    return f"rock.threadwise_read_into [{maps}](%g) [%t] -> {buffer} : memref<4096xf32> -> {BUF}\n"


def build_single_copy(buffer="%a", base="%c0", value_type="f32", valid="%true"):
    operands = f"%g[%t] -> {buffer}[{base}] if {valid}"
    return f"rock.global_load_to_lds {operands} {{transferType = {value_type}}} : memref<4096xf32> -> {BUF}\n"


def build_fill(value="%v", value_type="f32", buffer="%a", buffer_type=BUF):
    return f"rock.blockwise_fill({buffer}, {value}) {{blockSize = 128 : i32}} : {buffer_type}, {value_type}\n"


def build_load_tile(load_type, buffer="%a"):
    attributes = f"{{blockSize = 128 : i32, loadType = #rock<GemmLoadTileType {load_type}>}}"
    return f"rock.blockwise_load_tile %g[%c0] LDS -> {buffer} -> %r {attributes} : {GLOBAL} LDS -> {BUF} -> {REGS}\n"


def build_async_wait(count, extra_attributes=""):
    return f"rock.async_wait {{numInst = {count} : i32{extra_attributes}}}\n"


def guard_with_first_wave(ops):
    return f"scf.if %first {{\n{ops}}}\n"


def guard_with_second_wave(ops):
    return f"scf.if %first {{\n}} else {{\n{ops}}}\n"


PACKED = build_transform_map("(d0, d1) -> (d0 * 2 + d1 floordiv 4)", "Unmerge{128, 8}", [128, 8], 256)
STRIDED = build_transform_map("(d0, d1) -> (d0 + d1 * 128)", "Embed{1, 128}", [128, 4], 4096)
WINDOW = f"{build_per_thread_map(4, lower=512)}, {build_pad_map(6, 100, 406)}, {build_slice_map(50, 150)}"
MASK = "%m = arith.constant dense<[true, false, true, true]> : vector<4xi1>\n"
CHAIN = f"""%s = rock.transform %a by {build_slice_map(50, 150)} : {BUF} to memref<100xf32, 3>
%p = rock.transform %s by {build_pad_map(6, 100, 406).removeprefix("#rock.transform_map")}
    : memref<100xf32, 3> to memref<512xf32, 3>
"""
ITER_ARGS_LOOP = f"""%end = rock.transforming_for (%i) = [](%c0) (%ok) = validity iter_args (%sum = %c1) -> (index)
    bounds [5] strides [2] {{
  %next = arith.addi %sum, %i : index
  rock.yield %next : index
}}
{build_load("%end")}"""

# By name: ops for the first wave, an element of `%a` that they access, and one that they do not.
READS = {
    "vector load": (build_load("%c4", value_type="vector<4xf32>"), 7, 8),
    "read_into": (build_read_into(build_per_thread_map(4, 8)), 507, 508),
    "read_into runs over the destination": (build_read_into(build_per_thread_map(2, 8)), 3, 4),
    "read_into of vectors": (build_read_into(build_per_thread_map(1, 2, 256), "%packs", PACKS), 11, 12),
    "left padding": (build_read_into(WINDOW), 50, 49),
    "right padding": (build_read_into(WINDOW), 149, 150),
    "chain": (CHAIN + build_read_into(build_per_thread_map(4, lower=512), "%p", HALF), 149, 150),
    "tested embed": (build_read_into(f"{build_per_thread_map(4, lower=100)}, {build_slice_map(0, 100)}"), 99, 100),
    "untested embed": (
        build_read_into(f"{build_per_thread_map(4, 1, 128)}, {build_slice_map(0, 128)}").replace("%t]", "%c128]"),
        131,
        132,
    ),
    "mask": (MASK + build_read_into(build_per_thread_map(4), masks="if [%m]"), 2, 1),
    "transforming_for": (build_transforming_for(build_per_thread_map(8), [1, 7], [1, 3]), 14, 15),
    "transforming_for over two axes": (build_transforming_for(build_per_thread_map(8), [2, 2], [1, 1]), 513, 514),
    "validity": (build_transforming_for(WINDOW, [1, 4], [1, 1]), 149, 150),
    "iter_args": (ITER_ARGS_LOOP, 7, 3),
    "stage": (f'rock.stage {{\n{build_load("%c5")}rock.yield\n}} {{name = "read"}}\n', 5, 4),
    "transposed load": (f"%x = rock.lds_transpose_load %a[%c4] : {BUF} -> vector<2xf32>\n", 5, 6),
}
WRITES = {
    "store": (build_store("%c3"), 3, 4),
    "write_all runs over the view": (build_write_all(build_per_thread_map(2, 8)), 9, 10),
    "write_all of vectors": (build_write_all(PACKED, "%packs", PACKS), 511, 512),
    "padded write": (build_write_all(WINDOW), 50, 49),
    "fill": (build_fill(), 511, 512),
    "fill with padding": (
        f"%w = memref.view %raw[%c0][] : memref<4096xi8, 3> to {ODD}\n{build_fill('%v', 'f32', '%w', ODD)}",
        191,
        192,
    ),
    "fill with vectors": (
        "%z = arith.constant dense<0.0> : vector<4xf32>\n"
        f"%w = memref.view %raw[%c0][] : memref<4096xi8, 3> to {ODD}\n{build_fill('%z', 'vector<4xf32>', '%w', ODD)}",
        255,
        256,
    ),
    "copy of 4 bytes": (build_single_copy(base="%c8"), 71, 72),
    "copy of 16 bytes": (build_single_copy(value_type="f128"), 255, 256),
    "invalid copy": (build_single_copy(valid="%false"), 63, 64),
    "contiguous copy": (build_threadwise_copy(build_per_thread_map(8, lower=4096)), 767, 768),
    "strided copy": (build_threadwise_copy(STRIDED), 191, 192),
}


@pytest.mark.parametrize("name", [*READS, *WRITES])
def test_op_accesses_only_its_elements(name):
    ops, accessed, untouched = (READS | WRITES)[name]

    def verify_with_probe(element):
        probe = f"%e = arith.constant {element} : index\n" + (build_store("%e") if name in READS else build_load("%e"))
        return get_verdict(guard_with_first_wave(ops) + guard_with_second_wave(probe))

    assert (verify_with_probe(accessed), verify_with_probe(untouched)) == ("race", "safe")


@pytest.mark.parametrize(
    ("separator", "expected"),
    [
        (BARRIER, "safe"),
        ("rock.lds_barrier {barrier_stage = #rock<BarrierStage backward>}\n", "safe"),
        ("rock.workgroup_barrier\n", "safe"),
        ("rock.stage { rock.lds_barrier }\n", "safe"),
        ("rock.stage { rock.yield }\n", "race"),
        ("rock.s_barrier\n", "race"),
        (build_async_wait(0), "race"),
        ("amdgpu.memory_counter_wait ds(0)\nrock.s_barrier\n", "safe"),
        ("amdgpu.memory_counter_wait ds(0)\nrock.cond_barrier %true : i1\n", "safe"),
        ("amdgpu.memory_counter_wait ds(0)\nrock.cond_barrier %false : i1\n", "race"),
    ],
)
def test_store_before_load_needs_wait_and_barrier(separator, expected):
    assert get_verdict(build_store("%t") + separator + build_load("%peer")) == expected


@pytest.mark.parametrize(("chip", "expected"), [("gfx942", "safe"), ("gfx90a", "race")])
def test_async_wait_is_erased_on_chip_without_copies(chip, expected):
    body = build_store("%t") + "amdgpu.memory_counter_wait ds(0)\n" + build_async_wait(0) + build_load("%peer")
    assert get_verdict(body, chip=chip) == expected


@pytest.mark.parametrize(
    ("chip", "maps", "instruction_count"),
    [
        ("gfx950", build_per_thread_map(8, lower=4096), 2),
        ("gfx942", build_per_thread_map(8, lower=4096), 8),
        ("gfx950", build_per_thread_map(2, lower=4096), 2),
        ("gfx950", STRIDED, 4),
        ("gfx950", f"{build_per_thread_map(8)}, {build_pad_map(4, 1000, 20)}", 2),
    ],
)
def test_async_wait_counts_instructions(chip, maps, instruction_count):
    def verify_with_wait(count):
        return get_verdict(
            build_threadwise_copy(STRIDED)
            + build_threadwise_copy(maps, "%b")
            + build_async_wait(count)
            + build_read_into(build_per_thread_map(4)),
            chip=chip,
        )

    assert (verify_with_wait(instruction_count), verify_with_wait(instruction_count + 1)) == ("safe", "race")


@pytest.mark.parametrize(("count", "expected"), [(3, "safe"), (4, "race")])
def test_copy_in_transforming_for_counts_once_per_iteration(count, expected):
    loop = f"""rock.transforming_for (%i) = [](%c0) (%ok) = validity bounds [192] strides [64] {{
      {build_single_copy("%b", "%i")}
    }}
    """
    result = verify_single_kernel(
        build_rock_kernel(build_single_copy() + loop + build_async_wait(count) + build_load("%t"), thread_count=64)
    )
    assert result.verdict == expected


@pytest.mark.parametrize(
    ("extra_attributes", "expected"),
    [
        (", skipBarrier = false", "safe"),
        (", skipBarrier = 0 : i1", "safe"),
        (", skipBarrier", "race"),
        (", skipBarrier = true", "race"),
    ],
)
def test_async_wait_may_skip_its_barrier(extra_attributes, expected):
    assert (
        get_verdict(build_threadwise_copy(STRIDED) + build_async_wait(0, extra_attributes) + build_load("%peer"))
        == expected
    )


@pytest.mark.parametrize(
    ("separator", "expected"),
    [(build_async_wait(5) + BARRIER, "safe"), (build_async_wait(0), "race"), (BARRIER, "race")],
)
def test_gfx1250_copy_uses_per_lane_address(separator, expected):
    assert get_verdict(build_single_copy(base="%t") + separator + build_load("%peer"), chip="gfx1250") == expected


@pytest.mark.parametrize(
    ("buffers", "distance", "expected"),
    [("%a, %b", 1, "safe"), ("%a, %b", 2, "race"), ("%a, %b, %d", 2, "safe"), ("%a, %b, %a", 1, "race")],
)
def test_multibuffer_index_wraps(buffers, distance, expected):
    buffer_types = ", ".join([BUF] * buffers.count("%"))
    body = f"""%d = rock.alloc() : {BUF}
    scf.for %k = %c0 to %c64 step %c1 {{
      %next = arith.addi %k, %c{distance} : index
      %from = rock.extract_multibuffer({buffers}) [%k]({buffer_types}) : {BUF}
      %to = rock.extract_multibuffer({buffers}) [%next]({buffer_types}) : {BUF}
      {build_load("%peer", "%from")}{build_store("%t", "%to")}{BARRIER}
    }}"""
    assert get_verdict(body) == expected


@pytest.mark.parametrize(("start", "expected"), [(512, "safe"), (256, "race")])
def test_arena_views_may_overlap(start, expected):
    view = f"%w = memref.view %raw[%c{start}][] : memref<4096xi8, 3> to memref<256xf16, 3>\n"
    assert get_verdict(view + build_store("%t") + "%x = memref.load %w[%t] : memref<256xf16, 3>") == expected


@pytest.mark.parametrize(("start", "expected"), [(1020, "safe"), (1021, "bounds")])
def test_workgroup_id_is_below_grid_size(start, expected):
    body = f"%w = rock.workgroup_id : index\n%s = arith.constant {start} : index\n%i = arith.addi %w, %s : index\n"
    assert get_verdict(body + build_load("%i")) == expected


@pytest.mark.parametrize(
    "reader",
    [
        GEMM,
        f"rock.blockwise_gemm_accel %r += %r from %a * %r from %b : {REGS} += {REGS} from {BUF} * {REGS} from {BUF}\n",
        build_read_into(build_per_thread_map(4)).replace("forceUnroll", "ldsTransposeConfig = #rock.config<16>"),
    ],
)
def test_opaque_read_gives_proof_but_no_counterexample(reader):
    write = "%i = arith.addi %t, %c512 : index\n" + build_store("%i")
    assert (get_verdict(write + BARRIER + reader), get_verdict(write + reader)) == ("safe", "unknown")


def test_register_and_copy_data_is_not_assumed_equal():
    assert get_verdict(build_write_all(build_per_thread_map(4)).replace("[%t]", "[%c0]")) == "unknown"
    assert get_verdict(build_single_copy()) == "race"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (build_single_copy(valid="%false"), "safe"),
        (build_single_copy().replace("%g[%t]", "%g[%c0]"), "safe"),
        (build_single_copy(valid="%first").replace("%g[%t]", "%g[%c0]"), "race"),
        (build_threadwise_copy(STRIDED).replace("[%t]", "[%c0]"), "safe"),
        (build_threadwise_copy(STRIDED).replace("[%t]", "[%wave]"), "race"),
    ],
)
def test_identical_copies_do_not_conflict(body, expected):
    assert get_verdict(body) == expected


def test_read_with_unused_validity_result_races():
    reader = f"%ok = {build_read_into(build_per_thread_map(4)).rstrip()}, vector<4xi1>\n"
    assert get_verdict(MASK + build_store("%t") + reader + "%s = arith.select %false, %ok, %m : vector<4xi1>") == "race"


@pytest.mark.parametrize("barrier", ["rock.s_barrier\n", "rock.cond_barrier %true : i1\n"])
@pytest.mark.parametrize(("chip", "expected"), [("gfx908", "safe"), ("gfx90a", "race")])
def test_bare_barrier_waits_on_gfx908_only(barrier, chip, expected):
    assert get_verdict(build_store("%t") + barrier + build_load("%peer"), chip=chip) == expected


VIEWS = f"""%p = rock.transform %a by {build_slice_map(0, 512)} : {BUF} to memref<512xf32, 3>
%q = rock.transform %a by {build_slice_map(512, 1024)} : {BUF} to memref<512xf32, 3>
"""
VIEW_READ = build_read_into(build_per_thread_map(4, lower=512), "%w", HALF)


@pytest.mark.parametrize(
    "body",
    [
        f"{VIEWS}%w = arith.select %first, %p, %q : {HALF}\n{VIEW_READ}",
        f"{VIEWS}%w = rock.extract_multibuffer(%p, %q) [%n]({HALF}, {HALF}) : {HALF}\n{VIEW_READ}",
        f"{VIEWS}%x = memref.load %q[%t] : {HALF}",
        f"{VIEWS}%x = rock.in_bounds_load %q[%t] : {HALF}, index -> f32",
        f"rock.fill(%a, %v) : {BUF}, f32",
        f"rock.threadwise_copy %a -> %b : {BUF} -> {BUF}",
        f"linalg.fill ins(%v : f32) outs(%a : {BUF})",
        f"rock.threadwise_read_into [{build_per_thread_map(4)}](%b) [%t] -> %a : {BUF} -> {BUF}",
        f'"rock.threadwise_read_into"(%a, %r, %b) <{{extraViews = []}}> : ({BUF}, {REGS}, {BUF}) -> ()',
        build_load_tile("Default").replace("Default", "Swizzled"),
        'rock.stage { rock.yield } {name = "LDSWrite"}\n' + build_load_tile("Default"),
        "rock.cond_barrier %true : i1\n" + REDUCE,
        guard_with_first_wave(REDUCE),
        build_read_into(build_per_thread_map(4)).replace("forceUnroll", "swizzle = 4"),
        build_threadwise_copy(build_per_thread_map(4, 5, 4096)),
        build_threadwise_copy(f"{build_per_thread_map(8)}, {build_pad_map(0, 1022, 2)}"),
    ],
)
def test_unsupported_op_is_unknown(body):
    assert get_verdict(body) == "unknown"


def transform_kernel(body, **launch):
    return transform(build_rock_kernel(body, **launch)).text


def test_transform_drops_only_redundant_barrier():
    reads = build_transforming_for(build_per_thread_map(4), [1, 4], [1, 1])
    text = transform_kernel(build_store("%t") + BARRIER + reads + BARRIER + build_store("%t", "%b"))
    assert text.count(BARRIER) == 1
    assert text.index(BARRIER) < text.index("rock.transforming_for")


def test_single_wave_waits_for_reads_before_next_copy():
    def build_loop(barrier):
        return wrap_in_loop(barrier + build_single_copy() + build_async_wait(0) + build_load("%c3"))

    assert (get_verdict(build_loop(BARRIER), thread_count=64), get_verdict(build_loop(""), thread_count=64)) == (
        "safe",
        "race",
    )
    text = transform_kernel(build_loop(BARRIER), thread_count=64)
    assert BARRIER not in text
    assert re.search(r"s\.waitcnt 49279.*global_load_to_lds", text, re.S)


GLOBAL_WRITES = [
    f"rock.global_store set %r[%c0] -> %g[%t] if %true {{length = 1 : index}} : {REGS} -> memref<4096xf32>\n",
    build_write_all(build_per_thread_map(4, lower=4096), "%g", "memref<4096xf32>"),
]
GLOBAL_READS = [
    "%x = rock.global_load %g[%peer] if %true : memref<4096xf32> -> f32\n",
    build_read_into(STRIDED, "%g", "memref<4096xf32>"),
    build_threadwise_copy(STRIDED),
    guard_with_first_wave(build_single_copy()),
]


@pytest.mark.parametrize("write", GLOBAL_WRITES)
@pytest.mark.parametrize("reader", GLOBAL_READS)
def test_barrier_ordering_global_memory_is_kept(write, reader):
    barrier = "rock.workgroup_barrier\n"
    assert barrier in transform_kernel(write + barrier + reader)
    assert barrier not in transform_kernel(barrier + reader)


def test_fill_stops_at_buffer_end():
    filled = f"%w = memref.view %raw[%c0][] : memref<4096xi8, 3> to {ODD}\n{build_fill('%v', 'f32', '%w', ODD)}"
    probes = [f"%e = arith.constant {element} : index\n{build_load('%e')}" for element in (299, 300)]
    assert [get_verdict(filled + probe) for probe in probes] == ["race", "safe"]


def wrap_in_loop(body):
    return f"scf.for %k = %c0 to %n step %c1 {{\n{body}}}\n"


@pytest.mark.parametrize("load_type", ["Default", "DirectToLDSDefault"])
def test_tile_load_needs_barrier_before_and_after(load_type):
    loads = build_load_tile(load_type) + build_load_tile(load_type, "%b")
    bodies = BARRIER + loads + BARRIER + GEMM, loads + BARRIER + GEMM, BARRIER + loads + GEMM
    assert [get_verdict(wrap_in_loop(body)) for body in bodies] == ["safe", "unknown", "unknown"]


@pytest.mark.parametrize("load_type", ["DoubleBuffer", "DirectToLDSDoubleBuffer"])
def test_double_buffered_tile_load_includes_barrier_and_read(load_type):
    assert get_verdict(build_load_tile(load_type) + build_load("%peer")) == "safe"
    assert (
        get_verdict(wrap_in_loop(BARRIER + build_load_tile(load_type))),
        get_verdict(wrap_in_loop(build_load_tile(load_type))),
    ) == ("safe", "unknown")


def test_tile_loads_write_at_first_load():
    before = build_load("%t", "%b")
    assert get_verdict(before + BARRIER + build_load_tile("Default") + build_load_tile("Default", "%b")) == "safe"
    assert get_verdict(before + build_load_tile("Default") + BARRIER + build_load_tile("Default", "%b")) == "unknown"


def test_reduction_orders_only_its_accesses():
    assert (get_verdict(wrap_in_loop(REDUCE + BARRIER)), get_verdict(wrap_in_loop(REDUCE))) == ("safe", "unknown")
    assert get_verdict(build_store("%t", "%b") + REDUCE + build_load("%peer", "%b")) == "race"


def test_reduction_inside_split_barrier_is_unknown():
    before, after = build_store("%t", "%b"), build_load("%peer", "%b")
    split_barrier = "amdgpu.lds_barrier_signal\n{}amdgpu.lds_barrier_wait\n"
    verdicts = [
        get_verdict(before + split_barrier.format(inner_ops) + after, chip="gfx1201") for inner_ops in ("", REDUCE)
    ]
    assert verdicts == ["safe", "unknown"]
    assert "signal" not in transform_kernel(before + REDUCE + BARRIER + after, chip="gfx1201")


@pytest.mark.parametrize("thread_count", [64, 128])
@pytest.mark.parametrize("chip", ["gfx950", "gfx1201"])
def test_transform_keeps_tile_load_with_redundant_barrier(chip, thread_count):
    loads = build_load_tile("DoubleBuffer") + build_load_tile("DoubleBuffer", "%b")
    text = transform_kernel(BARRIER + loads, chip=chip, thread_count=thread_count)
    assert loads in text
    assert BARRIER not in text


def build_generic_op(name, operands, properties, operand_types, result="()"):
    return f'"rock.{name}"({operands}) <{{{properties}}}> : ({operand_types}) -> {result}\n'


def format_segment_sizes(*sizes):
    return f"operandSegmentSizes = array<i32: {', '.join(map(str, sizes))}>"


SET = "storeMethod = #rock<StoreMethod set>"
GENERIC_LOOP = f""""rock.transforming_for"(%t, %c0, %c0, %c0) <{{bounds = [1 : index, 4 : index], forceUnroll,
    lowerStarts = dense<[0, 1, 3, 5]> : tensor<4xi32>, {format_segment_sizes(4, 0)}, strides = [1 : index, 3 : index],
    transforms = [[{WINDOW}], []]}}> ({{
  ^bb0(%i: index, %y: index, %z: index, %ok: i1, %always: i1):
    scf.if %ok {{
      %x = {build_generic_op("in_bounds_load", "%a, %i", "", f"{BUF}, index", "f32")}
    }}
    "rock.yield"() : () -> ()
}}) : (index, index, index, index) -> ()
"""
GENERIC_ITER_ARGS_LOOP = f"""%end = "rock.transforming_for"(%c0, %c1) <{{bounds = [5 : index],
    {format_segment_sizes(1, 1)},
    lowerStarts = dense<[0, 1, 2]> : tensor<3xi32>, strides = [2 : index], transforms = [[]]}}> ({{
  ^bb0(%i: index, %ok: i1, %sum: index):
    %next = arith.addi %sum, %i : index
    "rock.yield"(%next) : (index) -> ()
}}) : (index, index) -> index
{build_load("%end")}"""
GLOBAL_INDEX = "%j = arith.fptosi %x : f32 to i32\n%i = arith.index_cast %j : i32 to index\n" + build_load(
    "%i", name="%y"
)
GENERIC_FORMS = {
    "transforming_for": (build_transforming_for(WINDOW, [1, 4], [1, 3]), GENERIC_LOOP),
    "iter_args": (ITER_ARGS_LOOP, GENERIC_ITER_ARGS_LOOP),
    "read_into": (
        MASK + build_read_into(WINDOW, masks="if [%m]"),
        MASK
        + "%ok = "
        + build_generic_op(
            "threadwise_read_into",
            "%a, %r, %m, %t",
            f"extraViews = [{WINDOW}], forceUnroll, {format_segment_sizes(1, 1, 1, 1)}",
            f"{BUF}, {REGS}, vector<4xi1>, index",
            "vector<4xi1>",
        ),
    ),
    "direct to LDS": (
        build_threadwise_copy(STRIDED),
        build_generic_op("threadwise_read_into", "%g, %a, %t", f"extraViews = [{STRIDED}]", f"{GLOBAL}, {BUF}, index"),
    ),
    "write_all": (
        build_write_all(WINDOW),
        build_generic_op(
            "threadwise_write_all", "%r, %a, %t", f"extraViews = [{WINDOW}], {SET}", f"{REGS}, {BUF}, index"
        ),
    ),
    "transform": (
        f"%w = rock.transform %a by {build_slice_map(8, 520)} : {BUF} to {HALF}\n{VIEW_READ}",
        f"%w = {build_generic_op('transform', '%a', f'transform = {build_slice_map(8, 520)}', BUF, HALF)}{VIEW_READ}",
    ),
    "extract_multibuffer": (
        f"%w = rock.extract_multibuffer(%a, %b) [%n]({BUF}, {BUF}) : {BUF}\n{build_store('%t', '%w')}",
        f"%w = {build_generic_op('extract_multibuffer', '%a, %b, %n', '', f'{BUF}, {BUF}, index', BUF)}"
        + build_generic_op("in_bounds_store", "%v, %w, %t", "", f"f32, {BUF}, index"),
    ),
    "global_load": (
        f"%x = rock.global_load %g[%t] if %first : {GLOBAL} -> f32\n{GLOBAL_INDEX}",
        f"%x = {build_generic_op('global_load', '%g, %first, %t', '', f'{GLOBAL}, i1, index', 'f32')}{GLOBAL_INDEX}",
    ),
    "global_store": (
        GLOBAL_WRITES[0] + "rock.workgroup_barrier\n",
        build_generic_op("global_store", "%r, %g, %c0, %true, %t", SET, f"{REGS}, {GLOBAL}, index, i1, index")
        + build_generic_op("workgroup_barrier", "", "", ""),
    ),
    "global_load_to_lds": (
        build_single_copy(base="%c8", valid="%first") + build_async_wait(1),
        build_generic_op(
            "global_load_to_lds", "%g, %a, %first, %t, %c8", "transferType = f32", f"{GLOBAL}, {BUF}, i1, index, index"
        )
        + build_generic_op("async_wait", "", "numInst = 1 : i32, skipBarrier = false", ""),
    ),
    "gemm": (GEMM, build_generic_op("blockwise_gemm", "%b, %a, %r", "", f"{BUF}, {BUF}, {REGS}")),
    "gemm_accel": (
        f"rock.blockwise_gemm_accel %r += %r from %a * %r from %b : {REGS} += {REGS} from {BUF} * {REGS} from {BUF}\n",
        build_generic_op(
            "blockwise_gemm_accel",
            "%r, %r, %r, %a, %b",
            format_segment_sizes(1, 1, 1, 1, 1),
            f"{REGS}, {REGS}, {REGS}, {BUF}, {BUF}",
        ),
    ),
    "fill": (build_fill(), build_generic_op("blockwise_fill", "%a, %v", "blockSize = 128 : i32", f"{BUF}, f32")),
    "load_tile": (
        build_load_tile("DoubleBuffer"),
        build_generic_op(
            "blockwise_load_tile",
            "%g, %a, %r, %c0",
            "loadType = #rock<GemmLoadTileType DoubleBuffer>",
            f"{GLOBAL}, {BUF}, {REGS}, index",
        ),
    ),
    "reduce": (
        REDUCE,
        build_generic_op("blockwise_broadcast_reduce", "%r, %a, %r", "axis = 1 : index", f"{REGS}, {BUF}, {REGS}"),
    ),
}


def lift_events(body):
    """Each event's kind and terms."""

    def serialize_term(term):
        return (
            term.op,
            term.data.name if term.op == "symbol" else term.data,
            sorted(map(serialize_term, term.args), key=str),
        )

    (function,) = parse_mlir(Source(build_rock_kernel(body)))[0].ops
    with open_term_scope():
        lifted = lift_kernel(function, LaunchFlags(), (), LiftOptions(with_data=True, with_globals=True), Deadline(60))
        return [
            (type(event), [serialize_term(term) for term in event.iterate_terms()])
            for event in iterate_events(lifted.body)
        ]


@pytest.mark.parametrize("name", GENERIC_FORMS)
def test_custom_and_generic_forms_lift_to_same_events(name):
    custom_events, generic_events = map(lift_events, GENERIC_FORMS[name])
    assert custom_events
    assert custom_events == generic_events
