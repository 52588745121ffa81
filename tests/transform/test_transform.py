import json
import subprocess

import pytest
from kernels import LOAD, RACY, ROOT, SAFE, STORE, build_mlir_kernel, find_line_number, verify_single_kernel
from op_kernels import needs_mlir_opt

from barcheck import Settings, Verdict, transform

BARRIER = "amdgpu.lds_barrier"
WRITE, READ = STORE.format("%t"), LOAD.format("x", "%peer")
WORK = "%work = arith.muli %v, %v : i32"


def indent_lines(*ops):
    return "\n".join(f"    {op}" for op in ops)


def build_loop(*ops):
    return indent_lines("scf.for %i = %c0 to %n step %c1 {", *ops, "}")


DOUBLE_BUFFERED = build_loop(
    "%half = arith.remui %i, %c2 : index",
    "%base = arith.muli %half, %c128 : index",
    "%write_index = arith.addi %base, %t : index",
    "%read_index = arith.addi %base, %peer : index",
    *(STORE.format("%write_index"), BARRIER, LOAD.format("x", "%read_index"), BARRIER),
)
WAVE_PRIVATE = indent_lines("%next = arith.xori %t, %c1 : index", WRITE, BARRIER, LOAD.format("x", "%next"))
PIPELINED = build_loop(WRITE, BARRIER, READ, BARRIER, WORK)


def list_changes(text, **options):
    result = transform(text, **options)
    assert result.text is not None, result.report
    return [(change.rewrite, change.line) for change in result.kernels[0].changes]


def test_double_buffering_drops_backward_barrier():
    text = build_mlir_kernel(DOUBLE_BUFFERED)
    result = transform(text, emit="mlir")
    (summary,), dropped_line = result.kernels, find_line_number(text, BARRIER, 1)
    assert [(change.rewrite, change.line, change.gain) for change in summary.changes] == [
        ("drop", dropped_line, "in a loop")
    ]
    write, read = find_line_number(text, "%lds[%write_index]"), find_line_number(text, "%lds[%read_index]")
    assert [kept.reason for kept in summary.kept] == [f"orders the write at {write} before the read at {read}"]
    assert [(counts.before, counts.after) for counts in summary.loops] == [(2, 1)]
    assert result.text.splitlines() == [
        line for line_number, line in enumerate(text.splitlines(), 1) if line_number != dropped_line
    ]


def test_mutually_redundant_barriers_drop_the_one_in_loop():
    text = build_mlir_kernel(indent_lines(WRITE, BARRIER) + "\n" + build_loop(BARRIER, READ))
    assert list_changes(text) == [("drop", find_line_number(text, BARRIER, 1))]


def test_intra_wave_barrier_is_weakened_to_fences():
    result = transform(build_mlir_kernel(WAVE_PRIVATE))
    assert [change.rewrite for change in result.kernels[0].changes] == ["weaken"]
    assert 'syncscope("wavefront") release' in result.text
    assert "s.barrier" not in result.text
    assert verify_single_kernel(result.text).assumptions == ()


def test_weakened_barrier_keeps_copy_wait():
    copy = "amdgpu.gather_to_lds %in[%t], %lds[%c0] : i32, memref<?xi32>, memref<512xi32, 3>"
    result = transform(build_mlir_kernel(indent_lines(copy, BARRIER, LOAD.format("x", "%t")), threads=64))
    assert [(change.rewrite, change.gain) for change in result.kernels[0].changes] == [("weaken", "outside loops")]
    assert "rocdl.s.waitcnt 3952" in result.text


def test_lowered_barrier_is_dropped_as_one_sequence():
    lowered = transform(build_mlir_kernel(DOUBLE_BUFFERED, "gfx1201"), rewrites=()).text
    assert list_changes(lowered, rewrites=["drop"]) == [("drop", find_line_number(lowered, "barrier.signal", 1))]
    assert transform(lowered, rewrites=["drop"]).text.count("llvm.fence") == 2


def test_agent_scope_fence_is_kept():
    fence = 'llvm.fence syncscope("agent") release'
    assert fence in transform(build_mlir_kernel(indent_lines(fence, BARRIER), threads=64)).text


@pytest.mark.parametrize(("barrier", "is_kept"), [("gpu.barrier", True), (BARRIER, False)])
def test_barrier_that_orders_global_accesses_is_kept(barrier, is_kept):
    result = transform(build_mlir_kernel(indent_lines(barrier, "%x = memref.load %out[%peer] : memref<?xi32>")))
    (summary,) = result.kernels
    assert [("global" in kept.reason) for kept in summary.kept] == [True] * is_kept
    assert any("taken at its word" in note for note in summary.notes) != is_kept


def test_barrier_before_global_only_loop_is_kept():
    assert (
        list_changes(build_mlir_kernel("gpu.barrier\n" + build_loop("%x = memref.load %out[%i] : memref<?xi32>"))) == []
    )


GLOBAL_READ = "%y = memref.load %out[%peer] : memref<?xi32>"
RELEASE, ACQUIRE = (f'llvm.fence syncscope("workgroup") {ordering}' for ordering in ("release", "acquire"))


def test_barrier_before_inter_workgroup_flag_is_kept():
    flag = "%old = memref.atomic_rmw addi %v, %in[%c0] : (i32, memref<?xi32>) -> i32"
    text = build_mlir_kernel(indent_lines("gpu.barrier", flag)).replace(
        "memref<?xi32>, %", "memref<?xi32> {llvm.noalias}, %"
    )
    assert list_changes(text) == []
    assert list_changes(
        text.replace(flag, "memref.store %v, %in[%c0] : memref<?xi32>").replace(
            "memref.load %in[%t] : memref<?xi32>", "arith.constant 1 : i32"
        )
    )


@pytest.mark.parametrize("weaker", [RELEASE + "\n" + WORK, "rocdl.s.wait.loadcnt 0", "rocdl.s.wait.storecnt 0"])
def test_global_fence_is_not_subsumed_by_weaker_synchronisation(weaker):
    text = build_mlir_kernel(indent_lines("gpu.barrier", weaker, WRITE, BARRIER, READ, GLOBAL_READ), "gfx1201")
    assert list_changes(text, rewrites=["drop", "weaken"]) == []


def test_barrier_after_partial_global_wait_is_kept():
    assert (
        list_changes(
            build_mlir_kernel(indent_lines("amdgpu.memory_counter_wait store(1)", "rocdl.s.barrier", GLOBAL_READ))
        )
        == []
    )


def test_split_wait_precedes_its_acquire_fence():
    body = indent_lines(WRITE, RELEASE, "rocdl.s.barrier", WORK, ACQUIRE, "%more = arith.muli %work, %v : i32", READ)
    output = transform(build_mlir_kernel(body, "gfx1201")).text
    assert output.index("barrier.wait") < output.index(ACQUIRE)


def test_inline_assembly_with_other_instructions_is_kept():
    assembly = 'llvm.inline_asm has_side_effects "{}", "" : () -> ()'
    assert [rewrite for rewrite, _ in list_changes(build_mlir_kernel(assembly.format("s_barrier")))] == ["drop"]
    assert list_changes(build_mlir_kernel(assembly.format(r"s_setprio 3\0As_barrier"))) == []


def test_multi_chip_kernel_is_rejected():
    text = build_mlir_kernel(DOUBLE_BUFFERED).replace('"gfx942">', '"gfx942">, #rocdl.target<chip = "gfx1100">')
    result = transform(text, Settings(chip="gfx942"))
    assert (result.text, result.report.exit_code) == (None, 2)


def test_trailing_block_comments_are_preserved():
    ending = " // backward\n    // more to come\n    }\n"
    text = build_mlir_kernel(build_loop(WRITE, BARRIER, READ, BARRIER)).replace(BARRIER + "\n    }\n", BARRIER + ending)
    assert ending in transform(text).text


def test_symbol_name_does_not_affect_syntax_detection():
    text = build_mlir_kernel(WAVE_PRIVATE)
    renamed = text.replace("@k(", '@"barrier memfence"(')
    assert transform(renamed).text == transform(text).text.replace("@k(", '@"barrier memfence"(')


def test_signal_on_chip_without_split_barriers_subsumes_no_barrier():
    body = indent_lines(WRITE, "amdgpu.lds_barrier_signal", "amdgpu.lds_barrier_wait", READ, BARRIER)
    body += "\n" + indent_lines("amdgpu.lds_barrier_signal", WRITE, "amdgpu.lds_barrier_wait")
    result = transform(build_mlir_kernel(body), emit="mlir")
    assert verify_single_kernel(result.text).assumptions == ()
    assert not any("left out" in note for note in result.kernels[0].notes)


def test_barrier_is_dropped_if_trip_counts_imply_disjoint_slots():
    """The outer loop repeats only if n % 4 is 2 or 3, and then the last slot differs from the first."""
    inner = DOUBLE_BUFFERED.replace("%i, %c2", "%i, %c4").rpartition(BARRIER)[0] + "}"
    outer = ["%rounds = arith.andi %n, %c3 : index", "scf.for %j = %c0 to %rounds step %c1 {", inner, BARRIER, "}"]
    text = build_mlir_kernel(indent_lines(*outer))
    assert list_changes(text) == [("drop", find_line_number(text, BARRIER, 1))]


def test_barrier_between_atomics_is_kept():
    atomic = "%{} = memref.atomic_rmw addi %v, %lds[%c0] : (i32, memref<512xi32, 3>) -> i32"
    assert list_changes(build_mlir_kernel(indent_lines(atomic.format("a"), BARRIER, atomic.format("b")))) == []


def test_ping_pong_barriers_are_kept():
    tests = indent_lines("%low = arith.cmpi ult, %t, %c64 : index", "%high = arith.cmpi uge, %t, %c64 : index")
    half = "scf.if %{} {{\n rocdl.s.barrier\n }}"
    result = transform(
        build_mlir_kernel("\n".join([tests, half.format("high"), build_loop(BARRIER), half.format("low")]))
    )
    assert ["ping-pong" in kept.reason for kept in result.kernels[0].kept] == [True] * 3


def test_split_wraps_around_back_edge():
    result = transform(build_mlir_kernel(build_loop(WORK, WRITE, BARRIER, READ, BARRIER), "gfx1201"), emit="mlir")
    assert [change.reason for change in result.kernels[0].changes] == [
        "backward barrier: its window holds 1 other op, round the back edge"
    ]
    marks = ("barrier.signal", "scf.for", "barrier.wait", "%work", "%v, %lds", BARRIER, "%x =")
    order = [marks.index(mark) for line in result.text.splitlines() for mark in marks if mark in line]
    assert order == [0, 1, 3, 2, 4, 5, 6, 0, 2]


@pytest.mark.parametrize(("chip", "body"), [("gfx942", PIPELINED), ("gfx1201", indent_lines(WRITE, BARRIER, READ))])
def test_split_is_skipped_before_gfx12_or_without_overlap(chip, body):
    assert list_changes(build_mlir_kernel(body, chip)) == []


@pytest.mark.parametrize(
    ("chip", "barrier_ops"),
    [
        ("gfx908", ["llvm.inline_asm"]),
        ("gfx942", ["rocdl.s.barrier"]),
        ("gfx1100", ["rocdl.s.barrier"]),
        ("gfx1201", ["rocdl.s.barrier.signal", "rocdl.s.barrier.wait"]),
    ],
)
def test_rocdl_lowering_matches_chip(chip, barrier_ops):
    text = build_mlir_kernel(indent_lines(WRITE, BARRIER, READ), chip)
    new = [line.split()[0] for line in transform(text).text.splitlines() if line not in text.splitlines()]
    assert new == ["llvm.fence", *barrier_ops, "llvm.fence"]


def test_assumed_in_bounds_access_prevents_rewrite():
    text = build_mlir_kernel(
        indent_lines("%far = arith.addi %n, %c128 : index", WRITE, BARRIER, LOAD.format("x", "%far"))
    )
    assert transform(text, Settings(assume=["in-bounds"])).kernels[0].changes == ()
    assumed = transform(text, Settings(assume=["0 <= n < 64"]))
    assert [change.rewrite for change in assumed.kernels[0].changes] == ["drop"]
    assert "assuming: 0 <= n < 64" in assumed.text


def test_launch_facts_from_flags_are_recorded():
    text = build_mlir_kernel(WAVE_PRIVATE).replace(' [#rocdl.target<chip = "gfx942">]', "")
    text = text.replace(" attributes {known_block_size = array<i32: 128, 1, 1>}", "")
    launch = verify_single_kernel(transform(text, Settings("gfx1100", (128, 1, 1), 64)).text).launch
    assert (launch.chip, launch.workgroup_size, launch.wave_size) == ("gfx1100", (128, 1, 1), 64)


def test_shared_function_is_edited_only_if_all_callers_validate():
    def build_caller(name, threads):
        return f"""gpu.func @{name}(%v: i32) workgroup(%lds: memref<512xi32, 3>)
        kernel attributes {{known_block_size = array<i32: {threads}, 1, 1>}} {{
      %t = gpu.thread_id x
      %c0 = arith.constant 0 : index
      {WRITE}
      func.call @sync() : () -> ()
      {LOAD.format("x", "%c0")}
      gpu.return
    }}"""

    def build_module(*kernels):
        function = f"func.func private @sync() {{\n{BARRIER}\nreturn\n}}"
        return "\n".join(['gpu.module @m [#rocdl.target<chip = "gfx942">] {', function, *kernels, "}"])

    both = build_module(build_caller("small", 64), build_caller("large", 128))
    assert list_changes(build_module(build_caller("small", 64))) == [("weaken", 3)]
    assert list_changes(both) == list_changes(both, settings=Settings(kernel="small")) == []


def test_line_endings_and_byte_order_mark_are_preserved():
    def convert_to_windows_text(text):
        return "\ufeff" + text.replace("\n", "\r\n")

    text = build_mlir_kernel(PIPELINED, "gfx1201")
    assert transform(convert_to_windows_text(text).encode()).text == convert_to_windows_text(transform(text).text)


@needs_mlir_opt
@pytest.mark.parametrize("form", [[], ["--mlir-print-op-generic"], ["--mlir-print-debuginfo"]])
@pytest.mark.parametrize("chip", ["gfx908", "gfx942", "gfx1100", "gfx1201"])
@pytest.mark.parametrize("body", [DOUBLE_BUFFERED, WAVE_PRIVATE, PIPELINED], ids=["drop", "weaken", "split"])
def test_mlir_accepts_the_output(body, chip, form):
    def run_mlir_opt(text, *flags):
        return subprocess.run(["mlir-opt-22", *flags], input=text, text=True, capture_output=True, check=True).stdout

    output = transform(run_mlir_opt(build_mlir_kernel(body, chip), *form)).text
    assert BARRIER not in output
    assert verify_single_kernel(run_mlir_opt(output)).verdict is Verdict.SAFE
    assert transform(output).text == output


@needs_mlir_opt
def test_mlir_accepts_split_barriers_once_they_are_lowered():
    sources = [path for path in (ROOT / "specs").rglob("*_safe.mlir") if "lds_barrier_signal" in path.read_text()]
    outputs = [transform(path).text for path in sources]
    assert outputs
    for output in outputs:
        subprocess.run(["mlir-opt-22"], input=output, text=True, capture_output=True, check=True)


def test_safe_flag_is_required(run_cli, capsys):
    with pytest.raises(SystemExit, match="2"):
        run_cli("transform", SAFE)
    assert "required: --safe" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "expected"), [(RACY.read_text(), 1), (build_mlir_kernel('"mystery.op"() : () -> ()'), 3), ("}", 2)]
)
def test_unproved_kernel_leaves_file_unchanged(run_cli, write_input_file, text, expected):
    path = write_input_file(text)
    code, out, err = run_cli("transform", "--safe", path, "-o", path)
    assert (code, out, path.read_text()) == (expected, "", text)
    assert str(path) in err


def test_in_place_edit_writes_diff_and_report(run_cli, write_input_file, tmp_path):
    text = build_mlir_kernel(DOUBLE_BUFFERED)
    path, report = write_input_file(text), tmp_path / "report.json"
    code, out, err = run_cli("transform", "--safe", path, "-o", path, "--emit", "mlir", "--diff", "--report", report)
    assert (code, path.read_text().count(BARRIER)) == (0, 1)
    assert [line for line in out.splitlines()[2:] if line[0] in "+-"] == [f"-    {BARRIER}"]
    assert "1 dropped, 1 kept" in err
    (result,) = json.loads(report.read_text())["kernels"]
    assert [(change["rewrite"], change["line"]) for change in result["changes"]] == [
        ("drop", find_line_number(text, BARRIER, 1))
    ]


def test_lowering_passes_validation_with_non_uniform_branch():
    test = "%k = arith.constant 0 : i32\n%y = memref.load %out[%c0] : memref<?xi32>\n%b = arith.cmpi eq, %y, %k : i32"
    assert "rocdl.s.barrier" in transform(build_mlir_kernel(f"{test}\nscf.if %b {{\ngpu.barrier\n}}")).text
