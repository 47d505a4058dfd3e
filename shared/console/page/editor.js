// One table's settings beside their preview.

import { ask, keyOf, pause, Refusal } from "./api.js";
import { fill, h } from "./dom.js";
import { levelsField, sortField, switchesField } from "./fields.js";
import { about, percent, size } from "./format.js";
import { previewOf } from "./preview.js";
import { say, t } from "./text.js";
import { badge, button, confirmed, heading, note, problem, thrown } from "./widgets.js";

const TYPING_MS = 120;

/** The id of the element that shows each kind of advice. The rest is about the partitions. */
const ADVICE_PLACES = new Map([
  ["sort_will_not_pay", "sort_by"],
  ["sort_spills", "sort_by"],
  ["sort_costs_one_pass", "sort_by"],
  ["history_without_key", "table"],
  ["numeric_as_text", "table"],
  ["array_as_text", "table"],
  ["likely_key", "table"],
]);
const MILD_ADVICE = [
  "sort_costs_one_pass",
  "worth_partitioning",
  "numeric_as_text",
  "array_as_text",
  "likely_key",
];
const GRAVE_EFFECTS = ["expose_columns", "stop_history", "unknown"];

/**
 * Drafts outlive a visit to another table or view, with the revision that they started from.
 * @type {Map<string, { draft: Draft, revision: string }>}
 */
const unsaved = new Map();
addEventListener("beforeunload", (event) => unsaved.size > 0 && event.preventDefault());

/**
 * Says what the next run will do, and saves if that is accepted.
 * @param {Change} change
 * @param {string} name
 */
export async function reviewAndSave(change, name) {
  const effects = await ask("effects", change);
  const items = effects.map((effect) =>
    h("li", GRAVE_EFFECTS.includes(effect.kind) ? "grave" : "", say(t.effects, effect)),
  );
  const content = [
    !change.draft && h("p", {}, t.deleteHint),
    h("p", {}, effects.length > 0 ? t.nextRun : t.noEffect),
    effects.length > 0 && h("ul", "effects", items),
  ];
  const [title, verb] = change.draft ? [t.saveTitle(name), t.save] : [t.deleteTitle(name), t.delete];
  if (!(await confirmed(title, content, verb))) return false;
  await ask("save", change);
  unsaved.delete(keyOf(change.table));
  return true;
}

/**
 * Puts each problem and piece of advice beside the control that it is about.
 * @param {HTMLElement} form
 * @param {Draft} draft
 * @param {Preview} preview
 */
function annotate(form, draft, { estimate, problems }) {
  /**
   * @param {string} id
   * @param {Node} remark
   */
  const put = (id, remark) => form.querySelector(`#${id}`)?.append(remark);
  for (const place of form.querySelectorAll(".said")) fill(place);
  for (const { place, error } of problems) {
    const level = draft.partition_by[place.index ?? -1];
    const isUnfinished = level && !(level.expr.trim() && level.name);
    put(
      level ? `level-${place.index}` : place.setting,
      isUnfinished ? h("p", "hint", t.unfinished) : problem(error),
    );
  }
  for (const advice of estimate?.advice ?? []) {
    const tone = MILD_ADVICE.includes(advice.kind) ? "info" : "warn";
    put(ADVICE_PLACES.get(advice.kind) ?? "partition_by", note(tone, say(t.advice, advice)));
  }
  if (typeof estimate?.selected === "number") {
    const share = percent(estimate.selected / Math.max(estimate.rows, 1));
    put("changed_when", h("p", "hint", t.selects(about(estimate.selected), share)));
  }
  for (const input of form.querySelectorAll("[aria-describedby]")) {
    input.ariaInvalid = `${form.querySelector(`#${input.getAttribute("aria-describedby")} .bad`) !== null}`;
  }
}

/**
 * @param {TableId} id
 * @param {(isSaved: boolean) => unknown} reopen
 * @param {boolean} isSaved The last thing done was a save.
 */
export async function editor(id, reopen, isSaved) {
  const table = await ask("table", { table: id, level_names: t.levelNames });
  const { draft, revision } = unsaved.get(keyOf(id)) ?? { ...table, draft: structuredClone(table.draft) };
  const preview = h(
    "section",
    { class: "card preview", "aria-label": t.preview },
    h("p", "loading", t.loading),
  );
  const [state, trouble] = [h("span", { class: "state", role: "status" }), h("div")];
  const discard = button(t.discard, startOver);
  const save = button(t.review, review, { class: "primary" });
  let [isWanted, isAsking] = [false, false];

  function startOver() {
    unsaved.delete(keyOf(id));
    reopen(false);
  }

  async function review() {
    fill(trouble);
    try {
      if (await reviewAndSave({ table: id, draft, revision }, table.name)) reopen(true);
    } catch (error) {
      fill(
        trouble,
        thrown(error, error instanceof Refusal && error.isConflict && button(t.loadTheirs, startOver)),
      );
    }
  }

  function changed() {
    const isChanged = JSON.stringify(draft) !== JSON.stringify(table.draft);
    if (isChanged) unsaved.set(keyOf(id), { draft, revision });
    else unsaved.delete(keyOf(id));
    [discard.hidden, save.disabled] = [!isChanged, !isChanged];
    const done = isSaved && [badge(t.saved, "good"), h("a", { href: "#runs" }, t.goRun)];
    fill(state, isChanged ? badge(t.unsaved, "warn") : done);
    isWanted = true;
    if (!isAsking) refresh();
  }

  /** One question at a time, and only the answer to the latest draft is shown. */
  async function refresh() {
    [isAsking, preview.ariaBusy] = [true, "true"];
    while (isWanted) {
      await pause(TYPING_MS);
      isWanted = false;
      try {
        const answer = await ask("preview", { table: id, draft });
        if (!isWanted) show(answer);
      } catch (error) {
        preview.classList.remove("outdated");
        fill(preview, thrown(error));
      }
    }
    [isAsking, preview.ariaBusy] = [false, null];
  }

  /** @param {Preview} answer */
  function show(answer) {
    annotate(form, draft, answer);
    save.disabled ||= !answer.estimate;
    preview.classList.toggle("outdated", !answer.estimate);
    if (answer.estimate) fill(preview, previewOf(answer.estimate));
    else if (!preview.querySelector(".figures")) fill(preview, h("p", "hint", t.mendFirst));
  }

  /**
   * @param {string} setting
   * @param {Child[]} children
   */
  const section = (setting, ...children) =>
    h("section", {}, children, h("div", { class: "said", id: setting }));
  const form = h(
    "div",
    "card form",
    section(
      "partition_by",
      h("h2", {}, t.partitionColumns),
      h("p", "hint", t.partitionHint),
      levelsField(table, draft, changed),
    ),
    section(
      "sort_by",
      h("h2", {}, t.sortFields),
      h("p", "hint", t.sortHint),
      sortField(table, draft, changed),
    ),
    section("table", switchesField(table, draft, changed)),
  );
  changed();
  const facts = [id.cluster, t.aboutRows(table.rows), size(table.bytes)].join(" · ");
  return [heading(table.name, facts, [state, discard, save]), trouble, h("div", "editor", form, preview)];
}
