// The table of documents by cluster.

import { STATES, address, documentAddress } from "./address.js";
import { h } from "./dom.js";
import { age, choice, commit, fold, mark, number, owner, placeLabel, splitTitle, stateLabel } from "./parts.js";

const FIRST_ROWS = 100;
/** With more columns than this, a row counts its clusters by state. A long name takes the room of two. */
const MOST_COLUMNS = 5;
const LONG_NAME = 10;

/** Each row's text, since the filter goes through all of them at every key. */
const texts = new WeakMap();

function textOf(row) {
  if (!texts.has(row)) {
    const places = row.places.map((place) => [place.clusters, place.reason, place.message]);
    const deletions = [row.held, row.waitingDeletions].map((held) => [held?.reason, held?.objects]);
    const own = [row.record, row.title, row.path, row.revision, row.reason, row.message, row.paused, row.unhealthy];
    texts.set(row, [own, stateLabel(row), row.version?.subject, places, deletions].join().toLowerCase());
  }
  return texts.get(row);
}

function matching({ documents }, view) {
  const terms = view.q.toLowerCase().split(/\s+/).filter(Boolean);
  return documents.filter((row) => terms.every((term) => textOf(row).includes(term)));
}

/** These are the legend too. */
export function states(data, view) {
  const rows = matching(data, view);
  const one = ([state, label]) => {
    const count = rows.filter((row) => row.state === state).length;
    const isChosen = view.state === state;
    return (count > 0 || isChosen) && choice(view, { state }, isChosen, mark(state), label, h("span.count", number(count)));
  };
  return [choice(view, { state: "" }, !view.state, "All", h("span.count", number(rows.length))), Object.entries(STATES).map(one)];
}

function cells(columns, row) {
  const places = new Map(row.places.flatMap((place) => place.clusters.map((cluster) => [cluster, place])));
  return columns.map((cluster) => {
    const place = places.get(cluster);
    return place ? h(`td.cell.${place.state}`, mark(place.state, placeLabel(place))) : h("td.cell.absent");
  });
}

function clusterCounts(row) {
  const count = ([state, label]) => {
    const total = row.places.reduce((sum, place) => sum + (place.state === state ? place.clusters.length : 0), 0);
    return total > 0 && h("span.tally", { "data-key": state }, mark(state, label), number(total));
  };
  return h("td.counts", h("div", Object.entries(STATES).map(count)));
}

function line(data, view, columns, row) {
  const [kind, name] = splitTitle(row.title);
  const origin = [data.repositories.length > 1 && owner(row.record), kind].filter(Boolean).join(" · ");
  const attributes = { href: documentAddress(view, row.record), "data-record": row.record };
  const opener = h("a.opener", attributes, mark(row.state, STATES[row.state]), h("span", h("b", name), " ", h("span.dim", origin)));
  return h("tr.row", { "data-key": row.record },
    h("th", { scope: "row" }, opener),
    h(`td.state.${row.state}`, stateLabel(row)),
    cells(columns, row),
    data.clusters.length > 1 && clusterCounts(row),
    h("td.revision", commit(row.revision)),
    h("td.since", age(row.since)));
}

/** `focused` is the record of the row that has the focus, or is to get it. */
export function grid(data, view, focused) {
  if (!data.documents.length) return h("p.blank", "Documents appear here once towline has read them from a repository.");
  const rows = matching(data, view).filter((row) => !view.state || row.state === view.state);
  if (!rows.length) {
    return h("p.blank", "No document matches. ", h("a", { href: address(view, { q: "", state: "" }) }, "Clear the filter"));
  }
  const [some, more] = fold(view, "documents", FIRST_ROWS, rows);
  // A row that someone is on stays, even if it has recovered and sunk.
  const kept = rows.slice(some.length).filter((row) => row.record === focused);
  const width = data.clusters.length + data.clusters.filter((name) => name.length > LONG_NAME).length;
  const columns = data.clusters.length > 1 && width <= MOST_COLUMNS ? data.clusters : [];
  const column = (selector, text) => h(`th.${selector}`, { scope: "col" }, text);
  const head = h("tr", column("name", "Document"), column("state", "State"),
    columns.map((name) => column(name.length > LONG_NAME ? "cluster.long" : "cluster", name)),
    data.clusters.length > 1 && column("counts", "Clusters"), column("revision", "Commit"), column("since", "Since"));
  const body = h("tbody", [...some, ...kept].map((row) => line(data, view, columns, row)));
  return [h(columns.length ? "table.grid.columns" : "table.grid", h("thead", head), body), more && h("div.foot", more)];
}
