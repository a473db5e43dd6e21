// The cards of the categories, and the dialog for one image.

const ACROSS = 5;
const PAGE = 100;
const grids = { new: div("grid"), known: div("grid"), absent: div("grid") };
/** How many rows each opened category shows. */
const opened = new Map();

function tile(row) {
  const id = data.ids[row];
  const face = pictureOf(row) ? element("img", { src: pictureOf(row), alt: id, loading: "lazy" }) : id;
  const className = edits.moves.has(id) ? "tile moved" : "tile";
  return element("button", { className, title: id, onclick: () => showItem(row) }, face);
}

const strip = (caption, rows) => (rows.length ? [div("faint", caption), div("tiles", rows.map(tile))] : []);
const link = (text, change) => element("button", { className: "link", onclick: () => edit(change) }, text);

function edit(change) {
  change();
  storeEdits();
  drawCategories();
}

/** A box that takes the name of a category, and hands that category to `choose`. */
function picker(placeholder, className, choose) {
  const input = element("input", { placeholder, className, ariaLabel: placeholder });
  input.setAttribute("list", "names");
  input.onchange = () => {
    const category = withName(input.value.trim());
    input.setCustomValidity(category === undefined ? "There is no category of that name." : "");
    if (input.reportValidity()) choose(category);
  };
  return input;
}

function showItem(row) {
  const [id, category, dialog] = [data.ids[row], categoryOf(row), byId("item")];
  const why = { original: "labelled", moved: "moved there by hand", guess: "labelled from an earlier run's guess" };
  const basis = edits.moves.has(id)
    ? why.moved
    : (why[data.origins[row]] ?? `confidence ${(data.confidence[row] / 1000).toFixed(2)}`);
  const change = (action) => {
    dialog.close();
    edit(action);
  };
  const button = (text, action) => element("button", { onclick: () => change(action) }, text);
  dialog.replaceChildren(
    div(
      "card",
      pictureOf(row) && tile(row),
      element("h3", {}, id),
      div("faint", category === null ? "In no category" : `In ${nameOf(category)}: ${basis}`),
      div(
        "actions",
        picker("Move to…", "move", (target) => change(() => edits.moves.set(id, target))),
      ),
      div(
        "actions",
        button("Belongs nowhere", () => edits.moves.set(id, null)),
        edits.moves.has(id) && button("Undo move", () => edits.moves.delete(id)),
        element("button", { onclick: () => dialog.close() }, "Close"),
      ),
    ),
  );
  if (!dialog.open) dialog.showModal();
}

function controls(category) {
  const name = element("input", { placeholder: "Name it", className: "name", ariaLabel: `Name for ${category}` });
  name.value = edits.names.get(category) ?? "";
  name.onchange = () => edit(() => rename(category, name.value.trim()));
  const merge = picker("Merge into…", "merge", (target) =>
    edit(() => target !== category && edits.merges.set(category, target)),
  );
  const toggle = () => edit(() => edits.rejected.delete(category) || edits.rejected.set(category, true));
  const reject = element(
    "button",
    { className: "reject", onclick: toggle },
    edits.rejected.has(category) ? "Restore" : "Reject",
  );
  return div("actions", name, merge, reject);
}

function examples(category, rows) {
  if (opened.has(category)) {
    const shown = opened.get(category);
    const more = shown < rows.length && link("Show more", () => opened.set(category, shown + PAGE));
    return [
      ...strip("The most confident first", rows.slice(0, shown)),
      div(
        "actions",
        more,
        link("Show fewer", () => opened.delete(category)),
      ),
    ];
  }
  const pictured = rows.filter(pictureOf).length ? rows.filter(pictureOf) : rows;
  const [labelled, found] = [true, false].map((wanted) =>
    pictured.filter((row) => Boolean(data.origins[row]) === wanted),
  );
  const fitting = found.filter((row) => !outliers.has(row));
  const typical = fitting.slice(0, labelled.length ? ACROSS : 2 * ACROSS);
  return [
    ...strip("Labelled", labelled.slice(0, ACROSS)),
    ...strip("Typical", typical),
    ...strip("Borderline", fitting.slice(typical.length).slice(-ACROSS)),
    ...strip("Outliers", found.filter((row) => outliers.has(row)).slice(-ACROSS)),
    rows.length > 0 && link(`Show all ${count(rows.length)}`, () => opened.set(category, PAGE)),
  ];
}

function card(category, rows) {
  const number = numberOf.get(category);
  const { kind, nearest_known, labelled } = data.categories[number];
  const dot = element("span", { className: "dot" });
  dot.style.background = colour(number);
  const merged = [...edits.merges.keys()].filter((other) => edits.merges.get(other) === category);
  const about =
    kind === "new" ? nearest_known && `Nearest known class: ${nearest_known}` : `${count(labelled)} labelled`;
  const className = edits.rejected.has(category) ? "card category rejected" : "card category";
  return element(
    "article",
    { className, id: `category-${number}` },
    div("heading", element("h3", {}, dot, nameOf(category)), div("faint", `${count(rows.length)} ${data.noun}`)),
    about && div("faint", about),
    kind === "new" && controls(category),
    merged.map((other) => link(`Holds ${nameOf(other)}: split it off again`, () => edits.merges.delete(other))),
    examples(category, rows),
  );
}

/** What each card was last drawn from. A card that is left alone keeps its focus, and any click that is under way. */
const drawn = new Map();

function drawCategories() {
  const members = membersByCategory();
  data.categories.forEach(({ category, kind }, number) => {
    const rows = members.get(category);
    const state = JSON.stringify([
      rows,
      rows?.filter((row) => edits.moves.has(data.ids[row])),
      nameOf(category),
      edits.rejected.has(category),
      opened.get(category),
    ]);
    if (drawn.get(category) === state) return;
    drawn.set(category, state);
    const [before, now] = [
      byId(`category-${number}`),
      rows ? card(category, rows) : element("div", { id: `category-${number}`, hidden: true }),
    ];
    if (before) before.replaceWith(now);
    else grids[kind].append(now);
  });
  byId("names").replaceChildren(...standing().map((category) => element("option", { value: nameOf(category) })));
  const total = Object.values(edits).reduce((sum, map) => sum + map.size, 0);
  const stored = canStore ? "" : " (this browser will not keep them)";
  byId("edit-count").textContent = total ? `${total} ${total > 1 ? "edits" : "edit"}${stored}` : "";
  byId("reset").hidden = !total;
}
