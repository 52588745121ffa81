"""LLVM's wait for a tracked copy is assumed only if thread 0 executes both the copy and the later access."""

import pytest
from kernels import verify_single_kernel
from test_flags import create_kernel

COPY = "call void @llvm.amdgcn.global.load.lds(ptr addrspace(1) %own, ptr addrspace(3) @tile, i32 4, i32 0, i32 0)"
READ = "%value = load i32, ptr addrspace(3) %slot\nstore i32 %value, ptr addrspace(1) %own"
GUARDED_READ = f"""{COPY}
br i1 %condition, label %read, label %done
read:
{READ}
br label %done
done:"""
GUARDED_LOOP = f"""br i1 %condition, label %loop, label %done
loop:
%i = phi i32 [0, %entry], [%next, %loop]
{COPY}
{READ}
call void @llvm.amdgcn.s.waitcnt(i32 0)
%next = add i32 %i, 1
%again = icmp ult i32 %next, 8
br i1 %again, label %loop, label %done
done:"""
GUARDED_BACK_EDGE = f"""br label %loop
loop:
%is_second = phi i1 [false, %entry], [true, %latch]
br i1 %is_second, label %body, label %latch
body:
{COPY}
{READ}
br label %done
latch:
br i1 %condition, label %loop, label %done
done:"""


@pytest.mark.parametrize("body", [GUARDED_READ, GUARDED_LOOP], ids=["read", "loop"])
@pytest.mark.parametrize(
    ("comparison", "expected"),
    [
        ("ne i32 %t, 0", "race"),
        ("ugt i32 %t, %bound", "race"),
        ("ult i32 %t, 32", "safe"),
        ("ult i32 %t, %bound", "safe"),
        ("sle i32 %t, %bound", "safe"),
        ("ne i32 %bound, 1", "safe"),
    ],
)
def test_compiler_wait_requires_guard_that_includes_thread_zero(body, comparison, expected):
    kernel = create_kernel(
        "%bound = load i32, ptr addrspace(1) %table", f"%condition = icmp {comparison}", body, threads=64
    )
    assert verify_single_kernel(kernel).verdict == expected


def test_compiler_wait_requires_back_edge_that_includes_thread_zero():
    kernel = create_kernel("%condition = icmp ne i32 %t, 0", GUARDED_BACK_EDGE, threads=64)
    assert verify_single_kernel(kernel).verdict == "race"
