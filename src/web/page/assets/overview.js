// The verdict, what needs attention, and the repositories.

import { documentAddress } from "./address.js";
import { h } from "./dom.js";
import {
  action, badge, blame, commit, counted, fold, heading, heldObjects, isRepository, link, mark, message, number, stateLabel,
  time, waysOut, words,
} from "./parts.js";

const FIRST = { attention: 6, records: 3, repositories: 8, clusters: 4 };

export function summary({ documents, repositories, problems }) {
  const count = (state) => documents.filter((row) => row.state === state).length;
  const held = documents.reduce((sum, row) => sum + (row.held?.count ?? 0), 0);
  const failures = problems.filter((problem) => problem.reason !== "NoDocuments").length;
  const urgent = [failures && counted(failures, "problem"), held && `${counted(held, "deletion")} held`].filter(Boolean);
  if (urgent.length) return [failures ? "failing" : "held", urgent.join(", ")];
  if (!documents.length) return ["change", "No documents yet"];
  if (problems.length) return ["failing", counted(problems.length, "problem")];
  for (const state of ["failing", "waiting", "progressing", "paused"]) {
    if (count(state)) return [state, `${counted(count(state), "document")} ${state}`];
    if (repositories.some((row) => row.state === state)) return [state, `A repository is ${state}`];
  }
  return ["ready", "Everything is ready"];
}

export function verdict(data, isStale) {
  const [state, text] = summary(data);
  const ready = data.documents.filter((row) => row.state === "ready").length;
  const facts = [
    data.documents.length && `${number(ready)} of ${counted(data.documents.length, "document")} ready`,
    data.clusters.length && counted(data.clusters.length, "cluster"),
    counted(data.repositories.length, "repository", "repositories"),
  ];
  return [h("h1", mark(state), isStale && "Last seen: ", text), h("p.dim", facts.filter(Boolean).join(" · "))];
}

function links(data, view, key, records) {
  const [some, more] = fold(view, key, FIRST.records, records);
  return [some.map((record) => link(data, view, record)), more];
}

function problem(data, view, { reason, message: text, records, clusters, blocked }) {
  const key = `${reason} ${records[0]} ${clusters[0] ?? ""}`;
  const only = records.length === 1 && data.rows.get(records[0]);
  const isFew = clusters.length <= FIRST.clusters;
  const named = isFew ? clusters.join(", ") : h("a", { href: documentAddress(view, records[0]) }, counted(clusters.length, "cluster"));
  const place = data.clusters.length > 1 && clusters.length > 0 && h("span.dim", "on ", named);
  // Another problem of the same document has its commit and its commands.
  const isOwn = only && !["Unreachable", "Invalid"].includes(reason);
  const canRefresh = only && isRepository(only) && reason === "FetchFailed" && data.user;
  return h("li.item.failing", { "data-key": key },
    h("div.line", badge("failing", words(reason)), links(data, view, key, records), place, only && time(only.since)),
    message(text),
    isOwn && blame(only),
    blocked && h("div.line.blocked", h("span.dim", "It keeps back"), links(data, view, `blocked ${key}`, blocked)),
    isOwn && waysOut(data, only, text),
    canRefresh && h("div.way", action(data, "refresh", only.record)));
}

function hold(data, view, { record, held }) {
  const line = h("div.line", badge("held", `${counted(held.count, "deletion")} held`), link(data, view, record));
  return h("li.item.held", { "data-key": `held ${record}` }, line, h("p.why", held.reason), heldObjects(data, view, record, held));
}

function promotion(data, view, row) {
  const line = h("div.line", badge("waiting", stateLabel(row)), link(data, view, row.record), time(row.since));
  return h("li.item.waiting", { "data-key": `waiting ${row.record}` }, line, message(row.message), waysOut(data, row, row.message));
}

export function attention(data, view) {
  // Each list is cut by itself, so that many failures cannot hide a held deletion.
  const list = (key, items, draw) => {
    const [some, more] = fold(view, key, FIRST.attention, items);
    return [some.map((item) => draw(data, view, item)), more && h("li.foot", { "data-key": key }, more)];
  };
  const holds = data.documents.filter((row) => row.held);
  const promotions = data.documents.filter((row) => row.reason === "AwaitingPromotion");
  return data.problems.length + holds.length + promotions.length > 0 && [
    heading("Needs attention"),
    h("ul.card", list("problems", data.problems, problem), list("holds", holds, hold), list("promotions", promotions, promotion)),
  ];
}

function repository(data, view, { record, state, location, revision, readyRevision, paused }) {
  const lag = readyRevision && readyRevision !== revision && h("span.dim", "last ready at ", commit(readyRevision));
  const commits = h("span.commits", commit(revision) || h("span.dim", "no commit read yet"), lag);
  const where = h("span.location.dim", location, paused && h("span.pause", location && " · ", paused));
  return h("li.repository", { "data-key": record }, h("div.line", link(data, view, record), where), commits, badge(state));
}

export function repositories(data, view) {
  const [some, more] = fold(view, "repositories", FIRST.repositories, data.repositories);
  const none = data.user ? "This cluster has no records. `towline run` or `towline sync` makes them." : "This process has no RepoConfig.";
  const items = some.map((row) => repository(data, view, row));
  return [heading("Repositories"), h("ul.card", items, !some.length && h("li.blank", none), more && h("li.foot", more))];
}
