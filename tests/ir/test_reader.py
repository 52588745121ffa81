"""The formatting of valid text does not change the verdict, and malformed text gives an error with a line number."""

import re

import pytest
from op_kernels import build_op_kernel, build_value_check_kernel, collect_verdicts

import barcheck

EXCHANGE = """memref.store %ti, %m[%t] : BUF
  scf.for %i = %c0 to %c1 step %c1 {
    SYNC
  }
  %0 = arith.xori %t, %c64 : index
  %x = affine.load %m[symbol(%0)] : BUF"""

LAYOUTS = {
    "one line": lambda text: " ".join(text.split()),
    "broken lines": lambda text: re.sub(r" (:|to|step|array<|\{)", r"\n\1", text),
    "no indentation": lambda text: re.sub(r"(?m)^ +", "", text),
    "tabs": lambda text: text.replace(" ", "\t"),
    "tight": lambda text: re.sub(r" *([:=,{}]) *", r"\1", text),
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "comments": lambda text: text.replace("\n", ' // gpu.barrier } " {\n'),
    "dashes in a region": lambda text: text.replace("  scf.for", "// -----\n  scf.for"),
    "locations": lambda text: re.sub(r"(?m)(: index|barrier|>)$", r'\1 loc("gpu.barrier // {":1:2)', text),
    "aliases": lambda text: (
        "#lds = 3 : i32\n!buffer = memref<256xi32, #lds>\n"
        + text.replace("memref<256xi32, #gpu.address_space<workgroup>>", "!buffer")
    ),
    "scope": lambda text: text.replace("gpu.barrier", "memref.alloca_scope { gpu.barrier }"),
    "minus after a number": lambda text: text.replace("symbol(%0)", "%0-0"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("sync", "expected"), [("gpu.barrier", "safe"), ("", "race")])
def test_layout_does_not_change_the_verdict(layout, sync, expected):
    assert collect_verdicts(LAYOUTS[layout](build_op_kernel(EXCHANGE.replace("SYNC", sync)))) == [expected]


def test_truncated_file_is_error_with_line():
    text = build_op_kernel(EXCHANGE.replace("SYNC", "gpu.barrier")).rstrip()
    for end in range(0, len(text), 3):
        report = barcheck.verify(text[:end])
        assert not report.kernels
        assert report.errors[0].line


@pytest.mark.parametrize("op", ["arith.addi %t", "arith.addi %t, %t, %t", "arith.select %t, %t"])
def test_wrong_operand_count_is_error(op):
    (message,) = collect_verdicts(build_value_check_kernel(f"%r = {op} : index", "index", 0))
    assert message.startswith(f"cannot read '{op.split()[0]}'")


def test_long_def_use_chain_is_evaluated():
    chain = "".join(f"%v{n + 1} = arith.addi %v{n}, %c1 : index\n" for n in range(3000))
    body = f"%v0 = arith.constant 0 : index\n{chain}%r = arith.addi %v3000, %c0 : index"
    assert collect_verdicts(build_value_check_kernel(body, "index", 3000)) == ["safe"]


def build_nested_regions(depth, inner):
    return "scf.execute_region {\n" * depth + inner + "\nscf.yield }" * depth


def build_nested_calls():
    bodies = [
        build_nested_regions(50, f"func.call @f{n + 1}() : () -> ()" if n < 20 else "gpu.barrier") for n in range(21)
    ]
    helpers = "".join(f"func.func @f{n}() {{ {body}\nreturn }}\n" for n, body in enumerate(bodies))
    return build_op_kernel("func.call @f0() : () -> ()", helpers)


def build_nested_branches(depth=500):
    heads = "".join(f"cf.br ^head{n}\n^head{n}:\n" for n in range(depth))
    tails = "".join(f"cf.cond_br %go, ^head{n}, ^end{n}\n^end{n}:\n" for n in reversed(range(depth)))
    return build_op_kernel(f"%go = arith.cmpi eq, %n, %c0 : index\n{heads}gpu.barrier\n{tails}")


@pytest.mark.parametrize(
    "text",
    [
        build_op_kernel(build_nested_regions(2000, "gpu.barrier")),
        build_nested_calls(),
        build_nested_branches(),
        build_value_check_kernel(f"%r = llvm.mlir.zero : {'!llvm.array<1 x ' * 1500}i32{'>' * 1500}", "i32", 0),
    ],
    ids=["regions", "calls", "branches", "types"],
)
def test_deep_nesting_is_an_error(text):
    (message,) = collect_verdicts(text)
    assert "nest" in message
