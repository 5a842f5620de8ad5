// Follows the study, and hands the news to the page's parts.

import { forgetFigures, refreshFigures, showChoices } from "./figures.js";
import { $, address, badge, fill, get, goTo, inTurn, link, make, nameOf, offer, page, sentence, tile } from "./parts.js";
import { markPicked, refreshTable } from "./table.js";
import { forgetTrial, refreshTrial } from "./trial.js";

const POLL_MILLISECONDS = 1000;

function showState() {
  document.title = `${page.title} \u00b7 foretune`;
  $("#title").textContent = page.title;
  $("#source").textContent = page.source;
  $("#trials h2").textContent = page.names ? "Runs" : "Trials";
  $("main").classList.toggle("blank", !page.count);
  $("#waiting").hidden = page.count > 0;
  $("#waiting").textContent = page.names
    ? "No training log here yet. Runs will show as soon as they have logged two steps."
    : "No trials yet. They will show here as soon as the study starts one.";
  fill($("#headlines"), page.headlines, (facts) =>
    facts.map(({ label, value, remark, trial }) => tile(label, value, trial === undefined ? remark : link(trial, remark))),
  );
  fill($("#reasons"), page.reasons, (reasons) =>
    reasons.map(([number, state, why]) => make("li", {}, link(number, nameOf(number)), badge(state), why ?? "")),
  );
  $("#all-reasons").hidden = page.early <= page.reasons.length;
  $("#all-reasons").textContent = `All ${page.early.toLocaleString("en")} reasons`;
  $("#notes").hidden = !page.notes.length;
  $("#notes summary").textContent = `Notes on reading the logs (${page.notes.length})`;
  fill($("#notes ul"), page.notes, (notes) => notes.map((note) => make("li", {}, note)));
  showChoices();
}

function refreshParts() {
  if (!page.version) return;
  if (page.picked === null || page.picked >= page.count) page.picked = page.suggested;
  refreshFigures();
  refreshTrial();
  refreshTable();
}

const poll = inTurn(async () => {
  let trouble;
  try {
    const state = await get(address("api/state", page.version ? { version: page.version } : { now: true }));
    if (page.lost) (forgetFigures(), forgetTrial());
    const isNews = state.version !== page.version || state.sparing !== page.sparing || page.lost;
    Object.assign(page, state, { lost: false });
    offer($("#study"), page.studies);
    if (isNews) $("#study").value = page.study;
    $("#study").parentNode.hidden = page.studies.length < 2;
    if (isNews) (showState(), refreshParts());
    trouble = page.trouble && `this may be out of date, since ${page.trouble}`;
  } catch (error) {
    [trouble, page.lost] = [error.message, true];
    if (!page.count) page.study = ""; // the store may have another study than the address names
  }
  Object.assign($("#trouble"), { hidden: !trouble, textContent: trouble && sentence(trouble) });
});

async function follow() {
  if (!document.hidden) await poll();
  if (page.version) await refreshFigures(); // news that came while they were drawn would undo the work
  setTimeout(follow, POLL_MILLISECONDS);
}

/** A trial's address ends in its number, so links, reloads and the Back button all work. */
function pickFromAddress() {
  const match = location.hash.match(/^#(\d+)$/);
  if (match) page.picked = +match[1];
  markPicked();
  refreshParts();
}

function pick(number) {
  history.pushState(null, "", `#${number}`);
  pickFromAddress();
}

addEventListener("foretune-pick", ({ detail }) => {
  pick(detail);
  $("#trial").scrollIntoView();
  $("#trial").focus({ preventScroll: true });
});
addEventListener("click", (event) => {
  const number = event.target.closest("a")?.getAttribute("href")?.match(/^#(\d+)$/)?.[1];
  if (number === undefined || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  goTo(number);
});
addEventListener("hashchange", pickFromAddress);
$("#trial-number").onchange = ({ target }) => target.value && target.checkValidity() && +target.value < page.count && pick(+target.value);
$("#study").onchange = ({ target }) => location.assign(`?${new URLSearchParams({ study: target.value })}`);
for (const id of ["#metric", "#log", "#objective", "#against"]) $(id).onchange = () => (showChoices(), refreshFigures());

let settling;
for (const name of ["scroll", "resize"]) {
  addEventListener(name, () => (clearTimeout(settling), (settling = setTimeout(refreshParts, 150))));
}
document.onvisibilitychange = () => document.hidden || poll().then(refreshParts);
page.study = new URLSearchParams(location.search).get("study") ?? "";
pickFromAddress();
follow();
