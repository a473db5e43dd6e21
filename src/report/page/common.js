// The run's data, and the pieces that every section is built from.

const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const count = (number) => number.toLocaleString("en");
const colour = (category) => `hsl(${(category * 137.508) % 360} 60% ${42 + 9 * (category % 3)}%)`;
const pictureOf = (row) => data.thumbnails[row] && `data:image/jpeg;base64,${data.thumbnails[row]}`;

/** An element. Strings among its children become text nodes, so no name is ever read as markup. */
function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat().filter(Boolean));
  return node;
}

const div = (className, ...children) => element("div", { className }, ...children);

function table(headings, rows) {
  const line = (tag, cells) =>
    element(
      "tr",
      {},
      cells.map((cell) => element(tag, {}, String(cell))),
    );
  return element(
    "table",
    {},
    line("th", headings),
    rows.map((cells) => line("td", cells)),
  );
}

/** Adds a section to the page and to its table of contents. */
function section(id, short, heading, about, ...content) {
  // Cards get their true height only as they come into view, so a long jump is made twice.
  const onclick = () => setTimeout(() => byId(id).scrollIntoView(), 100);
  byId("contents").append(element("a", { href: `#${id}`, onclick }, short));
  const parts = [element("h2", {}, heading), element("p", {}, about), ...content];
  document.querySelector("main").append(element("section", { id }, parts));
}
