"use strict";
// Names reach the page only through textContent and its like, so they stay text.

const byId = (id) => document.getElementById(id);
const { record, crop, columns, classes, scenes } = JSON.parse(byId("data").textContent);
const objects = scenes.flatMap((scene) => scene.labels.map((label, row) => ({ scene, row, label })));

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function valueOf({ scene, row, label }, column) {
  if (column === "scene") return scene.name;
  if (column === "class") return classes[label].name;
  return scene.values[column]?.[row] ?? null;
}

const formatNumber = (number) => number.toLocaleString("en");
const plural = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;

// The largest of 1, 2 and 5 times a power of ten that is at most `limit`.
function roundNumberBelow(limit) {
  const power = 10 ** Math.floor(Math.log10(limit));
  return power * ([5, 2].find((factor) => factor * power <= limit) ?? 1);
}

function lengthText(object) {
  const metres = valueOf(object, "length_m");
  if (metres === null) return `${Math.round(valueOf(object, "w"))} px`;
  return `${metres.toFixed(metres < 20 ? 1 : 0)} m`;
}

// An object's centre, and half of its box's diagonal.
function circleAround({ scene, row }) {
  const [x0, y0, , , x2, y2] = scene.corners.slice(8 * row, 8 * row + 8);
  return { x: (x0 + x2) / 2, y: (y0 + y2) / 2, radius: Math.hypot(x2 - x0, y2 - y0) / 2 };
}

function traceBox(context, { scene, row }) {
  context.beginPath();
  for (let at = 8 * row; at < 8 * row + 8; at += 2) {
    context.lineTo(scene.corners[at], scene.corners[at + 1]);
  }
  context.closePath();
}

function loadImage(src) {
  return new Promise((resolve) => {
    if (!src) return resolve(null);
    const image = element("img", { src, onload: () => resolve(image), onerror: () => resolve(null) });
  });
}
