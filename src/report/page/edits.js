// A person's edits, kept in the browser by run and image id, and the labels file that they make.

const STORAGE_KEY = `newkind ${data.run}`;
const numberOf = new Map(data.categories.map(({ category }, number) => [category, number]));
const outliers = new Set(data.outliers);

// Maps, since an id can be any text at all. A target is a category's own name, or null for none.
const edits = { names: new Map(), merges: new Map(), rejected: new Map(), moves: new Map() };
let canStore = true;
try {
  const stored = JSON.parse(localStorage.getItem(STORAGE_KEY)) ?? {};
  for (const kind in edits) edits[kind] = new Map(stored[kind]);
} catch {
  canStore = false;
}

function storeEdits() {
  try {
    const entries = Object.entries(edits).map(([kind, map]) => [kind, [...map]]);
    localStorage.setItem(STORAGE_KEY, JSON.stringify(Object.fromEntries(entries)));
  } catch {
    canStore = false;
  }
}

/** The category that this one has been merged into, or itself. */
function ownerOf(category) {
  while (edits.merges.has(category)) category = edits.merges.get(category);
  return category;
}

const nameOf = (category) => edits.names.get(category) ?? category;
const isNew = (category) => data.categories[numberOf.get(category)].kind === "new";
const standing = () => data.categories.map(({ category }) => category).filter((own) => ownerOf(own) === own);
const withName = (name) => standing().find((category) => nameOf(category) === name);
const modelsCategory = (row) => data.categories[data.assigned[row]].category;

/** Where a row is now; null if a person has taken it out of every category. */
function categoryOf(row) {
  const moved = edits.moves.get(data.ids[row]);
  return moved === null ? null : ownerOf(moved ?? modelsCategory(row));
}

/** A name that is taken merges the two, and an empty one brings back the number. */
function rename(category, name) {
  const twin = withName(name);
  if (twin === undefined && name) edits.names.set(category, name);
  else if (twin !== undefined && twin !== category) edits.merges.set(category, twin);
  else if (!name) edits.names.delete(category);
}

/** Each standing category's rows, the most confident first. */
function membersByCategory() {
  const members = new Map(standing().map((category) => [category, []]));
  data.ids.forEach((_, row) => members.get(categoryOf(row))?.push(row));
  members.forEach((rows) => rows.sort((a, b) => data.confidence[b] - data.confidence[a]));
  return members;
}

/** A cell that no spreadsheet will run. newkind removes the apostrophe when it reads the file. */
function csvCell(text) {
  const inert = /^'*[=+\-@\t\r]/.test(text) ? `'${text}` : text;
  return `"${inert.replaceAll('"', '""')}"`;
}

/**
 * The labels as they came, the rows that a person moved, and the more confident half of each category that they
 * named or merged, outliers aside. The rest stay unlabelled, for the next run to decide again.
 */
function labelsFile() {
  const labels = new Map();
  const vouchedFor = (own) =>
    isNew(own) &&
    !edits.rejected.has(ownerOf(own)) &&
    (edits.names.has(own) || edits.merges.has(own) || [...edits.merges.values()].includes(own));
  const candidates = new Map(
    data.categories
      .map(({ category }) => category)
      .filter(vouchedFor)
      .map((own) => [own, []]),
  );
  data.ids.forEach((id, row) => {
    if (edits.moves.has(id)) labels.set(row, "moved");
    else if (data.origins[row]) labels.set(row, data.origins[row]);
    else if (!outliers.has(row)) candidates.get(modelsCategory(row))?.push(row);
  });
  for (const rows of candidates.values()) {
    rows.sort((a, b) => data.confidence[b] - data.confidence[a]);
    rows.slice(0, Math.ceil(rows.length / 2)).forEach((row) => labels.set(row, "guess"));
  }
  // Every row is listed, so that the next run can tell an image without a label from one that has been added since.
  const lines = data.ids.map((id, row) => {
    const isLabelled = labels.has(row) && categoryOf(row) !== null && !edits.rejected.has(categoryOf(row));
    return `${csvCell(id)},${isLabelled ? `${csvCell(nameOf(categoryOf(row)))},${labels.get(row)}` : ","}\n`;
  });
  return `\ufefffile_name,label,origin\n${lines.join("")}`;
}
