// The small parts that every view is made of.

import { STATES, address, documentAddress } from "./address.js";
import { h } from "./dom.js";

const UNITS = [[86400, "d"], [3600, "h"], [60, "min"]];
const FIRST_HELD = 4;
const CLOCK = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });
const CALENDAR = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeStyle: "medium" });
export const VERBS = {
  approve: "Approve", keep: "Keep them running", pause: "Pause", resume: "Resume", retry: "Retry",
  refresh: "Refresh", promote: "Promote", rollback: "Roll back",
};

export const number = (count) => count.toLocaleString("en");
export const counted = (count, noun, plural = `${noun}s`) => `${number(count)} ${count === 1 ? noun : plural}`;
export const owner = (record) => record.split(".")[0];
export const isRepository = (row) => row.location !== undefined;
export const words = (reason) => reason.replace(/(?<=[a-z])[A-Z](?=[a-z])/g, (letter) => ` ${letter.toLowerCase()}`);
export const mark = (state, label) => h(`i.mark.${state}`, label ? { role: "img", "aria-label": label } : {});
export const badge = (state, text = STATES[state]) => h(`span.badge.${state}`, mark(state), text);
export const commit = (id) => id && h("code.commit", { title: id }, id.replace(/^([0-9a-f]{7})[0-9a-f]{33}/, "$1"));
export const heading = (text, ...rest) => h("div.heading", h("h2", text), rest);
export const button = (selector, action, value, attributes, ...children) =>
  h(`button.${selector}`, { type: "button", "data-action": action, "data-value": value, ...attributes }, children);

export function ago(at) {
  const seconds = (Date.now() - new Date(at)) / 1000;
  const unit = UNITS.find(([length]) => seconds >= length);
  return unit ? `${Math.floor(seconds / unit[0])} ${unit[1]} ago` : "just now";
}

export const age = (at) => at && h("time.age", { datetime: at }, ago(at));

/** The exact time in the viewer's zone, with its date unless that is today, and its age. */
export function time(at) {
  if (!at) return null;
  const date = new Date(at);
  const format = date.toDateString() === new Date().toDateString() ? CLOCK : CALENDAR;
  return h("span.when", h("time", { datetime: at }, format.format(date)), " · ", age(at));
}

/** `ManifestSync/web` gives its kind and its name. */
export const splitTitle = (title) => title.match(/^(?:([^/]*)\/)?(.*)$/).slice(1);

/** What a row says of itself in a word or two. */
export function stateLabel(row) {
  const worst = row.places.find((place) => place.state === row.state);
  const hasReason = ["failing", "progressing", "waiting"].includes(row.state) && !isRepository(row);
  const reason = row.reason === "Invalid" ? row.reason : worst?.reason ?? row.reason;
  return (hasReason && reason !== "Paused" && words(reason)) || STATES[row.state];
}

export const placeLabel = ({ state, reason }) => (state === "held" ? STATES.held : words(reason));

/** Each line's leading file and position stand out. */
export function message(text) {
  const parts = text.split(/^([^\s:]+:\d+(?::\d+)?|[^\s:]+\.(?:ya?ml|json))(?=: )/m);
  return text && h("pre.message", parts.map((part, index) => (index % 2 ? h("b.where", part) : part)));
}

export function command(text) {
  const copy = button("copy", "copy", text, { "aria-label": `Copy: ${text}` }, "Copy");
  return h("div.command", { "data-key": text }, h("code", text), copy);
}

/** A refusal by RBAC is told apart from a fault. */
export function failureNote({ message: text, forbidden }, isStale) {
  const start = forbidden && h("b", "The cluster's RBAC does not allow this. ");
  return h("p.gap", start, text, isStale && " What you see is stale.");
}

/** The first items of a list, and a button for the rest. */
export function fold(view, key, first, items) {
  const isOpen = view.open.has(key);
  const label = isOpen ? "Show fewer" : `Show all ${number(items.length)}`;
  const toggle = items.length > first && button("more", "toggle", key, { "aria-expanded": `${isOpen}` }, label);
  return [isOpen ? items : items.slice(0, first), toggle];
}

/** A link that sets one field of the address, and adds no step to the browser's history. */
export function choice(view, changes, isChosen, ...children) {
  const attributes = { href: address(view, changes), "data-replace": "true", "data-key": Object.values(changes).join() };
  return h("a.choice", { ...attributes, "aria-current": isChosen && "true" }, children);
}

export function link(data, view, record, title = data.rows.get(record)?.title ?? record) {
  const row = data.rows.get(record);
  const prefix = row && !isRepository(row) && data.repositories.length > 1 && h("span.dim", `${owner(record)} · `);
  return row ? h("a.subject", { href: documentAddress(view, record), "data-key": record }, prefix, title) : h("span.subject", title);
}

/** A button in `towline ui`, and the command to copy on the read-only page. */
export function action(data, verb, record, more = {}) {
  const request = { action: verb === "keep" ? "approve" : verb, record, ...(verb === "keep" && { keep: true }), ...more };
  if (data.user) return button("act", "ask", JSON.stringify(request), { "data-key": verb }, `${VERBS[verb]}…`);
  return command(`towline ${request.action} ${verb === "refresh" ? owner(record) : record}${request.keep ? " --keep" : ""}`);
}

/** The ways out of a row's state. A command that `told` already gives is not given again. */
export function waysOut(data, { record, commands = [] }, told = "") {
  const verbs = commands.filter((verb) => data.user || !told.includes(`towline ${verb} `));
  return verbs.length > 0 && h("div.way", verbs.map((verb) => action(data, verb, record)));
}

/** The commit that a failure came with, or that none did. */
export function blame({ version, reason }) {
  if (!version || !["Progressing", "Waiting", "Unhealthy", "ApplyFailed", "Halted", "RolledBack", "Blocked"].includes(reason)) return null;
  const what = [commit(version.commit), version.subject && h("span", version.subject), version.author && h("span.dim", `by ${version.author}`)];
  if (!version.wasReady) return h("p.blame", h("span.dim", "Since"), what);
  return reason !== "RolledBack" && h("p.blame", h("span.dim", "It has been Ready at this same version:"), what);
}

export function heldObjects(data, view, record, { count, objects, groups = [], command: approve }) {
  const [some, more] = fold(view, `held ${record}`, FIRST_HELD, objects);
  // With one reason for all, the line above the list has said it.
  const reasons = groups.length > 1 ? groups.flatMap(({ reason, listed }) => Array(listed).fill(reason)) : [];
  const item = (object, index) => h("li", object, reasons[index] && h("span.dim", ` (${reasons[index]})`));
  const unlisted = some.length === objects.length && count - objects.length;
  const rest = unlisted > 0 && h("li.dim", `and ${number(unlisted)} more`);
  const keep = data.user ? action(data, "keep", record) : h("span.dim", "With ", h("code", "--keep"), ", nothing is deleted.");
  return [
    h("ul.objects", some.map(item), rest, more && h("li.rest", more)),
    (approve || data.user) && h("div.way", !data.user && "To go ahead:", approve && action(data, "approve", record), keep),
  ];
}
