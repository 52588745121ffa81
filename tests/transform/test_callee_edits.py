"""An edit respects the attributes, metadata and launch facts of every function that it affects."""

import pytest

from barcheck import Settings, repair, transform

SETTINGS = Settings("gfx942", (128, 1, 1))
BARRIER = """fence syncscope("workgroup") release{0}
call void @llvm.amdgcn.s.barrier(){0}
fence syncscope("workgroup") acquire{0}"""
EXCHANGE = """%thread = call i32 @llvm.amdgcn.workitem.id.x()
%peer = xor i32 %thread, %mask
%own_address = getelementptr i32, ptr addrspace(3) @tile, i32 %thread
%peer_address = getelementptr i32, ptr addrspace(3) @tile, i32 %peer
store i32 1, ptr addrspace(3) %own_address
{}
%value = load i32, ptr addrspace(3) %peer_address"""
TILE = "@tile = internal addrspace(3) global [256 x i32] undef\n"


def build_function(header, body):
    return f"define {header} {{\n{body}\nret void\n}}\n"


def build_kernel(body, name="k"):
    return build_function(f"amdgpu_kernel void @{name}()", body)


def build_callee(attributes="convergent", barrier=""):
    header = f"internal void @swap(i32 %mask, ptr readonly %unused) {attributes}"
    return TILE + build_function(header, EXCHANGE.format(barrier))


def build_call(mask, attributes=""):
    return f"call void @swap(i32 {mask}, ptr null) {attributes}"


@pytest.mark.parametrize(
    ("function_attributes", "call_attributes", "expected"),
    [
        ("convergent", "", True),
        ("#1", "#1", True),
        ("", "", False),
        ('"convergent"', "", False),
        ("convergent nosync", "", False),
        ("convergent memory(argmem: readwrite)", "", False),
        ("#10", "", False),
        ("convergent", "#10", False),
    ],
)
def test_repair_edits_a_callee_only_if_its_attributes_allow_a_barrier(function_attributes, call_attributes, expected):
    groups = "attributes #1 = { convergent nounwind }\nattributes #10 = { convergent nosync }\n"
    result = repair(
        build_callee(function_attributes) + build_kernel(build_call(64, call_attributes)) + groups, SETTINGS
    )
    assert (result.text is not None) is expected
    assert expected or "@swap must have no barrier" in result.report.kernels[0].findings[0].fix


def test_repair_does_not_edit_the_callee_of_a_non_convergent_function():
    wrapper = build_function("internal void @wrapper()", build_call(64))
    result = repair(build_callee() + wrapper + build_kernel("call void @wrapper()"), SETTINGS)
    assert result.text is None
    assert "@wrapper is not convergent" in result.report.kernels[0].findings[0].fix


def test_repair_records_the_size_once_in_each_caller_of_an_edited_function():
    kernels = build_kernel(build_call(64)) + build_kernel(build_call(0), "safe") + build_kernel("", "unrelated")
    text = repair(build_callee() + kernels, SETTINGS).text
    headers = [line for line in text.splitlines() if "amdgpu_kernel" in line]
    assert [header.count("barcheck.workgroup_size") for header in headers] == [1, 1, 0]


def test_transform_records_the_size_in_a_kernel_whose_call_is_dead_at_that_size():
    dead_call = f"""%thread = call i32 @llvm.amdgcn.workitem.id.x()
br i1 false, label %call, label %exit
call:
{build_call(128)}
br label %exit
exit:"""
    kernels = build_kernel(build_call(0)) + build_kernel(dead_call, "other")
    text = transform(build_callee(barrier=BARRIER.format("")) + kernels, SETTINGS).text
    assert "s.barrier" not in text
    assert text.count("barcheck.workgroup_size") == 2


@pytest.mark.parametrize("attachment", [", !dbg !0", ", !noalias !0"])
def test_repair_copies_a_barrier_without_its_positional_metadata(attachment):
    body = f"%mask = add i32 0, 64\n{BARRIER.format(attachment)}\n{EXCHANGE.format('')}"
    text = repair(TILE + build_kernel(body) + "!0 = !{}\n", SETTINGS).text
    assert (text.count("s.barrier"), text.count(attachment)) == (2, 3)


@pytest.mark.parametrize(
    "function",
    [
        "gpu.func @sync() {\ngpu.barrier\ngpu.return\n}",
        "func.func @sync() {\ngpu.barrier\nreturn\n}",
        "func.func @sync() attributes {gpu.known_block_size = array<i32: 128, 1, 1>} {\ngpu.barrier\nreturn\n}",
        'llvm.func @sync() attributes {passthrough = ["amdgpu-no-lds-kernel-id"]} {\nrocdl.s.barrier\nllvm.return\n}',
    ],
)
def test_public_device_function_in_a_module_without_kernels_is_not_edited(function):
    text = f"gpu.module @library {{\n{function}\n}}"
    assert transform(text, SETTINGS).text == text
