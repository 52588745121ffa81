"use strict";
// Links the diagrams, the barriers and the source. It reads only numbers from the page, and writes only text.

const parseNumbers = (text) => (text ? text.split(" ").map(Number) : []);

function initializeArticle(article) {
  const queryAll = (selector) => [...article.querySelectorAll(selector)];
  const queryOne = (selector) => article.querySelector(selector);
  const getSourceLine = (line) => document.getElementById(`${article.id}-${line}`);
  const getLines = (element) => parseNumbers(element.dataset.lines ?? element.dataset.barrier ?? element.dataset.line);
  const linkedElements = queryAll("button[data-lines], [data-barrier], [data-line]");
  const phases = queryOne(".phases");

  function scrollToElement(frame, element) {
    const outer = frame.getBoundingClientRect();
    const inner = element.getBoundingClientRect();
    if (frame.matches(".source")) frame.scrollTop += inner.top - outer.top - outer.height / 4;
    else if (inner.left < outer.left || inner.right > outer.right) frame.scrollLeft += inner.left - outer.left - outer.width / 2;
  }

  function selectLines(lines, description, { pair = [], scroll = true } = {}) {
    for (const element of linkedElements) {
      const elementLines = getLines(element);
      element.classList.toggle("chosen", elementLines.some((line) => lines.includes(line)));
      element.classList.toggle("paired", elementLines.some((line) => pair.includes(line)));
    }
    queryOne(".status").textContent = description;
    if (scroll && getSourceLine(lines[0])) scrollToElement(queryOne(".source"), getSourceLine(lines[0]));
  }

  function selectLine(line, scroll) {
    const barrier = queryAll(".barriers button").find((button) => getLines(button).includes(line));
    if (barrier) selectLines([line, ...getLines(barrier)], barrier.dataset.description, { pair: parseNumbers(barrier.dataset.pair), scroll });
    else selectLines([line], `Line ${line}.`, { scroll });
  }

  function showPhases(shown) {
    for (const use of queryAll("use")) {
      const isShown = !shown.length || parseNumbers(use.dataset.during).some((phase) => shown.includes(phase));
      use.classList.toggle("idle", !isShown);
    }
    for (const cell of queryAll("[data-column], [data-phase]")) {
      cell.classList.toggle("now", shown.includes(Number(cell.dataset.column ?? cell.dataset.phase)));
    }
    if (phases) phases.value = shown[0] ?? "all";
  }

  function setZoom(factor) {
    queryOne(".buffers").style.setProperty("--zoom", factor);
    for (const axis of queryAll(".axis")) {
      const size = Number(axis.parentElement.dataset.size);
      const count = Math.min(4 * factor, size);
      const ticks = Array.from({ length: count }, (_, tick) => {
        const label = document.createElement("span");
        label.textContent = Math.round((size * tick) / count);
        return label;
      });
      axis.replaceChildren(...ticks);
    }
    for (const mark of queryAll(".contested")) scrollToElement(mark.closest(".bytes"), mark);
  }

  const setDocked = (isDocked) => queryOne("aside").classList.toggle("docked", isDocked);

  // Docks the source panel at the bottom of the viewport if it is not visible.
  function revealSource() {
    setDocked(false);
    const { top, bottom } = queryOne(".source").getBoundingClientRect();
    setDocked(top + (bottom - top) / 4 + 40 > innerHeight || top < 0);
  }

  function handleClick(target) {
    const { phase, from, barrier, line } = target.dataset;
    if (phase) return showPhases(target.matches(".now") ? [] : [Number(phase)]);
    if (target.matches(".close")) return setDocked(false);
    if (!target.closest("aside")) revealSource();
    if (target.matches("a")) return selectLine(Number(target.hash.split("-")[1]), true);
    if (barrier || line || target.matches(".barriers button")) return selectLine(getLines(target)[0], !line);
    if (from) showPhases([Number(from)]);
    const wave = target.closest("[data-wave]").dataset.wave;
    const bytes = `Bytes that wave ${wave} ${target.matches(".read") ? "reads" : "writes"}, from line ${getLines(target)[0]}.`;
    selectLines(getLines(target), target.title || bytes);
  }

  article.addEventListener("click", (event) => {
    const target = event.target.closest("a, button, use, [data-line]");
    if (!target) return;
    event.preventDefault();
    handleClick(target);
  });
  article.addEventListener("keydown", (event) => event.key === "Escape" && setDocked(false));

  // The timeline is one stop for Tab, and the arrow keys move within it.
  const stops = queryAll(".timeline button");
  for (const stop of queryAll(".timeline :is(a, button)")) stop.tabIndex = stop === stops[0] ? 0 : -1;
  queryOne(".timeline")?.addEventListener("keydown", (event) => {
    const [dx, dy] = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key] ?? [];
    if (dx === undefined) return;
    event.preventDefault();
    const from = event.target.getBoundingClientRect();
    let best = { distance: Infinity, stop: event.target };
    for (const stop of stops.filter((button) => button.offsetParent && button !== event.target)) {
      const to = stop.getBoundingClientRect();
      const gapX = Math.max(to.left - from.right, from.left - to.right, -1) + 1;
      const gapY = Math.max(to.top - from.bottom, from.top - to.bottom, -1) + 1;
      const ahead = dx > 0 ? to.left - from.right : dx < 0 ? from.left - to.right : dy > 0 ? to.top - from.bottom : from.top - to.bottom;
      const distance = dx ? gapX + 20 * gapY : gapY + 20 * gapX;
      if (ahead >= -1 && distance < best.distance) best = { distance, stop };
    }
    event.target.tabIndex = -1;
    best.stop.tabIndex = 0;
    best.stop.focus();
  });

  if (phases) {
    phases.addEventListener("change", () => showPhases(phases.value === "all" ? [] : [Number(phases.value)]));
    queryOne(".zoom").addEventListener("change", (event) => setZoom(Number(event.target.value)));
    setZoom(1);
  }
  const faulty = queryAll("button.faulty");
  if (faulty.length) {
    showPhases([Math.max(...faulty.map((button) => Number(button.dataset.from)))]);
    queryOne(".status").textContent = faulty.map((button) => button.title).join("; ");
    scrollToElement(queryOne(".timeline"), faulty.at(-1));
  }
  const first = queryOne(".source .faulty") ?? queryOne(".source .barrier");
  if (first) scrollToElement(queryOne(".source"), first);
}

document.querySelectorAll("article").forEach(initializeArticle);
