// What the viewer has chosen. It is all in the address, so that any view can be shared or reloaded.

export const STATES = {
  failing: "Failing", held: "Held", waiting: "Waiting", progressing: "Progressing", paused: "Paused", ready: "Ready",
};
export const KINDS = { change: "Changes", drift: "Drift", warning: "Warnings" };
export const TABS = { events: "Events", logs: "Logs", manifest: "Manifest" };

const FIELDS = ["q", "state", "kind", "doc", "cluster", "object", "tab", "container", "previous"];
const KNOWN = { state: STATES, kind: KINDS, tab: TABS };
/** These only mean something within one document. */
export const NO_DOCUMENT = { doc: "", cluster: "", object: "", tab: "", container: "", previous: "" };

/** A value that is not known counts as none. `open` has the keys of the lists that are shown in full. */
export function readAddress() {
  const query = new URLSearchParams(location.hash.slice(1));
  const view = { open: new Set(query.getAll("open")) };
  for (const name of FIELDS) {
    const value = query.get(name) ?? "";
    view[name] = !KNOWN[name] || Object.hasOwn(KNOWN[name], value) ? value : "";
  }
  return view;
}

export function address(view, changes = {}) {
  const next = { ...view, ...changes };
  const query = new URLSearchParams(FIELDS.filter((name) => next[name]).map((name) => [name, next[name]]));
  for (const key of next.open) query.append("open", key);
  return `#${query}`;
}

export const documentAddress = (view, doc, changes = {}) => address(view, { ...NO_DOCUMENT, doc, ...changes });
