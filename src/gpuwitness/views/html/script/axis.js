// The time axis, and what lies behind and over every lane: the grid, the job's window, the mark and the selection.

function* ticks({ view, width }) {
  const least = Math.max(1, (view.length / width) * (view.length < 1e7 ? 100 : 70));
  const power = 10 ** Math.floor(Math.log10(least));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= least);
  for (let n = Math.ceil(view.start / step); n * step < view.end; n++) yield [n * step, step];
}

function drawGrid(painter) {
  for (const [ns] of ticks(painter)) painter.use("line", 0.6).fillRect(Math.round(painter.x(ns)), 0, 1, painter.height);
}

function drawAxis(painter) {
  let free = 0;
  for (const [ns, step] of ticks(painter)) {
    const [text, left] = [`${seconds(ns, step)} s`, painter.x(ns) + 4];
    const right = left + painter.pen.measureText(text).width;
    if (left < free || right > painter.width) continue;
    painter.use("dim").fillText(text, left, painter.height / 2);
    free = right + 4;
  }
}

function drawOverlays(painter, window) {
  const { view, height } = painter;
  for (const ns of window ? [window.start, window.end] : []) {
    for (let y = 0; y < height; y += 6) painter.use("ink", 0.7).fillRect(Math.round(painter.x(ns)), y, 1, 3);
  }
  for (const span of [view.marked, view.selection].filter((each) => each && touches(each, view))) {
    const [left, width] = painter.extent(span);
    painter.use("ink", 0.07).fillRect(left, 0, width, height);
    for (const x of [Math.floor(left) - 2, Math.ceil(left + width) + 1]) painter.use("ink", 0.6).fillRect(x, 0, 1, height);
  }
}
