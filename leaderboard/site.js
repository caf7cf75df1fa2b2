// Sorting and filtering. Everything reads without this file.
"use strict";

const ROWS_WORTH_A_FILTER = 6;

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function dataRows(parent) {
  return [...parent.querySelectorAll("tbody tr:not(.label)")];
}

// Rows stay within their block, and undefined figures come last in both directions.
function sort(table, heading) {
  const { order } = heading.dataset;
  const now = heading.getAttribute("aria-sort");
  const descending = now ? now === "ascending" : order === "descending";
  const sign = descending ? -1 : 1;
  const compare = (...rows) => {
    const [a, b] = rows.map((row) => row.cells[heading.cellIndex]);
    if (order === "text") return sign * a.textContent.localeCompare(b.textContent, "en", { numeric: true });
    const [x, y] = [a, b].map((cell) => parseFloat(cell.dataset.value));
    return isNaN(x) || isNaN(y) ? isNaN(x) - isNaN(y) : sign * (x - y);
  };
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
  for (const body of table.tBodies) body.append(...dataRows(body).sort(compare));
}

function addSorting(table) {
  for (const heading of table.tHead.rows[0].cells) {
    const label = heading.firstElementChild;
    label.replaceWith(make("button", { type: "button", onclick: () => sort(table, heading) }, label.textContent));
  }
}

// One filter serves the tables that stand together. A row stays if its names hold every word.
function addFilter(parts) {
  const tables = [...parts.querySelectorAll(".sortable table")];
  const rows = tables.flatMap(dataRows);
  if (rows.length < ROWS_WORTH_A_FILTER) return;
  const input = make("input", { type: "search" });
  const status = make("output");
  input.oninput = () => {
    const words = input.value.toLowerCase().split(/\s+/);
    for (const row of rows) {
      const names = [...row.querySelectorAll(".name, .text")].map((cell) => cell.textContent.toLowerCase()).join(" ");
      row.hidden = !words.every((word) => names.includes(word));
    }
    for (const body of tables.flatMap((table) => [...table.tBodies])) {
      body.hidden = dataRows(body).every((row) => row.hidden);
    }
    status.value = input.value ? `${rows.filter((row) => !row.hidden).length} of ${rows.length} rows` : "";
  };
  parts.before(make("p", { className: "filter" }, make("label", {}, "Filter ", input), status));
}

function addMethodChoice(list) {
  const cards = [...list.children];
  const entries = (parent) => [...parent.querySelectorAll("[data-method]")];
  const names = [...new Set(entries(list).map((entry) => entry.dataset.method))].sort();
  const select = make("select", {}, new Option("every method", ""), ...names.map((name) => new Option(name, name)));
  const status = make("output");
  select.onchange = () => {
    for (const card of cards) {
      card.hidden = select.value !== "" && !entries(card).some((entry) => entry.dataset.method === select.value);
    }
    status.value = `${cards.filter((card) => !card.hidden).length} of ${cards.length} questions`;
  };
  list.before(make("p", { className: "filter" }, make("label", {}, "Method ", select), status));
}

document.querySelectorAll(".sortable table").forEach(addSorting);
document.querySelectorAll(".parts").forEach(addFilter);
document.querySelectorAll(".cards").forEach(addMethodChoice);
