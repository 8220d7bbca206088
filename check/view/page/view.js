// The page: a tree of groups that fold, drawn as SVG, with search and a panel of details. Whatever comes from the
// model goes through textContent, and so stays text.

const PADDING = 14, HEADER = 28, BOX_HEIGHT = 42, MOST_SHOWN_AT_FIRST = 40, LONGEST_TEXT = 36, ENTRY_HEIGHT = 18;
const diagram = JSON.parse(document.getElementById("diagram").textContent);
const boxes = diagram.boxes;
const find = (selector) => document.querySelector(selector);
const state = { zoom: 1, chosen: null, matches: [], matchIndex: 0 };

// ---- The tree

// A group is a run of boxes, so a module that is called twice appears twice, and groups never form a cycle.
function buildGroup(name, path, members, depth) {
  const group = { name, path, members, children: [], entries: new Map(), open: false };
  for (let first = 0, end; first < members.length; first = end) {
    const part = members[first].groups[depth];
    for (end = first + 1; part !== undefined && end < members.length && members[end].groups[depth] === part;) end++;
    const run = members.slice(first, end);
    let child = run[0];
    if (run.length > 1) child = buildGroup(part, [...path, part], run, depth + 1);
    else Object.assign(child, { name: child.groups.slice(depth).join("."), members: run });
    if (child.children?.length === 1) child = Object.assign(child.children[0], { name: `${part}.${child.children[0].name}` });
    child.parent = group;
    group.children.push(child);
  }
  return group;
}

function lineage(cell) {
  const cells = [];
  for (; cell; cell = cell.parent) cells.unshift(cell);
  return cells;
}

function connect(source, user) {
  if (user.sources.includes(source)) return;
  user.sources.push(source);
  source.users.push(user);
}

// A tag inside a group for a value that comes from outside it.
function entryFor(group, operand) {
  if (!group.entries.has(operand.label))
    group.entries.set(operand.label, { operand, width: textWidth(clipped(`%${operand.label}`), "11px") + PADDING, height: ENTRY_HEIGHT, sources: [], users: [] });
  return group.entries.get(operand.label);
}

// An edge is drawn in the innermost group that holds both its ends, and goes on from a tag in each group that it enters.
function liftEdges() {
  for (const cell of [...boxes, ...groups]) Object.assign(cell, { sources: [], users: [] });
  for (const box of boxes) {
    for (const operand of box.operands.filter((each) => each.source >= 0)) {
      const from = lineage(boxes[operand.source]), to = lineage(box);
      const depth = from.findIndex((cell, i) => cell !== to[i]);
      connect(from[depth], to[depth]);
      for (const cell of to.slice(depth + 1)) connect(entryFor(cell.parent, operand), cell);
    }
  }
}

function groupsFrom(root) {
  const found = [root];
  for (const group of found) for (const child of group.children) if (child.children) found.push(child);
  return found;
}

// Opens whole levels, for as long as the picture stays small.
function openAtFirst() {
  let shown = 1;
  for (let level = [root]; level.length; level = level.flatMap((group) => group.children.filter((child) => child.children))) {
    shown += level.reduce((sum, group) => sum + group.children.length - 1, 0);
    if (shown > MOST_SHOWN_AT_FIRST && level[0] !== root) return;
    for (const group of level) group.open = true;
  }
}

// A kernel's time goes to the costliest box in it, so that the times of groups add up.
function gatherKernels() {
  const kernels = new Map();
  const kernel = (number) => kernels.get(number) ?? kernels.set(number, { number, boxes: [], seconds: 0 }).get(number);
  for (const box of boxes) for (const number of box.kernels) kernel(number).boxes.push(box);
  for (const { name, seconds } of diagram.profile) kernel(Number(name.split(" ").pop())).seconds += seconds;
  for (const box of boxes) box.seconds = 0;
  for (const each of kernels.values())
    if (each.boxes.length) each.boxes.reduce((a, b) => (b.flops > a.flops ? b : a)).seconds += each.seconds;
  return kernels;
}

const root = buildGroup(diagram.name, [], boxes, 0), groups = groupsFrom(root), kernels = gatherKernels();
const sum = (cell, key) => cell.members.reduce((total, box) => total + box[key], 0);
const totalSeconds = diagram.profile.reduce((total, kernel) => total + kernel.seconds, 0);

// ---- Words

function magnitude(number) {
  const step = Math.min(Math.floor(Math.log10(Math.max(number, 1)) / 3), 4);
  return `${Number((number / 1000 ** step).toPrecision(3))} ${["", "k", "M", "G", "T"][step]}`;
}

const duration = (seconds) =>
  seconds < 1e-3 ? `${(seconds * 1e6).toFixed(seconds < 1e-5 ? 1 : 0)} µs` : `${(seconds * 1e3).toFixed(2)} ms`;
const timeOf = (seconds) => `${duration(seconds)}, ${((100 * seconds) / totalSeconds).toFixed(1)}%`;
const joined = (...parts) => parts.filter(Boolean).join(" · ");
const clipped = (text) => (text.length > LONGEST_TEXT ? `…${text.slice(1 - LONGEST_TEXT)}` : text);
const pathOf = (cell) => (cell.path ?? cell.groups).join(".");

function captionOf(cell) {
  const seconds = sum(cell, "seconds"), time = seconds > 0 && duration(seconds);
  if (!cell.children) return [joined(cell.op, clipped(cell.kind === "port" ? cell.label : cell.name)), joined(cell.type, time)];
  if (cell.open) return [joined(`▾ ${clipped(cell.name)}`, time), ""];
  return [`▸ ${clipped(cell.name)}`, joined(`${cell.members.length} ops`, cell.members[cell.members.length - 1].type, time)];
}

// ---- Drawing

const ruler = document.createElement("canvas").getContext("2d");

function textWidth(text, font) {
  ruler.font = `${font} system-ui, sans-serif`;
  return ruler.measureText(text).width;
}

function measure(cell) {
  cell.caption = captionOf(cell);
  cell.width = Math.max(textWidth(cell.caption[0], "600 13px"), textWidth(cell.caption[1], "11px"), 60) + 2 * PADDING;
  cell.height = BOX_HEIGHT;
  if (!cell.open) return;
  cell.children.forEach(measure);
  cell.inside = layOut([...cell.entries.values(), ...cell.children]);
  cell.width = Math.max(cell.width, cell.inside.width + 2 * PADDING);
  cell.height = cell.inside.height + HEADER + PADDING;
}

function shape(parent, tag, attributes, text) {
  const element = parent.appendChild(document.createElementNS("http://www.w3.org/2000/svg", tag));
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  if (text) element.textContent = text;
  return element;
}

function curveThrough(points) {
  return points.map(([x, y], i) => {
    if (i === 0) return `M${x} ${y}`;
    const [lastX, lastY] = points[i - 1], middle = (lastY + y) / 2;
    return `C${lastX} ${middle} ${x} ${middle} ${x} ${y - 2}V${y}`;
  }).join("");
}

function classesOf(cell, matches) {
  const fused = state.chosen?.kernels ?? [];
  const has = (test) => !cell.open && cell.members.some(test);
  return [
    cell.children && (cell.open ? "open" : "folded"),
    has((box) => box.kernels.some((kernel) => fused.includes(kernel))) && "fused",
    has((box) => matches.has(box)) && "match",
    cell === state.chosen && "chosen",
  ].filter(Boolean).join(" ");
}

function drawInside(parent, group, matches) {
  const inside = shape(parent, "g", { transform: `translate(${(group.width - group.inside.width) / 2} ${HEADER})` });
  for (const points of group.inside.edges) shape(inside, "path", { class: "edge", d: curveThrough(points) });
  for (const { operand, x, y, width, height } of group.entries.values()) {
    shape(inside, "rect", { class: "frame", x: x - width / 2, y, width, height, rx: height / 2 }).onclick = () => reveal(boxes[operand.source]);
    shape(inside, "text", { class: "detail", x, y: y + 13, "text-anchor": "middle" }, clipped(`%${operand.label}`));
  }
  for (const cell of group.children) {
    const element = shape(inside, "g", { class: classesOf(cell, matches), transform: `translate(${cell.x - cell.width / 2} ${cell.y})` });
    cell.frame = shape(element, "rect", { class: "frame", width: cell.width, height: cell.height, rx: 6 });
    if (cell.kind) cell.frame.style.setProperty("--fill", `var(--${cell.kind})`);
    cell.frame.onclick = () => click(cell);
    shape(element, "text", { class: "title", x: PADDING, y: 18 }, cell.caption[0]);
    shape(element, "text", { class: "detail", x: PADDING, y: 33 }, cell.caption[1]);
    if (cell.open) drawInside(element, cell, matches);
    else if (totalSeconds)
      shape(element, "rect", { class: "heat", x: 3, y: BOX_HEIGHT - 4, height: 3, width: ((cell.width - 6) * sum(cell, "seconds")) / totalSeconds });
  }
}

function draw() {
  measure(root);
  find("#drawing").replaceChildren();
  drawInside(find("#drawing"), root, new Set(state.matches));
  const svg = find("svg");
  svg.setAttribute("viewBox", `0 0 ${root.width} ${root.height}`);
  svg.setAttribute("width", root.width * state.zoom);
  svg.setAttribute("height", root.height * state.zoom);
  describe(state.chosen ?? root);
}

// ---- The panel

function addTable(heading, rows) {
  const shown = rows.filter((row) => row[1]);
  if (!shown.length) return;
  if (heading) find("aside").appendChild(document.createElement("h3")).textContent = heading;
  const table = find("aside").appendChild(document.createElement("table"));
  for (const [name, value, target] of shown) {
    const row = table.insertRow();
    row.insertCell().textContent = name;
    row.insertCell().textContent = value;
    if (target) Object.assign(row, { className: "link", onclick: () => reveal(target) });
  }
}

function describeBox(box) {
  addTable("Operands", box.operands.map((operand) => [operand.source < 0 ? operand.label : `%${operand.label}`, operand.type, boxes[operand.source]]));
  for (const kernel of box.kernels.map((number) => kernels.get(number)))
    addTable(joined(`Kernel ${kernel.number}`, kernel.seconds && timeOf(kernel.seconds)),
      kernel.boxes.map((each) => [each.op, pathOf(each) || `%${each.label}`, each]));
}

function describeGroup(group) {
  const key = totalSeconds ? "seconds" : "flops";
  const costliest = group.members.filter((box) => box[key] > 0).sort((a, b) => b[key] - a[key]).slice(0, 12);
  addTable("Costliest", costliest.map((box) =>
    [pathOf(box) || `${box.op} %${box.label}`, totalSeconds ? timeOf(box.seconds) : `${magnitude(box.flops)}FLOPs`, box]));
  const counts = new Map();
  for (const box of group.members) if (box.kind !== "port") counts.set(box.op, (counts.get(box.op) ?? 0) + 1);
  addTable("Ops", [...counts].sort((a, b) => b[1] - a[1]));
}

function describe(cell) {
  find("aside").replaceChildren();
  find("aside").appendChild(document.createElement("h2")).textContent = cell.op ?? (pathOf(cell) || cell.name);
  const flops = sum(cell, "flops"), seconds = sum(cell, "seconds");
  addTable("", [
    ["value", cell.label && `%${cell.label}`], ["type", cell.type], ["module", cell.op && pathOf(cell)],
    ["source", cell.place], ["attributes", cell.attributes], ["work", flops && `${magnitude(flops)}FLOPs`],
    ["time", seconds && timeOf(seconds)],
  ]);
  (cell.children ? describeGroup : describeBox)(cell);
}

// ---- Actions

// What was clicked stays under the pointer, whatever moves around it.
function click(cell) {
  const before = cell.frame.getBoundingClientRect();
  if (cell.children) cell.open = !cell.open;
  state.chosen = cell;
  draw();
  const after = cell.frame.getBoundingClientRect();
  find("main").scrollBy(after.left - before.left, after.top - before.top);
}

function reveal(box) {
  for (const group of lineage(box.parent)) group.open = true;
  state.chosen = box;
  draw();
  box.frame.scrollIntoView({ block: "center", inline: "center" });
}

function showMatch(index) {
  const count = state.matches.length;
  state.matchIndex = count ? (index + count) % count : 0;
  find("#found").textContent = count ? `${state.matchIndex + 1} of ${count}` : find("#search").value && "none";
  if (count) reveal(state.matches[state.matchIndex]);
  else draw();
}

function search() {
  const words = find("#search").value.toLowerCase().split(" ").filter(Boolean);
  const textOf = (box) => [box.op, pathOf(box), `%${box.label}`, box.type, box.place, ...box.operands.map((each) => each.label)].join(" ").toLowerCase();
  state.matches = words.length ? boxes.filter((box) => words.every((word) => textOf(box).includes(word))) : [];
  showMatch(0);
}

function zoomBy(factor) {
  const main = find("main"), middle = (main.scrollTop + main.clientHeight / 2) / state.zoom;
  state.zoom = Math.min(Math.max(state.zoom * factor, 0.05), 4);
  draw();
  main.scrollTop = middle * state.zoom - main.clientHeight / 2;
}

function openEvery(open) {
  for (const group of groups) group.open = open || group === root;
  state.chosen = null;
  draw();
}

find("#search").oninput = search;
find("#search").onkeydown = (event) => {
  if (event.key === "Enter") showMatch(state.matchIndex + (event.shiftKey ? -1 : 1));
};
find("#open-all").onclick = () => openEvery(true);
find("#fold-all").onclick = () => openEvery(false);
find("#zoom-in").onclick = () => zoomBy(1.25);
find("#zoom-out").onclick = () => zoomBy(0.8);

document.title = find("h1").textContent = diagram.name;
find("#totals").textContent = joined(`${boxes.filter((box) => box.kind !== "port").length} ops`,
  `${magnitude(sum(root, "flops"))}FLOPs`, kernels.size && `${kernels.size} kernels`, totalSeconds && duration(totalSeconds));
liftEdges();
openAtFirst();
// A link can carry a search: model.html#layer1.0
find("#search").value = new URLSearchParams(`words=${location.hash.slice(1)}`).get("words");
search();
