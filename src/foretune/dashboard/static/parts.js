// What every part of the page uses. Text from a study only ever enters the page as text nodes.

export const $ = (selector, within = document) => within.querySelector(selector);

/** The server's latest account of the study, and the trial that is picked. */
export const page = { study: "", picked: null };

export function make(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

/** Rebuilds a node only if its data has changed, and keeps the focus, so a refresh disturbs nobody. */
export function fill(node, data, build) {
  const text = JSON.stringify(data);
  if (node.filledWith === text) return;
  node.filledWith = text;
  const focused = node.contains(document.activeElement) && document.activeElement.getAttribute("href");
  node.replaceChildren(...build(data));
  if (focused) [...node.querySelectorAll("a")].find((a) => a.getAttribute("href") === focused)?.focus({ preventScroll: true });
}

/** Gives a select these options, and keeps the choice if it is still among them. */
export function offer(select, values, label = (value) => value) {
  const chosen = select.value;
  fill(select, values, () => values.map((value) => new Option(label(value), value)));
  if (values.includes(chosen)) select.value = chosen;
}

export const sentence = (text) => text[0].toUpperCase() + text.slice(1) + (text.endsWith(".") ? "" : ".");
export const nameOf = (number) => page.names?.[number] ?? `trial ${number}`;
export const badge = (state) => make("span", { className: `state ${state}` }, state);
export const link = (number, text) => make("a", { href: `#${number}` }, text);
export const goTo = (number) => dispatchEvent(new CustomEvent("foretune-pick", { detail: number }));

export const tile = (label, value, remark) =>
  make("div", {}, make("dt", {}, label), make("dd", { className: "value" }, value), make("dd", { className: "remark" }, remark));

export function address(path, parameters = {}) {
  const given = Object.entries({ study: page.study, ...parameters }).filter(([, value]) => value);
  return `${path}?${new URLSearchParams(given)}`;
}

export async function get(url) {
  let response;
  try {
    response = await fetch(url);
  } catch {
    throw new Error("the dashboard does not answer; start it again, and this page will go on");
  }
  if (response.ok) return response.json();
  throw new Error(response.status === 400 ? (await response.json()).error : "the dashboard failed; its terminal says why");
}

/** Runs `work` once at a time. Calls that come meanwhile become one more run. */
export function inTurn(work) {
  let running = null;
  let again = false;
  return () => {
    again = true;
    return (running ??= (async () => {
      try {
        while (again) {
          again = false;
          await Promise.resolve().then(work);
        }
      } finally {
        running = null;
      }
    })());
  };
}

export function isInSight(node) {
  const box = node.getBoundingClientRect();
  return box.bottom > 0 && box.top < innerHeight && box.width > 0;
}

/** Points a link or an image at text that the page holds. */
export function attach(node, attribute, text, type) {
  URL.revokeObjectURL(node[attribute]);
  node[attribute] = URL.createObjectURL(new Blob([text], { type }));
}
