"""A function that another file can call is never edited."""

import pytest
from kernels import LOAD, STORE, build_mlir_kernel

from barcheck import Settings, repair, transform

SETTINGS = Settings("gfx942", (128, 1, 1))
LLVM_BARRIER = """fence syncscope("workgroup") release
call void @llvm.amdgcn.s.barrier()
fence syncscope("workgroup") acquire"""
LLVM_KERNEL = "define amdgpu_kernel void @k() {\ncall void @callee()\nret void\n}\n"
CALL_CALLEE = "void @wrapper() {\ncall void @callee()\nret void\n}\n"


def build_llvm_ir(linkage, extra="", body=LLVM_BARRIER):
    return f"define {linkage} void @callee() {{\n{body}\nret void\n}}\n{LLVM_KERNEL}{extra}"


def build_mlir(function, call="func.call @callee() : () -> ()"):
    return build_mlir_kernel(call).replace("  gpu.func", f"{function}\n  gpu.func")


def is_edited(text, settings=SETTINGS):
    result = transform(text, settings)
    assert result.text, result.report
    return result.text != text


@pytest.mark.parametrize("linkage", ["internal", "private", "internal fastcc"])
def test_llvm_function_with_local_linkage_is_edited(linkage):
    assert is_edited(build_llvm_ir(linkage, "; @callee is named in a comment\n"))


@pytest.mark.parametrize(
    "linkage", ["", "hidden", "protected", "dso_local", "linkonce_odr hidden", "weak_odr", "available_externally"]
)
def test_llvm_function_with_external_linkage_is_kept_with_the_reason(linkage):
    text = build_llvm_ir(linkage)
    result = transform(text, SETTINGS)
    assert result.text == text
    assert "another file can call @callee" in result.kernels[0].kept[0].reason


@pytest.mark.parametrize(
    "extra",
    [
        "@alias = alias void (), ptr @callee\n",
        "@table = addrspace(1) global ptr @callee\n",
        "define void @leak(ptr %out) {\nstore ptr @callee, ptr %out\nret void\n}\n",
        f"define hidden {CALL_CALLEE}",
        f"define weak {CALL_CALLEE}",
        f"define internal {CALL_CALLEE}define void @outer() {{\ncall void @wrapper()\nret void\n}}\n",
    ],
)
def test_internal_function_that_escapes_is_not_edited(extra):
    assert not is_edited(build_llvm_ir("internal", extra))


def test_internal_caller_that_nothing_calls_does_not_prevent_an_edit():
    assert is_edited(build_llvm_ir("internal", f"define internal {CALL_CALLEE}"))


def test_device_function_in_a_file_without_kernels_is_not_edited():
    assert not is_edited(build_llvm_ir("hidden").removesuffix(LLVM_KERNEL))


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("func.func private @callee()", True),
        ("func.func @callee()", False),
        ("func.func nested @callee()", False),
        ("func.func private @callee() attributes {llvm.emit_c_interface}", False),
        ("llvm.func internal @callee()", True),
        ("llvm.func linkonce_odr @callee()", False),
        ('llvm.func @callee() attributes {sym_visibility = "private"}', False),
    ],
)
def test_mlir_function_is_edited_only_if_private(header, expected):
    dialect = header.partition(".")[0]
    text = build_mlir(f"{header} {{\ngpu.barrier\n{dialect}.return\n}}", f"{dialect}.call @callee() : () -> ()")
    assert is_edited(text) is expected


@pytest.mark.parametrize(("visibility", "expected"), [(', sym_visibility = "private"', True), ("", False)])
def test_generic_mlir_function_is_edited_only_if_private(visibility, expected):
    properties = f'function_type = () -> (), sym_name = "callee"{visibility}'
    function = f'"func.func"() <{{{properties}}}> ({{\n"gpu.barrier"() : () -> ()\n"func.return"() : () -> ()\n}})'
    assert is_edited(build_mlir(f"{function} : () -> ()")) is expected


def test_private_mlir_function_whose_address_is_taken_is_not_edited():
    leak = "func.func @leak() -> (() -> ()) {\n%f = func.constant @callee : () -> ()\nreturn %f : () -> ()\n}"
    assert not is_edited(build_mlir(f"func.func private @callee() {{\ngpu.barrier\nreturn\n}}\n{leak}"))


def test_unmarked_kernel_of_a_triton_module_is_edited():
    function = "llvm.func @k() {\nrocdl.s.barrier\nllvm.return\n}"
    assert is_edited(f'module attributes {{"ttg.num-warps" = 2 : i32}} {{\n{function}\n}}')
    assert not is_edited(f"module {{\n{function}\n}}")


def test_uncalled_public_function_is_not_lowered():
    assert not is_edited(build_mlir("func.func @uncalled() {\namdgpu.lds_barrier\nreturn\n}", call=""))


def test_repair_adds_no_barrier_to_a_public_function():
    parameters = "%lds: memref<512xi32, 3>, %t: index, %peer: index, %v: i32"
    function = f"func.func @callee({parameters}) {{\n{STORE.format('%t')}\n{LOAD.format('x', '%peer')}\nreturn\n}}"
    call = "func.call @callee(%lds, %t, %peer, %v) : (memref<512xi32, 3>, index, index, i32) -> ()"
    result = repair(build_mlir(function, call))
    assert (result.text, result.report.exit_code) == (None, 1)
    assert "another file can call @callee" in result.report.kernels[0].findings[0].fix
