// The page, from top to bottom.

const { metrics, findings } = data;
const ofKind = (kind) => data.categories.filter((category) => category.kind === kind).length;

document.title = `${data.title}: newkind`;
document.body.classList.toggle("no-pictures", data.noun !== "images");
byId("title").textContent = data.title;
byId("summary").textContent =
  `Of ${count(metrics.rows_named + metrics.rows_new)} unlabelled ${data.noun}, ` +
  `${count(metrics.rows_new)} form ${ofKind("new")} new categories` +
  (ofKind("known") ? `, and ${count(metrics.rows_named)} belong to ${ofKind("known")} known classes.` : ".");
const SCORES = {
  all: "All",
  old: "Old",
  new: "New",
  h_score: "H-score",
  name_accuracy: "Right name",
  nmi: "NMI",
  ari: "ARI",
};
for (const [key, name] of Object.entries(SCORES).filter(([key]) => metrics[key] !== null)) {
  byId("scores").append(div("faint", element("b", {}, (100 * metrics[key]).toFixed(1)), name));
}
const likely = [metrics.estimated_accuracy_low, metrics.estimated_accuracy_high];
const range = likely.includes(null) ? "Cannot tell" : `${likely.map((share) => Math.round(100 * share)).join(" to ")}%`;
byId("scores").append(div("faint", element("b", {}, range), "Likely right"));
if (data.count) byId("scores").append(div("faint", element("b", {}, data.count.join(" to ")), "Likely classes"));

if (ofKind("new")) {
  section(
    "new",
    "New",
    "New categories",
    "Name the ones that you recognise, merge those that are the same thing, " +
      "and reject the rest. Click one member to move it. Then download the labels and run again.",
    grids.new,
  );
}
if (ofKind("known"))
  section("known", "Known", "Known classes", "What was given each of your own class names.", grids.known);
if (ofKind("absent"))
  section("absent", "Absent", "Absent classes", "Nothing unlabelled was given these names.", grids.absent);
drawCategories();

if (findings.map.length) {
  section(
    "map",
    "Map",
    "Map",
    `A t-SNE map of ${count(findings.map.length)} ${data.noun}, coloured by category. ` +
      "Neighbours are alike; long distances mean little.",
    mapChart(),
  );
}

function smallCard(rows, caption) {
  const tiles = div("tiles", rows.map(tile));
  tiles.style.setProperty("--across", 2);
  return div("card", tiles, div("faint", caption));
}

/** The first few, and the rest on request. */
function someCards(cards) {
  const [grid, rest] = [div("grid small", cards.slice(0, 14)), cards.slice(14)];
  const more = element("button", { className: "link" }, `Show ${rest.length} more`);
  more.onclick = () => {
    grid.append(...rest);
    more.remove();
  };
  return element("div", {}, grid, rest.length > 0 && more);
}

if (findings.doubtful.length) {
  const cards = findings.doubtful.map(([row, rival]) =>
    smallCard([row, rival], `Labelled ${modelsCategory(row)}, but like ${modelsCategory(rival)} (right)`),
  );
  section(
    "doubtful",
    "Labels to check",
    "Labels to check",
    "Their nearest labelled neighbours agree on another class. Click one to move it.",
    someCards(cards),
  );
}
if (findings.duplicate_count) {
  const cards = findings.duplicates.map((rows) => smallCard(rows, rows.map((row) => data.ids[row]).join(" and ")));
  section(
    "duplicates",
    "Duplicates",
    "Duplicates",
    `Pairs that are the same or nearly so: ${count(findings.duplicate_count)}, the closest first.`,
    someCards(cards),
  );
}
if (findings.compared.length > 1) {
  section(
    "similar",
    "Similarities",
    "Similar categories",
    "Cosines between prototypes. A close pair may be one thing cut in two.",
    similarityCharts(),
  );
}
if (metrics.rows_scored) {
  const { truth, category, count: counts } = data.confusion;
  const cells = truth.map((name, i) => [name, category[i], Number(counts[i])]).sort((a, b) => b[2] - a[2]);
  // A class belongs under its own name if it has one, and otherwise wherever most of it went.
  const home = new Map(
    cells.toReversed().map(([name, place]) => [name, numberOf.has(name) && !isNew(name) ? name : place]),
  );
  const astray = cells.filter(([name, place]) => home.get(name) !== place).slice(0, 15);
  section(
    "confusions",
    "Confusions",
    "Confusions",
    `The largest groups that went astray, of ${count(metrics.rows_scored)} scored.`,
    div("card", table(["Truth", "Went to", "Count"], astray)),
  );
}
if (data.history.phase.length)
  section("training", "Training", "Training", "Each term of the loss, by epoch.", trainingCharts());
if (data.skipped.id.length) {
  section(
    "skipped",
    "Skipped",
    "Skipped",
    `${count(data.skipped.id.length)} could not be used; skipped.parquet lists them all.`,
    div(
      "card",
      table(
        ["Id", "Reason"],
        data.skipped.id.slice(0, 100).map((id, i) => [id, data.skipped.reason[i]]),
      ),
    ),
  );
}

byId("item").onclick = ({ target }) => target === byId("item") && target.close();
byId("reset").onclick = () =>
  confirm("Undo all your edits?") && edit(() => Object.values(edits).forEach((map) => map.clear()));
byId("download").onclick = () => {
  const href = URL.createObjectURL(new Blob([labelsFile()], { type: "text/csv" }));
  element("a", { href, download: "labels.csv" }).click();
  const flags = `--labels labels.csv${data.split === "none" ? "" : " --set split.protocol=none"}`;
  byId("next").replaceChildren("To use these names, run the same command again with ", element("code", {}, flags));
  byId("next").hidden = false;
  scrollTo(0, 0);
};
