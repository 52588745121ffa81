"""Kernels whose launches give different sizes of dynamic LDS."""

import pytest
from kernels import verify_single_kernel

import barcheck
from barcheck import Settings, Verdict

RACE_IF_LARGE = """%size = memref.dim %bytes, %c0 : memref<?xi8, #gpu.address_space<workgroup>>
  %is_large = arith.cmpi ugt, %size, %c128 : index
  scf.if %is_large { memref.store %value, %bytes[%c0] : memref<?xi8, #gpu.address_space<workgroup>> }"""


def build_launched_kernel(launches, body=""):
    """Each thread stores one byte. `launches` has pairs of a thread count and a size in bytes, which may be `n`."""
    launch_ops = "\n".join(
        f"gpu.launch_func @m::@k blocks in (%c1, %c1, %c1) threads in (%c{thread_count}, %c1, %c1) "
        f"dynamic_shared_memory_size %size_{size}"
        for thread_count, size in launches
    )
    constants = "\n".join(
        f"%c{value} = arith.constant {value} : index\n%size_{value} = arith.constant {value} : i32"
        for value in (0, 1, 64, 128, 512)
    )
    return f"""module attributes {{gpu.container_module}} {{
gpu.module @m [#rocdl.target<chip = "gfx942">] {{ gpu.func @k() kernel {{
  {constants}
  %t = gpu.thread_id x
  %value = arith.index_cast %t : index to i8
  %bytes = gpu.dynamic_shared_memory : memref<?xi8, #gpu.address_space<workgroup>>
  memref.store %value, %bytes[%t] : memref<?xi8, #gpu.address_space<workgroup>>
  {body}
  gpu.return
}} }}
func.func @host(%size_n: i32) {{
  {constants}
  {launch_ops}
  return
}} }}"""


@pytest.mark.parametrize("other_size", [512, "n"])
@pytest.mark.parametrize(("size", "expected"), [(64, Verdict.BOUNDS), (128, Verdict.SAFE)])
def test_accesses_must_fit_the_smallest_constant_size(size, other_size, expected):
    result = verify_single_kernel(build_launched_kernel([(128, size), (128, other_size)]))
    assert result.verdict is expected
    assert any("not a constant" in assumption for assumption in result.assumptions) == (other_size == "n")


@pytest.mark.parametrize("other_size", [512, "n"])
@pytest.mark.parametrize(("lds_size", "expected"), [(None, Verdict.UNKNOWN), (128, Verdict.SAFE), (512, Verdict.RACE)])
def test_queried_size_is_constant_only_if_one_launch_is_selected(other_size, lds_size, expected):
    text = build_launched_kernel([(128, 128), (128, other_size)], RACE_IF_LARGE)
    assert verify_single_kernel(text, lds_size=lds_size).verdict is expected


def test_size_comes_from_the_launches_with_the_selected_workgroup_size():
    text = build_launched_kernel([(64, 64), (128, 128)])
    assert verify_single_kernel(text, workgroup_size=(128, 1, 1)).verdict is Verdict.SAFE


def test_lds_size_that_no_launch_gives_is_an_error():
    (error,) = barcheck.verify(build_launched_kernel([(128, 128), (128, 512)]), Settings(lds_size=256)).errors
    assert "where it is 128 and 512" in error.message


def test_transform_rejects_multiple_sizes():
    result = barcheck.transform(build_launched_kernel([(128, 128), (128, 512)]), Settings(lds_size=128))
    assert result.report.exit_code == 2
