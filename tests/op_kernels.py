"""Small kernels around a few ops, and their conversion to other forms with `mlir-opt`."""

import shutil
import subprocess

import pytest

import barcheck

MLIR_OPT = shutil.which("mlir-opt-22")
needs_mlir_opt = pytest.mark.skipif(not MLIR_OPT, reason="mlir-opt-22 is not on PATH")

_BRANCHES = "--lower-affine --convert-scf-to-cf"
_ROCDL = (
    "--convert-vector-to-scf=full-unroll --expand-strided-metadata --lower-affine --convert-scf-to-cf --arith-expand"
    " --convert-gpu-to-rocdl=chipset=gfx942 --reconcile-unrealized-casts"
)
_GENERIC = "--mlir-print-op-generic"
FORMS = {
    "printed": "--mlir-print-debuginfo",
    "generic": f"{_GENERIC} --mlir-print-debuginfo",
    "local": f"{_GENERIC} --mlir-print-local-scope --mlir-print-debuginfo",
    "branches": _BRANCHES,
    "generic branches": f"{_BRANCHES} {_GENERIC}",
    "rocdl": _ROCDL,
    "generic rocdl": f"{_ROCDL} {_GENERIC}",
}

_ALIASES = {"LDS": "#gpu.address_space<workgroup>", "BUF": "memref<256xi32, #gpu.address_space<workgroup>>"}


def build_op_kernel(body: str, module_text: str = "", chip: str = "gfx942") -> str:
    """128 threads, with the thread id as `%t` and `%ti`, small constants as `%c1` and `%k1`, and LDS as `%m`."""
    constants = "\n".join(
        f"  %c{n} = arith.constant {n} : index\n  %k{n} = arith.constant {n} : i32" for n in (0, 1, 2, 3, 4, 7, 64)
    )
    text = f"""gpu.module @unit [#rocdl.target<chip = "{chip}">] {{
{module_text}
gpu.func @k(%g: memref<256xi32>, %n: index, %p: !llvm.ptr<1>) workgroup(%m: BUF, %flag: BUF) kernel
    attributes {{known_block_size = array<i32: 128, 1, 1>}} {{
  %t = gpu.thread_id x
  %ti = arith.index_cast %t : index to i32
{constants}
  {body}
  gpu.return
}}
}}
"""
    for name, replacement in _ALIASES.items():
        text = text.replace(name, replacement)
    return text


def build_value_check_kernel(
    body: str, value_type: str, expected: int | str, negated: bool = False, module_text: str = ""
) -> str:
    """A kernel that races if `%r` differs from `expected`, or with `negated`, if it equals `expected`."""
    expected_value = expected if isinstance(expected, str) else "%expected"
    return build_op_kernel(
        f"""{body}
  %expected = arith.constant {0 if isinstance(expected, str) else expected} : {value_type}
  %differs = arith.cmpi {"eq" if negated else "ne"}, %r, {expected_value} : {value_type}
  %slot = arith.select %differs, %c0, %t : index
  memref.store %ti, %flag[%slot] : BUF""",
        module_text,
    )


def collect_verdicts(text: str, **settings) -> list[str]:
    """Each kernel's verdict, then each error's message."""
    report = barcheck.verify(text, barcheck.Settings(**settings))
    return [str(result.verdict) for result in report.kernels] + [error.message for error in report.errors]


def convert_with_mlir_opt(texts: list[str], form: str) -> list[str]:
    command = [MLIR_OPT, "--split-input-file", *FORMS[form].split()]
    process = subprocess.run(command, input="\n// -----\n".join(texts), capture_output=True, text=True, check=False)
    assert not process.returncode, process.stderr
    return process.stdout.split("// -----\n")
