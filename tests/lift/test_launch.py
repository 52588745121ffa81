"""Kernel discovery, and the sources of launch parameters."""

import pytest
from op_kernels import build_op_kernel, collect_verdicts, convert_with_mlir_opt, needs_mlir_opt

import barcheck

FLAGS = {"chip": "gfx942", "workgroup_size": (128, 1, 1)}
RACY = """%t = gpu.subgroup_id : index
  %m = memref.alloc() : memref<index, 3>
  memref.store %t, %m[] : memref<index, 3>"""


def build_function(name, body=RACY, attributes=""):
    return f"func.func @{name}() attributes {{{attributes}}} {{\n  {body}\n  return\n}}\n"


MARKED = build_function("marked", "gpu.barrier", "gpu.kernel")
SIZED = build_function("sized", "gpu.barrier", "gpu.known_block_size = array<i32: 128, 1, 1>")
LAUNCH = """%n = arith.constant 1 : index
  gpu.launch blocks(%a, %b, %c) in (%d = %n, %e = %n, %f = %n) threads(%x, %y, %z) in (%u = %n, %v = %n, %w = %n) {
    gpu.barrier
    gpu.terminator
  }"""


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"module {{ {MARKED} }} module {{ {build_function('plain')} }}", {"marked": "safe", "plain": "race"}),
        (SIZED + build_function("plain"), {"sized": "safe", "plain": "race"}),
        (build_function("helper") + build_function("main", "call @helper() : () -> ()"), {"main": "race"}),
        (MARKED + build_function("unused_helper"), {"marked": "safe"}),
        (SIZED + build_function("host", ""), {"sized": "safe"}),
        (build_function("again", "gpu.barrier call @again() : () -> ()"), {"again": "unknown"}),
        (MARKED + build_function("host", LAUNCH), {"marked": "safe", "gpu.launch": "unknown"}),
        (
            MARKED + build_function("host", LAUNCH).replace("func.func", "util.func"),
            {"marked": "safe", "gpu.launch": "unknown"},
        ),
        (MARKED + LAUNCH, {"marked": "safe", "gpu.launch": "unknown"}),
        (
            f"module {{ {build_function('k')} }} "
            f"module {{ {build_function('k', '')} {build_function('host', 'call @k() : () -> ()')} }}",
            {"k": "race"},
        ),
    ],
    ids=range(10),
)
def test_kernel_discovery_finds_every_kernel(text, expected):
    report = barcheck.verify(text, barcheck.Settings(**FLAGS))
    assert not report.errors
    assert {result.name: result.verdict for result in report.kernels} == expected


def build_launched_kernels(sizes):
    """Kernels with the same name in several modules, as outlining creates them."""
    modules = "".join(f"gpu.module @m{n} {{ gpu.func @k() kernel {{ {RACY} gpu.return }} }}\n" for n in sizes)
    launches = "".join(
        f"%s{n} = arith.constant {n} : index\n"
        f"gpu.launch_func @m{n}::@k blocks in (%one, %one, %one) threads in (%s{n}, %one, %one)\n"
        for n in sizes
    )
    host = build_function("host", f"%one = arith.constant 1 : index\n{launches}")
    return f"module attributes {{gpu.container_module}} {{\n{modules}{host}}}"


def test_launch_size_applies_only_to_launched_kernel():
    assert collect_verdicts(build_launched_kernels([64, 128]), chip="gfx942") == ["safe", "race"]


@needs_mlir_opt
@pytest.mark.parametrize("form", ["printed", "generic", "local"])
def test_launch_size_is_parsed_in_every_form(form):
    (text,) = convert_with_mlir_opt([build_launched_kernels([64, 128])], form)
    assert collect_verdicts(text, chip="gfx942") == ["safe", "race"]


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [
        (build_function("k"), {"chip": "gfx942"}, "does not give the workgroup size"),
        (build_function("k"), {"workgroup_size": (64, 1, 1)}, "does not name the chip"),
        (build_op_kernel(""), {"chip": "gfx1100"}, "contradicts the IR"),
        (build_op_kernel(""), {"workgroup_size": (64, 1, 1)}, "contradicts the IR"),
        (build_op_kernel(""), {"wave_size": 32}, "no waves of 32 lanes"),
    ],
    ids=range(5),
)
def test_unresolved_launch_parameter_is_an_error(text, flags, cause):
    (message,) = collect_verdicts(text, **flags)
    assert cause in message
