import ast
import runpy
import subprocess
import sys

from kernels import ROOT, SAFE

# The trusted base comes first, so it imports nothing else of barcheck.
TRUSTED = ["support", "ir", "model", "lift", "analysis", "encode", "solve"]
ORDER = [
    *TRUSTED,
    "interpreter",
    "counterexample",
    "verifier",
    "assembly",
    "emit",
    "transform",
    "explain",
    "search",
    "report",
    "testing",
    "triton",
    "commands",
    "cli",
]


def iterate_imported_packages(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("barcheck"):
            yield from node.module.split(".")[1:2] or [alias.name for alias in node.names]


def test_packages_import_only_earlier_layers():
    paths = [path for path in (ROOT / "barcheck").rglob("*.py") if not path.match("barcheck/__*__.py")]
    violations = [
        (str(path), package)
        for path in paths
        for package in iterate_imported_packages(path)
        if ORDER.index(package) > ORDER.index(path.relative_to(ROOT).with_suffix("").parts[1])
    ]
    assert paths
    assert violations == []


def test_planted_bug_patches_match_the_source():
    bugs = runpy.run_path(ROOT / "benchmarks" / "planted_bugs.py")["BUGS"]
    assert len(bugs) >= 10
    assert [name for name, file, old, _ in bugs if old not in (ROOT / "barcheck" / file).read_text()] == []


def test_numpy_proof_imports_no_slow_library():
    code = f"import sys; from barcheck.cli import main; main(['verify', {str(SAFE)!r}]); print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "numpy" in imported
    assert not {"z3", "pysmt", "hypothesis", "rich", "barcheck.transform.driver"}.intersection(imported)
