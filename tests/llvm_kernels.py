"""Small LLVM IR kernels that test one value."""

from op_kernels import collect_verdicts


def build_kernel(body: str, chip: str = "gfx942", module_text: str = "", size: tuple[int, ...] = (128, 1, 1)) -> str:
    """A kernel with the x id as `%t`, its own LDS word at `%own`, and `module_text` at module scope."""
    return f"""target datalayout = "e-p3:32:32"
target triple = "amdgcn-amd-amdhsa"
@words = internal addrspace(3) global [128 x i32] poison
{module_text}
define amdgpu_kernel void @k(ptr addrspace(1) %out) #0 !reqd_work_group_size !0 {{
entry:
  %t = call i32 @llvm.amdgcn.workitem.id.x()
  %own = getelementptr i32, ptr addrspace(3) @words, i32 %t
  {body}
  ret void
}}
attributes #0 = {{ "target-cpu"="{chip}" }}
!0 = !{{{", ".join(f"i32 {extent}" for extent in size)}}}
"""


def verify_unreachable(body: str, condition: str, **kernel_options) -> str:
    """The verdict of a kernel that races if the `icmp` operands `condition` hold after `body`."""
    check = f"""%fails = icmp {condition}
  %index = select i1 %fails, i32 0, i32 %t
  %address = getelementptr i32, ptr addrspace(3) @words, i32 %index
  store i32 %t, ptr addrspace(3) %address"""
    (verdict,) = collect_verdicts(build_kernel(f"{body}\n  {check}", **kernel_options))
    return verdict


def assert_result_equals(body: str, expected: int, **kernel_options) -> None:
    """Asserts that `body` sets the i32 `%result` to `expected` in every thread."""
    assert verify_unreachable(body, f"ne i32 %result, {expected}", **kernel_options) == "safe"
    assert verify_unreachable(body, f"eq i32 %result, {expected}", **kernel_options) == "race"


LLVM_IR = """@lds = addrspace(3) global [128 x i32] undef
define amdgpu_kernel void @k() {
  %t = call i32 @llvm.amdgcn.workitem.id.x()
  %peer = xor i32 %t, 64
  %own = getelementptr i32, ptr addrspace(3) @lds, i32 %t
  %other = getelementptr i32, ptr addrspace(3) @lds, i32 %peer
  store i32 %t, ptr addrspace(3) %own
  fence syncscope("workgroup") release
  call void @llvm.amdgcn.s.barrier()
  fence syncscope("workgroup") acquire
  %x = load i32, ptr addrspace(3) %other
  ret void
}
"""
