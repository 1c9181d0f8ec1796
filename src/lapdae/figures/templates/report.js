"use strict";
// Users' text reaches the page only through textContent and title.
const byId = (id) => document.getElementById(id);
const items = JSON.parse(byId("items").textContent);
const unpack = (text) => new Uint16Array(Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0)).buffer);
const [labels, places, neighbours, cosines] = [items.labels, items.places, items.neighbours, items.cosines].map(unpack);
const count = items.names.length;
const each = neighbours.length / count;
const canvas = byId("map");
const pen = canvas.getContext("2d");
const pages = items.atlas.pages.map((src) => Object.assign(new Image(), { src }));
const PALETTE = ["#2f6fdb", "#f08a1d", "#2ea35a", "#d9403a", "#8d5fd3", "#8c5a44", "#e56bb8", "#19b3c4", "#b3b11f", "#45506b"];
const LEGEND_CLASSES = 60;
const MOST_DOTS = 12000;

const view = { x: 0.5, y: 0.5, zoom: 1 };
const hidden = new Set();
let shown = []; // the items that pass the filters, in a fixed shuffle
let framed = []; // the pictures last drawn, as [item, x, y, side]
let chosen = 0;
let waiting = false;

function colourOf(label) {
  return label === items.classes.length ? "#9aa3b2" : (PALETTE[label] ?? `hsl(${(label * 137.5) % 360} 60% 50%)`);
}

function scale() {
  return view.zoom * Math.min(canvas.clientWidth - 60, canvas.clientHeight - 150);
}

// Functions from an item to its place on the screen.
function projection() {
  const size = scale();
  const left = canvas.clientWidth / 2 - view.x * size;
  const top = canvas.clientHeight / 2 - view.y * size;
  return [(item) => left + (places[2 * item] / 65535) * size, (item) => top + (places[2 * item + 1] / 65535) * size];
}

function drawPicture(target, item, x, y, side) {
  const { columns } = items.atlas;
  const page = pages[Math.floor(item / columns ** 2)];
  const cell = page.naturalWidth / columns;
  const row = Math.floor(item / columns) % columns;
  target.drawImage(page, (item % columns) * cell + 0.5, row * cell + 0.5, cell - 1, cell - 1, x, y, side, side);
}

function draw() {
  waiting = false;
  const { clientWidth: width, clientHeight: height } = canvas;
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  pen.scale(devicePixelRatio, devicePixelRatio);
  const [xOf, yOf] = projection();
  const colour = (item) => (byId("colours").checked && items.classes.length ? colourOf(labels[item]) : "#6f87b8");
  const visible = shown.filter((item) => xOf(item) > -40 && xOf(item) < width + 40 && yOf(item) > -40 && yOf(item) < height + 40);
  visible.length = Math.min(visible.length, MOST_DOTS); // a random part, which fills in as the view closes

  const dot = Math.max(2, Math.min(7, 200 / Math.sqrt(visible.length)));
  const byColour = new Map();
  for (const item of visible) (byColour.get(colour(item)) ?? byColour.set(colour(item), []).get(colour(item))).push(item);
  pen.globalAlpha = 0.6;
  for (const [fill, group] of byColour) {
    pen.fillStyle = fill;
    for (const item of group) pen.fillRect(xOf(item) - dot / 2, yOf(item) - dot / 2, dot, dot);
  }
  pen.globalAlpha = 1;

  const side = Math.min(64, (count < 200 ? 44 : 24) * view.zoom ** 0.35);
  const frame = (item, line) => {
    const [x, y] = [xOf(item) - side / 2, yOf(item) - side / 2];
    pen.fillStyle = colour(item);
    pen.fillRect(x - line, y - line, side + 2 * line, side + 2 * line);
    drawPicture(pen, item, x, y, side);
    framed.unshift([item, x, y, side]);
  };
  framed = [];
  if (byId("pictures").checked) spaced(visible, xOf, yOf, side + 8).forEach((item) => frame(item, 2));
  const near = neighbours.subarray(chosen * each, (chosen + 1) * each);
  pen.strokeStyle = "#1c2330";
  pen.beginPath();
  for (const other of near) {
    pen.moveTo(xOf(chosen), yOf(chosen));
    pen.lineTo(xOf(other), yOf(other));
  }
  pen.stroke();
  frame(chosen, 3);
  pen.lineWidth = 2;
  pen.strokeRect(xOf(chosen) - side / 2 - 5, yOf(chosen) - side / 2 - 5, side + 10, side + 10);
}

// As many of the items as can be shown without two coming closer than `gap`.
function spaced(candidates, xOf, yOf, gap) {
  const taken = new Map();
  for (const item of candidates) {
    const [x, y] = [xOf(item), yOf(item)];
    const cell = Math.floor(x / gap) * 1000 + Math.floor(y / gap);
    const touches = (step) => {
      const other = taken.get(cell + step);
      return other !== undefined && Math.abs(xOf(other) - x) < gap && Math.abs(yOf(other) - y) < gap;
    };
    if (!taken.has(cell) && ![-1001, -1000, -999, -1, 1, 999, 1000, 1001].some(touches)) taken.set(cell, item);
  }
  return [...taken.values()];
}

function redraw() {
  if (!waiting) requestAnimationFrame(draw);
  waiting = true;
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function swatch(label) {
  return element("i", { style: `background: ${colourOf(label)}` });
}

function card(item, cosine) {
  const picture = element("canvas", { width: 192, height: 192 });
  drawPicture(picture.getContext("2d"), item, 0, 0, 192);
  const label = items.classes[labels[item]];
  const onclick = () => {
    choose(item, true);
    byId("explorer").scrollIntoView({ block: "nearest", behavior: "smooth" });
  };
  return element(
    "button",
    { className: "card", title: items.names[item], onclick },
    picture,
    element("span", {}, ...(label === undefined ? [] : [swatch(labels[item]), label])),
    element("span", { className: "name" }, element("bdi", { textContent: items.names[item] })),
    element("span", { textContent: cosine?.toFixed(3) ?? "" }),
  );
}

function choose(item, play) {
  chosen = item;
  const src = items.sounds[item];
  const silent = Object.keys(items.sounds).length ? "The page had no room for this item's sound." : "";
  const player = src ? element("audio", { src, controls: true, autoplay: play }) : element("p", { className: "note" }, silent);
  byId("chosen").replaceChildren(card(item), player);
  const ranks = Array.from({ length: each }, (_, rank) => item * each + rank);
  byId("nearest").replaceChildren(...ranks.map((at) => card(neighbours[at], cosines[at] / 1000 - 1)));
  redraw();
}

function itemAt(x, y) {
  const hit = framed.find(([, left, top, side]) => x >= left && x <= left + side && y >= top && y <= top + side);
  if (hit) return hit[0];
  const [xOf, yOf] = projection();
  const away = (item) => Math.hypot(xOf(item) - x, yOf(item) - y);
  const best = shown.reduce((nearest, item) => (away(item) < away(nearest) ? item : nearest), shown[0]);
  return away(best) < 20 ? best : undefined;
}

function filter() {
  const text = byId("find").value.toLowerCase();
  shown = Array.from({ length: count }, (_, at) => (at * 104729) % count) // a prime above the count, so a permutation
    .filter((item) => !hidden.has(labels[item]) && items.names[item].toLowerCase().includes(text));
  redraw();
}

// Keeps the point `x`, `y` from the middle of the map where it is.
function zoomBy(factor, x = 0, y = 0) {
  const before = scale();
  view.zoom = Math.max(0.5, Math.min(400, view.zoom * factor));
  view.x += x / before - x / scale();
  view.y += y / before - y / scale();
  redraw();
}

function listen() {
  let dragged = 0;
  canvas.onpointerdown = () => (dragged = 0);
  canvas.onpointermove = (event) => {
    if (!event.buttons) return;
    dragged += Math.hypot(event.movementX, event.movementY);
    view.x -= event.movementX / scale();
    view.y -= event.movementY / scale();
    redraw();
  };
  canvas.onclick = (event) => {
    const item = dragged < 5 ? itemAt(event.offsetX, event.offsetY) : undefined;
    if (item !== undefined) choose(item, true);
  };
  canvas.onwheel = (event) => {
    event.preventDefault();
    const pixels = event.deltaY * (event.deltaMode ? 30 : 1);
    zoomBy(Math.exp(-pixels / 400), event.offsetX - canvas.clientWidth / 2, event.offsetY - canvas.clientHeight / 2);
  };
  byId("closer").onclick = () => zoomBy(2);
  byId("further").onclick = () => zoomBy(0.5);
  byId("whole").onclick = () => redraw(Object.assign(view, { x: 0.5, y: 0.5, zoom: 1 }));
  byId("find").oninput = filter;
  byId("pictures").onchange = byId("colours").onchange = onresize = redraw;
}

function fillLegend() {
  byId("colour-switch").hidden = !items.classes.length;
  items.classes.slice(0, LEGEND_CLASSES).forEach((name, label) => {
    const button = element("button", { ariaPressed: "true", title: "Show or hide this class" }, swatch(label), name);
    button.onclick = () => {
      if (!hidden.delete(label)) hidden.add(label);
      button.ariaPressed = String(!hidden.has(label));
      filter();
    };
    byId("legend").append(button);
  });
}

addEventListener("load", () => {
  listen();
  fillLegend();
  filter();
  choose(0, false);
  const pair = ([first, second, cosine]) => element("div", {}, card(first), card(second, cosine));
  byId("duplicates").append(...items.duplicates.map(pair));
  byId("unusual").append(...items.unusual.map(([item]) => card(item)));
});
