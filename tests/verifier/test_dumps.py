"""Files with dumps of one kernel from several compiler stages."""

import json

import pytest
from kernels import LOAD, STORE, build_mlir_kernel, find_line_number
from llvm_kernels import LLVM_IR

from barcheck import Result, Settings, compare_pass, transform, verify


def build_exchange_kernel(between):
    return build_mlir_kernel(f"{STORE.format('%t')}\n{between}\n{LOAD.format('x', '%peer')}")


SAFE, RACY, REDUNDANT_BARRIER = (
    build_exchange_kernel("gpu.barrier"),
    build_exchange_kernel(""),
    build_exchange_kernel("gpu.barrier\ngpu.barrier"),
)
UNMODELLED = build_exchange_kernel('"later.op"() : () -> ()')
NO_LDS_YET = build_mlir_kernel("")


def build_dump_log(*dumps):
    """`dumps` alternates between a title, such as "After cse", and the text of that dump."""
    banner = "// -----// IR Dump {} SomePass: {}{{a=1}} ('gpu.func' operation: @k) //----- //\n"
    return "".join(banner.format(*title.split()) + text for title, text in zip(dumps[::2], dumps[1::2], strict=True))


def verify_single_kernel(text, **settings):
    report = verify(text, Settings(**settings))
    assert not report.errors
    (result,) = report.kernels
    return result


def test_last_dump_is_selected_with_file_line_numbers():
    text = "warning: some noise\n" + build_dump_log("After a", SAFE, "After b", RACY)
    result = verify_single_kernel(text)
    assert (result.verdict, result.stage.number, result.stage.of, result.stage.title) == ("race", 2, 2, "after b")
    assert result.stage.line == find_line_number(text, "IR Dump", 1)
    assert result.findings[0].lines == (find_line_number(text, "store %v, %lds", 1), find_line_number(text, "%x = ", 1))


@pytest.mark.parametrize("later", [UNMODELLED, SAFE[:-40]], ids=["unknown op", "truncated"])
def test_unanalysable_dump_is_skipped_and_reported(later, run_cli, write_input_file):
    code, out, _ = run_cli(
        "verify", write_input_file(build_dump_log("After a", RACY, "After b", SAFE, "After c", later))
    )
    assert code == 0
    assert "dump 2 of 3, after b" in out
    assert "cannot be analysed (dump 3" in out
    assert "assuming: the later passes keep the kernel safe" in out


def test_stage_without_lds_does_not_replace_later_stage():
    assert verify_single_kernel(build_dump_log("After a", NO_LDS_YET, "After b", UNMODELLED)).verdict == "unknown"


def test_truncated_only_dump_is_an_error():
    assert verify(build_dump_log("After a", SAFE, "After b", SAFE.replace("@k", "@other")[:-40])).exit_code == 2


@pytest.mark.parametrize(
    ("stage", "number"), [("1", 1), ("b", 3), ("before:b", 2), ("after:a", 1), ("SomePass", 4), ("some", 4)]
)
def test_stage_option_selects_dump(stage, number):
    text = build_dump_log("After a", SAFE, "Before b", SAFE, "After b", SAFE, "After c", SAFE)
    assert verify_single_kernel(text, stage=stage).stage.number == number


@pytest.mark.parametrize(
    ("text", "expected"), [(build_dump_log("After a", SAFE), "1 (after a)"), (SAFE, "no 'IR Dump' banner")]
)
def test_missing_stage_is_an_error(text, expected):
    (error,) = verify(text, Settings(stage="z")).errors
    assert expected in error.message


def test_function_dump_inherits_launch_parameters():
    function_dump = "\n".join(RACY.splitlines()[1:-1]) + "\n"
    result = verify_single_kernel(build_dump_log("After a", SAFE, "After b", function_dump))
    assert (result.verdict, result.launch.chip) == ("race", "gfx942")


def test_flag_contradicting_last_dump_is_an_error():
    function_dump = "\n".join(SAFE.splitlines()[1:-1]) + "\n"
    assert verify(build_dump_log("After a", function_dump, "After b", SAFE), Settings(chip="gfx90a")).exit_code == 2


def test_all_stages_reports_first_faulty_pass(run_cli, write_input_file):
    path = write_input_file(
        build_dump_log(
            "After a", UNMODELLED, "After b", SAFE, "After c", SAFE, "After d", RACY, "After e", RACY, "After f", SAFE
        )
    )
    code, out, _ = run_cli("verify", "--all-stages", path)
    assert code == 1
    assert "first faulty after d" in out
    (result,) = json.loads(run_cli("verify", "--all-stages", "--format", "json", path)[1])["kernels"]
    stage_ranges = [(stage["first"], stage["last"], stage["verdict"]) for stage in result["stages"]]
    assert stage_ranges == [(1, 1, "unknown"), (2, 3, "safe"), (4, 5, "race"), (6, 6, "safe")]


def test_all_stages_detects_changed_callee():
    def build_kernel_with_callee(body):
        return build_exchange_kernel("func.call @sync() : () -> ()").replace(
            "  gpu.func", f"func.func @sync() {{\n{body}\nreturn\n}}\ngpu.func"
        )

    result = verify_single_kernel(
        build_dump_log("After a", build_kernel_with_callee("gpu.barrier"), "After b", build_kernel_with_callee("")),
        all_stages=True,
    )
    assert (result.verdict, result.stage.number) == ("race", 2)


@pytest.mark.parametrize(
    ("dumps", "expected"),
    [
        (("Before p", REDUNDANT_BARRIER, "After p", SAFE), [Result.KEPT]),
        (("Before p", SAFE, "After p", RACY), [Result.FAULTY]),
        (("After a", SAFE, "After p", RACY, "After b", SAFE), [Result.FAULTY]),
        (("Before a", RACY, "Before p", REDUNDANT_BARRIER, "Before b", SAFE), [Result.KEPT]),
        (
            ("After a", REDUNDANT_BARRIER, "After p", SAFE, "After p", SAFE, "After p", RACY),
            [Result.KEPT, Result.FAULTY],
        ),
        (("Before p", SAFE, "After p", SAFE), [Result.KEPT]),
    ],
)
def test_compare_pass_checks_adjacent_dumps(dumps, expected):
    assert [comparison.result for comparison in compare_pass(build_dump_log(*dumps), "p").kernels] == expected


def test_compare_pass_without_input_dump_is_an_error(run_cli, write_input_file):
    code, _, err = run_cli("compare", "--pass", "p", write_input_file(build_dump_log("After p", SAFE)))
    assert code == 2
    assert "--mlir-print-ir-before=p" in err


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_transform_edits_only_selected_dump(line_end):
    def convert_line_endings(text):
        return text.replace("\n", line_end)

    text, transformed = (
        convert_line_endings(build_dump_log("After a", REDUNDANT_BARRIER, "After b", REDUNDANT_BARRIER)),
        transform(REDUNDANT_BARRIER, emit="mlir").text,
    )
    assert transformed != REDUNDANT_BARRIER
    assert transform(text, emit="mlir").text == convert_line_endings(
        build_dump_log("After a", REDUNDANT_BARRIER, "After b", transformed)
    )
    assert transform(text, Settings(stage="a"), emit="mlir").text == convert_line_endings(
        build_dump_log("After a", transformed)
    )


def test_finding_origin_comes_from_selected_dump():
    def build_kernel_with_location(line):
        return (
            RACY.replace("memref<512xi32, 3>\n", "memref<512xi32, 3> loc(#loc1)\n") + f'#loc1 = loc("k.py":{line}:1)\n'
        )

    assert (
        verify_single_kernel(
            build_dump_log("After a", build_kernel_with_location(3), "After b", build_kernel_with_location(7))
        )
        .findings[0]
        .excerpts[0]
        .origin
        == "k.py:7"
    )


def test_llvm_dumps_of_both_pass_managers_are_parsed():
    text = (
        f"; *** IR Dump After InstCombinePass on k ***\n{LLVM_IR}"
        "*** IR Dump After Global Value Numbering (gvn) *** (function: k)\n"
        f"{LLVM_IR.replace('s.barrier', 'wave.barrier')}"
        "# *** IR Dump After Greedy Register Allocator (greedy) ***:\n# Machine code for function k: NoPHIs\n"
    )
    launch = {"chip": "gfx942", "workgroup_size": (128, 1, 1)}
    result = verify_single_kernel(text, **launch)
    assert (result.verdict, result.stage.title) == ("race", "after gvn")
    assert verify_single_kernel(text, stage="instcombine", **launch).verdict == "safe"


@pytest.mark.parametrize(
    "diagnostic",
    [
        f"in.mlir:3:8: warning: slow\n  %0 = a.b\n  ^\nin.mlir:3:8: note: see current operation:\n{SAFE}",
        'loc(callsite("a" at "b")): remark: fused\n',
        "/my files/app.py:5: UserWarning: unset\n  warn()\n",
        "warning: no location\n",
        "In file included from k.hip:1:\n",
        "2 warnings generated.\n",
    ],
)
def test_compiler_diagnostics_are_ignored(diagnostic):
    result = verify_single_kernel(
        diagnostic + build_dump_log("After a", SAFE + diagnostic, "After b", RACY + diagnostic)
    )
    assert (result.verdict, result.stage.number, result.stage.passed_over) == ("race", 2, "")
    text, transformed = (
        "\ufeff" + diagnostic + build_dump_log("After a", REDUNDANT_BARRIER + diagnostic),
        transform(REDUNDANT_BARRIER, emit="mlir").text,
    )
    assert transform(text, emit="mlir").text == "\ufeff" + diagnostic + build_dump_log(
        "After a", transformed + diagnostic
    )
    assert transform(text, Settings(stage="a"), emit="mlir").text == build_dump_log("After a", transformed)


def test_block_label_is_not_a_diagnostic():
    text = LLVM_IR.replace("  ret void", "  br label %error\nerror:     ; preds = %0\n  ret void")
    assert (
        verify_single_kernel(f"; *** IR Dump After a ***\n{text}", chip="gfx942", workgroup_size=(128, 1, 1)).verdict
        == "safe"
    )


def get_verdicts(text, **settings):
    report = verify(text, Settings(**settings))
    assert not report.errors
    return [result.verdict for result in report.kernels]


def test_same_name_in_two_modules_gives_two_kernels():
    text = build_dump_log("After a", RACY, "After a", SAFE.replace("@m ", "@other "))
    assert get_verdicts(text) == ["race", "safe"]
    assert get_verdicts(text, stage="2") == ["safe"]
    assert get_verdicts(text + build_dump_log("After b", "\n".join(SAFE.splitlines()[1:-1]) + "\n")) == ["race", "safe"]


def test_same_name_for_two_chips_gives_two_kernels():
    def build_dump(chip, text):
        text = text.replace("@k()", "@k() #0")
        return f'; *** IR Dump After a ***\n{text}attributes #0 = {{ "target-cpu"="{chip}" }}\n'

    text = build_dump("gfx942", LLVM_IR.replace("s.barrier", "wave.barrier")) + build_dump("gfx90a", LLVM_IR)
    assert get_verdicts(text, workgroup_size=(128, 1, 1)) == ["race", "safe"]


def test_each_compilation_is_verified():
    def build_compilation_log(body):
        lowered = f"llvm.func @k() attributes {{rocdl.kernel}} {{\n{body}\nllvm.return\n}}\n"
        return build_dump_log("Before a", "tt.func public @k() {\ntt.return\n}\n", "Before b", lowered)

    text = build_compilation_log('"later.op"() : () -> ()') + build_compilation_log("")
    assert get_verdicts(text, chip="gfx942", workgroup_size=(128, 1, 1)) == ["unknown", "safe"]


def test_inline_launches_are_identified_by_host_function():
    def build_host_function(name, body):
        sizes = "blocks(%a, %b, %c) in (%d = %1, %e = %1, %f = %1) threads(%x, %y, %z) in (%u = %1, %v = %1, %w = %1)"
        one = "%1 = arith.constant 1 : index"
        return f"func.func @{name}() {{\n{one}\ngpu.launch {sizes} {{\n{body}\ngpu.terminator\n}}\nreturn\n}}\n"

    text = build_dump_log("After a", build_host_function("f", ""), "After a", build_host_function("g", ""))
    assert len(get_verdicts(text, chip="gfx942", workgroup_size=(1, 1, 1))) == 2
