"""Constant expressions, byte types and target extension types in LLVM IR."""

import shutil
import subprocess

import pytest
from llvm_kernels import assert_result_equals, build_kernel
from op_kernels import collect_verdicts

LLVM_AS = shutil.which("llvm-as-22")
GLOBALS = """@message = private addrspace(4) constant [8 x i8] c"failure\\00"
@length = addrspace(1) global i64 sub (i64 ptrtoint (ptr addrspace(4) getelementptr (i8, ptr addrspace(4) @message, \
i64 7) to i64), i64 ptrtoint (ptr addrspace(4) @message to i64))
%handle = type opaque
@handle = external addrspace(1) global %handle
define internal void @callee() {
entry:
  br label %target
target:
  ret void
}"""
START = "i32 ptrtoint (ptr addrspace(3) @words to i32)"
END = "i32 ptrtoint (ptr addrspace(3) getelementptr inbounds nuw (i8, ptr addrspace(3) @words, i32 12) to i32)"
TWELVE = f"i32 sub ({END}, {START})"
PAIR = f"<2 x i32> <i32 5, {TWELVE}>"
EXPRESSIONS = {
    "sub": (TWELVE, 12),
    "add": (f"i32 add nuw nsw ({TWELVE}, i32 3)", 15),
    "xor": (f"i32 xor (i32 5, {TWELVE})", 9),
    "trunc": (f"i32 trunc (i64 bitcast ({PAIR} to i64) to i32)", 5),
    "ptrtoaddr": (f"i32 sub ({END.replace('ptrtoint', 'ptrtoaddr')}, {START})", 12),
    "inrange": (TWELVE.replace("nuw", "nuw inrange(-12, 4)"), 12),
    "extractelement": (f"i32 extractelement ({PAIR}, i32 1)", 12),
    "insertelement": (f"i32 extractelement (<2 x i32> insertelement ({PAIR}, i32 7, i32 1), i32 1)", 7),
    **{
        f"shufflevector {mask}": (
            f"i32 extractelement (<2 x i32> shufflevector ({PAIR}, <2 x i32> poison, <2 x i32> {mask}), i32 1)",
            expected,
        )
        for mask, expected in (("<i32 1, i32 0>", 5), ("zeroinitializer", 5), ("splat (i32 1)", 12))
    },
}
UNMODELLED_CONSTANTS = [
    "ptr blockaddress(@callee, %target)",
    "ptr dso_local_equivalent @callee",
    "ptr no_cfi @callee",
    "ptr ptrauth (ptr @callee, i32 0)",
]
WIDE_FLOATS = ["fp128 0xL00000000000000003FFF000000000000", "x86_fp80 0xK3FFF8000000000000000"]
NAMED_BARRIER = '@barrier = internal addrspace({}) global target("amdgcn.named.barrier", 0) poison'


def define_store_function(constant):
    return f"define void @other(ptr addrspace(1) %p) {{\n  store {constant}, ptr addrspace(1) %p\n  ret void\n}}"


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_constant_expression_has_expected_value(name):
    expression, expected = EXPRESSIONS[name]
    assert_result_equals(f"%result = freeze {expression}", expected, module_text=GLOBALS)


def test_constant_expression_is_valid_as_second_operand_and_phi_input():
    untyped = TWELVE.removeprefix("i32 ")
    body = f"br label %next\nnext:\n%input = phi i32 [ {untyped}, %entry ]\n%result = add i32 %input, {untyped}"
    assert_result_equals(body, 24)


@pytest.mark.parametrize(("index", "expected"), [(0, 97), (1, 92), (2, 255)])
def test_string_constant_has_expected_bytes(index, expected):
    body = f'%byte = extractvalue [3 x i8] c"a\\\\\\FF", {index}\n%result = zext i8 %byte to i32'
    assert_result_equals(body, expected)


@pytest.mark.parametrize("constant", UNMODELLED_CONSTANTS)
def test_unmodelled_constant_affects_only_the_kernel_that_uses_it(constant):
    module_text = f"{GLOBALS}\n{define_store_function(constant)}"
    assert collect_verdicts(build_kernel("", module_text=module_text)) == ["safe"]
    assert collect_verdicts(build_kernel("call void @other(ptr addrspace(1) %out)", module_text=module_text)) == [
        "unknown"
    ]


@pytest.mark.parametrize("constant", WIDE_FLOATS)
def test_wide_float_constant_is_read(constant):
    assert collect_verdicts(build_kernel("", module_text=define_store_function(constant))) == ["safe"]


@pytest.mark.skipif(not LLVM_AS, reason="llvm-as-22 is not on PATH")
def test_llvm_accepts_the_tested_constants():
    constants = [*(expression for expression, _ in EXPRESSIONS.values()), *UNMODELLED_CONSTANTS, *WIDE_FLOATS]
    body = "\n".join(f"store {constant}, ptr addrspace(1) %out" for constant in constants)
    text = build_kernel(body, module_text=GLOBALS)
    process = subprocess.run([LLVM_AS, "--disable-output"], input=text, capture_output=True, text=True, check=False)
    assert (process.returncode, process.stderr) == (0, "")


def test_invalid_constant_error_names_the_token():
    (message,) = collect_verdicts(build_kernel("%result = add i32 %t, twelve"))
    assert "expected a constant of type i32, found 'twelve'" in message


@pytest.mark.parametrize(("byte_type", "expected"), [("b32", "safe"), ("<4 x b8>", "safe"), ("b64", "bounds")])
def test_byte_type_has_the_size_of_its_integer(byte_type, expected):
    assert collect_verdicts(build_kernel(f"%value = load {byte_type}, ptr addrspace(3) %own")) == [expected]


@pytest.mark.parametrize(("pointer", "expected"), [("%own", "safe"), ("@words", "race")])
def test_bitcast_through_byte_type_preserves_pointer(pointer, expected):
    body = f"""%bytes = bitcast ptr addrspace(3) {pointer} to b32
  %pointer = bitcast b32 %bytes to ptr addrspace(3)
  store i32 %t, ptr addrspace(3) %pointer"""
    assert collect_verdicts(build_kernel(body)) == [expected]


@pytest.mark.parametrize("space", [3, 15])
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("", "safe"),
        ("call void @llvm.amdgcn.s.barrier.join(ptr addrspace({}) @barrier)", "unknown"),
        ("store i32 0, ptr addrspace({}) @barrier", "unknown"),
    ],
)
def test_named_barrier_is_unknown_only_if_used(space, body, expected):
    assert collect_verdicts(build_kernel(body.format(space), "gfx1250", NAMED_BARRIER.format(space))) == [expected]
