// The table of trials. The server sorts, filters and cuts it into pages.

import { $, address, badge, fill, get, goTo, inTurn, isInSight, link, make, offer, page, sentence } from "./parts.js";

const order = { sort: "", descending: false };
let [leaf, shown] = [0, null];

function change(values = {}) {
  Object.assign(order, values);
  leaf = 0;
  refreshTable();
}

/** Up, then down, then back to the best first. */
function sortBy(key) {
  if (order.sort !== key) change({ sort: key, descending: false });
  else change(order.descending ? { sort: "", descending: false } : { descending: true });
}

function row(columns, cells) {
  const content = (text, { key }) => (key === "number" ? link(text, text) : key === "state" ? badge(text) : text);
  const cell = (text, index) =>
    make("td", { title: text.length > 30 ? text : "", className: columns[index].key === "reason" ? "reason" : "" }, content(text, columns[index]));
  const node = make("tr", {}, ...cells.map(cell));
  node.dataset.number = cells[0];
  node.onclick = (event) => event.target.closest("a") || getSelection().toString() || goTo(cells[0]);
  return node;
}

export function markPicked() {
  for (const node of $("tbody").rows) node.setAttribute("aria-current", +node.dataset.number === page.picked);
}

export const refreshTable = inTurn(async () => {
  if (!page.count) return;
  const states = [...new Set(["", ...page.states, $("#state").value])];
  offer($("#state"), states, (state) => state || "all");
  const filters = { ...order, state: $("#state").value, text: $("#text").value };
  const url = address("api/table", { ...filters, page: leaf });
  if (shown?.url === url && (shown.version === page.version || !isInSight($("#trials")))) return;
  shown = { url, version: page.version };
  $("#csv").href = address("trials.csv", filters);
  try {
    const { columns, rows, count, pages, page: at } = await get(url);
    const heading = ({ key, name }) => make("th", { scope: "col" }, make("button", { onclick: () => sortBy(key) }, name));
    fill($("thead tr"), columns, () => columns.map(heading));
    columns.forEach(({ key }, index) => {
      const direction = key !== filters.sort ? "none" : filters.descending ? "descending" : "ascending";
      $("thead tr").cells[index].setAttribute("aria-sort", direction);
    });
    fill($("tbody"), rows, () => rows.map((cells) => row(columns, cells)));
    markPicked();
    $("#count").textContent = count ? `${count.toLocaleString("en")} in all, page ${at + 1} of ${pages}` : "Nothing matches.";
    for (const [button, to] of [[$("#previous"), at - 1], [$("#next"), at + 1]]) {
      Object.assign(button, { hidden: pages < 2, disabled: to < 0 || to >= pages });
      button.onclick = () => ((leaf = to), refreshTable());
    }
  } catch (error) {
    $("#count").textContent = sentence(error.message);
  }
});

$("#state").onchange = $("#text").oninput = () => change();
$("#all-reasons").onclick = () => {
  $("#state").value = "ended early";
  change();
  $("#trials").scrollIntoView();
  $("#trials").focus();
};
