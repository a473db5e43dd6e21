// The map, the matrix of similarities and the training curves.

/** Every mapped row as a dot, and thumbnails wherever they fit without overlapping. */
function mapChart() {
  const [canvas, caption] = [
    element("canvas"),
    div("faint", "Point at something to see its category, and click to open it."),
  ];
  const showPictures = element("input", { type: "checkbox", checked: true });
  let [places, drawing] = [[], 0];
  function draw() {
    const [width, scale, turn] = [canvas.clientWidth, devicePixelRatio, ++drawing];
    const [height, side] = [Math.max(0.6 * width, Math.min(1.2 * width, 480)), width < 600 ? 28 : 40];
    Object.assign(canvas, { width: width * scale, height: height * scale });
    const pen = canvas.getContext("2d");
    pen.scale(scale, scale);
    const place = (value, extent) => side / 2 + 2 + (value / 1000) * (extent - side - 4);
    places = data.findings.map.map(([row, x, y]) => ({ row, x: place(x, width), y: place(y, height) }));
    const taken = [];
    for (const { row, x, y } of places) {
      pen.fillStyle = colour(data.assigned[row]);
      pen.beginPath();
      pen.arc(x, y, 3, 0, 2 * Math.PI);
      pen.fill();
      const isClear = (other) => Math.max(Math.abs(other.x - x), Math.abs(other.y - y)) > side + 4;
      if (!showPictures.checked || !pictureOf(row) || !taken.every(isClear)) continue;
      taken.push({ x, y });
      const image = element("img", { src: pictureOf(row) });
      image.onload = () => {
        if (turn !== drawing) return;
        pen.fillStyle = colour(data.assigned[row]);
        pen.fillRect(x - side / 2 - 2, y - side / 2 - 2, side + 4, side + 4);
        pen.drawImage(image, x - side / 2, y - side / 2, side, side);
      };
    }
  }
  const under = ({ offsetX, offsetY }) => {
    const distance = ({ x, y }) => Math.hypot(x - offsetX, y - offsetY);
    return places.reduce((best, next) => (distance(next) < distance(best) ? next : best)).row;
  };
  canvas.onmousemove = (event) =>
    (caption.textContent = `${data.ids[under(event)]}, in ${nameOf(ownerOf(modelsCategory(under(event))))}`);
  canvas.onclick = (event) => showItem(under(event));
  showPictures.onchange = draw;
  addEventListener("resize", draw);
  requestAnimationFrame(draw);
  return div("card", data.noun === "images" && element("label", {}, showPictures, " Thumbnails"), canvas, caption);
}

function similarityCharts() {
  const { compared, similarities } = data.findings;
  const [size, name] = [compared.length, (i) => data.categories[compared[i]].category];
  const [canvas, caption] = [
    element("canvas", { width: size, height: size, className: "matrix" }),
    div("faint", "Known classes first, then new categories. Point at a cell."),
  ];
  const pairs = similarities
    .map((cosine, cell) => [cell % size, Math.floor(cell / size), cosine])
    .filter(([a, b]) => a < b);
  pairs.sort((a, b) => b[2] - a[2]);
  const [pen, high, low] = [canvas.getContext("2d"), pairs[0][2], pairs.at(-1)[2]];
  similarities.forEach((cosine, cell) => {
    pen.fillStyle = `rgb(31 95 208 / ${((cosine - low) / (high - low || 1)) ** 2})`;
    pen.fillRect(cell % size, Math.floor(cell / size), 1, 1);
  });
  canvas.onmousemove = ({ offsetX, offsetY }) => {
    const [a, b] = [offsetX, offsetY].map((offset) =>
      Math.max(0, Math.min(size - 1, Math.floor((offset / canvas.clientWidth) * size))),
    );
    caption.textContent = `${name(a)} and ${name(b)}: ${(similarities[a * size + b] / 100).toFixed(2)}`;
  };
  const closest = pairs.slice(0, 12).map(([a, b, cosine]) => [name(a), name(b), (cosine / 100).toFixed(2)]);
  return div(
    "grid pair",
    div("card", table(["Category", "Most like", "Cosine"], closest)),
    div("card", canvas, caption),
  );
}

function svg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => node.setAttribute(name, value));
  node.append(...children);
  return node;
}

function curve(heading, values) {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const point = (value, i) =>
    `${48 + (130 * i) / (values.length - 1 || 1)},${86 - (78 * (value - low)) / (high - low || 1)}`;
  return div(
    "card",
    div("faint", heading),
    svg(
      "svg",
      { viewBox: "0 0 180 108", role: "img", "aria-label": heading },
      svg("polyline", { points: values.map(point).join(" ") }),
      svg("text", { x: 0, y: 12 }, high.toPrecision(3)),
      svg("text", { x: 0, y: 90 }, low.toPrecision(3)),
      svg("text", { x: 178, y: 105, "text-anchor": "end" }, `epoch ${values.length}`),
    ),
  );
}

function trainingCharts() {
  const { phase, epoch, lr, ...terms } = data.history;
  const ofPhase = (name) =>
    Object.entries(terms)
      .map(([term, values]) => [
        `${name}: ${term}`,
        values.filter((value, i) => phase[i] === name && value !== null).map(Number),
      ])
      .filter(([, values]) => values.length);
  return div(
    "grid small",
    [...new Set(phase)].flatMap(ofPhase).map(([heading, values]) => curve(heading, values)),
  );
}
