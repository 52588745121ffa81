"""Each lane has its own private memory, at the same flat address."""

import pytest
from kernels import verify_single_kernel
from llvm_kernels import build_kernel

from barcheck import Verdict

INTEGER_ROUND_TRIP = "%address = ptrtoint ptr %flat to i64\n%pointer = inttoptr i64 %address to ptr"
MEMORY_ROUND_TRIP = "store ptr %flat, ptr addrspace(1) %out\n%pointer = load ptr, ptr addrspace(1) %out"
GLOBAL_POINTER = "%pointer = addrspacecast ptr addrspace(1) %out to ptr"


@pytest.mark.parametrize(
    ("definition", "expected"),
    [(INTEGER_ROUND_TRIP, Verdict.UNKNOWN), (MEMORY_ROUND_TRIP, Verdict.UNKNOWN), (GLOBAL_POINTER, Verdict.SAFE)],
    ids=["integer", "memory", "global"],
)
def test_flat_loads_agree_only_if_the_pointer_is_not_private(definition, expected):
    body = f"""%private = alloca i32, addrspace(5)
  store i32 %t, ptr addrspace(5) %private
  %flat = addrspacecast ptr addrspace(5) %private to ptr
  {definition}
  %value = load i32, ptr %pointer
  store i32 %value, ptr addrspace(3) @words"""
    assert verify_single_kernel(build_kernel(body, size=(64, 1, 1))).verdict is expected
