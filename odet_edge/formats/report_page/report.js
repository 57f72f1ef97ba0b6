"use strict";
// Names reach the page only through textContent and its like, so they stay text.

const byId = (id) => document.getElementById(id);
const { record, crop, scenes } = JSON.parse(byId("data").textContent);
const map = byId("map");
const CROPS_PER_PAGE = 120;

const hidden = new Set();
const view = { x: 0, y: 0, zoom: 1 }; // the scene pixel in the middle, and screen px per scene px
let scene, picture, sheets;
let shown = [];
let selected = null;
let drawPending = false;

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function loadImage(src) {
  return new Promise((resolve) => {
    const image = element("img", { src, onload: () => resolve(image) });
  });
}

function place(row) {
  const [x0, y0, , , x2, y2] = scene.corners.slice(8 * row, 8 * row + 8);
  const reach = (crop.margin * Math.hypot(x2 - x0, y2 - y0)) / 2;
  return { x: (x0 + x2) / 2, y: (y0 + y2) / 2, reach };
}

function strokeBox(context, row, colour) {
  context.beginPath();
  for (let at = 8 * row; at < 8 * row + 8; at += 2) {
    context.lineTo(scene.corners[at], scene.corners[at + 1]);
  }
  context.closePath();
  context.strokeStyle = colour;
  context.stroke();
}

function drawMap() {
  drawPending = false;
  if (!picture) return;
  map.width = map.clientWidth * devicePixelRatio;
  map.height = map.clientHeight * devicePixelRatio;
  const context = map.getContext("2d");
  const scale = view.zoom * devicePixelRatio;
  context.translate(map.width / 2, map.height / 2);
  context.scale(scale, scale);
  context.translate(-view.x, -view.y);
  context.drawImage(picture, 0, 0, scene.width, scene.height);
  context.lineWidth = 1.5 / view.zoom;
  const reach = Math.max(map.width, map.height) / scale + 1000;
  for (const row of shown) {
    const dx = scene.corners[8 * row] - view.x;
    const dy = scene.corners[8 * row + 1] - view.y;
    if (Math.abs(dx) < reach && Math.abs(dy) < reach) {
      strokeBox(context, row, scene.classes[scene.labels[row]].colour);
    }
  }
  context.lineWidth *= 2;
  if (shown.includes(selected)) strokeBox(context, selected, "#fff");
}

function lookAt(change) {
  Object.assign(view, change);
  if (!drawPending) requestAnimationFrame(drawMap);
  drawPending = true;
}

function fit() {
  const zoom = Math.min(map.clientWidth / scene.width, map.clientHeight / scene.height);
  lookAt({ x: scene.width / 2, y: scene.height / 2, zoom });
}

// The scene stays still under the point that is (dx, dy) from the middle of the screen.
function zoomBy(factor, dx = 0, dy = 0) {
  const zoom = Math.min(Math.max(view.zoom * factor, 100 / Math.max(scene.width, scene.height)), 40);
  const shift = 1 / view.zoom - 1 / zoom;
  lookAt({ x: view.x + dx * shift, y: view.y + dy * shift, zoom });
}

function cropButton(row) {
  const { size, columns, rows } = crop;
  const { x, y, reach } = place(row);
  const canvas = element("canvas", { width: size, height: size });
  const context = canvas.getContext("2d");
  const sheet = sheets[Math.floor(row / (columns * rows))];
  if (sheet) {
    const slot = row % (columns * rows);
    context.drawImage(sheet, -(slot % columns) * size, -Math.floor(slot / columns) * size);
  } else {
    context.scale(size / (2 * reach), size / (2 * reach));
    context.drawImage(picture, reach - x, reach - y, scene.width, scene.height);
  }
  const { name, colour } = scene.classes[scene.labels[row]];
  const onclick = () => {
    selected = row;
    lookAt({ x, y, zoom: Math.min(map.clientHeight / (10 * reach), 8) });
  };
  const title = `${name}, ${scene.sizes[row].join(" × ")} ${scene.unit}`;
  const button = element("button", { title, onclick }, canvas, scene.scores[row].toFixed(2));
  button.style.borderColor = colour;
  return button;
}

// Crops are made a page at a time, as the list is scrolled.
function fillCrops() {
  const list = byId("crops");
  const nearEnd = () => list.scrollHeight - list.scrollTop - list.clientHeight < 400;
  while (nearEnd() && list.childElementCount < shown.length) {
    const start = list.childElementCount;
    list.append(...shown.slice(start, start + CROPS_PER_PAGE).map(cropButton));
  }
}

function applyFilters() {
  const least = byId("score").valueAsNumber;
  const counts = scene.classes.map(() => 0);
  shown = [];
  scene.scores.forEach((score, row) => {
    if (score < least) return;
    counts[scene.labels[row]] += 1;
    if (!hidden.has(scene.labels[row])) shown.push(row);
  });
  byId("score-value").value = least.toFixed(2);
  byId("total").textContent = `${shown.length.toLocaleString("en")} object${shown.length === 1 ? "" : "s"}`;
  byId("classes").querySelectorAll("output").forEach((output, label) => {
    output.value = counts[label].toLocaleString("en");
  });
  byId("crops").replaceChildren();
  fillCrops();
  lookAt({});
}

function classFilter({ name, colour }, label) {
  const onchange = () => {
    if (!hidden.delete(label)) hidden.add(label);
    applyFilters();
  };
  const box = element("input", { type: "checkbox", checked: !hidden.has(label), onchange });
  box.style.accentColor = colour;
  return element("label", {}, box, name, element("output", {}));
}

async function showScene() {
  const next = scenes[byId("scene").selectedIndex];
  const images = await Promise.all([next.picture, ...next.sheets].map(loadImage));
  if (next !== scenes[byId("scene").selectedIndex]) return;
  [scene, selected, [picture, ...sheets]] = [next, null, images];
  document.title = `Detections in ${scene.name}`;
  byId("classes").replaceChildren(...scene.classes.map(classFilter));
  applyFilters();
  fit();
}

map.onpointerdown = (event) => map.setPointerCapture(event.pointerId);
map.onpointermove = ({ pointerId, movementX, movementY }) => {
  if (!map.hasPointerCapture(pointerId)) return;
  lookAt({ x: view.x - movementX / view.zoom, y: view.y - movementY / view.zoom });
};
map.onwheel = (event) => {
  event.preventDefault();
  const [dx, dy] = [event.offsetX - map.clientWidth / 2, event.offsetY - map.clientHeight / 2];
  zoomBy(Math.exp(-event.deltaY / 400), dx, dy);
};
window.onresize = () => lookAt({});
byId("zoom-in").onclick = () => zoomBy(2);
byId("zoom-out").onclick = () => zoomBy(0.5);
byId("fit").onclick = fit;
byId("crops").onscroll = fillCrops;
byId("score").oninput = applyFilters;
byId("score").min = byId("score").value = Math.floor((record.options?.score ?? 0) * 100 + 1e-6) / 100;
byId("scene").onchange = showScene;
byId("scene").append(...scenes.map(({ name }) => element("option", {}, name)));
byId("record").textContent = JSON.stringify(record, null, 1);
showScene();
