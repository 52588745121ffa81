"""Each kernel in specs/litmus tests one rule of the model. Its header has the expected result of `barcheck verify`."""

import json
import re
import shlex
from pathlib import Path

import pytest

from barcheck.cli import main

LITMUS = Path(__file__).parents[2] / "specs" / "litmus"
KERNELS = sorted(LITMUS.glob("*/*.mlir"))
EXIT_CODES = {"safe": 0, "race": 1, "barrier": 1, "bounds": 1, "unknown": 3}

parametrize_kernel = pytest.mark.parametrize("path", KERNELS, ids=lambda path: f"{path.parent.name}/{path.stem}")


def parse_header(path: Path) -> dict[str, str]:
    return dict(re.findall(r"^// ([A-Z]+): (.+)$", path.read_text(), re.MULTILINE))


def test_every_verdict_has_a_kernel():
    assert {parse_header(path)["VERDICT"] for path in KERNELS} == set(EXIT_CODES)


@parametrize_kernel
def test_kernel_has_header_and_counterpart(path):
    expected = parse_header(path)
    assert re.fullmatch("VERDICT (KIND )?(FLAGS )?(ASSUMES )?RULE", " ".join(expected))
    rule, _, side = path.stem.rpartition("_")
    assert side == ("safe" if expected["VERDICT"] == "safe" else "faulty")
    counterpart = path.with_stem(f"{rule}_{'faulty' if side == 'safe' else 'safe'}")
    assert parse_header(counterpart)["RULE"] == expected["RULE"]


@pytest.mark.parametrize("engine", ["auto", "smt"])
@parametrize_kernel
def test_verdict_matches_header(path, engine, capsys):
    expected = parse_header(path)
    code = main(["verify", str(path), "--format", "json", "--engine", engine, *shlex.split(expected.get("FLAGS", ""))])
    report = json.loads(capsys.readouterr().out)
    assert report["errors"] == []
    (kernel,) = report["kernels"]
    assert kernel["verdict"] == expected["VERDICT"], kernel["findings"]
    assert code == EXIT_CODES[expected["VERDICT"]]
    assert bool(kernel["findings"]) == (expected["VERDICT"] != "safe")
    if "KIND" in expected:
        assert expected["KIND"] in [finding["kind"] for finding in kernel["findings"]]
    if "ASSUMES" in expected:
        assert any(expected["ASSUMES"] in assumption for assumption in kernel["assumptions"])
