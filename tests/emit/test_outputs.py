"""No output of a command damages an input, another output or a read-only file."""

import os
import subprocess
import sys

import pytest
from kernels import RACY, SAFE

OUTPUT_FLAGS = [("explain", "--html"), ("repair", "--report"), ("transform", "--safe", "--report")]
LINKS = [os.symlink, os.link]


@pytest.fixture
def input_path(write_input_file):
    path = write_input_file(SAFE.read_text())
    yield path
    assert path.read_text() == SAFE.read_text()


@pytest.mark.parametrize("arguments", OUTPUT_FLAGS)
@pytest.mark.parametrize("create_link", [None, *LINKS])
def test_output_onto_the_input_is_refused(arguments, create_link, input_path, run_cli):
    output_path = input_path.with_name("link") if create_link else input_path
    if create_link:
        create_link(input_path, output_path)
    code, output, error = run_cli(*arguments, output_path, input_path)
    assert (code, output) == (2, "")
    assert "this is the input" in error


@pytest.mark.parametrize("create_link", LINKS)
def test_two_outputs_onto_one_file_are_refused(create_link, input_path, write_input_file, run_cli):
    output_path, report_path = write_input_file("old", "out.mlir"), input_path.with_name("report.json")
    create_link(output_path, report_path)
    assert run_cli("repair", input_path, "-o", output_path, "--report", report_path)[0] == 2
    assert output_path.read_text() == "old"


def test_dangling_symlink_to_another_output_is_refused(input_path, tmp_path, run_cli):
    (tmp_path / "report.json").symlink_to(tmp_path / "out.mlir")
    assert run_cli("repair", input_path, "-o", tmp_path / "out.mlir", "--report", tmp_path / "report.json")[0] == 2
    assert not (tmp_path / "out.mlir").exists()


@pytest.mark.parametrize("arguments", [*OUTPUT_FLAGS, ("repair", "-o")])
@pytest.mark.parametrize("mode", [0o444, 0o464])
def test_read_only_output_is_refused(arguments, mode, input_path, write_input_file, run_cli):
    output_path = write_input_file("old", "out")
    output_path.chmod(mode)
    code, _, error = run_cli(*arguments, output_path, input_path)
    assert (code, output_path.read_text()) == (2, "old")
    assert "read-only" in error


def test_outputs_are_checked_before_any_is_written(input_path, tmp_path, run_cli):
    report_path = tmp_path / "report.json"
    assert run_cli("repair", input_path, "--report", report_path, "-o", tmp_path / "missing" / "out.mlir")[0] == 2
    assert not report_path.exists()


def test_in_place_edit_through_a_symlink_is_allowed(write_input_file, run_cli):
    path = write_input_file(RACY.read_text())
    (link := path.with_name("link.mlir")).symlink_to(path)
    assert run_cli("repair", path, "-o", link)[0] == 0
    assert link.is_symlink()
    assert run_cli("verify", path)[0] == 0


def test_null_device_can_take_several_outputs(input_path, run_cli):
    assert run_cli("repair", input_path, "-o", os.devnull, "--report", os.devnull)[0] == 0


def test_output_onto_redirected_standard_input_is_refused(input_path):
    with input_path.open() as stream:
        command = [sys.executable, "-m", "barcheck", "explain", "-", "--html", input_path]
        assert subprocess.run(command, stdin=stream, capture_output=True, check=False).returncode == 2


def test_emit_smt_replaces_neither_an_input_nor_a_read_only_file(input_path, tmp_path, run_cli):
    arguments = "verify", "--emit-smt", tmp_path / "smt", input_path
    assert run_cli(*arguments)[0] == run_cli(*arguments)[0] == 0
    script_path = min((tmp_path / "smt").iterdir())
    script_path.chmod(0o444)
    assert run_cli(*arguments)[0] == 2
    script_path.unlink()
    script_path.symlink_to(input_path)
    assert run_cli(*arguments)[0] == 2


def test_emit_smt_separates_inputs_with_one_stem(input_path, tmp_path, run_cli):
    (tmp_path / "other").mkdir()
    (twin_path := tmp_path / "other" / input_path.name).write_text(input_path.read_text())
    assert run_cli("verify", "--emit-smt", tmp_path / "smt", input_path, twin_path)[0] == 0
    assert len(list(tmp_path.glob("smt/*.smt2"))) == len(list(tmp_path.glob("smt/2/*.smt2"))) > 0
