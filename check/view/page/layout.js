// Lays out one level of the diagram from top to bottom: layers by longest path, waypoints for edges that skip
// layers, an order within each layer by barycentres, and positions by averaging.
"use strict";

const ROW_GAP = 24, COLUMN_GAP = 18, SWEEPS = 8;

// Each cell goes below all that it uses. One that uses nothing then sinks to just above its first user.
function assignLayers(cells) {
  for (const cell of cells) cell.layer = cell.sources.reduce((layer, source) => Math.max(layer, source.layer + 1), 0);
  for (const cell of cells)
    if (!cell.sources.length && cell.users.length)
      cell.layer = cell.users.reduce((layer, user) => Math.min(layer, user.layer - 1), Infinity);
}

// All the edges from one cell share its waypoints, so a value that many layers use is drawn as one trunk.
function threadEdges(cells, layers) {
  const link = (above, below) => { above.below.push(below); below.above.push(above); };
  const routes = [];
  for (const cell of cells) {
    const trunk = [cell];
    for (const user of cell.users) {
      for (let layer = cell.layer + trunk.length; layer < user.layer; layer++) {
        const waypoint = { width: 0, height: 0, above: [], below: [] };
        link(trunk[trunk.length - 1], waypoint);
        trunk.push(waypoint);
        layers[layer].push(waypoint);
      }
      const stops = trunk.slice(0, user.layer - cell.layer);
      link(stops[stops.length - 1], user);
      routes.push([...stops, user]);
    }
  }
  return routes;
}

// Boxes count for more than waypoints, which keeps a chain of boxes straight and bends the bypass around it.
function centreOf(neighbours, otherwise) {
  let sum = 0, weight = 0;
  for (const neighbour of neighbours) {
    sum += neighbour.x * (neighbour.width ? 30 : 1);
    weight += neighbour.width ? 30 : 1;
  }
  return weight ? sum / weight : otherwise;
}

// Puts each as near to its wish as the order allows: runs that would overlap are pooled and move as one.
function spread(layer) {
  const runs = [];
  let offset = 0;
  for (const cell of layer) {
    cell.offset = offset + cell.width / 2;
    offset += cell.width + COLUMN_GAP;
    const weight = cell.width ? 30 : 1;
    let run = { cells: [cell], weight, sum: weight * (cell.wish - cell.offset) };
    for (let last; (last = runs[runs.length - 1]) && last.sum / last.weight > run.sum / run.weight; runs.pop())
      run = { cells: last.cells.concat(run.cells), weight: last.weight + run.weight, sum: last.sum + run.sum };
    runs.push(run);
  }
  for (const run of runs) for (const cell of run.cells) cell.x = run.sum / run.weight + cell.offset;
}

function placeAcross(layers) {
  for (const layer of layers) for (const cell of layer) cell.x = 0;
  for (let sweep = 0; sweep <= SWEEPS; sweep++) {
    const downward = sweep % 2 === 0;
    for (const layer of downward ? layers : [...layers].reverse()) {
      for (const cell of layer) cell.wish = centreOf(downward ? cell.above : cell.below, cell.x);
      layer.sort((a, b) => a.wish - b.wish);
      spread(layer);
    }
  }
}

// `cells` are in running order, each with a width, a height, and its `sources` and `users` among them. Sets the x of
// each one's middle and the y of its top. Gives the size of the whole, and each edge as a list of points.
function layOut(cells) {
  assignLayers(cells);
  const layers = [];
  for (const cell of cells) {
    while (layers.length <= cell.layer) layers.push([]);
    Object.assign(cell, { above: [], below: [] });
    layers[cell.layer].push(cell);
  }
  const routes = threadEdges(cells, layers);
  placeAcross(layers);
  const all = layers.flat();
  const left = all.reduce((x, cell) => Math.min(x, cell.x - cell.width / 2), Infinity);
  let width = 0, y = 0;
  for (const layer of layers) {
    const height = layer.reduce((most, cell) => Math.max(most, cell.height), 0);
    for (const cell of layer) {
      Object.assign(cell, { x: cell.x - left, y, bottom: y + height });
      width = Math.max(width, cell.x + cell.width / 2);
    }
    y += height + ROW_GAP;
  }
  return { width, height: Math.max(y - ROW_GAP, 0), edges: routes.map(pointsOf) };
}

// An edge leaves and enters a box on the side that it is heading to or coming from.
function pointsOf(route) {
  const toward = (cell, other) => {
    const reach = Math.max(cell.width / 2 - 14, 0);
    return cell.x + Math.max(-reach, Math.min(reach, (other.x - cell.x) / 2));
  };
  const first = route[0], last = route[route.length - 1], x = toward(first, route[1]);
  const points = [[x, first.y + first.height], [x, first.bottom]];
  for (const stop of route.slice(1, -1)) points.push([stop.x, stop.y], [stop.x, stop.bottom]);
  points.push([toward(last, route[route.length - 2]), last.y]);
  return points;
}
