"""The contents of findings and assumptions."""

import pytest
from kernels import LOAD, STORE, build_mlir_kernel, find_line_number, verify_single_kernel

parametrize_engine = pytest.mark.parametrize("engine", ["auto", "smt"])


def build_accesses(count, prefix):
    """Accesses of the other wave's elements, each in another part of the buffer."""
    lines = []
    for index in range(count):
        lines += [f"%{prefix}c{index} = arith.constant {128 * (index % 4)} : index"]
        lines += [f"%{prefix}i{index} = arith.addi {'%t' if prefix[0] == 'w' else '%peer'}, %{prefix}c{index} : index"]
        lines += [
            STORE.format(f"%{prefix}i{index}")
            if prefix[0] == "w"
            else LOAD.format(f"{prefix}x{index}", f"%{prefix}i{index}")
        ]
    return "\n".join(lines)


def test_one_missing_barrier_gives_one_finding_between_access_groups():
    text = build_mlir_kernel(
        f"{build_accesses(4, 'w')}\nscf.for %i = %c0 to %n step %c1 {{\n"
        f"{build_accesses(8, 'r')}\ngpu.barrier\n{build_accesses(4, 'ww')}\n}}"
    )
    (finding,) = verify_single_kernel(text).findings
    assert finding.kind == "read-after-write"
    assert (
        f"between line {find_line_number(text, '%lds[%wi3]')} and line {find_line_number(text, '%rx0 =')}"
        in finding.fix
    )


def test_two_missing_barriers_give_two_findings():
    text = build_mlir_kernel(
        "\n".join(
            [
                build_accesses(2, "w"),
                build_accesses(2, "r"),
                "gpu.barrier",
                build_accesses(2, "ww"),
                build_accesses(2, "rr"),
            ]
        )
    )
    assert [finding.lines[1] for finding in verify_single_kernel(text).findings] == [
        find_line_number(text, "%rx0 ="),
        find_line_number(text, "%rrx0 ="),
    ]


@parametrize_engine
def test_witness_has_minimal_arguments(engine):
    text = build_mlir_kernel(f"""
    %limit = arith.constant 37 : index
    %few = arith.cmpi slt, %n, %limit : index
    {STORE.format("%t")}
    scf.if %few {{ gpu.barrier }}
    {LOAD.format("x", "%peer")}""")
    (finding,) = verify_single_kernel(text, engine=engine).findings
    assert (finding.arguments, finding.argument_names) == ({"arg2": 37}, {"arg2": "%n"})


@parametrize_engine
def test_write_write_witness_has_distinct_values(engine):
    (finding,) = verify_single_kernel(build_mlir_kernel(STORE.format("%c0")), engine=engine).findings
    first, second = finding.participants
    assert finding.bytes == (0, 3)
    assert None not in (first.value, second.value)
    assert first.value != second.value
    assert "no barrier can help" in finding.fix


def test_bare_barrier_reports_missing_wait():
    text = build_mlir_kernel(
        "\n".join(["gpu.barrier", STORE.format("%t"), "rocdl.s.barrier", LOAD.format("x", "%peer")])
    )
    (finding,) = verify_single_kernel(text).findings
    full, bare = find_line_number(text, "gpu.barrier"), find_line_number(text, "rocdl.s.barrier")
    assert f"a wait is missing before the barrier at line {bare}" in finding.fix
    assert [(participant.barrier_before, participant.barrier_after) for participant in finding.participants] == [
        (full, bare),
        (bare, None),
    ]


def test_witness_with_unmodelled_value_is_unknown():
    text = build_mlir_kernel(f"""
    %odd = rocdl.ds_swizzle %v, %v : (i32, i32) -> i32
    %wide = arith.index_castui %odd : i32 to index
    %slot = arith.andi %wide, %c63 : index
    {STORE.format("%slot")}""")
    result = verify_single_kernel(text)
    assert result.verdict == "unknown"
    assert f"'rocdl.ds_swizzle' at line {find_line_number(text, 'ds_swizzle')}" in result.findings[0].message


@parametrize_engine
def test_argument_offset_in_bounds_assumption_is_reported(engine):
    result = verify_single_kernel(
        build_mlir_kernel("%slot = arith.addi %t, %n : index\n" + STORE.format("%slot")),
        engine=engine,
        assume=["in-bounds"],
    )
    assert result.verdict == "safe"
    assert any("0 <= 4 * thread + 4 * arg2 <= 2044" in assumption for assumption in result.assumptions)


@pytest.mark.parametrize("trip_count", [16, 1 << 12, (1 << 31) - 1])
def test_obligation_count_is_independent_of_trip_count(trip_count):
    def get_counts(trip_count):
        result = verify_single_kernel(
            build_mlir_kernel(f"""
    %trips = arith.constant {trip_count} : index
    scf.for %i = %c0 to %trips step %c1 {{
      %turn = arith.remui %i, %c3 : index
      %base = arith.muli %turn, %c128 : index
      %own = arith.addi %base, %t : index
      %other = arith.addi %base, %peer : index
      {STORE.format("%own")}
      gpu.barrier
      {LOAD.format("x", "%other")}
    }}""")
        )
        return result.verdict, result.counts.obligations, result.counts.by_solver

    assert get_counts(trip_count) == get_counts(64) == ("safe", 6, 0)


def test_finding_reports_source_locations():
    body = f'{STORE.format("%t")} loc("model.py":7:3)\n{LOAD.format("x", "%peer")} loc(#loc2)'
    aliases = '#loc = loc("library.py":1:1)\n#loc1 = loc("model.py":9:3)\n#loc2 = loc(callsite(#loc at #loc1))\n'
    (finding,) = verify_single_kernel(build_mlir_kernel(body) + aliases).findings
    assert [excerpt.origin for excerpt in finding.excerpts] == ["model.py:7", "model.py:9"]
