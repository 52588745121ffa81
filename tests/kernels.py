"""Small kernels for tests, written as their bodies alone."""

from pathlib import Path

import barcheck

ROOT = Path(__file__).parent.parent
SAFE, RACY = ROOT / "examples" / "transpose.mlir", ROOT / "examples" / "transpose_racy.mlir"

STORE = "memref.store %v, %lds[{}] : memref<512xi32, 3>"
LOAD = "%{} = memref.load %lds[{}] : memref<512xi32, 3>"


def build_mlir_kernel(body, chip="gfx942", threads=128):
    """`%t` is the thread, `%peer` the same lane of the other wave, `%v` a loaded value; `%n` and `%m` are arguments."""
    constants = "\n".join(f"    %c{n} = arith.constant {n} : index" for n in (0, 1, 2, 3, 4, 63, 64, 128, 512))
    return f"""gpu.module @m [#rocdl.target<chip = "{chip}">] {{
  gpu.func @k(%in: memref<?xi32>, %out: memref<?xi32>, %n: index, %m: index) workgroup(%lds: memref<512xi32, 3>)
      kernel attributes {{known_block_size = array<i32: {threads}, 1, 1>}} {{
{constants}
    %t = gpu.thread_id x
    %peer = arith.xori %t, %c64 : index
    %v = memref.load %in[%t] : memref<?xi32>
    memref.store %v, %out[%t] : memref<?xi32>
{body}
    gpu.return
  }}
}}
"""


def verify_single_kernel(text, **settings):
    report = barcheck.verify(text, barcheck.Settings(**settings))
    assert not report.errors
    (result,) = report.kernels
    return result


def find_line_number(text, fragment, occurrence=0):
    return [line_number for line_number, line in enumerate(text.splitlines(), 1) if fragment in line][occurrence]
