// Picks a table to set up, and lists those that are.

import { ask, keyOf } from "./api.js";
import { fill, h } from "./dom.js";
import { editor, reviewAndSave } from "./editor.js";
import { size } from "./format.js";
import { t } from "./text.js";
import { badge, button, empty, heading, picker, slot, thrown } from "./widgets.js";

/**
 * Where the visitor was, kept while another view is open.
 * @type {{ cluster?: string, database?: string, table?: TableId }}
 */
const at = {};

/** The sizes of the databases that have been opened, by cluster and name. */
const sizes = new Map();

/**
 * A list that folds away once something is picked.
 * @param {string} title
 * @param {string} label
 * @param {import("./widgets.js").Choice[]} choices
 */
function dropdown(title, label, choices) {
  const chosen = choices.find((choice) => choice.isChosen);
  const summary = h("summary", {}, h("span", "hint", title), " ", h("strong", {}, chosen?.name));
  const element = h(
    "details",
    { class: "dropdown", name: "source", "aria-label": title },
    summary,
    picker(label, choices),
  );
  // Picking draws the list anew, which would otherwise lose the keyboard's place.
  if (document.activeElement?.closest(".dropdown")?.ariaLabel === title)
    queueMicrotask(() => summary.focus());
  element.addEventListener("toggle", () => element.open && element.querySelector("input")?.focus());
  return element;
}

/**
 * @param {string[]} names
 * @param {(string | undefined)[]} wishes
 */
const firstOf = (names, ...wishes) => wishes.find((wish) => wish && names.includes(wish)) ?? names[0] ?? "";

export async function partitionsView() {
  let settings = await ask("settings", null);
  const [clusters, databases, tables, work] = [h("div"), slot(), slot(), slot("work")];

  /** @param {string} [wish] */
  function showCluster(wish) {
    const cluster = firstOf(settings.clusters, wish, settings.tables[0]?.id.cluster);
    at.cluster = cluster;
    const choices = settings.clusters.map((name) => ({
      name,
      isChosen: name === cluster,
      choose: () => showCluster(name),
    }));
    fill(clusters, dropdown(t.cluster, t.searchClusters, choices));
    tables.show(async () => null);
    databases.show(async () => {
      const names = await ask("databases", { cluster });
      const place = h("div");
      if (at.cluster === cluster && names.length > 0) showDatabase(place, cluster, names, at.database);
      return place;
    });
  }

  /**
   * @param {HTMLElement} place
   * @param {string} cluster
   * @param {string[]} names
   * @param {string} [wish]
   */
  function showDatabase(place, cluster, names, wish) {
    const database = firstOf(names, wish, settings.tables[0]?.id.database);
    at.database = database;
    const choices = names.map((name) => ({
      name,
      detail: sizes.get(`${cluster}/${name}`),
      isChosen: name === database,
      choose: () => showDatabase(place, cluster, names, name),
    }));
    fill(place, dropdown(t.database, t.searchDatabases, choices));
    tables.show(() => tableList(cluster, database));
  }

  /**
   * @param {string} cluster
   * @param {string} database
   */
  async function tableList(cluster, database) {
    const catalog = (await ask("catalog", { cluster, database })).sort((a, b) => b.bytes - a.bytes);
    const configured = new Set(settings.tables.map((table) => keyOf(table.id)));
    const choices = catalog.map(({ id, bytes }) => ({
      name: id.schema === "public" ? id.name : `${id.schema}.${id.name}`,
      detail: size(bytes),
      mark: configured.has(keyOf(id)) && h("span", { class: "dot", title: t.configured }),
      isChosen: at.table && keyOf(at.table) === keyOf(id),
      choose: () => open(id),
    }));
    const total = size(catalog.reduce((sum, table) => sum + table.bytes, 0));
    sizes.set(`${cluster}/${database}`, total);
    const again = button(t.readAgain, () => ask("forget", null).then(() => reload(false), showFailure), {
      class: "link",
    });
    return [
      picker(t.searchTables, choices),
      h("p", "total hint", `${t.tableCount(catalog.length)} · ${total}`, again),
    ];
  }

  /** @param {unknown} error */
  const showFailure = (error) => work.show(() => Promise.reject(error));

  /** @param {boolean} isSaved */
  async function reload(isSaved) {
    try {
      settings = await ask("settings", null);
      showCluster(at.cluster);
      open(at.table, isSaved);
    } catch (error) {
      showFailure(error);
    }
  }

  /** @param {TableId | undefined} id */
  function open(id, isSaved = false) {
    at.table = id;
    work.show(async () => {
      if (!id) return configurations();
      const back = button(`← ${t.configurations}`, () => goTo(undefined), { class: "link back" });
      return [back, await editor(id, reload, isSaved).catch(thrown)];
    });
  }

  /** @param {TableId | undefined} id */
  function goTo(id) {
    Object.assign(at, { table: id }, id && { cluster: id.cluster, database: id.database });
    return reload(false);
  }

  function configurations() {
    const trouble = h("div");
    const entries = settings.tables.map(({ id, name, draft, revision }) => {
      async function remove() {
        try {
          if (await reviewAndSave({ table: id, draft: null, revision }, name)) await reload(false);
        } catch (error) {
          fill(
            trouble,
            thrown(
              error,
              button(t.loadTheirs, () => reload(false)),
            ),
          );
        }
      }
      const path = draft.partition_by.map((level) => `${level.name}=…/`).join("");
      const traits = [
        path ? h("code", {}, path) : h("span", "hint", t.unpartitioned),
        draft.replace_direct_copy && badge(t.replaceDirect),
        draft.keep_history && badge(t.keepHistory, "accent"),
        draft.update_changed_rows && badge(t.updateChanged, "accent"),
      ];
      return h(
        "li",
        {},
        h("div", {}, h("strong", {}, name), " ", h("span", "hint", id.cluster), h("div", "chips", traits)),
        h(
          "div",
          "actions",
          button(t.edit, () => goTo(id), { "aria-label": `${t.edit} ${name}` }),
          button(t.delete, remove, { class: "danger", "aria-label": `${t.delete} ${name}` }),
        ),
      );
    });
    const list = entries.length > 0 ? h("ul", "card configurations", entries) : empty(t.noConfigurations);
    return [heading(t.partitions, t.configurationsHint), trouble, list];
  }

  showCluster(at.cluster);
  open(at.table);
  return h("div", "split", h("aside", {}, clusters, databases.element, tables.element), work.element);
}
