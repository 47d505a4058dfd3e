// Starts runs, watches them, and shows their reports.

import { ask, pause } from "./api.js";
import { fill, h } from "./dom.js";
import { codeInput } from "./fields.js";
import { count, duration, moment, size } from "./format.js";
import { t } from "./text.js";
import {
  badge,
  button,
  empty,
  grid,
  heading,
  labelled,
  MOST_SHOWN,
  note,
  problem,
  slot,
  thrown,
  watchJob,
} from "./widgets.js";

const POLL_MS = 5000;

/** In the order that a report lists them. */
const TONES = { failed: "bad", stale: "warn", removed: "warn", written: "good", unchanged: "" };

/** @param {RunReport} report */
export const failuresIn = (report) => [
  report.errors?.map((message) => problem({ message })),
  report.tables
    .filter((table) => table.error)
    .slice(0, MOST_SHOWN)
    .map(({ error = "", sample }) => problem({ message: error, sample })),
];

/** @param {RunReport} report */
function reportOf(report) {
  /** @param {TableReport} table */
  const rank = (table) => Object.keys(TONES).indexOf(table.status);
  const shown = report.tables.toSorted((a, b) => rank(a) - rank(b)).slice(0, MOST_SHOWN);
  const rows = shown.map((table) => [
    [table.table, " ", h("span", "hint", table.cluster), table.notes?.map((text) => h("p", "hint", text))],
    badge(t.status[table.status], TONES[table.status]),
    ...[table.rows, table.partitions_written, table.rows_replaced, table.rows_archived].map((number) =>
      count(number),
    ),
    size(table.bytes_written),
  ]);
  const titles = [
    t.table,
    t.statusHeading,
    t.rowsHeading,
    t.partitionsWritten,
    t.replaced,
    t.archived,
    t.bytesWritten,
  ];
  const rest = report.tables.length - shown.length;
  return [failuresIn(report), grid(titles, 2, rows), rest > 0 && h("p", "hint", `+ ${t.tableCount(rest)}`)];
}

/**
 * @param {RunSummary} run
 * @param {boolean} open
 */
function entry(run, open) {
  const body = slot("report");
  const summary = h(
    "summary",
    {},
    run.succeeded ? badge(t.succeeded, "good") : badge(t.failed, "bad"),
    h("strong", {}, moment(run.started_at)),
    h("code", {}, run.export),
    h(
      "span",
      "hint",
      [t.tableCount(run.tables), t.written(run.written), duration(run.started_at, run.finished_at)].join(
        " · ",
      ),
    ),
  );
  const load = () =>
    body.show(() => ask("report", { run: run.run }).then((report) => report && reportOf(report)));
  const element = h("details", { class: "card run", open }, summary, body.element);
  element.addEventListener("toggle", load, { once: true });
  return element;
}

export async function runsView() {
  const settings = await ask("settings", null);
  const [said, progress, elsewhere, list] = [
    h("div", { role: "status" }),
    h("div"),
    h("div"),
    h("div", "runs"),
  ];
  const clusters = settings.clusters.map((name) => h("option", { value: name }, name));
  const cluster = h("select", {}, h("option", { value: "" }, t.allClusters), clusters);
  const tables = codeInput("", { placeholder: t.allTables });
  let [listed, isWatching] = [/** @type {string | null} */ (null), false];

  /** The list is left alone unless it changed, so what is open stays open. */
  async function refresh() {
    const { reports, active } = await ask("runs", null);
    fill(
      elsewhere,
      !isWatching && active.map((lease) => note("info", t.activeOn(lease.cluster, moment(lease.since)))),
    );
    const runs = reports.map((report) => report.run).join();
    if (runs !== listed) fill(list, runs ? reports.map((run, at) => entry(run, at === 0)) : empty(t.noRuns));
    listed = runs;
  }

  async function watch() {
    isWatching = true;
    const job = await watchJob(progress).finally(() => {
      isWatching = false;
    });
    fill(progress, job?.error && problem(job.error));
    await refresh();
  }

  /** @param {boolean} on_state_machine */
  const start = (on_state_machine) => async () => {
    fill(said);
    try {
      const scope = {
        cluster: cluster.value || null,
        tables: tables.value
          .split(",")
          .map((name) => name.trim())
          .filter(Boolean),
      };
      const execution = await ask("run", { scope, on_state_machine });
      if (execution) fill(said, note("good", t.executionStarted(execution)));
      else await watch();
    } catch (error) {
      fill(said, thrown(error));
    }
  };

  async function follow() {
    await pause(0);
    await watch();
    for (await pause(POLL_MS); list.isConnected; await pause(POLL_MS)) {
      if (!document.hidden) await refresh().catch((error) => fill(elsewhere, thrown(error)));
    }
  }

  await refresh();
  follow().catch((error) => fill(said, thrown(error)));
  const controls = [
    clusters.length > 1 && labelled(t.cluster, cluster),
    labelled(t.onlyTables, tables),
    settings.state_machine && button(t.runOnAws, start(true), { title: settings.state_machine }),
    button(t.runHere, start(false), { class: "primary" }),
  ];
  return h(
    "div",
    "work narrow",
    heading(t.runs, t.runsHint),
    h("div", "card toolbar", controls),
    said,
    progress,
    elsewhere,
    list,
  );
}
