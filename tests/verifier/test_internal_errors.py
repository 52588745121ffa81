import pytest
from llvm_kernels import build_kernel

import barcheck
from barcheck.cli import main
from barcheck.lift import registry

KERNEL = build_kernel("store i32 %t, ptr addrspace(3) %own")


def inject_bug(monkeypatch, error_type):
    def raise_error(_):
        raise error_type("injected")

    monkeypatch.setitem(registry.PURE_HANDLERS, "llvm.getelementptr", raise_error)


@pytest.mark.parametrize("error_type", [TypeError, KeyError, IndexError, ValueError, ZeroDivisionError])
def test_handler_bug_is_an_internal_error_of_one_kernel(monkeypatch, error_type):
    inject_bug(monkeypatch, error_type)
    other_kernel = "define amdgpu_kernel void @empty() #0 !reqd_work_group_size !0 {\n  ret void\n}\n"
    report = barcheck.verify(KERNEL + other_kernel)
    (error,) = report.errors
    assert error.message.startswith(f"@k: internal error ({error_type.__name__}: ")
    assert [kernel.name for kernel in report.kernels] == ["empty"]
    assert report.exit_code == 2


@pytest.mark.parametrize("command", [["verify"], ["explain"], ["repair"], ["transform", "--safe"]])
@pytest.mark.parametrize("traceback_setting", ["", "1"])
def test_command_prints_a_traceback_only_on_request(monkeypatch, capsys, tmp_path, command, traceback_setting):
    inject_bug(monkeypatch, TypeError)
    monkeypatch.setenv("BARCHECK_TRACEBACK", traceback_setting)
    (path := tmp_path / "kernel.ll").write_text(KERNEL)
    assert main([*command, str(path)]) == 2
    stderr = capsys.readouterr().err
    assert "internal error" in stderr
    assert ("Traceback" in stderr) == bool(traceback_setting)


def test_operand_width_mismatch_is_an_input_error():
    body = "%wide = zext i32 %t to i64\n  %sum = add i32 %t, %wide\n"
    body += (
        "  %address = getelementptr i32, ptr addrspace(3) @words, i32 %sum\n  store i32 0, ptr addrspace(3) %address"
    )
    (error,) = barcheck.verify(build_kernel(body)).errors
    assert error.message.startswith("cannot read 'llvm.add'")
