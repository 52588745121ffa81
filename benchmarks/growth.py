"""How time and memory grow, on generated kernels."""

import tracemalloc
from argparse import Namespace
from functools import partial

from measure import print_row, time_call

import barcheck

_LDS = "memref<16384xi32, 3>"


def generate_kernel(
    trip_count: int = 64, access_count: int = 100, barrier_count: int = 4, thread_count: int = 256, padding: int = 0
) -> str:
    """A loop whose phases alternately write and read at distinct offsets, then `padding` ops that feed no address."""
    lines = []
    for phase in range(barrier_count):
        for index in range(access_count // barrier_count):
            name, row_index = f"{phase}_{index}", (phase // 2 * 7 + index) % 15
            lines.append(f"%o{name} = arith.constant {row_index * 1024} : index")
            lines.append(f"%a{name} = arith.addi %{'peer' if phase % 2 else 't'}, %o{name} : index")
            access = f"%x{name} = memref.load" if phase % 2 else "memref.store %v,"
            lines.append(f"{access} %lds[%a{name}] : {_LDS}")
        lines.append("gpu.barrier")
    lines += [f"%pad{index} = arith.addi %v, %v : i32" for index in range(padding)]
    body = "\n        ".join(lines)
    return f"""gpu.module @m [#rocdl.target<chip = "gfx942">] {{
  gpu.func @k(%in: memref<?xi32>) workgroup(%lds: {_LDS}) kernel
      attributes {{known_block_size = array<i32: {thread_count}, 1, 1>}} {{
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %last = arith.constant {thread_count - 1} : index
    %trips = arith.constant {trip_count} : index
    %t = gpu.thread_id x
    %peer = arith.subi %last, %t : index
    scf.for %i = %c0 to %trips step %c1 {{
        %v = memref.load %in[%t] : memref<?xi32>
        {body}
    }}
    gpu.return
  }}
}}
"""


def _measure_cost(shape: dict[str, int]) -> tuple[float, float]:
    text = generate_kernel(**shape)
    tracemalloc.start()
    if barcheck.verify(text).exit_code:
        raise SystemExit(f"the kernel of {shape} was not proved")
    peak = tracemalloc.get_traced_memory()[1] / 2**20
    tracemalloc.stop()
    return time_call(partial(barcheck.verify, text)), peak


def benchmark_growth(options: Namespace) -> None:
    barcheck.verify(generate_kernel())
    steps = [
        ("2^31 trips / 64", {"trip_count": 64}, {"trip_count": 2**31}, 1.2),
        ("1,000 accesses / 100", {"access_count": 100}, {"access_count": 1000}, 12),
        ("10,000 accesses / 1,000", {"access_count": 1000}, {"access_count": 10000}, 12),
        (
            "100 barriers / 10",
            {"barrier_count": 10, "access_count": 10},
            {"barrier_count": 100, "access_count": 100},
            12,
        ),
        (
            "1,000 barriers / 100",
            {"barrier_count": 100, "access_count": 100},
            {"barrier_count": 1000, "access_count": 1000},
            12,
        ),
        ("20 MB / 2 MB", {"padding": 44000}, {"padding": 440000}, 12),
        ("16 waves / 2", {"thread_count": 128, "access_count": 1000}, {"thread_count": 1024, "access_count": 1000}, 8),
    ]
    for label, small, large, limit in steps:
        (small_seconds, small_megabytes), (large_seconds, large_megabytes) = _measure_cost(small), _measure_cost(large)
        print_row(f"{label}: time", large_seconds / small_seconds, limit, f"{large_seconds:.2f} s")
        print_row(f"{label}: memory", large_megabytes / small_megabytes, limit, f"{large_megabytes:.1f} MB")
