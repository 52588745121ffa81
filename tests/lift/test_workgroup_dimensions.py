"""A bare `--workgroup-size` is ambiguous for a kernel that reads the y or z thread id or size."""

import pytest
from kernels import build_mlir_kernel, verify_single_kernel

from barcheck import Settings, repair, transform

UNSIZED = build_mlir_kernel("BODY").replace(" attributes {known_block_size = array<i32: 128, 1, 1>}", "")
READS_Y = UNSIZED.replace("BODY", "%y = gpu.thread_id y\ngpu.barrier")
OCKL_DEFINITION = """define internal i64 @__ockl_get_local_id(i32 %axis) {
%y = call i32 @llvm.amdgcn.workitem.id.y()
ret i64 0
}"""


def build_llvm_ir(body, extra=""):
    return f"define amdgpu_kernel void @k(i32 %n, i1 %flag) {{\n{body}\nret void\n}}\n{extra}"


def build_packet_load(intrinsic, offset, loaded_type="i16", element_type="i8"):
    return build_llvm_ir(f"""%packet = call ptr addrspace(4) @llvm.amdgcn.{intrinsic}.ptr()
%x_offset = select i1 %flag, i32 12, i32 18
%y_offset = select i1 %flag, i32 14, i32 20
%field = getelementptr {element_type}, ptr addrspace(4) %packet, i32 {offset}
%size = load {loaded_type}, ptr addrspace(4) %field""")


def has_warning(text, workgroup_size=256):
    return bool(verify_single_kernel(text, chip="gfx942", workgroup_size=workgroup_size).warnings)


@pytest.mark.parametrize(
    "text",
    [
        READS_Y,
        UNSIZED.replace("BODY", "%z = gpu.block_dim z"),
        UNSIZED.replace("BODY", "%y = gpu.global_id y"),
        UNSIZED.replace("BODY", '%y = "gpu.thread_id"() <{dimension = #gpu<dim y>}> : () -> index'),
        UNSIZED.replace("BODY", "%y = hal.interface.workgroup.size[1] : index"),
        build_llvm_ir("%z = call i32 @llvm.amdgcn.workitem.id.z()"),
        build_llvm_ir("%y = call i64 @__ockl_get_local_size(i32 1)"),
        build_llvm_ir("%y = call i64 @__ockl_get_local_id(i32 %n)", OCKL_DEFINITION),
        build_llvm_ir("call void @f()", "define void @f() {\n%y = call i32 @llvm.amdgcn.workitem.id.y()\nret void\n}"),
        build_packet_load("dispatch", 6),
        build_packet_load("dispatch", 4, loaded_type="i32"),
        build_packet_load("dispatch", 4, element_type="i16"),
        build_packet_load("dispatch", "%n"),
        build_packet_load("implicitarg", 16),
        build_packet_load("implicitarg", "%y_offset"),
    ],
)
def test_verify_warns_for_a_bare_size_if_the_kernel_reads_y_or_z(text):
    assert has_warning(text)
    assert not has_warning(text, (256, 1, 1))


@pytest.mark.parametrize(
    "text",
    [
        UNSIZED.replace("BODY", "%y = gpu.block_id y\n%x = gpu.block_dim x"),
        UNSIZED.replace("BODY", '%x = "gpu.thread_id"() <{dimension = #gpu<dim x>}> : () -> index'),
        build_mlir_kernel("%y = gpu.thread_id y", threads=256),
        build_llvm_ir("%x = call i64 @__ockl_get_local_id(i32 0)", OCKL_DEFINITION),
        build_packet_load("dispatch", 4),
        build_packet_load("implicitarg", 4, loaded_type="i32"),
        build_packet_load("implicitarg", "%x_offset"),
    ],
)
def test_verify_does_not_warn_if_the_size_is_unambiguous(text):
    assert not has_warning(text)


@pytest.mark.parametrize("edit", [transform, repair])
def test_edit_refuses_a_bare_size(edit):
    result = edit(READS_Y, Settings(workgroup_size=256))
    assert (result.text, result.report.exit_code) == (None, 2)
    assert "256x1x1" in result.report.errors[0].message


def test_command_line_distinguishes_a_bare_size_from_three_sizes(run_cli, write_input_file):
    path = write_input_file(READS_Y)
    assert run_cli("transform", "--safe", path, "--workgroup-size", "256")[0] == 2
    assert run_cli("transform", "--safe", path, "--workgroup-size", "256x1x1")[0] == 0
    for command in (["verify"], ["explain"], ["compare", path]):
        code, output, _ = run_cli(*command, path, "--workgroup-size", "256")
        assert code == 0
        assert "pass all three sizes" in output
