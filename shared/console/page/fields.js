// The editor's controls. Each changes the draft in place, and then calls `changed`.

import { fill, h } from "./dom.js";
import { t } from "./text.js";
import { button, labelled } from "./widgets.js";

/**
 * @param {string} value
 * @param {import("./dom.js").Attributes} attributes
 * @param {(value: string) => void} typed
 */
export function codeInput(value, attributes, typed = () => {}) {
  const input = h("input", {
    class: "code",
    value,
    spellcheck: "false",
    autocapitalize: "off",
    ...attributes,
  });
  input.addEventListener("input", () => typed(input.value));
  return input;
}

/**
 * @param {string} sign
 * @param {string} label
 * @param {() => void} act
 */
const tool = (sign, label, act, disabled = false) =>
  button(sign, act, { class: "tool", "aria-label": label, title: label, disabled });

/**
 * @param {SourceTable} table
 * @param {Draft} draft
 * @param {() => void} changed
 */
export function levelsField(table, draft, changed) {
  const [list, shortcuts] = [h("ol", "levels"), h("div", "shortcuts")];
  const levels = draft.partition_by;

  /**
   * @param {number} at The level that gets the focus.
   * @param {string} control
   */
  function redraw(at, control = "input") {
    draw();
    const row = list.children[at];
    const next =
      row?.querySelector(`${control}:enabled`) ?? row?.querySelector("input") ?? shortcuts.firstChild;
    if (next instanceof HTMLElement) next.focus();
    changed();
  }

  /**
   * @param {Level} level
   * @param {number} at
   */
  function row(level, at) {
    /** @param {keyof Level} part */
    const set = (part) => (/** @type {string} */ value) => {
      level[part] = value;
      changed();
    };
    /** @param {number} step */
    const move = (step) => () => {
      levels.splice(at + step, 0, ...levels.splice(at, 1));
      redraw(at + step, step < 0 ? "button:nth-of-type(1)" : "button:nth-of-type(2)");
    };
    const remove = () => {
      levels.splice(at, 1);
      redraw(at);
    };
    const described = { "aria-describedby": `level-${at}` };
    const expression = { ...described, "aria-label": t.expression(at + 1), placeholder: t.expressionExample };
    return h(
      "li",
      {},
      codeInput(level.expr, expression, set("expr")),
      h("span", { class: "arrow", "aria-hidden": "true" }, "→"),
      codeInput(
        level.name,
        { ...described, "aria-label": t.levelName(at + 1), placeholder: t.nameExample },
        set("name"),
      ),
      h(
        "span",
        "tools",
        tool("↑", `${t.moveUp} ${level.name}`, move(-1), at === 0),
        tool("↓", `${t.moveDown} ${level.name}`, move(1), at === levels.length - 1),
        tool("×", `${t.remove} ${level.name}`, remove),
      ),
      h("div", { class: "said", id: `level-${at}` }),
    );
  }

  /** @param {Level[]} more */
  const add = (more) => () => {
    levels.push(...structuredClone(more));
    redraw(levels.length - more.length);
  };

  function draw() {
    /** @param {Level} level */
    const spelling = (level) => level.expr.replaceAll('"', "");
    /** @param {Level} level */
    const isTaken = (level) =>
      levels.some((other) => other.name === level.name || spelling(other) === spelling(level));
    const byMonth = table.columns.map(
      ({ name, by_month }) =>
        by_month && !by_month.some(isTaken) && button(t.byMonth(name), add(by_month), { class: "soft" }),
    );
    fill(list, levels.map(row));
    fill(shortcuts, button(t.addLevel, add([{ name: "", expr: "" }]), { class: "add" }), byMonth);
  }

  draw();
  return [list, shortcuts];
}

/**
 * Turns a sort field around, and keeps any NULLS clause.
 * @param {string} field
 */
function reversed(field) {
  const [, column, direction, nulls] = field.match(/^(.*?)(\s+(?:asc|desc))?(\s+nulls\s+\w+)?\s*$/is) ?? [];
  return `${column}${/desc/i.test(direction ?? "") ? "" : " DESC"}${nulls ?? ""}`;
}

/**
 * @param {SourceTable} table
 * @param {Draft} draft
 * @param {() => void} changed
 */
export function sortField(table, draft, changed) {
  const chips = h("div", "chips");
  const options = table.columns.map((column) => h("option", { value: column.sql }, column.name));
  const add = h("select", { "aria-label": t.addSort }, h("option", { value: "" }, `${t.addSort}…`), options);
  add.addEventListener("change", () => splice(draft.sort_by.length, add.value));

  /**
   * @param {number} at
   * @param {string[]} fields
   */
  function splice(at, ...fields) {
    draft.sort_by.splice(at, 1, ...fields);
    add.value = "";
    draw();
    (chips.children[at]?.querySelector("button") ?? add).focus();
    changed();
  }

  function draw() {
    const each = draft.sort_by.map((field, at) => {
      const reverse = tool("⇅", `${t.reverse} ${field}`, () => splice(at, reversed(field)));
      return h(
        "span",
        "chip",
        h("code", {}, field),
        reverse,
        tool("×", `${t.remove} ${field}`, () => splice(at)),
      );
    });
    fill(chips, each, add);
  }

  draw();
  return chips;
}

/**
 * @param {SourceTable} table
 * @param {Draft} draft
 * @param {() => void} changed
 */
function keyField(table, draft, changed) {
  const chosen = new Set(draft.key.length > 0 ? draft.key : table.primary_key);
  const boxes = table.columns.map(({ name }) => {
    const box = h("input", { type: "checkbox", checked: chosen.has(name) });
    box.addEventListener("change", () => {
      chosen[box.checked ? "add" : "delete"](name);
      // The primary key is the default, and then goes on following the table's.
      const isPrimary =
        chosen.size === table.primary_key.length && table.primary_key.every((part) => chosen.has(part));
      draft.key = isPrimary ? [] : [...chosen];
      changed();
    });
    return h("label", "chip", box, h("code", {}, name));
  });
  return h("fieldset", {}, h("legend", {}, t.keyColumns), h("div", "chips", boxes));
}

/**
 * @param {SourceTable} table
 * @param {Draft} draft
 * @param {() => void} changed
 */
export function switchesField(table, draft, changed) {
  const described = { placeholder: t.everyRow, "aria-describedby": "changed_when" };
  const input = codeInput(draft.changed_when ?? "", described, (value) => {
    draft.changed_when = value.trim() ? value : null;
    changed();
  });
  const condition = h(
    "div",
    {},
    labelled(t.changeCondition, input),
    h("div", { class: "said", id: "changed_when" }),
  );
  const key = keyField(table, draft, changed);
  const more = h("div", "more", key, condition);

  /** @type {["replace_direct_copy" | "keep_history" | "update_changed_rows", string, string][]} */
  const settings = [
    ["replace_direct_copy", t.replaceDirect, t.replaceDirectHint],
    ["keep_history", t.keepHistory, t.keepHistoryHint],
    ["update_changed_rows", t.updateChanged, t.updateChangedHint],
  ];
  const switches = settings.map(([setting, title, hint]) => {
    const box = h("input", {
      type: "checkbox",
      role: "switch",
      "aria-label": title,
      "aria-description": hint,
    });
    box.addEventListener("change", () => {
      draft[setting] = box.checked;
      // Changed rows are updated in history, so the one needs the other.
      if (setting === "update_changed_rows") draft.keep_history ||= box.checked;
      draft.update_changed_rows &&= draft.keep_history;
      draft.changed_when = draft.update_changed_rows && input.value.trim() ? input.value : null;
      draw();
      changed();
    });
    return {
      setting,
      box,
      label: h("label", "switch", box, h("span", {}, h("strong", {}, title), h("span", "hint", hint))),
    };
  });

  function draw() {
    for (const { setting, box } of switches) box.checked = draft[setting];
    const needsKey = draft.keep_history && (table.primary_key.length === 0 || draft.key.length > 0);
    condition.hidden = !draft.update_changed_rows && !draft.changed_when;
    more.hidden = condition.hidden && !needsKey;
  }

  draw();
  return [switches.map(({ label }) => label), more];
}
