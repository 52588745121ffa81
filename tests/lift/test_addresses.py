"""Allocation sizes and masked addresses."""

import pytest
from kernels import build_mlir_kernel, verify_single_kernel


@pytest.mark.parametrize(("size", "expected"), [("%c128", "safe"), ("%c64", "bounds"), ("%n", "unknown")])
def test_allocation_has_the_size_of_its_operand(size, expected):
    body = f"%own = memref.alloc({size}) : memref<?xi32, 3>\nmemref.store %v, %own[%t] : memref<?xi32, 3>"
    assert verify_single_kernel(build_mlir_kernel(body)).verdict == expected


@pytest.mark.parametrize(("distance", "expected"), [(0, "safe"), (1, "unknown")])
def test_address_minus_one_is_masked_only_with_nothing_added(distance, expected):
    body = f"""%mask = arith.constant -1 : i32
    %nowhere = llvm.inttoptr %mask : i32 to !llvm.ptr<3>
    %p = llvm.getelementptr %nowhere[{distance}] : (!llvm.ptr<3>) -> !llvm.ptr<3>, i32
    llvm.store %v, %p : i32, !llvm.ptr<3>"""
    assert verify_single_kernel(build_mlir_kernel(body)).verdict == expected
