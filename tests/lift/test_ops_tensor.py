"""gfx1250's tensor copies: the bytes that each descriptor accesses, in each syntax."""

import re
import subprocess

import pytest
from kernels import ROOT, verify_single_kernel
from op_kernels import MLIR_OPT, convert_with_mlir_opt, needs_mlir_opt

LDS = "memref<1024xi8, 3>"
GROUPS = "vector<4xi32>, vector<8xi32>"
INTRINSIC = (
    'llvm.call_intrinsic "llvm.amdgcn.tensor.load.to.lds"(%g0, %g1, %g2, %g3, %g1, %zero)'
    f" : ({GROUPS}, vector<4xi32>, vector<4xi32>, vector<8xi32>, i32) -> ()"
)
LOAD = f"rocdl.tensor.load.to.lds %g0, %g1, %g2, %g3 cachepolicy 0 : {GROUPS}"
STORE = LOAD.replace("load.to", "store.from")
TWO_BYTE_ELEMENTS = 1 << 16
PADDED = 1 << 20 | 1 << 22 | 2 << 25  # 12 bytes after each 16
LITMUS = sorted((ROOT / "specs" / "litmus" / "copies").glob("tensor*"))


def build_copy_kernel(
    following_ops, copy=LOAD, modes=0, tile=(8, 2), columns=100, control="%one", address="%start", condition="%first"
):
    """The waves that satisfy `condition` copy a tile at byte 64 of `%lds`."""
    d0, d1, d2, d3, d4 = (*tile, 0, 0, 0, 0)[:5]
    groups = (
        [modes, columns << 16, 100 << 16, d0 << 16, d1 | d2 << 16, 100, 0, 0],
        [100, 100, 0, d3 << 16],
        [0, 100 << 16, d4 << 16, 0],
    )
    constants = "\n".join(
        f"%g{n} = arith.constant dense<{words}> : vector<{len(words)}xi32>" for n, words in enumerate(groups, 1)
    )
    return f"""gpu.module @m [#rocdl.target<chip = "gfx1250">] {{
gpu.func @k(%n: i32, %flag: i1) workgroup(%lds: {LDS}) kernel attributes {{known_block_size = array<i32: 64, 1, 1>}} {{
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %gather = arith.constant -2147483647 : i32
  %gather_by_halves = arith.constant 0x40000001 : i32
  %true = arith.constant true
  %byte = arith.constant 0 : i8
  %t = gpu.thread_id x
  %ti = arith.index_cast %t : index to i32
  %c32 = arith.constant 32 : i32
  %first = arith.cmpi ult, %ti, %c32 : i32
  %wave = arith.divui %ti, %c32 : i32
  %maybe = arith.extui %flag : i1 to i32
  %pointer = memref.extract_aligned_pointer_as_index %lds : {LDS} -> index
  %base = arith.index_cast %pointer : index to i32
  %start = arith.addi %base, %c64 : i32
  %either = arith.select %flag, %base, %start : i32
  %shifted = arith.addi %start, %wave : i32
  %g0 = vector.from_elements {control}, {address}, %n, %zero : vector<4xi32>
  {constants}
  scf.if {condition} {{
    {copy}
  }}
  {following_ops}
  gpu.return
}}
}}"""


def build_probe(byte, writes=False):
    access = f"memref.store %byte, %lds[%at] : {LDS}" if writes else f"%x = memref.load %lds[%at] : {LDS}"
    return f"%at = arith.constant {byte} : index\n{access}"


def get_verdict(text):
    return verify_single_kernel(text).verdict.value


@pytest.mark.parametrize(
    ("descriptor", "accessed", "untouched"),
    [
        ({}, 64, 63),
        ({}, 79, 80),
        ({"tile": (8,)}, 71, 72),
        ({"modes": TWO_BYTE_ELEMENTS}, 95, 96),
        ({"modes": 3 * TWO_BYTE_ELEMENTS}, 191, 192),
        ({"tile": (2, 3, 4, 5, 2)}, 303, 304),
        ({"modes": TWO_BYTE_ELEMENTS | PADDED}, 79, 80),
        ({"modes": TWO_BYTE_ELEMENTS | PADDED}, 92, 91),
        ({"modes": PADDED, "tile": (12, 2)}, 99, 100),
        ({"columns": 3}, 79, 80),
        ({"address": "%either"}, 15, 16),
        ({"control": "%maybe"}, 79, 80),
        ({"copy": INTRINSIC, "tile": (8, 2, 2)}, 95, 96),
        ({"copy": f"rocdl.tensor.load.to.lds.d2 %g0, %g1 cachepolicy 0 : {GROUPS}"}, 79, 80),
        ({"copy": f"rocdl.tensor.load.to.lds %g0, %g1, %g2, %g3, %g1, 0 : {GROUPS}"}, 79, 80),
        ({"copy": STORE, "modes": TWO_BYTE_ELEMENTS | PADDED | 3}, 80, 96),
        ({"copy": STORE, "columns": 3}, 74, 75),
        ({"copy": STORE, "columns": 3}, 72, 67),
    ],
)
def test_copy_accesses_only_its_tile(descriptor, accessed, untouched):
    writes = descriptor.get("copy") == STORE
    assert [
        get_verdict(build_copy_kernel(build_probe(byte, writes), **descriptor)) for byte in (accessed, untouched)
    ] == ["race", "safe"]


def test_disabled_descriptor_copies_nothing():
    assert get_verdict(build_copy_kernel(build_probe(64), control="%zero")) == "safe"


@pytest.mark.parametrize(("rows", "expected"), [(120, "safe"), (121, "bounds")])
def test_tile_is_bounds_checked(rows, expected):
    assert get_verdict(build_copy_kernel("", tile=(8, rows))) == expected


@pytest.mark.parametrize(
    ("wait", "expected"),
    [
        ("rocdl.s.wait.tensorcnt 0", "safe"),
        ("amdgpu.memory_counter_wait tensor(0)", "safe"),
        ("rocdl.asyncmark\nrocdl.wait.asyncmark 0", "safe"),
        ("amdgpu.memory_counter_wait load(0) store(0) ds(0)", "race"),
        ("rocdl.s.wait.tensorcnt 1", "race"),
    ],
)
def test_copy_completes_only_at_tensor_wait(wait, expected):
    assert get_verdict(build_copy_kernel(f"{wait}\ngpu.barrier\n{build_probe(64)}")) == expected


@pytest.mark.parametrize(("address", "expected"), [("%start", "safe"), ("%shifted", "unknown")])
def test_identical_tile_loads_do_not_conflict(address, expected):
    assert get_verdict(build_copy_kernel("", address=address, condition="%true")) == expected


@pytest.mark.parametrize(
    ("descriptor", "reason"),
    [
        ({"control": "%gather"}, "gathers"),
        ({"control": "%gather_by_halves"}, "gathers"),
        ({"control": "%n"}, "gathers"),
        ({"copy": f"rocdl.tensor.store.from.lds.d2 %g0, %g1 cachepolicy 0 : {GROUPS}", "tile": (8, 2, 2)}, "more axes"),
        ({"modes": 1}, "other workgroups"),
        ({"modes": 1 << 18}, "barrier in LDS"),
        ({"modes": 1 << 19}, "iterates"),
        ({"tile": (8, 0, 2)}, "axes"),
        ({"tile": (4096, 4096)}, "larger than LDS"),
        ({"modes": PADDED, "tile": (6, 4)}, "whole words"),
        ({"address": "%n"}, "buffer"),
    ],
)
def test_unsupported_descriptor_is_unknown(descriptor, reason):
    result = verify_single_kernel(build_copy_kernel("", **descriptor))
    assert result.verdict.value == "unknown"
    assert reason in str(result.findings)


@pytest.mark.parametrize("clause", ["workgroupMask %mask", "iterate %c0, %word, %c32"])
def test_dma_descriptor_with_mask_or_iteration_is_unknown(clause):
    text = LITMUS[0].read_text().replace("sharedSize [1, 16]", f"sharedSize [1, 16] {clause}")
    constants = "%mask = arith.constant dense<true> : vector<16xi1>\n%word = arith.constant 4 : i32\n"
    assert get_verdict(text.replace("%t = ", constants + "%t = ")) == "unknown"


def test_rank_3_dma_descriptor_adds_lowering_assumption():
    rank_2_text = LITMUS[0].read_text()
    rank_3_text = re.sub(r"(globalSize|globalStride|sharedSize) \[", r"\1 [1, ", rank_2_text)
    assert ["MLIR 22" in str(verify_single_kernel(text).assumptions) for text in (rank_2_text, rank_3_text)] == [
        False,
        True,
    ]


@needs_mlir_opt
@pytest.mark.parametrize("path", LITMUS, ids=lambda path: path.stem)
def test_dma_descriptor_matches_its_mlir_lowering(path):
    text = path.read_text()
    passes = ["--convert-scf-to-cf", "--convert-gpu-to-rocdl=chipset=gfx1250", "--reconcile-unrealized-casts"]
    lowered = subprocess.run([MLIR_OPT, *passes], input=text, capture_output=True, text=True, check=True).stdout
    assert "rocdl.tensor." in lowered
    forms = [lowered, *convert_with_mlir_opt([text, lowered], "generic")]
    assert {get_verdict(form) for form in forms} == set(re.findall(r"VERDICT: (\w+)", text))
