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
  for (const frame of frames) {
    frame.element.style.cursor = "pointer";
    frame.element.addEventListener("click", () => {
      const spans = (other) => other.start <= frame.start && frame.start < other.start + other.width;
      const path = frames.filter((other) => other.y <= frame.y && spans(other)).sort((a, b) => a.y - b.y);
      go((settings) => {
        settings.delete("path");
        path.slice(1).forEach(({ name }) => settings.append("path", name));
      });
    });
  }
}

document.querySelectorAll("figure[data-bounds]").forEach(makeDraggable);
document.querySelectorAll("figure.flame").forEach(makeZoomable);

// Fields that are empty would only lengthen a link.
document.querySelector("form").addEventListener("formdata", ({ formData }) => {
  for (const [name, value] of [...formData]) {
    if (value === "") formData.delete(name);
  }
});
