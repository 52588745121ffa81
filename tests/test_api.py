import gc
import importlib
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from kernels import RACY, SAFE

import barcheck
from barcheck.model.terms import Term
from barcheck.testing import assert_safe, assert_verdict


@pytest.mark.parametrize(
    "convert_path", [lambda path: path, str, lambda path: path.read_text(), lambda path: path.read_bytes()]
)
def test_source_may_be_text_or_path(convert_path):
    assert [barcheck.verify(convert_path(path)).exit_code for path in (SAFE, RACY)] == [0, 1]


def test_bad_input_is_reported_in_result():
    assert "cannot read the file" in barcheck.verify("missing.mlir").errors[0].message
    assert barcheck.verify(SAFE, barcheck.Settings(workgroup_size=0)).exit_code == 2
    assert barcheck.repair("", emit="pdf").report.exit_code == 2


def test_public_function_is_not_shadowed_by_subpackage():
    code = "import barcheck.transform.driver, barcheck.explain.roles, barcheck as b\n"
    code += "print(*(callable(getattr(b, name)) for name in b.__all__))"
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert set(process.stdout.split()) == {"True"}


def test_concurrent_calls_match_sequential_calls():
    settings = barcheck.Settings(engine="smt")

    def run_pipeline(index):
        path = (SAFE, RACY)[index % 2]
        (kernel,) = barcheck.verify(path, settings).kernels
        return kernel.verdict, kernel.counts, barcheck.transform(barcheck.repair(path, settings).text, settings).text

    thresholds = gc.get_threshold()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run_pipeline, range(8))) == [run_pipeline(0), run_pipeline(1)] * 4
    assert gc.get_threshold() == thresholds


def test_api_call_leaks_no_terms():
    def count_terms():
        gc.collect()
        return sum(type(instance) is Term for instance in gc.get_objects())

    before = count_terms()
    for call in (barcheck.verify, barcheck.repair, barcheck.transform, barcheck.explain):
        call(RACY, replace(barcheck.Settings(), engine="smt"))
        call(SAFE)
    assert count_terms() <= before


def test_failed_assertion_includes_report():
    assert assert_safe(SAFE).kernels
    with pytest.raises(AssertionError, match="a barrier is missing between line 13"):
        assert_safe(RACY)
    with pytest.raises(AssertionError, match="cannot read the file"):
        assert_verdict("missing.mlir", "race")


def test_documented_modules_are_importable():
    assert importlib.import_module("barcheck.transform.results").Compared.__name__ == "Compared"
    assert importlib.import_module("barcheck.explain.results").Role.PACING == "pacing"
