"""Chip names, generic targets and target ids."""

import shutil
from dataclasses import replace

import pytest
from llvm_kernels import build_kernel
from op_kernels import build_op_kernel, collect_verdicts, needs_mlir_opt

import barcheck
from barcheck.model.targets import CHIPS, get_target
from barcheck.support.errors import InputError

needs_llc = pytest.mark.skipif(not shutil.which("llc-22"), reason="llc-22 is not on PATH")

STORE = "store i32 %t, ptr addrspace(3) %own"
LOAD = """%peer = xor i32 %t, 64
  %address = getelementptr i32, ptr addrspace(3) @words, i32 %peer
  %value = load i32, ptr addrspace(3) %address
  store i32 %value, ptr addrspace(1) %out"""
BARE_BARRIER = "call void @llvm.amdgcn.s.barrier()"
GENERIC_MEMBERS = {
    "gfx9-generic": "900 902 904 906 909 90c",
    "gfx9-4-generic": "942 950",
    "gfx10-1-generic": "1010 1011 1012 1013",
    "gfx10-3-generic": "1030 1031 1032 1033 1034 1035 1036",
    "gfx11-generic": "1100 1101 1102 1103 1150 1151 1152 1153 1154",
    "gfx11-7-generic": "1170 1171 1172",
    "gfx12-generic": "1200 1201",
    "gfx12-5-generic": "1250 1251",
    "gfx13-generic": "1310",
}
NEW_TARGETS = [*GENERIC_MEMBERS, "gfx1154", "gfx1170", "gfx1250-strict", "gfx1310"]


def get_chip(text, **settings):
    (result,) = barcheck.verify(text, barcheck.Settings(**settings)).kernels
    return result.launch.chip


@pytest.mark.parametrize("name", GENERIC_MEMBERS)
def test_generic_target_has_the_properties_of_every_member(name):
    generic, members = CHIPS[name], [CHIPS[f"gfx{number}"] for number in GENERIC_MEMBERS[name].split()]
    assert generic.lds_bytes == min(member.lds_bytes for member in members)
    for member in members:
        assert replace(generic, name=member.name, lds_bytes=member.lds_bytes, base_name=None) == member


@pytest.mark.parametrize("chip", NEW_TARGETS)
def test_bare_barrier_completes_stores_only_on_gfx9_generic(chip):
    expected = "safe" if chip == "gfx9-generic" else "race"
    assert collect_verdicts(build_kernel(f"{STORE}\n{BARE_BARRIER}\n{LOAD}", chip)) == [expected]


@pytest.mark.parametrize("chip", NEW_TARGETS)
@pytest.mark.parametrize("barrier", ["", BARE_BARRIER], ids=["no barrier", "bare barrier"])
def test_repair_output_verifies(chip, barrier):
    assert collect_verdicts(barcheck.repair(build_kernel(f"{STORE}\n{barrier}\n{LOAD}", chip)).text) == ["safe"]


@pytest.mark.parametrize(
    ("subarchitecture", "expected"),
    [
        ("9.0a", "gfx90a"),
        ("9", "gfx9-generic"),
        ("9.4", "gfx9-4-generic"),
        ("12.5", "gfx12-5-generic"),
        ("12.50s", "gfx1250-strict"),
        ("13.10", "gfx1310"),
    ],
)
def test_triple_names_the_chip(subarchitecture, expected):
    text = build_kernel("").replace("amdgcn-amd", f"amdgpu{subarchitecture}-amd")
    assert get_chip(text.replace('"target-cpu"="gfx942"', "nounwind")) == expected


def test_target_cpu_refines_only_a_generic_triple():
    text = build_kernel("", "gfx950")
    assert get_chip(text.replace("amdgcn-amd", "amdgpu9.4-amd")) == "gfx950"
    assert collect_verdicts(text.replace("amdgcn-amd", "amdgpu9.42-amd")) == [
        "the IR gives the chip as gfx942 and gfx950"
    ]


@pytest.mark.parametrize("name", ["gfx942", "gfx9-4-generic"])
def test_target_id_features_do_not_change_the_chip(name):
    assert get_chip(build_op_kernel("", chip=name), chip=f"{name}:sramecc+:xnack-") == name
    assert get_chip(build_op_kernel("", chip=f"{name}:xnack+"), chip=name) == name


@pytest.mark.parametrize(
    ("target_id", "expected"),
    [
        ("gfx943", "similar names are .*gfx942"),
        ("sm_80", "such as gfx942"),
        ("gfx942:xnak-", "unknown feature 'xnak-'"),
    ],
)
def test_unknown_chip_error_is_short(target_id, expected):
    with pytest.raises(InputError, match=expected) as raised:
        get_target(target_id)
    assert len(raised.value.message) < 120


@needs_llc
@needs_mlir_opt
@pytest.mark.parametrize("chip", ["gfx9-generic", "gfx9-4-generic", "gfx11-generic", "gfx12-generic"])
def test_generic_target_compiles_and_its_assembly_verifies(chip, run_cli, tmp_path):
    body = """memref.store %ti, %m[%t] : BUF
  amdgpu.lds_barrier
  %peer = arith.xori %t, %c64 : index
  %value = memref.load %m[%peer] : BUF
  memref.store %value, %g[%t] : memref<256xi32>"""
    source, assembly = tmp_path / "k.mlir", tmp_path / "k.s"
    source.write_text(build_op_kernel(body, chip=chip))
    assert run_cli("transform", "--safe", source, "--emit", "asm", "-o", assembly)[0] == 0
    assert run_cli("verify", source, "--asm", assembly)[0] == 0


@needs_llc
def test_chip_that_llc_does_not_support_is_an_error(run_cli, tmp_path):
    source = tmp_path / "k.ll"
    source.write_text(build_kernel("", "gfx1310"))
    for name in ("opt", "llc"):
        (tmp_path / name).symlink_to(shutil.which(f"{name}-22"))
    code, output, error = run_cli("transform", "--safe", source, "--emit", "asm", "--llvm-bin", tmp_path)
    assert (code, output) == (2, "")
    assert "llc does not support gfx1310" in error
