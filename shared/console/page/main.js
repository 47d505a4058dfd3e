// The frame of the page. The part of the address after # names the view.

import { ask } from "./api.js";
import { fill, h } from "./dom.js";
import { language } from "./format.js";
import { overridesView } from "./overrides.js";
import { partitionsView } from "./partitions.js";
import { runsView } from "./runs.js";
import { tablesView } from "./tables.js";
import { t } from "./text.js";
import { slot } from "./widgets.js";

const home = { hash: "#partitions", title: t.partitions, render: partitionsView };
const views = [
  home,
  { hash: "#tables", title: t.tables, render: tablesView },
  { hash: "#runs", title: t.runs, render: runsView },
  { hash: "#overrides", title: t.overrides, render: overridesView },
];

const links = views.map((view) => h("a", { href: view.hash }, view.title));
const [content, place] = [slot("view"), h("code", "place")];

function route() {
  const view = views.find(({ hash }) => hash === location.hash) ?? home;
  for (const link of links) link.ariaCurrent = link.hash === view.hash ? "page" : null;
  document.title = `${view.title} · Data Pump`;
  content.show(view.render);
}

document.documentElement.lang = language;
const brand = h("span", "brand", h("img", { src: "icon.svg", alt: "" }), "Data Pump");
fill(document.body, h("header", {}, brand, h("nav", {}, links), place), h("main", {}, content.element));
addEventListener("hashchange", route);
route();
// A failure here is the view's too, which shows it.
ask("settings", null).then(
  (settings) => fill(place, settings.place),
  () => {},
);
