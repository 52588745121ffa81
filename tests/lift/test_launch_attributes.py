"""Which attributes are launch facts, and conflicts between their sources."""

import pytest
from llvm_kernels import build_kernel
from op_kernels import collect_verdicts, convert_with_mlir_opt, needs_mlir_opt

import barcheck

TARGET = '#rocdl.target<chip = "gfx1100">'


def build_module(function_attributes="", module_attributes="", targets=TARGET, launch_sizes=("%c128",)):
    launches = "\n".join(
        f"gpu.launch_func @kernels::@k blocks in (%c1, %c1, %c1) threads in ({size}, %c1, %c1)" for size in launch_sizes
    )
    constants = "\n".join(f"%c{number} = arith.constant {number} : index" for number in (1, 64, 128))
    return f"""module attributes {{gpu.container_module{module_attributes and ", "}{module_attributes}}} {{
gpu.module @kernels [{targets}] {{
  gpu.func @k() kernel attributes {{{function_attributes}}} {{
    gpu.return
  }}
}}
func.func @host(%n: index) {{
{constants}
{launches}
return
}}
}}"""


def get_launch(text, **settings):
    (result,) = barcheck.verify(text, barcheck.Settings(**settings)).kernels
    return result.launch.chip, result.launch.workgroup_size, result.launch.wave_size, result.launch.index_width


@pytest.mark.parametrize(
    "attribute",
    [
        "quant.block_size = 32 : i32",
        "my.known_block_size = array<i32: 32, 1, 1>",
        "my.wave_size = 64, my.subgroup_size = 64, my.grid_size = 0",
        'my.arch = "gfx942", my.chip = "gfx942"',
        'my.note = "block_size = 32, +wavefrontsize64, <index = 32>"',
        '"block_size=32"',
        'my.tuning = {block_size = 32, arch = "gfx942"}',
        'my.tuning = #my.tuning<workgroup_size = [32, 1, 1], chip = "gfx942">',
        'my.flat_work_group_size = "1,64"',
    ],
)
def test_foreign_attribute_is_not_a_launch_fact(attribute):
    assert get_launch(build_module(attribute, attribute)) == ("gfx1100", (128, 1, 1), 32, 64)


def test_attribute_on_the_wrong_op_is_not_a_launch_fact():
    text = build_module('"ttg.num-warps" = 1 : i32', "block_size = 32 : i32, wave_size = 64 : i32")
    assert get_launch(text) == ("gfx1100", (128, 1, 1), 32, 64)


def test_argument_attribute_is_not_a_launch_fact():
    text = build_module().replace("@k() kernel", "@k(%x: i32 {block_size = 32 : i32}) kernel")
    assert get_launch(text)[1] == (128, 1, 1)


@pytest.mark.parametrize(
    "attributes",
    [
        'arch = "amdgcn-amd-amdhsa:gfx1030:xnack-", block_size = 128 : i32, wave_size = 64 : i32',
        'rock.arch = "gfx1030", rock.block_size = 128 : i32, rock.wave_size = 64 : i32',
        'barcheck.chip = "gfx1030", gpu.known_block_size = array<i32: 128, 1, 1>, barcheck.wave_size = 64 : i32',
        'passthrough = ["nounwind", ["barcheck.chip", "gfx1030"], ["barcheck.workgroup_size", "128, 1, 1"],'
        ' ["target-features", "+gfx8-insts,+wavefrontsize64"]]',
    ],
)
def test_known_attributes_are_launch_facts(attributes):
    assert get_launch(build_module(attributes, targets="", launch_sizes=())) == ("gfx1030", (128, 1, 1), 64, 64)


@pytest.mark.parametrize(
    ("attributes", "launch_sizes", "settings", "expected"),
    [
        ("known_block_size = array<i32: 64, 1, 1>", ["%c128"], {}, "gives the workgroup size as 128x1x1"),
        ("block_size = 64", ["%c64", "%c128"], {"workgroup_size": 64}, "gives the workgroup size as 128x1x1"),
        ("known_block_size = array<i32: 64, 2, 1>", ["%n"], {}, "gives the workgroup size as ?x1x1"),
        ("", ["%n"], {"workgroup_size": (16, 16, 1)}, "--workgroup-size 16x16x1 contradicts"),
        ("known_grid_size = array<i32: 2, 1, 1>", ["%c128"], {}, "gives the grid size as 1x1x1"),
        ("known_grid_size = array<i32: 2, 1, 1>, grid_size = 3", [], {"workgroup_size": 64}, "2x1x1 and 3x1x1"),
        ('arch = "gfx942"', ["%c128"], {"chip": "gfx942"}, "the chip as gfx942 and gfx1100"),
        ("rocdl.max_flat_work_group_size = 64 : index", ["%c128"], {}, "1 to 64 threads"),
        ("block_size = 0", [], {}, "cannot read 'gpu.func'"),
    ],
)
def test_conflicting_sources_are_an_error(attributes, launch_sizes, settings, expected):
    (message,) = collect_verdicts(build_module(attributes, launch_sizes=launch_sizes), **settings)
    assert expected in message


@needs_mlir_opt
def test_conflict_is_found_in_the_generic_form():
    (text,) = convert_with_mlir_opt([build_module("known_block_size = array<i32: 64, 1, 1>")], "generic")
    assert "gives the workgroup size as 128x1x1" in collect_verdicts(text)[0]


def test_launch_in_another_container_module_is_ignored():
    modules = (build_module(f"block_size = {size}", launch_sizes=[f"%c{size}"]) for size in (64, 128))
    report = barcheck.verify("\n".join(modules))
    assert [result.launch.workgroup_size for result in report.kernels] == [(64, 1, 1), (128, 1, 1)]


@pytest.mark.parametrize(("chip", "expected"), [("gfx1100", 32), ("gfx1030", 64)])
def test_wave_size_comes_from_the_selected_target(chip, expected):
    targets = f'{TARGET}, #rocdl.target<chip = "gfx1030", features = "+wavefrontsize64">'
    assert get_launch(build_module(targets=targets), chip=chip)[2] == expected


def test_targets_that_differ_in_wave_size_need_a_flag():
    text = build_module(targets=f'{TARGET}, #rocdl.target<chip = "gfx1100", features = "+wavefrontsize64">')
    assert "choose one with --wave-size" in collect_verdicts(text)[0]
    assert get_launch(text, wave_size=32)[2] == 32


def build_triton_module(extra_attributes, body=""):
    return f"""module attributes {{"ttg.num-warps" = 4 : i32, ttg.target = "hip:gfx1250-strict"{extra_attributes}}} {{
  llvm.func @k() {{
    {body}
    llvm.return
  }}
}}"""


def test_total_warp_count_includes_worker_waves():
    text = build_triton_module(', "ttg.total-num-warps" = 12 : i32')
    assert get_launch(text) == ("gfx1250-strict", (384, 1, 1), 32, 64)


def test_default_partition_size_is_not_the_workgroup_size():
    body = """ttg.warp_specialize()
    default {
      ttg.warp_yield
    }
    partition0() num_warps(4) {
      ttg.warp_return
    } : () -> ()"""
    assert "does not give the workgroup size" in collect_verdicts(build_triton_module("", body))[0]


@pytest.mark.parametrize(
    ("linkage", "size", "expected"),
    [("external", 256, "safe"), ("external", 128, "pass --workgroup-size 256"), ("external hidden", 128, "safe")],
)
def test_triton_llvm_ir_is_launched_with_its_upper_bound(linkage, size, expected):
    text = build_kernel("", module_text=f"@global_smem = {linkage} addrspace(3) global [0 x i8]")
    text = text.replace("#0 !reqd_work_group_size !0", '#0 "amdgpu-flat-work-group-size"="1,256"')
    assert expected in collect_verdicts(text, workgroup_size=size)[0]
