// The figures: drawn by the server at the size that they have here, and again only when they change.

import { $, address, attach, get, goTo, inTurn, isInSight, make, nameOf, offer, page, sentence } from "./parts.js";

const REACH = 14; // pixels from the pointer to a trial

export class Picture {
  spots = [];
  image = make("img", { alt: "" });
  ring = make("div", { className: "ring", hidden: true });
  frame = make("div", { className: "picture" }, this.image, this.ring);
  caption = make("figcaption");
  node = make("figure", {}, this.frame, this.caption);

  constructor() {
    this.frame.onpointermove = (event) => this.point(event, this.nearest(event));
    this.frame.onpointerleave = (event) => this.point(event, null);
    this.frame.onclick = (event) => {
      const spot = this.nearest(event);
      if (spot) goTo(spot[2]);
    };
  }

  get size() {
    return { width: this.frame.clientWidth, height: this.frame.clientHeight };
  }

  async show({ svg, spots, caption }) {
    attach(this.image, "src", svg, "image/svg+xml");
    this.spots = spots;
    this.image.alt = this.caption.textContent = caption;
    await this.image.decode().catch(() => {}); // a newer one has taken its place
  }

  nearest({ clientX, clientY }) {
    const { left, top, width, height } = this.frame.getBoundingClientRect();
    let [found, least] = [null, REACH];
    for (const spot of this.spots) {
      const distance = Math.hypot(left + spot[0] * width - clientX, top + spot[1] * height - clientY);
      if (distance < least) [found, least] = [spot, distance];
    }
    return found;
  }

  point({ clientX, clientY }, spot) {
    const tip = $("#tip");
    tip.hidden = this.ring.hidden = !spot;
    this.frame.style.cursor = spot ? "pointer" : "";
    if (!spot) return;
    tip.textContent = nameOf(spot[2]);
    tip.style.left = `${Math.min(clientX + 14, innerWidth - tip.offsetWidth - 20)}px`;
    tip.style.top = `${clientY - 28}px`;
    Object.assign(this.ring.style, { left: `${100 * spot[0]}%`, top: `${100 * spot[1]}%` });
  }
}

const cards = [...document.querySelectorAll("[data-figure]")].map((node) => {
  const picture = new Picture();
  $(".bar", node).after(picture.node);
  return { node, picture, url: null, stamp: null };
});

function choices(figure) {
  const curves = { metric: $("#metric").value, log: $("#log").checked };
  const results = { objective: $("#objective").value, against: $("#against").value };
  if (figure === "controls") return page.names ? { metric: curves.metric } : {};
  if (figure === "stops") return {};
  return figure === "curves" ? curves : figure ? results : { ...curves, ...results };
}

const urlOf = ({ node, picture }) => address(`api/figure/${node.id}`, { ...choices(node.id), ...picture.size });
const isStale = (card) => card.url !== urlOf(card) || card.stamp !== page.stamps[card.node.id];
const isVacant = (card) => card.node.classList.contains("vacant");

/** Those in sight first. One that is out of sight is drawn once, unless training needs the processor. */
function next() {
  const stale = cards.filter(isStale);
  const isDue = (card) => isVacant(card) || (card.url !== urlOf(card) && !page.sparing);
  return stale.find((card) => isInSight(card.node)) ?? stale.find(isDue);
}

async function draw(card, hurry) {
  const [url, { node, picture }] = [urlOf(card), card];
  node.classList.toggle("waits", url !== card.url);
  Object.assign(card, { url, stamp: page.stamps[node.id] });
  try {
    const answer = await get(hurry ? `${url}&hurry` : url);
    if (url !== card.url) return;
    node.classList.toggle("vacant", "empty" in answer);
    const mark = () => (node.dataset.drawn = answer.partial ? "partly" : "fully");
    if (answer.empty) {
      picture.caption.textContent = sentence(answer.empty);
      card.url = urlOf(card);
      mark();
    } else {
      picture.show(answer).then(mark); // meanwhile the server draws the next
    }
    if (answer.partial) draw(card, false); // meanwhile the other figures go ahead
  } catch (error) {
    picture.caption.textContent = sentence(error.message);
  } finally {
    node.classList.remove("waits");
  }
}

export const refreshFigures = inTurn(async () => {
  for (let card; page.count && !document.hidden && (card = next()); ) {
    if (page.forecasting && !isInSight(card.node)) await page.forecasting; // the user waits for that one
    else await draw(card, true);
  }
});

export function forgetFigures() {
  for (const card of cards) card.stamp = card.url = null;
}

export function showChoices() {
  offer($("#metric"), page.metrics);
  offer($("#objective"), page.objectives);
  offer($("#against"), page.objectives.filter((name) => name !== $("#objective").value));
  $("#metric").parentNode.hidden = $("#log").parentNode.hidden = !page.metrics.length;
  $("#objective").parentNode.hidden = page.objectives.length < 2;
  $("#against").parentNode.hidden = page.objectives.length < 3;
  $("#report").href = address("report.html", choices());
}
