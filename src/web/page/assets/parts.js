// Every part of the page but the grid. Each is a function of the overview and of what the viewer has chosen.

import { h } from "./dom.js";

export const STATES = { failing: "Failing", held: "Held", progressing: "Progressing", paused: "Paused", ready: "Ready" };
const FIRST = { attention: 6, records: 3, objects: 4, repositories: 8, activity: 8 };
const KINDS = { all: "All", change: "Changes", drift: "Drift", warning: "Warnings" };
const UNITS = [[86400, "d"], [3600, "h"], [60, "min"]];

export const number = (count) => count.toLocaleString("en");
export const counted = (count, noun, plural = `${noun}s`) => `${number(count)} ${count === 1 ? noun : plural}`;
export const owner = (record) => record.split(".")[0];
export const words = (reason) => reason.replace(/(?<=[a-z])[A-Z](?=[a-z])/g, (letter) => ` ${letter.toLowerCase()}`);
export const mark = (state, label) => h(`i.mark.${state}`, label ? { role: "img", "aria-label": label } : {});
export const badge = (state, text = STATES[state]) => h(`span.badge.${state}`, mark(state), text);
export const commit = (id) => id && h("code.commit", { title: id }, id.replace(/^([0-9a-f]{7})[0-9a-f]{33}/, "$1"));
export const time = (at) => at && h("time", { datetime: at, title: new Date(at).toString() }, ago(at));
export const button = (selector, action, value, attributes, ...children) =>
  h(`button.${selector}`, { type: "button", "data-action": action, "data-value": value, ...attributes }, children);

export function ago(at) {
  const seconds = (Date.now() - new Date(at)) / 1000;
  const unit = UNITS.find(([length]) => seconds >= length);
  return unit ? `${Math.floor(seconds / unit[0])} ${unit[1]} ago` : "just now";
}

/** Each line's leading file and position stand out. */
export function message(text) {
  const parts = text.split(/^([^\s:]+:\d+(?::\d+)?|[^\s:]+\.(?:ya?ml|json))(?=: )/m);
  return text && h("pre.message", parts.map((part, index) => (index % 2 ? h("b.where", part) : part)));
}

export function command(text) {
  const copy = button("copy", "copy", text, { "aria-label": `Copy: ${text}` }, "Copy");
  return h("div.command", h("code", text), copy);
}

/** The first items of a list, and a button for the rest. */
export function fold(view, key, first, items) {
  const isOpen = view.open.has(key);
  const label = isOpen ? "Show fewer" : `Show all ${number(items.length)}`;
  const toggle = items.length > first && button("more", "toggle", key, { "aria-expanded": `${isOpen}` }, label);
  return [isOpen ? items : items.slice(0, first), toggle];
}

export function choice(action, value, chosen, ...children) {
  return button("choice", action, value, { "data-key": value, "aria-pressed": `${value === chosen}` }, children);
}

function link(data, record, title) {
  const isDocument = data.rows.get(record)?.location === undefined;
  const prefix = isDocument && record && data.repositories.length > 1 && h("span.dim", `${owner(record)} · `);
  if (!isDocument || !data.rows.has(record)) return h("span.subject", prefix, title);
  return button("subject", "reveal", record, { "data-key": record }, prefix, title);
}

export function summary({ documents, repositories, problems }) {
  const count = (state) => documents.filter((row) => row.state === state).length;
  const held = documents.reduce((sum, row) => sum + (row.held?.count ?? 0), 0);
  const failures = problems.filter((problem) => problem.reason !== "NoDocuments").length;
  const urgent = [failures && counted(failures, "problem"), held && `${counted(held, "deletion")} held`].filter(Boolean);
  if (urgent.length) return [failures ? "failing" : "held", urgent.join(", ")];
  if (!documents.length) return ["change", "No documents yet"];
  if (problems.length) return ["failing", counted(problems.length, "problem")];
  for (const state of ["progressing", "paused"]) {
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

function problem(data, view, { reason, message: text, records, clusters }) {
  const key = `problem ${reason} ${records[0]} ${clusters[0]}`;
  const [some, more] = fold(view, key, FIRST.records, records);
  const first = data.rows.get(records[0]);
  const named = clusters.length > 4 ? counted(clusters.length, "cluster") : clusters.join(", ");
  const place = data.clusters.length > 1 && named && h("span.dim", { title: clusters.join(", ") }, `on ${named}`);
  const links = some.map((record) => link(data, record, data.rows.get(record).title));
  const line = h("div.line", badge("failing", words(reason)), links, more, place, records.length === 1 && time(first.since));
  return h("li.item.failing", { "data-key": key }, line, message(text));
}

export function heldObjects(view, key, { count, objects, groups = [], command: approve }) {
  const [some, more] = fold(view, key, FIRST.objects, objects);
  // With one reason for all, the line above the list has said it.
  const reasons = groups.length > 1 ? groups.flatMap(({ reason, listed }) => Array(listed).fill(reason)) : [];
  const item = (object, index) => h("li", object, reasons[index] && h("span.dim", ` (${reasons[index]})`));
  const unlisted = some.length === objects.length && count - objects.length;
  const rest = unlisted > 0 && h("li.dim", `and ${number(unlisted)} more`);
  return [
    h("ul.objects", some.map(item), rest, more && h("li.rest", more)),
    approve && h("div.way", "To go ahead:", command(approve), h("span.dim", "With ", h("code", "--keep"), ", nothing is deleted.")),
  ];
}

function hold(data, view, { record, title, held }) {
  const line = h("div.line", badge("held", `${counted(held.count, "deletion")} held`), link(data, record, title));
  const key = `held ${record}`;
  return h("li.item.held", { "data-key": key }, line, h("p.why", held.reason), heldObjects(view, key, held));
}

export function attention(data, view) {
  // Each list is cut by itself, so that many failures cannot hide a held deletion.
  const list = (key, items, draw) => {
    const [some, more] = fold(view, key, FIRST.attention, items);
    return [some.map((item) => draw(data, view, item)), more && h("li.foot", { "data-key": key }, more)];
  };
  const holds = data.documents.filter((row) => row.held);
  return data.problems.length + holds.length > 0 && [
    h("div.heading", h("h2", "Needs attention")),
    h("ul.card", list("problems", data.problems, problem), list("holds", holds, hold)),
  ];
}

function repository({ record, title, state, location, revision, readyRevision, paused }) {
  const lag = readyRevision && readyRevision !== revision && h("span.dim", "last ready at ", commit(readyRevision));
  const commits = h("span.commits", commit(revision) || h("span.dim", "no commit read yet"), lag);
  const where = h("span.location.dim", location, paused && h("span.pause", ` · ${paused}`));
  return h("li.repository", { "data-key": record }, h("b", title), where, commits, badge(state));
}

export function repositories(data, view) {
  const [some, more] = fold(view, "repositories", FIRST.repositories, data.repositories);
  const none = !some.length && h("li.blank", "This process has no RepoConfig.");
  return [h("div.heading", h("h2", "Repositories")), h("ul.card", some.map(repository), none, more && h("li.foot", more))];
}

function kindOf({ reason, record, warning }) {
  if (reason === "DriftRepaired" || !record) return "drift";
  return warning ? "warning" : "change";
}

function event(data, entry) {
  const { id, reason, record, title, note } = entry;
  const state = { drift: "drift", warning: reason === "DeletionHeld" ? "held" : "failing", change: "change" }[kindOf(entry)];
  const line = h("div.line", badge(state, words(reason.replace(/^Successful/, ""))), time(entry.time));
  return h("li.event", { "data-key": id }, line, link(data, record, title), h("p.note", { title: note }, note));
}

export function activity(data, view) {
  const { events, gap } = data.activity;
  const chosen = events.filter((entry) => [kindOf(entry), "all"].includes(view.kind)).reverse();
  const [some, more] = fold(view, "activity", FIRST.activity, chosen);
  const choices = Object.entries(KINDS).map(([kind, label]) => choice("kind", kind, view.kind, label));
  const none = !some.length && !gap && h("li.blank", "Nothing lately. Clusters keep Events for about an hour.");
  return [
    h("div.heading", h("h2", "Activity"), h("div.choices", { role: "group", "aria-label": "Show by kind" }, choices)),
    h("ul.card", gap && h("li.gap", gap), some.map((entry) => event(data, entry)), none, more && h("li.foot", more)),
  ];
}
