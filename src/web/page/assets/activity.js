// The newest Events. towline filters them, since it has more than it sends.

import { KINDS } from "./address.js";
import { h } from "./dom.js";
import { badge, button, choice, failureNote, fold, heading, link, number, time, words } from "./parts.js";

const FIRST_EVENTS = 8;
const SHORT_NOTE = 240;

export function activityUrl(data, view) {
  const nodes = data.documents.some((row) => row.title.startsWith("NodePool/"));
  const filter = view.doc ? { record: view.doc } : { q: view.q, nodes };
  return `page/activity.json?${new URLSearchParams({ kind: view.kind, ...filter })}`;
}

/** A note on drift ends with the editor, so it is never cut. */
function note(view, { id, kind, note: text }) {
  if (kind === "drift" || text.length <= SHORT_NOTE) return h("p.note", text);
  const isOpen = view.open.has(id);
  const toggle = button("more", "toggle", id, { "aria-expanded": `${isOpen}` }, isOpen ? "Less" : "More");
  return h("p.note", isOpen ? `${text} ` : `${text.slice(0, SHORT_NOTE)}… `, toggle);
}

function event(data, view, entry) {
  const { id, kind, reason, record, title } = entry;
  const state = kind === "warning" ? (reason === "DeletionHeld" ? "held" : "failing") : kind;
  const line = h("div.line", badge(state, words(reason.replace(/^Successful/, ""))), time(entry.time));
  return h("li.event", { "data-key": id }, line, !view.doc && link(data, view, record, title), note(view, entry));
}

export function activity(data, view, { data: selection, failure }) {
  const { events = [], more: older = 0, isWhole = true } = selection ?? {};
  const [some, more] = fold(view, "activity", FIRST_EVENTS, events);
  const choices = Object.entries({ "": "All", ...KINDS }).map(([kind, label]) => choice(view, { kind }, view.kind === kind, label));
  const nothing = view.q && !view.doc ? "No Event matches the filter." : "Nothing lately. Clusters keep Events for about an hour.";
  return [
    heading("Activity", h("div.choices", { role: "group", "aria-label": "Show by kind" }, choices)),
    h("ul.card",
      failure && !failure.isSilent && h("li.bare", failureNote(failure, events.length > 0)),
      !isWhole && h("li.bare", failureNote({ message: "There are too many Events to read them all, so some are missing here." })),
      some.map((entry) => event(data, view, entry)),
      !events.length && (!failure || failure.isSilent) && h("li.blank", selection ? nothing : "Reading the Events…"),
      more && h("li.foot", more, older > 0 && some === events && h("p.dim", `The filter finds the ${number(older)} older ones.`))),
  ];
}
