// Pieces that several views use.

import { ask, pause, Refusal } from "./api.js";
import { fill, h } from "./dom.js";
import { t } from "./text.js";

/** Longer lists are narrowed by searching. */
export const MOST_SHOWN = 200;

/**
 * @param {"info" | "good" | "warn" | "bad"} tone
 * @param {Child[]} children
 */
export const note = (tone, ...children) =>
  h("div", { class: `note ${tone}`, role: tone === "bad" ? "alert" : undefined }, children);

/**
 * @param {Failure} failure
 * @param {Child} [cure]
 */
export const problem = ({ message, sample }, cure) =>
  note("bad", message, sample && h("div", {}, `${t.found}: `, h("code", {}, sample)), cure);

/**
 * @param {unknown} error
 * @param {Child} [cure]
 */
export function thrown(error, cure) {
  if (error instanceof Refusal) return problem(error, cure);
  reportError(error);
  return problem({ message: `${error}` });
}

/**
 * @param {string} text
 * @param {string} tone
 */
export const badge = (text, tone = "") => h("span", `badge ${tone}`, text);

/** @param {string} text */
export const empty = (text) => h("p", "empty", text);

/**
 * @param {string} title
 * @param {Child} hint
 * @param {Child} [actions]
 */
export const heading = (title, hint, actions) =>
  h("div", "heading", h("div", {}, h("h1", {}, title), h("p", "hint", hint)), h("div", "actions", actions));

/**
 * @param {string} text
 * @param {HTMLElement} control
 */
export const labelled = (text, control) => h("label", "field", h("span", {}, text), control);

/**
 * A button that ignores clicks while its last one is being dealt with.
 * @param {Child} content
 * @param {() => unknown} act
 * @param {import("./dom.js").Attributes} attributes
 */
export function button(content, act, attributes = {}) {
  const element = h("button", { type: "button", ...attributes }, content);
  element.addEventListener("click", async () => {
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    try {
      await act();
    } finally {
      element.ariaBusy = null;
    }
  });
  return element;
}

/** A place for what has to be fetched. Of several loads, the latest wins. */
export function slot(className = "") {
  const element = h("div", className);
  let latest = 0;
  /** @param {() => Promise<Child>} load */
  async function show(load) {
    const turn = ++latest;
    fill(element, h("p", "loading", t.loading));
    const content = await load().catch(thrown);
    if (turn === latest) fill(element, content);
  }
  return { element, show };
}

/**
 * @param {string[]} titles
 * @param {number} firstNumber Columns from this one on are aligned to the right.
 * @param {Child[][]} rows
 */
export function grid(titles, firstNumber, rows) {
  /** @param {number} at */
  const align = (at) => (at >= firstNumber ? "number" : "");
  const head = h(
    "tr",
    {},
    titles.map((title, at) => h("th", align(at), title)),
  );
  const body = rows.map((cells) =>
    h(
      "tr",
      {},
      cells.map((cell, at) => h("td", align(at), cell)),
    ),
  );
  return h(
    "div",
    { class: "scroll", tabindex: 0 },
    h("table", {}, h("thead", {}, head), h("tbody", {}, body)),
  );
}

/** @typedef {{ name: string, detail?: string, mark?: Child, isChosen?: boolean, choose: () => unknown }} Choice */

/**
 * A list to search and pick from. Enter takes the first match, and the arrows move through it.
 * @param {string} label
 * @param {Choice[]} choices
 */
export function picker(label, choices) {
  const search = h("input", { type: "search", placeholder: label, "aria-label": label, oninput: draw });
  const list = h("ul", "choices");
  let chosen = choices.find((choice) => choice.isChosen);

  /** @param {Choice} choice */
  function entry(choice) {
    const content = [h("span", "name", choice.name), choice.mark, h("span", "detail", choice.detail)];
    const element = h("button", { type: "button", "aria-current": `${choice === chosen}` }, content);
    element.addEventListener("click", () => {
      for (const other of list.querySelectorAll("button")) other.ariaCurrent = `${other === element}`;
      chosen = choice;
      choice.choose();
    });
    return h("li", {}, element);
  }

  function draw() {
    const wanted = search.value.trim().toLowerCase();
    const matches = choices.filter((choice) => choice.name.toLowerCase().includes(wanted));
    const rest = matches.length - MOST_SHOWN;
    const remark = rest > 0 ? t.more(rest) : matches.length === 0 && t.noMatch;
    fill(list, matches.slice(0, MOST_SHOWN).map(entry), remark && h("li", "hint", remark));
  }

  draw();
  const element = h("div", "picker", search, list);
  element.addEventListener("keydown", (event) => {
    const stops = [search, ...list.querySelectorAll("button")];
    const at = stops.findIndex((stop) => stop.matches(":focus"));
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) stops[at + step]?.focus();
    else if (event.key === "Enter" && at === 0) stops[1]?.click();
    else return;
    event.preventDefault();
  });
  return element;
}

/**
 * Asks before doing something. The focus starts on Cancel.
 * @param {string} title
 * @param {Child} content
 * @param {string} verb
 * @returns {Promise<boolean>}
 */
export function confirmed(title, content, verb) {
  const cancel = button(t.cancel, () => dialog.close(), { autofocus: true });
  const proceed = button(verb, () => dialog.close("yes"), { class: "primary" });
  const actions = h("div", "actions", cancel, proceed);
  const dialog = h("dialog", { "aria-label": title }, h("h2", {}, title), content, actions);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    });
  });
}

/**
 * Shows the progress of the console's own run, and gives the run once it has ended.
 * @param {HTMLElement} place
 */
export async function watchJob(place) {
  for (;;) {
    const job = await ask("job", null);
    if (!job || job.report || job.error || !place.isConnected) return job;
    const doing = t.doing[job.doing] ?? job.doing;
    const bar = h("progress", {
      max: job.tasks || 1,
      value: job.tasks_done || undefined,
      "aria-label": doing,
    });
    fill(
      place,
      h("div", "card working", h("strong", {}, doing), bar, h("span", "hint", t.rowsRead(job.rows_read))),
    );
    await pause(300);
  }
}
