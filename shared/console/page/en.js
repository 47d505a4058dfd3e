// English.

import { about, count, plural, size } from "./format.js";

export const en = {
  partitions: "Partitions",
  tables: "Tables",
  runs: "Runs",
  overrides: "Overrides",
  loading: "Loading…",
  cancel: "Cancel",
  unreachable: "The console has stopped. Start it again, and open the address that it prints.",
  conflict: "Someone else changed these settings after you opened them. Nothing was saved.",
  loadTheirs: "Load their version",
  found: "Found",
  noMatch: "Nothing matches.",
  more: (/** @type {number} */ n) => `${count(n)} more. Search to narrow the list.`,
  rows: (/** @type {number} */ n) => plural(n, "row", "rows"),
  aboutRows: (/** @type {number} */ n) => `~${about(n)} rows`,
  tableCount: (/** @type {number} */ n) => plural(n, "table", "tables"),

  cluster: "Cluster",
  database: "Database",
  table: "Table",
  searchClusters: "Search clusters",
  searchDatabases: "Search databases",
  searchTables: "Search tables",
  readAgain: "Read again",
  configured: "Configured",
  configurations: "Configurations",
  configurationsHint:
    "Tables with no settings are copied as they are. Pick one to partition it or keep its history.",
  noConfigurations: "No table has settings of its own yet.",
  unpartitioned: "Not partitioned",
  edit: "Edit",
  delete: "Delete",
  deleteTitle: (/** @type {string} */ name) => `Delete the settings of ${name}?`,
  deleteHint: "Its whole [[table]] goes, with any setting that this page does not show.",

  partitionColumns: "Partition columns",
  partitionHint: "One level of directories each, from coarse to fine.",
  expression: (/** @type {number} */ n) => `Expression ${n}`,
  levelName: (/** @type {number} */ n) => `Name ${n}`,
  expressionExample: "column or expression",
  nameExample: "name",
  addLevel: "Add a column",
  byMonth: (/** @type {string} */ name) => `Year and month of ${name}`,
  levelNames: ["year", "month"],
  moveUp: "Move up",
  moveDown: "Move down",
  remove: "Remove",
  unfinished: "Give it an expression and a name.",
  sortFields: "Sort fields",
  sortHint: "Lets Athena skip rows inside a large directory.",
  addSort: "Add a sort field",
  reverse: "Reverse",
  replaceDirect: "Replace direct copy",
  replaceDirectHint: "The view reads the partitioned table, and the whole copy is dropped.",
  keepHistory: "Keep long-term history",
  keepHistoryHint: "Rows that leave the database stay in longterm/.",
  updateChanged: "Update changed rows",
  updateChangedHint: "A row that comes back corrected replaces its archived version.",
  keyColumns: "Key columns",
  changeCondition: "Change condition",
  everyRow: "Empty: every row",
  selects: (/** @type {string} */ rows, /** @type {string} */ share) =>
    `Selects about ${rows} rows, ${share} of the table.`,
  unsaved: "Not saved yet",
  saved: "Saved",
  discard: "Discard",
  review: "Review and save",
  save: "Save",
  saveTitle: (/** @type {string} */ name) => `Save the settings of ${name}?`,
  nextRun: "The next run will:",
  noEffect: "The next run rewrites nothing because of this.",
  goRun: "Go to Runs",

  preview: "Preview",
  sampled: (/** @type {number} */ n) => `from a sample of ${plural(n, "row", "rows")}`,
  noSample: "No row was sampled: the table is empty, or did not answer in time.",
  mendFirst: "Mend what is marked, and the preview follows.",
  directories: (/** @type {number} */ n) => `${n === 1 ? "directory" : "directories"}`,
  inMemory: (/** @type {number} */ n) => `fit in ${size(n)} of memory`,
  batches: (/** @type {number} */ n) => `${n === 1 ? "batch" : "batches at most"}`,
  rowsPerDirectory: "Rows per directory",
  examplePaths: "Example paths",
  prunedQuery: "A query that prunes",
  reads: (/** @type {string} */ share) => `Athena reads about ${share} of the table.`,
  readsAll: "Without partitions, a filter on a date reads the whole table.",

  tablesHint: "What the lake holds, and how fresh it is.",
  emptyLake: "The lake is empty until the first run.",
  lastCopy: "Last copy",
  rowsHeading: "Rows",
  sizeHeading: "Size",
  area: "Area",
  files: "Files",
  live: "Live",
  archived: "Archived",
  areas: {
    catalog: "Catalog",
    direct: "Direct copy",
    longterm: "History",
    archived: "of which archived",
    overrides: "Overrides",
  },

  runsHint: "Each run copies one moment of the database into the lake.",
  onlyTables: "Only these tables",
  allTables: "All, or such as vendas.pag*",
  allClusters: "All clusters",
  runHere: "Run here",
  runOnAws: "Start the state machine",
  executionStarted: (/** @type {string} */ name) => `Started ${name}. Its report appears below when it ends.`,
  activeOn: (/** @type {string} */ cluster, /** @type {string} */ time) =>
    `A run is going on in ${cluster}, since ${time}.`,
  noRuns: "There has been no run yet.",
  succeeded: "Succeeded",
  failed: "Failed",
  written: (/** @type {number} */ n) => `${count(n)} written`,
  rowsRead: (/** @type {number} */ n) => `${plural(n, "row", "rows")} read`,
  statusHeading: "Status",
  partitionsWritten: "Partitions written",
  bytesWritten: "Written",
  replaced: "Replaced",
  status: {
    written: "Written",
    unchanged: "Unchanged",
    removed: "Removed",
    stale: "Stale",
    failed: "Failed",
  },
  doing: /** @type {Record<string, string>} */ ({ "": "planning" }),

  overridesHint: "Each row version that a run replaced in history was saved, and can be put back.",
  noOverrides: "Nothing has been replaced.",
  export: "Export",
  key: "Key",
  column: "Column",
  old: "Old",
  new: "New",
  cutShort: (/** @type {number} */ n) =>
    `These are the first ${n} changes. “datapump overrides” prints them all.`,
  onlyWhere: "Only old versions where",
  startRestore: "Restore…",
  restore: "Restore",
  restoreTitle: (/** @type {string} */ name) => `Put back what ${name} replaced?`,
  willRestore: (/** @type {number} */ n) =>
    `${plural(n, "old version goes", "old versions go")} back into history.`,
  willSkip: (/** @type {number} */ n) =>
    `${plural(n, "row has", "rows have")} changed again since, and will be skipped.`,
  stillLive: (/** @type {number} */ n) =>
    `The database still had the newer version of ${plural(n, "row", "rows")}. Correct it there too, or the next run brings it back.`,
  canUndo: "What makes way is saved too, so this can be undone.",
  restored: (/** @type {number} */ n) => `Restored ${plural(n, "row", "rows")}.`,

  /** @type {Wording<AdviceDetails>} */
  advice: {
    fine_before_coarse: ({ fine, coarse }) =>
      `${fine} comes before the coarser ${coarse}, which scatters each ${coarse} over many directories. Put ${coarse} first.`,
    constant_partition: ({ name }) => `${name} reads no column, so it has one value. Remove it.`,
    too_many_directories: ({ directories }) =>
      `About ${about(directories)} directories are more than a run accepts. Use a coarser expression.`,
    small_directories: ({ directories, bytes }) =>
      `About ${about(directories)} directories of ${size(bytes)} each. Athena is slow on so many small files: partition more coarsely, such as by month.`,
    sort_will_not_pay: ({ bytes }) =>
      `This sort will hardly pay: Athena reads a directory of ${size(bytes)} whole.`,
    sort_spills: ({ bytes }) =>
      `This sort does not fit in memory: each directory of ${size(bytes)} is staged and read back twice.`,
    sort_costs_one_pass: () => "This sort costs one more pass over the rows.",
    worth_partitioning: ({ year, month }) => `This table is worth partitioning, by ${year} and ${month}.`,
    numeric_as_text: ({ column, decimal }) =>
      `${column} is a numeric of no known scale, held as text. The sample fits ${decimal}: set it under “types” in the file.`,
    array_as_text: ({ column, array }) =>
      `${column} is an array of no known type, held as text. The sample fits ${array}: set it under “types” in the file.`,
    likely_key: ({ column }) => `An export tells no key. For history, ${column} is unique in the sample.`,
    history_without_key: () =>
      "Without a key, history cannot tell an update from a purge. Pick key columns, or set “append_only” in the file.",
  },

  /** @type {Wording<EffectDetails>} */
  effects: {
    expose_columns: ({ columns }) => `Copy columns that are excluded now: ${columns.join(", ")}.`,
    leave_catalog: () => "Take this view out of catalog/.",
    first_copy: () => "Copy the table into catalog/ for the first time.",
    rewrite_catalog: ({ rows }) =>
      `Read the whole table and write catalog/ anew (${plural(rows, "row", "rows")}).`,
    add_direct_copy: () => "Keep a whole copy in direct/, which the view reads.",
    drop_direct_copy: ({ bytes }) =>
      `Drop the direct copy (${size(bytes)}), once the view no longer reads it.`,
    start_history: () => "Start keeping history in longterm/.",
    stop_history: ({ rows }) =>
      `Stop keeping history. What it has stays (${plural(rows, "row", "rows")}); newer rows are lost if they are purged.`,
    lay_history_out_anew: ({ rows }) => `Lay the whole history out anew (${plural(rows, "row", "rows")}).`,
    check_new_key: () =>
      "Check that the new key is unique in the whole history, and fail the table if it is not.",
    unknown: () => "Perhaps do more, which cannot be told now: the table cannot be read.",
  },
};
