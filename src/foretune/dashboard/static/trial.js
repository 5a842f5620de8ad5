// One trial in full, and the what-if panel.

import { Picture } from "./figures.js";
import { $, address, attach, fill, get, inTurn, isInSight, make, offer, page, sentence, tile } from "./parts.js";

const form = $("#schedule");
const fields = form.elements;
const picture = new Picture();
let [shown, asked, typing] = [null, null, 0];
$("#forecast").append(picture.node);

function showDetail({ name, state, reason, groups, decisions, traceback, metrics }) {
  $("#trial-name").textContent = page.names ? name : `Trial ${page.picked}`;
  Object.assign($("#trial-state"), { className: `state ${state}`, textContent: state });
  $("#trial-reason").textContent = reason ?? "";
  if (document.activeElement !== $("#trial-number")) $("#trial-number").value = page.picked;
  const pairs = (group) => group.flatMap(([label, text]) => [make("dt", {}, label), make("dd", {}, text)]);
  fill($("#facts"), groups, () =>
    Object.entries(groups)
      .filter(([, group]) => group.length)
      .map(([title, group]) => make("div", {}, make("h3", {}, title), make("dl", {}, ...pairs(group)))),
  );
  $("#decisions").hidden = !decisions.length;
  $("#decisions summary").textContent = `The stopper's decisions (${decisions.length})`;
  fill($("#decisions ol"), decisions, () =>
    decisions.map(([step, action, why]) => make("li", {}, make("b", {}, `Step ${step}, ${action}: `), why)),
  );
  Object.assign($("#traceback"), { hidden: !traceback, textContent: traceback });
  $("#what-if").hidden = $("#assumed").hidden = !metrics.length;
  fields.alone.parentNode.hidden = Boolean(page.names);
  offer(fields.metric, metrics);
}

function showOutcome({ planned, changed, refusal, defaults = {}, remarks = [], code, schedule }) {
  Object.assign($("#refusal"), { hidden: !refusal, textContent: refusal ? sentence(refusal) : "" });
  const outcomes = [["As planned", planned], ["With your change", changed]].filter(([, one]) => one);
  fill($("#outcome"), outcomes, () => outcomes.map(([label, one]) => tile(label, one.value, one.remark)));
  for (const [name, text] of Object.entries(defaults)) fields[name].placeholder = text;
  fill($("#remarks"), remarks, () => remarks.map((line) => make("li", {}, line)));
  fill($("#code"), code ?? "", (text) => [text]);
  $("#schedule-file").hidden = !schedule;
  if (schedule) attach($("#schedule-file"), "href", schedule, "text/csv");
}

const refreshForecast = inTurn(async () => {
  if ($("#what-if").hidden || !shown) return;
  const url = address(`api/what-if/${shown.number}`, { ...Object.fromEntries(new FormData(form)), ...picture.size });
  if (asked?.url === url && asked.stamp === shown.stamp) return;
  $("#forecast").classList.toggle("waits", asked?.url !== url);
  asked = { url, stamp: shown.stamp };
  const request = get(url);
  page.forecasting = request.catch(() => {}).then(() => (page.forecasting = null));
  try {
    const answer = await request;
    await picture.show(answer);
    showOutcome(answer);
  } catch (error) {
    showOutcome({ refusal: error.message });
  }
  $("#forecast").classList.remove("waits");
});

const refreshDetail = inTurn(async () => {
  if (page.picked === null) return;
  const [number, version] = [page.picked, page.version];
  if (shown?.number === number && (shown.version === version || !isInSight($("#trial")))) return;
  try {
    const detail = await get(address(`api/trial/${number}`));
    if (number !== page.picked) return;
    shown = { number, version, stamp: detail.stamp };
    showDetail(detail);
  } catch (error) {
    $("#trial-reason").textContent = sentence(error.message);
  }
});

export const refreshTrial = () => refreshDetail().then(refreshForecast);

export function forgetTrial() {
  shown = asked = null;
}

form.onsubmit = (event) => event.preventDefault();
form.onreset = () => setTimeout(refreshForecast);
form.oninput = ({ target }) => {
  const isFlat = ["planned", "constant"].includes(fields.shape.value);
  if (isFlat && target.value && ["decay_from", "floor"].includes(target.name)) fields.shape.value = "linear";
  clearTimeout(typing);
  typing = setTimeout(refreshForecast, target.inputMode ? 200 : 0);
};
