// Polls towline while the page is visible, and keeps what the viewer has chosen.

import { h, show } from "./dom.js";
import { FEW_CLUSTERS, grid, states } from "./grid.js";
import { activity, ago, attention, repositories, summary, verdict } from "./parts.js";

const INTERVAL = 2000;
/** An answer that takes longer marks the page as stale, and is still waited for. */
const SLOW = 10000;
const DEADLINE = 60000;

const element = (id) => document.getElementById(id);
const view = { filter: "", state: "all", kind: "all", open: new Set() };
const feed = { data: null, tag: "", readAt: null, outage: "", isPolling: false, timer: 0 };

function drawHealth() {
  const { data, outage, readAt } = feed;
  document.body.classList.toggle("stale", Boolean(outage));
  const age = readAt && ` What you see is stale: it was read at ${readAt.toLocaleString()}.`;
  show("outage", outage && h("p", h("b", outage), age));
  show("pulse", outage ? (data ? "Stale" : "No data") : "Live");
  show("verdict", data && verdict(data, Boolean(outage)));
  document.title = `${outage || !data ? "Stale" : summary(data)[1]} · towline`;
}

function draw() {
  const { data } = feed;
  element("board").hidden = false;
  element("board").classList.toggle("wide", data.clusters.length > FEW_CLUSTERS);
  element("documents").classList.toggle("none", !data.documents.length);
  show("attention", attention(data, view));
  show("repositories", repositories(data, view));
  show("states", states(data, view));
  show("grid", grid(data, view));
  show("activity", activity(data, view));
}

/** Returns what is wrong, if anything. */
async function read() {
  const headers = feed.tag ? { "If-None-Match": feed.tag } : {};
  const reply = await fetch("page/overview.json", { headers, signal: AbortSignal.timeout(DEADLINE) });
  if (reply.status !== 304) {
    const data = await reply.json();
    if (!reply.ok) return `${data.error[0].toUpperCase()}${data.error.slice(1)}.`;
    if (data.activity.gap && !data.activity.events.length) data.activity.events = feed.data?.activity.events ?? [];
    data.rows = new Map([...data.repositories, ...data.documents].map((row) => [row.record, row]));
    Object.assign(feed, { data, tag: reply.headers.get("ETag") });
  }
  feed.readAt = new Date();
  return "";
}

function report(outage) {
  feed.outage = outage;
  drawHealth();
}

async function poll() {
  if (feed.isPolling || document.hidden) return;
  clearTimeout(feed.timer);
  feed.isPolling = true;
  const before = feed.data;
  const slow = setTimeout(() => report(feed.outage || "towline is slow to answer."), SLOW);
  const outage = await read().catch(() => "towline is not answering.");
  clearTimeout(slow);
  Object.assign(feed, { isPolling: false, timer: setTimeout(poll, INTERVAL) });
  report(outage);
  if (feed.data !== before) draw();
  for (const node of document.querySelectorAll("time")) {
    const text = ago(node.dateTime);
    if (node.textContent !== text) node.textContent = text;
  }
}

/** The filter is in the address, so that a view can be shared or reloaded. */
function narrow(filter, state) {
  Object.assign(view, { filter, state });
  if (element("filter").value !== filter) element("filter").value = filter;
  const query = new URLSearchParams([["q", filter], ["state", state === "all" ? "" : state]].filter(([, value]) => value));
  history.replaceState(null, "", query.size ? `#${query}` : location.pathname);
  if (feed.data) draw();
}

function followAddress() {
  const query = new URLSearchParams(location.hash.slice(1));
  narrow(query.get("q") ?? "", query.get("state") ?? "all");
}

const actions = {
  state: (state) => narrow(view.filter, state),
  clear() {
    narrow("", "all");
    element("filter").focus();
  },
  kind(kind) {
    view.kind = kind;
    draw();
  },
  toggle(key) {
    if (!view.open.delete(key)) view.open.add(key);
    draw();
  },
  reveal(record) {
    view.open.add(record);
    narrow("", "all");
    const opener = [...document.querySelectorAll(".opener")].find((node) => node.dataset.value === record);
    opener.focus({ preventScroll: true });
    opener.closest("tbody").scrollIntoView({ block: "center" });
  },
  // The clipboard is closed to a page that came by plain HTTP from another host. The text is then left selected.
  async copy(text, button) {
    getSelection().selectAllChildren(button.previousSibling);
    const isCopied = await navigator.clipboard?.writeText(text).then(() => true, () => false);
    button.textContent = isCopied ? "Copied" : "Selected";
    setTimeout(() => (button.textContent = "Copy"), INTERVAL);
  },
};

document.addEventListener("click", ({ target }) => {
  const row = getSelection().isCollapsed ? target.closest("tr.row") : null;
  const button = target.closest("[data-action]") ?? row?.querySelector(".opener");
  if (button) actions[button.dataset.action](button.dataset.value, button);
});

document.addEventListener("keydown", (event) => {
  const step = { ArrowDown: "nextElementSibling", ArrowUp: "previousElementSibling" }[event.key];
  const next = event.key === "/" && !event.ctrlKey && !event.metaKey
    ? element("filter")
    : step && event.target.matches(".opener") && event.target.closest("tbody")[step]?.querySelector(".opener");
  if (!next || next === event.target) return;
  event.preventDefault();
  next.focus();
});

element("filter").addEventListener("input", ({ target }) => narrow(target.value, view.state));
document.addEventListener("visibilitychange", poll);
addEventListener("hashchange", followAddress);
followAddress();
poll();
