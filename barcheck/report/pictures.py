"""The two diagrams of a trace: the timeline of waves by phase, and the map of LDS bytes by wave."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from barcheck.explain.results import Activity, ActivityKind, ExplainedKernel, Role, Step, Trace
from barcheck.report.explanation import format_ranges, format_waves
from barcheck.report.markup import Markup, build_tag, join_numbers, link_lines
from barcheck.verifier.results import Verdict

ROLE_LETTERS: dict[str, str] = dict(zip(Role, "FBGPN?", strict=True))

_MAX_UNMERGED_WAVE_COUNT = 2
_WRITE_KINDS = (ActivityKind.WRITE, ActivityKind.ATOMIC, ActivityKind.COPY_IN)
_LABELS = {ActivityKind.GLOBAL_LOAD: "gl. load", ActivityKind.GLOBAL_STORE: "gl. store"}
_DESCRIPTIONS = {
    ActivityKind.READ: "LDS read",
    ActivityKind.WRITE: "LDS write",
    ActivityKind.ATOMIC: "LDS atomic",
    ActivityKind.COPY_IN: "copy into LDS",
    ActivityKind.COPY_OUT: "copy out of LDS",
    ActivityKind.MATRIX: "matrix op",
    ActivityKind.GLOBAL_LOAD: "global load",
    ActivityKind.GLOBAL_STORE: "global store",
    ActivityKind.SIGNAL: "barrier signal",
}


class DiagramRenderer:
    def __init__(self, kernel: ExplainedKernel, trace: Trace, kernel_id: str) -> None:
        self._trace, self._kernel_id = trace, kernel_id
        self._fault = next((finding for finding in kernel.result.findings if finding.verdict.is_fault), None)
        self._barriers = {line: barrier for barrier in kernel.barriers for line in barrier.lines}
        # Each phase has a column, and so has the barrier after it. None stands for omitted phases.
        self._columns: list[int | None] = []
        for previous, phase in zip((-1, *trace.phases), trace.phases, strict=False):
            self._columns += [phase] if phase == previous + 1 else [None, phase]
        self._wave_groups: dict[object, list[int]] = {}
        for wave_id, steps in enumerate(trace.waves):
            normalized_steps = (
                replace(step, activities=tuple(replace(activity, footprints=()) for activity in step.activities))
                for step in steps
            )
            self._wave_groups.setdefault(tuple(normalized_steps), []).append(wave_id)

    def render_timeline(self) -> Markup:
        trace = self._trace
        headers = [
            build_tag("th", "⋯", colspan=2, title="phases that are left out")
            if phase is None
            else Markup(
                build_tag("th", build_tag("button", str(phase), data_phase=phase, aria_label=f"phase {phase}"))
                + build_tag("td")
            )
            for phase in self._columns
        ]
        groups = {wave: group for group in self._wave_groups.values() for wave in group}
        table = build_tag(
            "table",
            build_tag("thead", build_tag("tr", build_tag("th", "phase", class_="label"), *headers)),
            *(self._render_wave(wave_id, groups[wave_id]) for wave_id in range(len(trace.waves))),
        )
        merge_checkbox = build_tag(
            "input", type="checkbox", class_="join", checked=len(trace.waves) > _MAX_UNMERGED_WAVE_COUNT
        )
        arguments = ", ".join(f"{name} = {value}" for name, value in trace.arguments.items())
        run = ("The witness's run" if self._fault else "One run") + (f", with {arguments}." if arguments else ".")
        return build_tag(
            "section",
            build_tag("h2", "Waves against phases"),
            build_tag("label", merge_checkbox, " one row for waves that do the same")
            if len(self._wave_groups) < len(trace.waves)
            else "",
            build_tag(
                "p",
                "A phase is the time between two barriers: what is in one column may run at once. ",
                *self._render_lags(),
            ),
            build_tag("div", table, class_="timeline", role="region", aria_label="Waves against phases"),
            build_tag("p", *self._render_legend(), class_="legend"),
            build_tag("p", link_lines(" ".join((run, *trace.notes)), self._kernel_id), class_="quiet"),
        )

    def _render_lags(self) -> Iterator[Markup]:
        for lag in self._trace.lags:
            behind = f"{lag.phases} phase{'s' * (lag.phases > 1)} behind {format_waves(lag.early)}"
            text = (
                f"In the loop at line {lag.loop}, {format_waves(lag.late)} run{'s' * (len(lag.late) == 1)} {behind}. "
            )
            yield build_tag("b", link_lines(text, self._kernel_id))

    def _render_legend(self) -> Iterator[Markup]:
        activities = [activity for steps in self._trace.waves for step in steps for activity in step.activities]
        kinds = {activity.kind for activity in activities}
        roles = {role for barrier in self._barriers.values() for role in barrier.roles}
        for kind in (kind for kind in ActivityKind if kind in kinds):
            yield build_tag("span", build_tag("i", class_=f"box {kind.name.lower()}"), _DESCRIPTIONS[kind])
        if any(activity.last > activity.first for activity in activities):
            yield build_tag("span", build_tag("i", class_="box flight"), "in flight across a barrier")
        letters = ", ".join(f"{ROLE_LETTERS[role]} {role}" for role in Role if role in roles)
        yield build_tag(
            "span",
            build_tag("i", class_="bar needed"),
            f"barrier, with its line and role: {letters}" if roles else "barrier",
        )

    def _render_wave(self, wave_id: int, group: Sequence[int]) -> Markup:
        steps = {step.phase: step for step in self._trace.waves[wave_id]}
        column_steps = [None if phase is None else steps.get(phase) for phase in self._columns]
        in_flight_rows = self._render_in_flight_rows(wave_id)
        label = (
            build_tag("span", format_waves([wave_id]), class_="alone"),
            build_tag("span", format_waves(group), class_="joined"),
        )
        step_cells = [
            build_tag("td", class_="gap", colspan=2) if phase is None else self._render_step(step)
            for phase, step in zip(self._columns, column_steps, strict=True)
        ]
        iteration_cells = [
            build_tag(
                "td",
                self._render_iterations(iterations, len(run := list(cells))),
                colspan=2 * len(run),
                class_="trip" * bool(iterations),
            )
            for iterations, cells in groupby(column_steps, lambda step: step.trips if step else ())
        ]
        return build_tag(
            "tbody",
            build_tag(
                "tr",
                build_tag("th", *label, class_="label", scope="rowgroup", rowspan=2 + len(in_flight_rows)),
                *iteration_cells,
            ),
            build_tag("tr", *step_cells),
            *in_flight_rows,
            class_="" if wave_id == group[0] else "alike",
            data_wave=wave_id,
        )

    def _render_iterations(self, iterations: Sequence[tuple[int, int]], phase_count: int) -> str:
        if not iterations:
            return ""
        loop = link_lines(f" of the loop at line {iterations[-1][0]}" * (phase_count > 2), self._kernel_id)
        return build_tag("span", f"trip {'.'.join(str(iteration) for _, iteration in iterations)}", loop)

    def _render_step(self, step: Step | None) -> Markup:
        if step is None:
            return build_tag("td", colspan=2)
        boxes = [self._render_activity(activity) for activity in step.activities if activity.last == activity.first]
        if step.ending:
            boxes.append(
                build_tag(
                    "div", link_lines(step.ending, self._kernel_id), class_="box faulty" if step.is_faulty else "ending"
                )
            )
        wait = build_tag("td", self._render_wait(step.wait) if step.wait else "", class_="wait")
        return Markup(build_tag("td", *boxes, class_="work", data_column=step.phase) + wait)

    def _render_wait(self, line: int) -> Markup:
        barrier = self._barriers.get(line)
        name, roles = (barrier.line, barrier.roles) if barrier else (line, (Role.UNKNOWN,))
        is_needed = {Role.FORWARD, Role.BACKWARD, Role.GLOBAL}.intersection(roles)
        return build_tag(
            "button",
            f"{name} ",
            build_tag("b", "".join(ROLE_LETTERS[role] for role in roles)),
            class_="bar needed" if is_needed else "bar pacing" if Role.PACING in roles else "bar",
            data_barrier=line,
            title=f"barrier at line {name}: {', '.join(roles)}",
        )

    def _render_in_flight_rows(self, wave_id: int) -> list[Markup]:
        """Table rows of the activities that span several phases, each in the first row where it overlaps no other."""
        rows: list[list[Markup]] = []
        ends: list[int] = []
        for step in self._trace.waves[wave_id]:
            for activity in (activity for activity in step.activities if activity.last > activity.first):
                start = 2 * self._columns.index(step.phase)
                last = max(phase for phase in self._trace.phases if phase <= activity.last)
                # An activity that ends in an omitted phase extends into the column of the omitted phases.
                end = 2 * self._columns.index(last) + (1 if last == activity.last else 3)
                row = next((row for row, row_end in enumerate(ends) if row_end <= start), len(rows))
                if row == len(rows):
                    rows, ends = [*rows, []], [*ends, 0]
                rows[row] += [build_tag("td", colspan=start - ends[row])] if start > ends[row] else []
                rows[row].append(build_tag("td", self._render_activity(activity), colspan=end - start))
                ends[row] = end
        return [build_tag("tr", *row) for row in rows]

    def _render_activity(self, activity: Activity) -> Markup:
        trace, kind, is_in_flight = self._trace, activity.kind, activity.last > activity.first
        buffers = ", ".join(trace.buffers[trace.footprints[index].buffer].name for index in activity.footprints)
        phases = (
            f"in flight from phase {activity.first} to {activity.last}" if is_in_flight else f"phase {activity.first}"
        )
        lines = f"line{'s' * (len(activity.lines) > 1)} {format_ranges(activity.lines)}"
        fault = self._fault.message if self._fault and activity.is_faulty else ""
        description = f"{activity.count} \N{MULTIPLICATION SIGN} {_DESCRIPTIONS[kind]}" + f" ({buffers})" * bool(
            buffers
        )
        description = f"{description}, {phases}, {lines}" + f": {fault}" * bool(fault)
        mark = f"✕ {self._fault.verdict} " if self._fault and fault else ""
        return build_tag(
            "button",
            build_tag("strong", mark) if mark else "",
            build_tag("b", _LABELS.get(kind, kind)),
            f" {activity.count}" * (activity.count > 1),
            build_tag("small", buffers) if buffers and len(trace.buffers) > 1 else "",
            class_=f"box {kind.name.lower()}" + " flight" * is_in_flight + " faulty" * activity.is_faulty,
            data_lines=join_numbers(activity.lines),
            data_from=min(phase for phase in trace.phases if phase >= activity.first),
            title=description,
        )

    def render_byte_map(self) -> str:
        trace = self._trace
        if not trace.footprints and not (self._fault and self._fault.bytes):
            return ""
        shapes = [
            build_tag(
                "path",
                id=f"{self._kernel_id}-f{index}",
                d="".join(f"M{start} 0h{size}v1h-{size}z" for start, size in footprint.ranges),
            )
            for index, footprint in enumerate(trace.footprints)
        ]
        phases = [build_tag("option", f"phase {phase}", value=phase) for phase in trace.phases]
        zooms = [build_tag("option", f"{zoom}\N{MULTIPLICATION SIGN}", value=zoom) for zoom in (1, 4, 16, 64)]
        used_buffers = {footprint.buffer for footprint in trace.footprints} | set(
            filter(self._is_faulty_buffer, range(len(trace.buffers)))
        )
        legend = [
            build_tag("span", build_tag("i", class_=f"swatch {name}"), text)
            for name, text in (("write", "written (upper half of a row)"), ("read", "read (lower half)"))
        ]
        return build_tag(
            "section",
            build_tag("h2", "LDS bytes, by wave"),
            build_tag(
                "label",
                "show ",
                build_tag("select", build_tag("option", "all phases", value="all"), *phases, class_="phases"),
            ),
            build_tag("label", "zoom ", build_tag("select", *zooms, class_="zoom")),
            build_tag("svg", build_tag("defs", *shapes), class_="shapes", aria_hidden="true"),
            build_tag("div", *map(self._render_buffer, sorted(used_buffers)), class_="buffers"),
            build_tag("p", *legend, class_="legend"),
        )

    def _is_faulty_buffer(self, buffer_index: int) -> bool:
        """Buffers may share a name, so the footprints of the faulty accesses, if there are any, decide."""
        trace = self._trace
        activities = (
            activity for steps in trace.waves for step in steps for activity in step.activities if activity.is_faulty
        )
        accessed_buffers = {trace.footprints[index].buffer for activity in activities for index in activity.footprints}
        return bool(
            self._fault
            and self._fault.buffer == trace.buffers[buffer_index].name
            and buffer_index in (accessed_buffers or {buffer_index})
        )

    def _render_buffer(self, buffer_index: int) -> Markup:
        buffer, waves = self._trace.buffers[buffer_index], range(len(self._trace.waves))
        fault = self._fault if self._is_faulty_buffer(buffer_index) else None
        faulty_waves = {participant.wave for participant in fault.participants} if fault else set()
        name = build_tag("a", buffer.name, href=f"#{self._kernel_id}-{buffer.line}")
        caption, mark = [build_tag("b", name), f" {buffer.size} bytes"], ""
        if fault and fault.bytes:
            first, last = fault.bytes
            fault_name = "race" if fault.verdict is Verdict.RACE else "out of bounds"
            caption.append(
                build_tag("strong", f" ✕ {fault_name}: bytes {first} to {last}, {format_waves(sorted(faulty_waves))}")
            )
            left, width = (100 * min(max(offset / buffer.size, 0), 1) for offset in (first, last + 1 - first))
            mark = build_tag("i", class_="contested", style=f"left:{left:.4f}%;width:{min(width, 100 - left):.4f}%")
        rows = [
            build_tag(
                "div",
                build_tag(
                    "svg",
                    *self._render_footprints(wave, buffer_index),
                    viewBox=f"0 0 {buffer.size} 2",
                    preserveAspectRatio="none",
                ),
                mark if wave in faulty_waves else "",
                class_="row",
                data_wave=wave,
            )
            for wave in waves
        ]
        labels = [build_tag("strong" if wave in faulty_waves else "span", f"wave {wave}") for wave in waves]
        return build_tag(
            "figure",
            build_tag("figcaption", *caption),
            build_tag("div", *labels, class_="names"),
            build_tag(
                "div",
                build_tag("div", *rows, build_tag("div", class_="axis"), data_size=buffer.size),
                class_="bytes",
                tabindex=0,
            ),
        )

    def _render_footprints(self, wave_id: int, buffer_index: int) -> Iterator[Markup]:
        """One SVG `use` element per footprint, with the phases in which it is in flight."""
        phases_by_footprint: dict[tuple[int, bool, tuple[int, ...]], list[int]] = {}
        for activity in (activity for step in self._trace.waves[wave_id] for activity in step.activities):
            for footprint_index in (
                index for index in activity.footprints if self._trace.footprints[index].buffer == buffer_index
            ):
                phases = (phase for phase in self._trace.phases if activity.first <= phase <= activity.last)
                phases_by_footprint.setdefault(
                    (footprint_index, activity.kind in _WRITE_KINDS, activity.lines), []
                ).extend(phases)
        for (footprint_index, writes, lines), active_phases in phases_by_footprint.items():
            yield build_tag(
                "use",
                href=f"#{self._kernel_id}-f{footprint_index}",
                y=int(not writes),
                class_="write" if writes else "read",
                data_during=join_numbers(active_phases),
                data_lines=join_numbers(lines),
            )
