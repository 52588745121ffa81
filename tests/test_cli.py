import io
import json
import os
import pty
import signal
import subprocess
import sys
import time
from functools import partial

import cvc5
import pytest
from kernels import LOAD, RACY, SAFE, STORE, build_mlir_kernel

UNKNOWN = build_mlir_kernel('"mystery.op"() : () -> ()')
# It is safe only if a product of two large primes has no small factor, which the solver cannot decide quickly.
HARD = build_mlir_kernel(f"""
    %low = arith.constant 4294967295 : index
    %a = arith.andi %n, %low : index
    %b = arith.andi %m, %low : index
    %product = arith.muli %a, %b : index
    %prime = arith.constant 9223372036854775783 : index
    %usual = arith.cmpi ne, %product, %prime : index
    {STORE.format("%t")}
    scf.if %usual {{ gpu.barrier }}
    {LOAD.format("x", "%peer")}""")


def test_json_output_includes_witness(run_cli):
    code, out, _ = run_cli("verify", "--format", "json", RACY)
    (result,) = json.loads(out)["kernels"]
    (finding,) = result["findings"]
    assert (code, result["file"], result["name"], result["verdict"]) == (1, str(RACY), "transpose", "race")
    assert (finding["kind"], finding["lines"], finding["arguments"]) == ("write-after-read", [13, 11], {"arg2": 2})
    reader, writer = finding["participants"]
    assert (reader["iterations"], writer["iterations"]) == ([0], [1])
    (x, y, _), (other_x, other_y, _) = reader["thread"], writer["thread"]
    assert (x, y) == (other_y, other_x)
    assert finding["bytes"] == [4 * (16 * x + y), 4 * (16 * x + y) + 3]
    assert reader["wave"] != writer["wave"]
    assert result["seconds"] > 0


def test_sarif_location_is_later_access(run_cli):
    code, out, _ = run_cli("verify", "--format", "sarif", RACY, SAFE)
    (result,) = json.loads(out)["runs"][0]["results"]
    assert (code, result["ruleId"]) == (1, "write-after-read")
    assert result["locations"][0]["physicalLocation"]["region"] == {"startLine": 11}


def test_batch_reports_every_file_and_highest_priority_exit_code(run_cli, write_input_file):
    unknown, broken = write_input_file(UNKNOWN), write_input_file("hello", "broken.mlir")
    assert [run_cli("verify", *files)[0] for files in ([SAFE], [SAFE, unknown], [unknown, RACY])] == [0, 3, 1]
    code, out, err = run_cli("verify", "--format", "json", broken, RACY, unknown, SAFE)
    assert code == 2
    assert [entry["verdict"] for entry in json.loads(out)["kernels"]] == ["race", "unknown", "safe"]
    assert [(entry["file"], entry["line"]) for entry in json.loads(out)["errors"]] == [(str(broken), 1)]
    assert f"{broken}:1: error: expected an MLIR operation" in err


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", ":1: error: the file holds no kernel"),
        ("\n".join(SAFE.read_text().splitlines()[:12]), ":9: error: the region of 'scf.for' is never closed"),
        (b"ML\xefR\x01", "bytecode"),
        (b"// fine\n\xff\xfe", ":2: error: the file is not UTF-8"),
    ],
)
def test_bad_input_reports_file_line_and_cause(run_cli, write_input_file, content, cause):
    code, out, err = run_cli("verify", path := write_input_file(content))
    assert (code, out) == (2, "")
    assert err.startswith(str(path))
    assert cause in err


def test_missing_file_or_kernel_is_error(run_cli, tmp_path):
    assert "cannot read the file" in run_cli("verify", tmp_path / "absent.mlir")[2]
    assert "the file has transpose" in run_cli("verify", "--kernel", "other", SAFE)[2]


@pytest.mark.parametrize("jobs", [1, 2])
def test_directory_prints_one_line_per_kernel_and_total(jobs, run_cli, write_input_file, tmp_path):
    (tmp_path / "deeper").mkdir()
    for content, name in (
        (SAFE.read_text(), "a.mlir"),
        ("{", "b.mlir"),
        (RACY.read_text(), "deeper/c.mlir"),
        ("{", "d.txt"),
    ):
        write_input_file(content, name)
    code, out, err = run_cli("verify", tmp_path, "--jobs", jobs)
    assert [line.split(": ")[1] for line in out.splitlines()] == ["safe", "race", "1 safe, 1 race; 1 error"]
    assert (code, err.count("error:")) == (2, 1)
    assert (
        run_cli("verify", tmp_path / "deeper", "--no-brief")[1] == run_cli("verify", tmp_path / "deeper" / "c.mlir")[1]
    )


def test_directory_without_ir_is_error(run_cli, tmp_path):
    assert run_cli("verify", tmp_path)[0] == 2


def test_files_around_option_are_accepted(run_cli):
    assert "2 kernels: 1 safe, 1 race" in run_cli("verify", SAFE, "--timeout", 9, RACY)[1]
    assert run_cli("compare", SAFE, "--timeout", 9, SAFE)[0] == 0


@pytest.mark.parametrize(
    ("parts", "code"),
    [
        (["// EXPECT: race", RACY], 0),
        (["// EXPECT: race", SAFE], 1),
        (["// EXPECT: safe", RACY], 1),
        ([SAFE, "// EXPECT: safe"], 0),
        (["// EXPECT: safe", SAFE, "// -----", "//EXPECT: race because", RACY], 0),
        (["// EXPECT: safe", SAFE, "// -----", RACY], 1),
        (["// EXPECT: fine", SAFE], 2),
        ([SAFE], 2),
    ],
)
def test_expect_checks_kernel_against_preceding_comment(parts, code, run_cli, write_input_file):
    text = "\r\n".join(part if isinstance(part, str) else part.read_text() for part in parts)
    assert run_cli("verify", "--expect", write_input_file(text))[0] == code


def test_closed_pipe_exits_silently():
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    process = subprocess.run(
        [sys.executable, "-m", "barcheck", "verify", SAFE], stdout=write_fd, stderr=subprocess.PIPE
    )
    assert (process.returncode, process.stderr) == (141, b"")


def run_in_shell(command, *files):
    """Runs `command` in `sh`, with `files` as its positional parameters."""
    script = f'barcheck() {{ "$0" -m barcheck "$@"; }}; {command}'
    process = subprocess.run(["sh", "-c", script, sys.executable, *files], capture_output=True)
    assert b"Traceback" not in process.stderr
    return process.returncode, process.stdout + process.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="it needs /dev/full and ulimit -v")
@pytest.mark.parametrize(
    ("command", "code", "expected_output"),
    [
        ('barcheck verify "$1" > /dev/full', 2, b"No space left"),
        ('barcheck verify "$1" --format sarif > /dev/full', 2, b"No space left"),
        ('barcheck repair "$1" 2> /dev/full', 2, b""),
        ("barcheck --version > /dev/full", 2, b"No space left"),
        ('barcheck verify "$1" >&- 2>&-', 0, b""),
        ("barcheck verify - <&-", 2, b"no kernel"),
        (f"barcheck verify --expect {'a' * 300}", 2, b"too long"),
        ('ulimit -v 50000; barcheck verify "$1"', 2, b"error"),
        ('barcheck repair "$1" --report -', 2, b"a file of its own"),
    ],
)
def test_io_failure_is_not_reported_as_fault(command, code, expected_output):
    exit_code, output = run_in_shell(command, SAFE)
    assert (exit_code, expected_output in output) == (code, True)


@pytest.mark.skipif(sys.platform != "linux", reason="it needs file names that are not UTF-8")
@pytest.mark.parametrize(
    ("command", "code", "expected_output"),
    [
        ("verify", 1, rb"@tra\xf1s"),
        ("verify --format sarif", 1, b"%FF.mlir"),
        ("repair --diff", 0, b"\xff.mlir"),
    ],
)
def test_unencodable_name_is_printed(command, code, expected_output, write_input_file):
    path = write_input_file(RACY.read_text().replace("@transpose", '@"tra\xf1s"'), os.fsdecode(b"\xff.mlir"))
    exit_code, output = run_in_shell(f'export PYTHONIOENCODING=ascii; barcheck {command} "$1"', path)
    assert (exit_code, expected_output in output) == (code, True)


def test_timeout_applies_to_html_trace(run_cli, write_input_file, tmp_path):
    loops = "".join(f"scf.for %i{n} = %c0 to %c512 step %c1 {{\n" for n in range(4))
    path = write_input_file(build_mlir_kernel(f"{loops}{STORE.format('%t')}\ngpu.barrier\n" + "}\n" * 4))
    started = time.monotonic()
    assert run_cli("explain", path, "--html", tmp_path / "page.html", "--timeout", "1")[0] == 0
    assert time.monotonic() - started < 4.5


@pytest.mark.parametrize("jobs", ["1", "2"])
def test_sigint_exits_silently(jobs, tmp_path):
    os.mkfifo(fifo := tmp_path / "never.mlir")
    command = [sys.executable, "-m", "barcheck", "verify", "--brief", "--jobs", jobs, SAFE, fifo]
    # A background job inherits an ignored SIGINT.
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True, preexec_fn=restore_sigint
    ) as process:
        process.stdout.readline()
        os.killpg(process.pid, signal.SIGINT)
        assert (process.communicate()[1], process.returncode) == (b"", 130)


def test_lds_size_flag_bounds_dynamic_lds(run_cli, write_input_file):
    dynamic = (
        "%all = gpu.dynamic_shared_memory : memref<?xi8, #gpu.address_space<workgroup>>\n%byte = arith.constant 1 : i8"
    )
    path = write_input_file(
        build_mlir_kernel(f"{dynamic}\nmemref.store %byte, %all[%t] : memref<?xi8, #gpu.address_space<workgroup>>")
    )
    assert [run_cli("verify", path, "--lds-size", size)[0] for size in (128, 127)] == [0, 1]


def test_standard_input_is_verified(run_cli, monkeypatch):
    monkeypatch.setattr(
        sys, "stdin", io.TextIOWrapper(io.BytesIO(b"\xef\xbb\xbf" + RACY.read_bytes().replace(b"\n", b"\r\n")))
    )
    code, out, _ = run_cli("verify", "-")
    assert code == 1
    assert out.startswith("-:11:7: race: write-after-read")


@pytest.mark.parametrize(
    ("conditions", "cause"),
    [
        (["arg2 > 4", "tiles < 3"], "contradict"),
        (["arg2 * 2 == 7"], "contradict"),
        (["arg9 > 0"], "no integer argument 'arg9'"),
        (["__import__('os')"], "not an integer expression"),
        (["arg2 >"], "expected a condition"),
    ],
)
def test_invalid_assumption_is_error(run_cli, conditions, cause):
    code, out, err = run_cli("verify", RACY, *(f"--assume={condition}" for condition in conditions))
    assert (code, out) == (2, "")
    assert cause in err


def test_assumption_is_used_and_listed(run_cli):
    code, out, _ = run_cli("verify", RACY, "--assume", "%tiles >= 0 && !(arg2 > 1)")
    assert code == 0
    assert "assuming: %tiles >= 0 && !(arg2 > 1) (--assume)" in out


@pytest.mark.parametrize("command", [["verify"], ["transform", "--safe"], ["repair"], ["explain"], ["compare", SAFE]])
def test_timeout_applies_to_parsing(command, run_cli):
    code, _, err = run_cli(*command, SAFE, "--timeout", "1e-9")
    assert (code, "was not read" in err) == (3, True)


def test_timeout_gives_unknown(run_cli, write_input_file):
    code, out, _ = run_cli("verify", "--timeout", "0.3", write_input_file(HARD))
    assert code == 3
    assert "unknown: no answer in 0.3 seconds" in out


def run_on_terminal(*arguments):
    master_fd, slave_fd = pty.openpty()
    command = [sys.executable, "-m", "barcheck", *map(str, arguments)]
    environment = {"TERM": "xterm", "COLUMNS": "300"}
    with subprocess.Popen(command, stdout=slave_fd, stderr=slave_fd, env=environment):
        os.close(slave_fd)
        output = b""
        with open(master_fd, "rb", buffering=0) as terminal, pytest.raises(OSError):
            while True:
                output += terminal.read(4096)
    return output.decode()


def test_terminal_output_has_colour_and_progress(write_input_file, run_cli):
    output = run_on_terminal("verify", "--timeout", "3", write_input_file(HARD))
    assert "do not conflict with" in output
    assert "\x1b[1;33munknown" in output
    assert "\x1b" not in run_cli("verify", RACY)[1]


def test_escape_sequence_in_input_is_sanitized(run_cli, write_input_file):
    out = run_cli(
        "verify", write_input_file(RACY.read_text().replace("%lds[%x, %y] :", '%lds[%x, %y] {a = "\x1b[2J"} :'))
    )[1]
    assert "?[2J" in out


def solve_with_cvc5(path):
    solver = cvc5.Solver(cvc5.TermManager())
    parser = cvc5.InputParser(solver)
    parser.setFileInput(cvc5.InputLanguage.SMT_LIB_2_6, str(path))
    output = ""
    while not (command := parser.nextCommand()).isNull():
        output += command.invoke(solver, parser.getSymbolManager())
    return output.strip()


@pytest.mark.parametrize("engine", ["auto", "smt"])
@pytest.mark.parametrize(("path", "sat_count"), [(SAFE, 0), (RACY, 1)])
def test_cvc5_agrees_on_emitted_obligations(run_cli, tmp_path, engine, path, sat_count):
    run_cli("verify", "--engine", engine, "--emit-smt", tmp_path / "out", path)
    scripts = sorted((tmp_path / "out").iterdir())
    assert {"summary", "race"} <= {script.suffixes[-2][1:] for script in scripts}
    answers = [solve_with_cvc5(script) for script in scripts]
    assert all(
        f"(set-info :status {answer})" in script.read_text() for script, answer in zip(scripts, answers, strict=True)
    )
    assert answers.count("sat") == sat_count


def test_kernel_name_is_absent_from_smt_paths_and_queries(run_cli, write_input_file, tmp_path):
    path = write_input_file(SAFE.read_text().replace("@transpose", '@"../a\\0A(assert false)"'))
    assert run_cli("verify", "--emit-smt", tmp_path / "out", path)[0] == 0
    assert {script.parent.name for script in tmp_path.rglob("*.smt2")} == {"out"}
    assert not any("../a" in script.read_text() for script in tmp_path.rglob("*.smt2"))


def test_numpy_proof_imports_no_solver():
    program = f"import sys, barcheck.cli as c; c.main(['verify', {str(SAFE)!r}]); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert not {"z3", "pysmt", "hypothesis", "rich"} & set(modules)


def test_exponential_call_tree_is_rejected_before_inlining(run_cli, write_input_file):
    calls = [f"func.call @f{n}() : () -> ()\n" for n in range(30)]
    functions = "".join(f"func.func @f{n}() {{\n{2 * call}return\n}}\n" for n, call in enumerate([*calls[1:], ""]))
    code, _, err = run_cli(
        "verify",
        "--timeout",
        "2",
        write_input_file(build_mlir_kernel(calls[0]).replace("  gpu.func", f"{functions}gpu.func")),
    )
    assert (code, "with calls inlined" in err) == (2, True)
