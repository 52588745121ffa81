"""The `hints` and `setprio` rewrites, and the scheduling strategy attribute."""

import re

import pytest
from kernels import ROOT, find_line_number, verify_single_kernel

from barcheck import transform
from barcheck.model.scheduling import Mask
from barcheck.transform.passes.hints import generate_scheduling_groups

GEMM = (ROOT / "examples" / "double_buffer.mlir").read_text()
(MFMA,) = re.findall(r" *%product = .*\n", GEMM)
MORE = MFMA.replace("%product", "%more")
PARITY = "%filling = arith.remui %k, %c2"


def apply_rewrites(text, rewrites, **options):
    result = transform(text, rewrites=rewrites, **{"emit": "mlir", **options})
    assert result.text, result.report
    return result.text, result.kernels[0]


def list_new_lines(before, after):
    return [line.strip() for line in after.splitlines() if line not in before.splitlines()]


def insert_ops(ops, text=GEMM):
    return text.replace(MFMA, f"{MFMA}{ops}\n")


def test_groups_distribute_each_class_until_exhausted():
    counts = {Mask.mfma_wmma: 4, Mask.ds_write: 2, Mask.vmem_read: 0, Mask.ds_read: 5}
    assert [(group.mask.value, group.size) for group in generate_scheduling_groups(counts)] == [
        *[(8, 1), (512, 1), (256, 2)] * 2,
        *[(8, 1), (256, 1)],
        (8, 1),
    ]


@pytest.mark.parametrize(
    ("version", "emit", "edge", "masks"),
    [
        ("", "mlir", "amdgpu.sched_barrier allow = <none>", (8, 512, 32, 256)),
        (
            "rocdl.wave.barrier\n",
            "mlir",
            "amdgpu.sched_barrier allow = none",
            ("mfma_wmma", "ds_write", "vmem_read", "ds_read"),
        ),
        ("", "rocdl", "rocdl.sched.barrier 0", (8, 512, 32, 256)),
    ],
)
def test_double_buffered_loop_gets_hints_in_input_syntax(version, emit, edge, masks):
    text = GEMM.replace("    gpu.return", f"{version}    gpu.return")
    after, kernel = apply_rewrites(text, ["hints"], emit=emit)
    assert [(change.rewrite, change.line) for change in kernel.changes] == [
        ("hints", find_line_number(text, "scf.for"))
    ]
    groups = [f"rocdl.sched.group.barrier {mask}, 1, 0" for mask in masks]
    assert [line for line in list_new_lines(text, after) if "sched" in line] == [edge, *groups, edge]
    assert find_line_number(after, edge) == find_line_number(after, PARITY) - 1
    assert find_line_number(after, edge, 1) == find_line_number(after, "scf.yield") - 1
    assert "already" in apply_rewrites(after, ["hints"])[1].skipped[0].reason


def use_loop_carried_index(text):
    text = text.replace("%sum:3", "%sum:4").replace("%operand = %none)", "%operand = %none, %filling = %c0)")
    text = text.replace("vector<4xf16>) {", "vector<4xf16>, index) {").replace(f"{PARITY} : index", "")
    return re.sub(r"(scf.yield .*) :(.*)", r"\1, %full :\2, index", text)


def use_buffer_select(text):
    memref_type = "memref<2x1024xf16, 3>"
    text = text.replace(f"%lds: {memref_type}", f"%lds: {memref_type}, %second: {memref_type}")
    choice = f"%odd = arith.cmpi eq, %filling, %c1 : index\n%to = arith.select %odd, %lds, %second : {memref_type}\n"
    choice += f"%from = arith.select %odd, %second, %lds : {memref_type}\namdgpu.lds_barrier"
    text = text.replace("amdgpu.lds_barrier", choice)
    return text.replace("%lds[%filling", "%to[%c0").replace("%lds[%full", "%from[%c0")


@pytest.mark.parametrize(
    "rewrite_source",
    [use_loop_carried_index, use_buffer_select, lambda text: text.replace(PARITY, "%filling = arith.andi %k, %c1")],
)
def test_double_buffering_is_detected_in_each_form(rewrite_source):
    assert [change.rewrite for change in apply_rewrites(rewrite_source(GEMM), ["hints"])[1].changes] == ["hints"]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (GEMM.replace(PARITY, "%filling = arith.remui %tiles, %c2"), "not double-buffered"),
        (use_buffer_select(GEMM).replace("eq, %filling", "eq, %tiles"), "not double-buffered"),
        # Each lane's address alternates, but the workgroup writes the same bytes in every iteration.
        (
            GEMM.replace("%lds[%filling, %own]", "%lds[%c0, %swapped]")
            .replace("%lds[%full", "%lds[%c1")
            .replace(
                "amdgpu.lds_b",
                "%by = arith.muli %filling, %c4 : index\n%swapped = arith.xori %own, %by : index\namdgpu.lds_b",
            ),
            "not double-buffered",
        ),
        (insert_ops("amdgpu.lds_barrier"), "2 barriers"),
        (insert_ops("rocdl.iglp.opt 0"), "'rocdl.iglp.opt' already"),
        (insert_ops(f"affine.for %j = 0 to %tiles {{\n{MORE}}}"), "trip count of the loop at line 24 is not known"),
        (insert_ops(f"affine.for %j = 0 to 25 {{\n{MORE}}}"), "26 matrix ops"),
        (
            insert_ops(f"affine.for %i = 0 to 4294967296 {{\naffine.for %j = 0 to 4294967296 {{\n{MORE}}}}}"),
            f"{2**64 + 1} matrix",
        ),
        (insert_ops(f"scf.for %j = %c0 to %c2 step %c1 {{\n{MORE}}}"), "contains 'scf.for'"),
        (insert_ops(f"%b = arith.cmpi eq, %k, %c1 : index\nscf.if %b {{\n{MORE}}}"), "contains 'scf.if'"),
        (re.sub(r"%next = .*", "%next = arith.addf %none, %none : vector<4xf16>", GEMM), "nothing from global"),
        (GEMM.replace(MFMA, "%product = arith.addf %acc, %acc : vector<4xf32>\n"), "0 matrix ops"),
    ],
    ids=lambda value: value if len(value) < 50 else "",
)
def test_ineligible_loop_is_skipped_with_reason(text, reason):
    after, kernel = apply_rewrites(text, ["hints"])
    assert after == text
    assert [(skipped.line, reason in skipped.reason) for skipped in kernel.skipped] == [
        (find_line_number(text, "scf.for"), True)
    ]


def test_inner_loop_ops_are_multiplied_by_trip_count():
    after, _ = apply_rewrites(insert_ops(f"affine.for %j = 1 to 7 step 2 {{\n{MORE}}}"), ["hints"])
    assert after.count("group.barrier 8, 1, 0") == 4


def test_dropped_barrier_is_not_counted():
    _, kernel = apply_rewrites(insert_ops("amdgpu.lds_barrier"), ["drop", "hints"])
    assert sorted(change.rewrite for change in kernel.changes) == ["drop", "hints"]


def test_verify_warns_of_iglp_beside_groups():
    assert verify_single_kernel(insert_ops("rocdl.iglp.opt 0")).warnings == ()
    mixed = verify_single_kernel(insert_ops("rocdl.iglp.opt 0\nrocdl.sched.group.barrier 8, 1, 0"))
    assert (mixed.verdict, len(mixed.warnings)) == ("safe", 1)


def format_outline(text):
    marks = {"setprio 1": "<", "setprio 0": ">", "mfma": "M", "vector.load": "L", "scf.if": "?", "affine.for": "@"}
    return "".join(mark for line in text.splitlines()[18:] for word, mark in marks.items() if word in line)


@pytest.mark.parametrize(
    ("ops", "expected"),
    [
        (f"%sum2 = arith.addf %acc, %acc : vector<4xf32>\n{MORE}", "LL<MM>"),
        (f"%l = vector.load %in[%k, %own] : memref<?x1024xf16>, vector<4xf16>\n{MORE}", "LL<M>L<M>"),
        (f"affine.for %j = 0 to 2 {{\n{MORE}}}", "LL<M@M>"),
        (f"%b = arith.cmpi eq, %k, %c1 : index\nscf.if %b {{\namdgpu.lds_barrier\n{MORE}}}", "LL<M>?<M>"),
    ],
)
def test_priority_is_raised_around_each_matrix_run(ops, expected):
    after, kernel = apply_rewrites(insert_ops(ops), ["setprio"])
    assert format_outline(after) == expected
    assert [change.rewrite for change in kernel.changes] == ["setprio"]
    assert apply_rewrites(after, ["setprio"])[0] == after


@pytest.mark.parametrize(
    "text", [GEMM.replace("i32: 256", "i32: 64"), GEMM.replace("    %thread =", "    rocdl.s.setprio 3\n    %thread =")]
)
def test_setprio_skips_single_wave_or_existing_priority(text):
    after, kernel = apply_rewrites(text, ["setprio"])
    assert (after, len(kernel.skipped)) == (text, 1)


@pytest.mark.parametrize("name", ["iterative-ilp", "gcn-iterative-ilp"])
def test_strategy_attribute_replaces_existing_one(name):
    once, _ = apply_rewrites(GEMM, [], sched_strategy="max-ilp")
    twice, _ = apply_rewrites(once, [], sched_strategy=name)
    assert 'passthrough = [["amdgpu-sched-strategy", "iterative-ilp"]]' in twice
    assert "max-ilp" not in twice


@pytest.mark.parametrize("name", ["", "fastest", "gcn-max-ilp", 'max-ilp"]'])
def test_unknown_strategy_is_rejected(name):
    assert "silently ignore" in transform(GEMM, sched_strategy=name).report.errors[0].message


def test_hint_syntax_follows_mlir_version_of_matrix_op():
    assert "allow = <none>" in apply_rewrites(GEMM, ["hints"])[0]
    assert "allow = none" in apply_rewrites(GEMM.replace(" blgp = none", ""), ["hints"])[0]


def test_natural_loop_gets_hints_in_compute_block():
    carried = "index, vector<4xf32>, vector<4xf16>, vector<4xf16>"
    head = f"""cf.br ^test(%c0, %zero, %none, %none : {carried})
^test(%k: index, %acc: vector<4xf32>, %loaded: vector<4xf16>, %operand: vector<4xf16>):
%goes_on = arith.cmpi slt, %k, %tiles : index
cf.cond_br %goes_on, ^body, ^done
^body:
"""
    tail = f"%k1 = arith.addi %k, %c1 : index\ncf.br ^test(%k1, %product, %next, %read : {carried})\n^done:\n"
    text = re.sub(r"%sum:3 = .*\n.*\n", head, GEMM)
    text = re.sub(r"scf.yield .*\n.*\n", tail, text).replace("%sum#0", "%acc")
    hinted = apply_rewrites(text, ["hints"])[0]
    assert list_new_lines(text, hinted) == list_new_lines(GEMM, apply_rewrites(GEMM, ["hints"])[0])
    assert hinted.index("^body:") < hinted.index("sched_barrier") < hinted.rindex("sched") < hinted.index("^done:")
    multi_block = text.replace("      %read =", "cf.br ^rest\n^rest:\n%read =")
    assert apply_rewrites(multi_block, ["hints"])[0] == multi_block
