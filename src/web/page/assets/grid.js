// The grid of documents by cluster.

import { h } from "./dom.js";
import {
  STATES, badge, button, choice, command, commit, counted, fold, heldObjects, mark, message, number, owner, time, words,
} from "./parts.js";

const FIRST_ROWS = 100;
/** With more, the clusters' names are turned on their side. */
export const FEW_CLUSTERS = 6;

function matching({ documents }, view) {
  const terms = view.filter.toLowerCase().split(/\s+/).filter(Boolean);
  return documents.filter((row) => {
    const places = row.places.map((place) => [place.clusters, place.reason, place.message]);
    const text = [row.record, row.title, row.path, row.revision, row.reason, row.message, places].join().toLowerCase();
    return terms.every((term) => text.includes(term));
  });
}

/** These are the legend too. */
export function states(data, view) {
  const rows = matching(data, view);
  const one = ([state, label]) => {
    const count = rows.filter((row) => row.state === state).length;
    const content = [mark(state), label, h("span.count", number(count))];
    return (count > 0 || view.state === state) && choice("state", state, view.state, content);
  };
  return [choice("state", "all", view.state, "All", h("span.count", number(rows.length))), Object.entries(STATES).map(one)];
}

function cells(data, row) {
  const places = new Map(row.places.flatMap((place) => place.clusters.map((cluster) => [cluster, place])));
  return data.clusters.map((cluster) => {
    const place = places.get(cluster);
    if (!place) return h("td.cell.absent");
    const label = place.state === "held" ? STATES.held : words(place.reason);
    return h(`td.cell.${place.state}`, { title: `${cluster}: ${label}` }, mark(place.state, label));
  });
}

function place({ state, reason, clusters, objects, message: text }) {
  const each = `${counted(objects, "object")}${clusters.length > 1 ? " each" : ""}`;
  const label = state === "held" ? STATES.held : words(reason);
  return h("div.place", h("div.line", badge(state, label), clusters.join(", "), h("span.dim", each)), message(text));
}

function details(view, row) {
  const plain = (value) => (typeof value === "object" ? message(JSON.stringify(value, null, 2)) : `${value}`);
  const isOwn = !row.places.some((it) => it.message && row.message.endsWith(it.message));
  const facts = [
    [words(row.reason), isOwn && message(row.message)],
    ["Clusters", row.places.length > 0 && row.places.map(place)],
    ["Held", row.held && [h("p.why", row.held.reason), heldObjects(view, `objects ${row.record}`, row.held)]],
    ["Paused", row.paused],
    ["File", row.path && h("code", row.path)],
    ["Changed at", row.revision && h("code", row.revision)],
    ...Object.entries(row.details).map(([name, value]) => [words(name), plain(value)]),
    ["In full", command(`towline status ${row.record}`)],
  ];
  const fact = ([name, value]) => value && h("div", { "data-key": name }, h("dt", name), h("dd", value));
  return h("dl.details", facts.map(fact));
}

function rowGroup(data, view, row) {
  const isOpen = view.open.has(row.record);
  const [, kind, name] = row.title.match(/^(?:([^/]*)\/)?(.*)$/);
  const origin = [data.repositories.length > 1 && owner(row.record), kind].filter(Boolean).join(" · ");
  const content = [mark(row.state, STATES[row.state]), h("b", name), h("span.dim", origin)];
  const opener = button("opener", "toggle", row.record, { "aria-expanded": `${isOpen}`, title: row.title }, content);
  const label = ["failing", "progressing"].includes(row.state) && row.reason !== "Paused" && words(row.reason);
  const line = h("tr.row",
    h("th", { scope: "row" }, opener),
    h(`td.state.${row.state}`, label || STATES[row.state]),
    cells(data, row),
    h("td.revision", commit(row.revision)),
    h("td.since", time(row.since)));
  const more = isOpen && h("tr.opened", h("td", { colspan: data.clusters.length + 4 }, details(view, row)));
  return h("tbody", { "data-key": row.record }, line, more);
}

/** Where they may not all fit, those that fail come first. */
function ordered({ clusters, problems }) {
  const failing = new Set(clusters.length > FEW_CLUSTERS ? problems.flatMap((problem) => problem.clusters) : []);
  return clusters.toSorted((a, b) => failing.has(b) - failing.has(a));
}

export function grid(overview, view) {
  const data = { ...overview, clusters: ordered(overview) };
  if (!data.documents.length) return h("p.blank", "Documents appear here once towline has read them from a repository.");
  const rows = matching(data, view).filter((row) => [row.state, "all"].includes(view.state));
  if (!rows.length) return h("p.blank", "No document matches. ", button("more", "clear", "", {}, "Clear the filter"));
  const [some, more] = fold(view, "documents", FIRST_ROWS, rows);
  // A row that someone is reading stays, even if it has recovered and sunk.
  const kept = rows.slice(some.length).filter((row) => view.open.has(row.record));
  const column = (selector, text) => h(`th.${selector}`, { scope: "col" }, h("span", text));
  const clusters = data.clusters.map((name) => column("cluster", name));
  const head = h("tr", column("name", "Document"), column("state", "State"), clusters,
    column("revision", "Commit"), column("since", "Since"));
  const body = [...some, ...kept].map((row) => rowGroup(data, view, row));
  const table = h(data.clusters.length > FEW_CLUSTERS ? "table.grid.dense" : "table.grid", h("thead", head), body);
  return [h("div.scroller", table), more && h("div.foot", more)];
}
