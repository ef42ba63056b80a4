// Narrows the window by a drag on a graph, and zooms a flame graph. Both only change the address.
"use strict";

function go(change) {
  const address = new URL(location.href);
  change(address.searchParams);
  location.href = address;
}

function duration(nanoseconds) {
  const units = [["s", 1e9], ["ms", 1e6], ["us", 1e3]];
  const [unit, size] = units.find(([, size]) => nanoseconds >= size) ?? ["ns", 1];
  return `${nanoseconds / size}${unit}`;
}

function makeDraggable(figure) {
  const bounds = figure.dataset.bounds.split(" ").map(Number);
  const [least, most] = figure.dataset.settings.split(" ");
  const width = figure.querySelector("svg").viewBox.baseVal.width;
  const left = figure.dataset.left / width;
  const span = 1 - left - figure.dataset.right / width;
  const bars = bounds.length - 1;
  const shade = document.createElement("div");
  shade.className = "window";
  let anchor = 0;
  let cursor = 0;

  const show = () => {
    shade.style.left = `${(left + (span * Math.min(anchor, cursor)) / bars) * 100}%`;
    shade.style.width = `${((span * Math.abs(cursor - anchor)) / bars) * 100}%`;
    figure.append(shade);
  };
  const within = (bar) => Math.max(0, Math.min(bars, bar));
  const barAt = (event) => {
    const box = figure.getBoundingClientRect();
    return within(Math.round((((event.clientX - box.left) / box.width - left) / span) * bars));
  };
  const apply = () => {
    if (anchor === cursor) return;
    go((settings) => {
      settings.set(least, duration(bounds[Math.min(anchor, cursor)]));
      settings.set(most, duration(bounds[Math.max(anchor, cursor)] - 1));
      settings.delete("graph-from");
      settings.delete("graph-to");
    });
  };

  figure.addEventListener("pointerdown", (event) => {
    figure.setPointerCapture(event.pointerId);
    anchor = cursor = barAt(event);
    show();
  });
  figure.addEventListener("pointermove", (event) => {
    if (!figure.hasPointerCapture(event.pointerId)) return;
    cursor = barAt(event);
    show();
  });
  figure.addEventListener("pointerup", apply);
  addEventListener("pageshow", () => {
    anchor = cursor = 0;
    shade.remove();
  });
  figure.addEventListener("keydown", (event) => {
    const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (event.key === "Enter") apply();
    if (!direction) return;
    event.preventDefault();
    cursor = within(cursor + direction * Math.ceil(bars / 40));
    if (!event.shiftKey) anchor = cursor;
    show();
  });
}

// A frame's callers are the frames above it that span it. The topmost stands for all.
function makeZoomable(figure) {
  const frames = [...figure.querySelectorAll("#frames > g")].map((element) => {
    const number = (name) => Number(element.querySelector("rect").getAttribute(name));
    const name = element.querySelector("title").textContent.replace(/ \([^(]*\)$/, "");
    return { element, name, start: number("fg:x"), width: number("fg:w"), y: number("y") };
  });
  frames.sort((a, b) => a.y - b.y || a.start - b.start);
  const spans = (outer, inner) => outer.start <= inner.start && inner.start < outer.start + outer.width;
  const pathTo = (frame) => frames.filter((other) => other.y <= frame.y && spans(other, frame));
  const zoom = (frame) =>
    go((settings) => {
      settings.delete("path");
      for (const { name } of pathTo(frame).slice(1)) settings.append("path", name);
    });
  const neighbour = (frame, key) => {
    const row = frames.filter((other) => other.y === frame.y);
    return {
      ArrowUp: pathTo(frame).at(-2),
      ArrowDown: frames.find((other) => other.y > frame.y && spans(frame, other)),
      ArrowLeft: row[row.indexOf(frame) - 1],
      ArrowRight: row[row.indexOf(frame) + 1],
    }[key];
  };
  for (const frame of frames) {
    // The whole graph is one stop of the Tab key.
    frame.element.tabIndex = frame === frames[0] ? 0 : -1;
    frame.element.setAttribute("role", "link");
    frame.element.addEventListener("click", () => zoom(frame));
    frame.element.addEventListener("keydown", (event) => {
      if (event.key === "Enter") zoom(frame);
      const next = neighbour(frame, event.key);
      if (!next) return;
      event.preventDefault();
      frame.element.tabIndex = -1;
      next.element.tabIndex = 0;
      next.element.focus();
    });
  }
}

document.querySelectorAll("figure[data-bounds]").forEach(makeDraggable);
document.querySelectorAll("figure.flame").forEach(makeZoomable);

// Back shows a page as it was left, with the fields that led to the next one.
addEventListener("pageshow", ({ persisted }) => persisted && document.querySelector("form").reset());

// Fields that are empty would only lengthen a link.
document.querySelector("form").addEventListener("formdata", ({ formData }) => {
  for (const [name, value] of [...formData]) {
    if (value === "") formData.delete(name);
  }
});
