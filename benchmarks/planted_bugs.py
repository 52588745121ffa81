"""Plants one soundness bug at a time in a copy of barcheck, and runs the tests' search against it."""

import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent

# The bug, the file, the text to replace there, and its replacement.
BUGS = [
    (
        "no back edge",
        "analysis/thread_pair.py",
        "term_builder.add_const(loop.iteration, 1), selected_states, exit_states",
        "loop.iteration, [], exit_states",
    ),
    (
        "a bare barrier completes",
        "lift/dialects/rocdl.py",
        "    sync.emit_bare_barrier(context)\n",
        "    sync.emit_fenced_barrier(context)\n",
    ),
    (
        "a counted wait is off by one",
        "analysis/happens_before.py",
        "younger_copy_count >= event",
        "younger_copy_count + 1 >= event",
    ),
    ("a mark wait is off by one", "analysis/happens_before.py", "mark_count > event", "mark_count >= event"),
    ("the wrong wave size", "lift/launch.py", "or chip.wave_sizes[0]", "or chip.wave_sizes[-1]"),
    ("a vector is one element short", "lift/access.py", "(bits + 7) // 8", "max(4, bits // 8 - 4)"),
    (
        "no wrap-around",
        "analysis/periodicity.py",
        "_EXACT_BIT_COUNT if term.hi - term.lo + abs(delta) < 1 << bit_count else bit_count",
        "_EXACT_BIT_COUNT",
    ),
    (
        "a fence completes async copies",
        "lift/sync.py",
        "CompletionQueue.DS, CompletionQueue.TRACKED}",
        "CompletionQueue.DS, CompletionQueue.TRACKED, CompletionQueue.ASYNC}",
    ),
    (
        "a copy cannot race with its own wave",
        "encode/kernel.py",
        ", *self._select_copy_violations(is_awaited=False)]",
        "]",
    ),
    (
        "a signal is a whole barrier",
        "lift/sync.py",
        "is_signal, not is_signal, is_signal,",
        "is_signal, is_signal, is_signal,",
    ),
    (
        "every loop runs at least once",
        "analysis/thread_pair.py",
        "self._split_by_guard(state, loop.guard, context)",
        "[(state.active_threads, state)]",
    ),
    (
        "waves that lag are level",
        "analysis/happens_before.py",
        "(phase_state.first_lead, min(phase_state.second_lead, 0)",
        "(-abs(phase_state.first_lead), -abs(phase_state.second_lead)",
    ),
    ("divergent barriers pass", "solve/prover.py", "encoding.generate_convergence_obligations(), ", ""),
    ("data-dependent bounds are assumed", "solve/bounds.py", " and self.assumptions.is_selected(access):", ":"),
    ("lanes of one store are unchecked", "solve/prover.py", "generate_store_obligations(self._encoding)", "()"),
    ("two arms are unchecked", "solve/prover.py", "generate_arm_obligations(self._encoding)", "()"),
    (
        "volatile loads agree",
        "lift/access.py",
        "if is_plain and is_constant:",
        "if is_constant or (not is_plain and pointer.space != types.LDS):",
    ),
    (
        "repair skips the validator",
        "transform/validation/text_validator.py",
        "if is_unchanged or ",
        "if self.baselines[index].result.verdict.is_fault or is_unchanged or ",
    ),
    (
        "a flag skips read-only buffers",
        "lift/global_memory.py",
        "(set() if has_flag else {READ_ONLY_CLASS})",
        "{READ_ONLY_CLASS}",
    ),
    (
        "a bare barrier orders no global memory",
        "lift/sync.py",
        "    _order_global_unless_fenced(context)\n    context.emit_event(",
        "    context.emit_event(",
    ),
    (
        "a flag loses its store wait",
        "transform/validation/global_order_preservation.py",
        "for predicate in (predicate for predicate in predicates if any(map(predicate, events))):",
        "for predicate in ():",
    ),
]

SEARCH = """
from barcheck import Settings
from barcheck.search.selfcheck import run_self_check
from test_properties import EXAMPLES, SEEDS

passed_count = 0
for seed in SEEDS:
    tally = run_self_check(EXAMPLES, seed, Settings(timeout=10), shrink=False)
    passed_count += tally.total
    if tally.failure:
        raise SystemExit(f"caught at kernel {passed_count + 1}: {tally.failure.message}")
"""


def run_search_with_bug(file: str, old: str, new: str) -> str:
    with tempfile.TemporaryDirectory() as directory:
        path = shutil.copytree(ROOT / "barcheck", Path(directory) / "barcheck") / file
        shutil.copytree(ROOT / "tests" / "search", directory, dirs_exist_ok=True)
        shutil.copytree(ROOT / "tests", directory, dirs_exist_ok=True)
        path.write_text(path.read_text().replace(old, new, 1))
        process = subprocess.run([sys.executable, "-c", SEARCH], cwd=directory, capture_output=True, text=True)
    return process.stderr.strip().splitlines()[-1] if process.returncode else "MISSED"


def main() -> int:
    missed_count = 0
    for name, *patch in BUGS:
        if re.search(sys.argv[1] if sys.argv[1:] else "", name):
            start_time, result = time.perf_counter(), run_search_with_bug(*patch)
            missed_count += not result.startswith("caught")
            print(f"{name:38} {time.perf_counter() - start_time:4.0f} s  {result}", flush=True)
    return int(missed_count > 0)


if __name__ == "__main__":
    sys.exit(main())
