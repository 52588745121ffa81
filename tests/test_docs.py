import re
import shlex
import shutil

import pytest
from kernels import RACY, ROOT

from barcheck.cli import _parse_arguments

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("specs/*.md"))]
EXAMPLES = [code for page in PAGES for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.S)]
TRANSCRIPTS = [
    match for page in PAGES for match in re.findall(r"```console\n\$ barcheck (.*?)\n(.*?)```", page.read_text(), re.S)
]
COMMANDS = [match for page in PAGES for match in re.findall(r"^    barcheck ((?:\S+ ?)+)$", page.read_text(), re.M)]


def test_readme_contains_racy_kernel():
    assert "".join(RACY.read_text().splitlines(keepends=True)[8:15]) in (ROOT / "README.md").read_text()


@pytest.mark.parametrize(("command", "expected_output"), TRANSCRIPTS, ids=[command for command, _ in TRANSCRIPTS])
def test_documented_command_prints_documented_output(command, expected_output, run_cli, monkeypatch, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    _, out, err = run_cli(*shlex.split(command))
    assert out + err == expected_output


@pytest.mark.parametrize("command", COMMANDS)
def test_documented_command_has_valid_options(command):
    assert _parse_arguments(shlex.split(command, comments=True)).command == command.split()[0]


@pytest.mark.parametrize("code", EXAMPLES, ids=range(len(EXAMPLES)))
def test_python_example_passes(code, monkeypatch):
    monkeypatch.chdir(ROOT)
    assert "assert " in code
    exec(code, {"__name__": "example"})


def test_link_targets_exist():
    links = [page.parent / link for page in PAGES for link in re.findall(r"\]\(([^)#]+)", page.read_text())]
    assert links
    assert [link for link in links if not link.exists()] == []
