import html
import json
import re
import shutil
import subprocess
from dataclasses import asdict
from html.parser import HTMLParser

import pytest
from kernels import LOAD, RACY, ROOT, SAFE, STORE, build_mlir_kernel, find_line_number

from barcheck import Settings, explain, verify
from barcheck.explain.results import ActivityKind, Role
from barcheck.report.explanation import format_explanation_lines
from barcheck.report.page import as_html
from barcheck.report.text import strip_styles

PING_PONG = ROOT / "examples" / "ping_pong.mlir"
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
requires_chromium = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")

BARRIER, SIGNAL, WAIT = "amdgpu.lds_barrier", "rocdl.s.barrier.signal id = -1", "rocdl.s.barrier.wait id = -1"
WRITE, READ = STORE.format("%t"), LOAD.format("r", "%peer")
COPY = "amdgpu.gather_to_lds %in[%t], %lds[%base] : i32, memref<?xi32>, memref<512xi32, 3>"
HTML_INJECTION = """</script><script>document.title='owned'</script><img src=x onerror='document.title=1'>'&amp;<!--"""


def join_lines(*ops):
    return "\n".join(ops)


def build_loop(*ops, trip_count="%n"):
    return join_lines(f"scf.for %k = %c0 to {trip_count} step %c1 {{", *ops, "}")


def explain_kernel(source, **settings):
    explanation = explain(source, Settings(**settings), with_trace=True)
    assert not explanation.errors
    (explained_kernel,) = explanation.kernels
    return explained_kernel


def compute_roles(source, **settings):
    return [" ".join(barrier.roles) for barrier in explain_kernel(source, **settings).barriers]


def format_explanation(source):
    return "\n".join(map(strip_styles, format_explanation_lines(explain(source))))


def get_line_pair(ordering):
    return ordering.first.line, ordering.second.line


def collect_activities(wave):
    return [activity for step in wave for activity in step.activities]


@pytest.mark.parametrize("engine", ["auto", "smt"])
def test_single_buffer_has_forward_and_backward_barriers(engine):
    text = build_mlir_kernel(build_loop(WRITE, BARRIER, READ, BARRIER))
    forward, backward = explain_kernel(text, engine=engine).barriers
    write, read = find_line_number(text, WRITE), find_line_number(text, READ)
    assert (forward.roles, get_line_pair(forward.orders[0])) == ((Role.FORWARD,), (write, read))
    assert (backward.roles, get_line_pair(backward.orders[0])) == ((Role.BACKWARD,), (read, write))
    assert (forward.orders[0].is_of_later_trip, backward.orders[0].is_of_later_trip) == (False, True)
    assert forward.orders[0].is_sure
    assert forward.orders[0].buffer == "%lds"


def test_double_buffer_barrier_has_both_roles():
    assert compute_roles(ROOT / "examples" / "double_buffer.mlir") == ["forward backward"]


def test_barriers_between_disjoint_accesses_have_no_role():
    assert compute_roles(build_mlir_kernel(build_loop(WRITE, BARRIER, LOAD.format("r", "%t"), BARRIER))) == [
        "none",
        "none",
    ]


def test_argument_dependent_role_is_found():
    rare = join_lines("%c9 = arith.constant 99991 : index", "%is = arith.cmpi eq, %m, %c9 : index", "scf.if %is {")
    assert compute_roles(build_mlir_kernel(join_lines(WRITE, BARRIER, rare, READ, "}"))) == ["forward"]
    assert compute_roles(build_mlir_kernel(join_lines(WRITE, BARRIER, rare, READ, "}")), assume=["arg3 < 5"]) == [
        "none"
    ]


def test_write_after_write_is_backward():
    assert compute_roles(build_mlir_kernel(join_lines(WRITE, BARRIER, STORE.format("%peer")))) == ["backward"]


def test_redundant_barrier_lists_shared_barrier():
    text = build_mlir_kernel(join_lines(WRITE, BARRIER, BARRIER, READ, BARRIER))
    first, second, last = explain_kernel(text).barriers
    assert (first.shared_with, second.shared_with, last.shared_with) == ((second.line,), (first.line,), ())
    assert get_line_pair(first.shared) == (find_line_number(text, WRITE), find_line_number(text, READ))
    assert f"redundant while the barrier at line {second.line} stays" in format_explanation(text)


def test_intra_wave_ordering_is_reported():
    text = build_mlir_kernel(
        join_lines("%next = arith.xori %t, %c1 : index", WRITE, BARRIER, LOAD.format("r", "%next"))
    )
    assert compute_roles(text) == ["forward"]
    assert "only within one wave" in format_explanation(text)


def test_copy_wait_is_intra_wave_ordering():
    text = build_mlir_kernel(
        join_lines("%base = arith.andi %t, %c64 : index", COPY, "gpu.barrier", LOAD.format("r", "%t")), "gfx950"
    )
    (barrier,) = explain_kernel(text).barriers
    assert (barrier.orders[0].first.action, barrier.orders[0].is_within_wave) == ("copy into LDS", True)


def test_global_role_requires_global_fence():
    reload = "%g = memref.load %out[%peer] : memref<?xi32>"
    assert compute_roles(build_mlir_kernel(join_lines("gpu.barrier", reload))) == ["global memory"]
    assert compute_roles(build_mlir_kernel(join_lines(BARRIER, reload))) == ["none"]


def test_split_barrier_across_back_edge_is_one_barrier():
    counter_wait = "rocdl.s.wait.dscnt 0"
    text = build_mlir_kernel(
        join_lines(SIGNAL, build_loop(WAIT, WRITE, BARRIER, READ, counter_wait, SIGNAL), WAIT), "gfx1201"
    )
    split, full = explain_kernel(text).barriers
    assert (split.roles, len(split.lines), full.roles) == ((Role.BACKWARD,), 4, (Role.FORWARD,))


def test_ping_pong_has_pacing_roles_and_phase_lag():
    ping_pong = explain_kernel(PING_PONG)
    assert [(" ".join(barrier.roles), barrier.only_waves) for barrier in ping_pong.barriers] == [
        ("forward", ()),
        ("global memory pacing", (4, 5, 6, 7)),
        *[("backward pacing", ())] * 2,
        *[("forward pacing", ())] * 2,
        ("global memory pacing", (0, 1, 2, 3)),
    ]
    (lag,) = ping_pong.trace.lags
    assert (lag.phases, lag.late) == (1, (4, 5, 6, 7))
    early, late = (
        {
            activity.first
            for activity in collect_activities(ping_pong.trace.waves[wave])
            if activity.kind is ActivityKind.MATRIX
        }
        for wave in (0, 4)
    )
    assert (early, late) == ({2, 4, 6, 8, 10, 12}, {3, 5, 7, 9, 11, 13})


def test_ordering_endpoints_are_in_execution_order():
    """The second wave is one barrier behind, so its read executes after a write that follows it in the text."""
    late = join_lines("%is_late = arith.cmpi uge, %t, %c64 : index", "scf.if %is_late {", "rocdl.s.barrier", "}")
    early = join_lines("%is_early = arith.cmpi ult, %t, %c64 : index", "scf.if %is_early {", WRITE, "}")
    text = build_mlir_kernel(join_lines(late, "scf.if %is_late {", READ, "}", early, BARRIER))
    ordering = explain_kernel(text).barriers[0].orders[0]
    assert (ordering.role, get_line_pair(ordering)) == (
        Role.FORWARD,
        (find_line_number(text, WRITE), find_line_number(text, READ)),
    )


def test_trace_has_footprint_per_wave():
    trace = explain_kernel(build_mlir_kernel(join_lines(WRITE, BARRIER, READ))).trace
    footprints = [
        [
            (activity.kind, activity.first, trace.footprints[index].ranges)
            for activity in collect_activities(wave)
            for index in activity.footprints
        ]
        for wave in trace.waves
    ]
    low, high = ((0, 256),), ((256, 256),)
    assert footprints == [
        [(ActivityKind.WRITE, 0, low), (ActivityKind.READ, 1, high)],
        [(ActivityKind.WRITE, 0, high), (ActivityKind.READ, 1, low)],
    ]


def test_copy_is_in_flight_until_wait():
    bare = "rocdl.s.barrier"
    text = build_mlir_kernel(
        join_lines("%base = arith.andi %t, %c64 : index", COPY, bare, bare, "gpu.barrier", READ), "gfx950"
    )
    (copy,) = [
        activity
        for activity in collect_activities(explain_kernel(text).trace.waves[0])
        if activity.kind is ActivityKind.COPY_IN
    ]
    assert (copy.first, copy.last) == (0, 2)


def test_signal_is_drawn_only_if_separated_from_wait():
    counter_wait, other = "rocdl.s.wait.dscnt 0", "%g = memref.load %in[%peer] : memref<?xi32>"
    text = build_mlir_kernel(
        join_lines(WRITE, counter_wait, SIGNAL, WAIT, READ, counter_wait, SIGNAL, other, WAIT), "gfx1201"
    )
    first, second, _ = ([activity.kind for activity in step.activities] for step in explain_kernel(text).trace.waves[0])
    assert (first[-1], second) == (
        ActivityKind.WRITE,
        [ActivityKind.READ, ActivityKind.SIGNAL, ActivityKind.GLOBAL_LOAD],
    )


def test_long_loop_is_truncated_with_note():
    text = build_mlir_kernel(build_loop(WRITE, BARRIER, READ, BARRIER, trip_count="%c512"))
    assert explain_kernel(text).trace.phases == (0, 1, 2, 3, 1022, 1023, 1024)
    assert "leaves out 1018 of its 1025 phases" in as_html(explain(text, with_trace=True))


def test_race_is_marked_in_both_diagrams():
    explanation = explain(RACY, with_trace=True)
    (racy,) = explanation.kernels
    marked = {
        (wave_id, *activity.lines)
        for wave_id, wave in enumerate(racy.trace.waves)
        for activity in collect_activities(wave)
        if activity.is_faulty
    }
    assert marked == {(participant.wave, participant.line) for participant in racy.result.findings[0].participants}
    assert Role.FORWARD in racy.barriers[0].roles
    page = as_html(explanation)
    assert (page.count("<strong>✕ race "), page.count('class="contested"')) == (2, 2)


def test_race_in_late_iteration_is_shown():
    skipped = join_lines("%go = arith.cmpi ne, %k, %c128 : index", "scf.if %go {", BARRIER, "}")
    trace = explain_kernel(build_mlir_kernel(build_loop(WRITE, BARRIER, READ, skipped, trip_count="%c512"))).trace
    assert {activity.first for wave in trace.waves for activity in collect_activities(wave) if activity.is_faulty} == {
        257
    }


DIVERGENT = build_mlir_kernel(join_lines("%few = arith.cmpi ult, %t, %c4 : index", "scf.if %few {", BARRIER, "}"))
OUT_OF_BOUNDS = build_mlir_kernel(join_lines(WRITE, BARRIER, LOAD.format("r", "%c512")))
UNKNOWN_OP = build_mlir_kernel(join_lines(WRITE, '"strange.op"(%lds) : (memref<512xi32, 3>) -> ()', BARRIER, READ))


@pytest.mark.parametrize(
    ("source", "exit_code", "expected_text"),
    [
        (SAFE, 0, "F forward"),
        (DIVERGENT, 1, "it is at fault: only 4 of the 64 lanes"),
        (OUT_OF_BOUNDS, 1, "✕ out of bounds: bytes 2048 to 2051"),
        (UNKNOWN_OP, 3, "? unknown"),
        ("<no kernel", 2, "error:"),
    ],
    ids=["safe", "barrier", "bounds", "unknown", "error"],
)
def test_every_verdict_has_verify_exit_code_and_page(source, exit_code, expected_text):
    explanation = explain(source, with_trace=True)
    assert explanation.exit_code == verify(source).exit_code == exit_code
    assert expected_text in as_html(explanation)
    assert json.dumps(asdict(explanation))


class ParsedPage(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


def build_injection_page():
    text = (
        RACY.read_text()
        .replace("@transpose", f'@"{HTML_INJECTION}"')
        .replace("gpu.barrier", f'gpu.barrier // "{HTML_INJECTION}')
    )
    explanation = explain(text, name=f'"{HTML_INJECTION}.mlir', with_trace=True)
    assert explanation.exit_code == 1
    return as_html(explanation)


def test_page_escapes_kernel_text():
    page = ParsedPage(build_injection_page())
    assert page.text.count(HTML_INJECTION) >= 4
    assert (page.tags.count("script"), page.tags.count("img")) == (1, 0)
    assert not [name for name, _ in page.attributes if name.startswith("on") or name == "src"]


@pytest.mark.parametrize("source", [PING_PONG, RACY], ids=["safe", "race"])
def test_page_links_are_internal(source):
    attributes = ParsedPage(as_html(explain(source, with_trace=True))).attributes
    links, targets = (
        {value for name, value in attributes if name == expected_name} for expected_name in ("href", "id")
    )
    assert len(links) > 5
    assert links <= {f"#{target}" for target in targets}


def load_in_chromium(page, directory):
    """The DOM of `page` after its script has run. Any console output fails the test."""
    (path := directory / "page.html").write_text(page, "utf-8")
    flags = "--headless --no-sandbox --disable-gpu --no-first-run --enable-logging=stderr --dump-dom"
    offline = "--disable-background-networking", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND"
    command = [CHROMIUM, *flags.split(), *offline, f"--user-data-dir={directory / 'profile'}", path.as_uri()]
    process = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True)
    assert [line for line in process.stderr.splitlines() if ":CONSOLE" in line] == []
    return process.stdout


@requires_chromium
def test_chromium_runs_only_page_script_and_selects_race(tmp_path):
    document = load_in_chromium(build_injection_page(), tmp_path)
    assert html.unescape(re.search("<title>(.*?)</title>", document)[1]) == f"barcheck explain @{HTML_INJECTION}"
    assert "img" not in ParsedPage(document).tags
    assert "write-after-read" in re.search('role="status">(.*?)</p>', document)[1]


DRIVER = """<script>
const all = (selector) => [...document.querySelectorAll(selector)];
const lines = (selector) => all(`.source ${selector}`).map((element) => Number(element.dataset.line));
const seen = {};
all("button.write")[1].click();
seen.box = lines(".chosen");
seen.drawn = all("use").filter((use) => use.getBoundingClientRect().width).map((use) => use.classList[0]);
all("[data-barrier]")[0].click();
seen.barrier = [lines(".chosen"), lines(".paired")];
seen.rows = all("tbody[data-wave]").filter((element) => element.offsetHeight).length;
all("[data-phase]")[0].dispatchEvent(new KeyboardEvent("keydown", { key: "ArrowRight", bubbles: true }));
seen.focus = document.activeElement.dataset.phase;
document.title = JSON.stringify(seen);
</script>"""


@requires_chromium
def test_chromium_diagram_click_selects_source_line(tmp_path):
    text = PING_PONG.read_text()
    # The page's Content-Security-Policy would block DRIVER.
    page = re.sub("<meta http-equiv[^>]*>", "", as_html(explain(text, with_trace=True)))
    document = load_in_chromium(page.replace("</body>", f"{DRIVER}</body>"), tmp_path)
    assert json.loads(re.search("<title>(.*?)</title>", document)[1]) == {
        "box": [find_line_number(text, "store %next")],
        "drawn": ["write"] * 4,
        "barrier": [
            [find_line_number(text, BARRIER)],
            [find_line_number(text, "store %first"), find_line_number(text, "%a = ")],
        ],
        "rows": 2,
        "focus": "1",
    }
