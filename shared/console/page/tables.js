// What the lake holds of each table.

import { ask } from "./api.js";
import { chart } from "./chart.js";
import { h } from "./dom.js";
import { age, count, moment, size } from "./format.js";
import { figure } from "./preview.js";
import { t } from "./text.js";
import { empty, grid, heading, picker, problem, slot } from "./widgets.js";

/** @type {AreaName[]} */
const AREAS = ["catalog", "direct", "longterm", "archived", "overrides"];

/**
 * A list of the lake's tables beside the one that is picked, at first the largest.
 * @param {LakeTable[]} tables
 * @param {(table: LakeTable) => string} detail
 * @param {(table: LakeTable) => Promise<Child>} render
 */
export function browse(tables, detail, render) {
  const work = slot("work");
  const hasClusters = new Set(tables.map((table) => table.id.cluster)).size > 1;
  const choices = tables
    .toSorted((a, b) => Number(!a.error) - Number(!b.error) || bytesOf(b) - bytesOf(a))
    .map((table, at) => ({
      name: hasClusters ? `${table.id.cluster}/${table.name}` : table.name,
      detail: detail(table),
      mark: table.error && h("span", { class: "dot bad", title: t.failed }),
      isChosen: at === 0,
      choose: () => work.show(() => render(table)),
    }));
  choices[0]?.choose();
  return h("div", "split", h("aside", { class: "lake" }, picker(t.searchTables, choices)), work.element);
}

/** @param {LakeTable} table */
const bytesOf = ({ totals }) =>
  AREAS.reduce((sum, area) => sum + (area === "archived" ? 0 : (totals[area]?.bytes ?? 0)), 0);

/** @param {LakeTable} table */
async function details(table) {
  const { id, time, totals } = table;
  const contents = AREAS.some((area) => totals[area]) ? await ask("contents", { table: id }) : null;
  const areas = AREAS.flatMap((area) => {
    const total = totals[area];
    const name = h("span", area === "archived" ? "hint part" : "", t.areas[area]);
    return total
      ? [[name, count(total.rows), count(total.partitions), count(total.files), size(total.bytes)]]
      : [];
  });
  const figures = [
    time && figure(age(time), `${t.lastCopy}: ${moment(time)}`),
    figure(count(totals.catalog?.rows ?? 0), t.live),
    totals.longterm && figure(count(totals.archived?.rows ?? 0), t.archived),
    figure(size(bytesOf(table)), t.sizeHeading),
  ];
  return [
    heading(table.name, id.cluster),
    table.error && problem(table.error),
    contents && [
      h(
        "section",
        "card preview",
        h("div", "figures", figures),
        contents.bars[0]?.first && chart(contents.bars, t.rows),
      ),
      h("section", "card", grid([t.area, t.rowsHeading, t.partitions, t.files, t.sizeHeading], 1, areas)),
    ],
  ];
}

export async function tablesView() {
  const tables = await ask("lake", null);
  if (tables.length === 0)
    return h("div", "work narrow", heading(t.tables, t.tablesHint), empty(t.emptyLake));
  return browse(
    tables,
    (table) => [size(bytesOf(table)), table.time && age(table.time)].filter(Boolean).join(" · "),
    details,
  );
}
