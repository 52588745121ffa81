import pytest

import barcheck

KERNEL = """
target triple = "amdgcn-amd-amdhsa"
@lds = internal addrspace(3) global [256 x i32] poison, align 16
define amdgpu_kernel void @k(ptr addrspace(1) %in) #0 !reqd_work_group_size !0 {{
  %t = call i32 @llvm.amdgcn.workitem.id.x()
  %source = getelementptr i32, ptr addrspace(1) %in, i32 %t
  call void @llvm.amdgcn.global.load.lds(ptr addrspace(1) %source, ptr addrspace(3) @lds, i32 4, i32 {offset}, i32 0)
  %index = {index}
  %address = getelementptr i32, ptr addrspace(3) @lds, i32 %index
  %value = load {type}, ptr addrspace(3) %address
  store {type} %value, ptr addrspace(1) %source
  ret void
}}
declare i32 @llvm.amdgcn.workitem.id.x()
declare void @llvm.amdgcn.global.load.lds(ptr addrspace(1), ptr addrspace(3), i32, i32, i32)
attributes #0 = {{ "target-cpu"="gfx942" }}
!0 = !{{i32 64, i32 1, i32 1}}
"""


@pytest.mark.parametrize(
    ("index", "offset", "value_type", "verdict"),
    [
        ("add i32 %t, 0", 0, "i32", "safe"),
        ("and i32 %t, 31", 0, "i32", "safe"),
        ("add i32 0, 63", 0, "i32", "race"),
        ("or i32 %t, 32", 0, "i32", "race"),
        ("add i32 %t, 4", 16, "i32", "race"),
        ("add i32 0, 0", 0, "<8 x i32>", "race"),
    ],
)
def test_copy_is_awaited_only_if_alias_analysis_detects_overlap(index, offset, value_type, verdict):
    [result] = barcheck.verify(KERNEL.format(index=index, offset=offset, type=value_type)).kernels
    assert result.verdict == verdict


@pytest.mark.parametrize(
    ("load_suffix", "definitions"),
    [
        (", !tbaa !1", '!1 = !{!2, !2, i64 0}\n!2 = !{!"int", !3, i64 0}\n!3 = !{!"root"}'),
        ("\n  %other = load volatile i32, ptr addrspace(3) @other", "@other = internal addrspace(3) global i32 poison"),
    ],
)
def test_own_copy_is_not_awaited_with_alias_metadata_or_a_second_buffer(load_suffix, definitions):
    text = KERNEL.format(index="add i32 %t, 0", offset=0, type="i32")
    [result] = barcheck.verify(text.replace("(3) %address", f"(3) %address{load_suffix}") + definitions).kernels
    assert result.verdict == "race"
