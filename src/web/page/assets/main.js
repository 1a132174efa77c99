// Draws the view that the address names, follows what that view needs, and handles clicks and keys.

import { closeDialog, listenToDialog, openDialog } from "./actions.js";
import { activity, activityUrl } from "./activity.js";
import { NO_DOCUMENT, address, readAddress } from "./address.js";
import { chosenCluster, documentAside, documentBody, documentHeading } from "./document.js";
import { h, show } from "./dom.js";
import { Feed, takeToken } from "./feed.js";
import { grid, states } from "./grid.js";
import { attention, repositories, summary, verdict } from "./overview.js";
import { ago, stateLabel } from "./parts.js";
import { objectUrl } from "./tree.js";

const TICK = 2000;

const element = (id) => document.getElementById(id);
const feeds = Object.fromEntries(["overview", "activity", "details", "tree", "object"].map((name) => [name, new Feed(draw)]));
let view = readAddress();
let revealed = "";
/** The last document that was open, and how far the overview was scrolled before that. */
const left = { record: "", scroll: 0 };

function followFeeds(data, row) {
  const cluster = row && chosenCluster(row, view);
  const query = new URLSearchParams({ record: view.doc });
  feeds.activity.follow(activityUrl(data, view), !view.doc && !left.record);
  feeds.details.follow(row ? `page/document.json?${query}` : "");
  feeds.tree.follow(cluster ? `page/tree.json?${query}&${new URLSearchParams({ cluster })}` : "");
  feeds.object.follow(data.user && cluster ? objectUrl(view, cluster, feeds.tree.data) : "");
}

function drawHeader({ data, failure, readAt }) {
  document.body.classList.toggle("stale", Boolean(failure));
  const age = data && ` What you see is stale: it was read at ${readAt.toLocaleString()}.`;
  show("outage", failure && h("p", h("b", failure.forbidden && "The cluster's RBAC does not allow this. ", failure.message), age));
  show("pulse", failure ? (data ? "Stale" : "No data") : data ? "Live" : "Connecting");
  show("viewer", data && (data.user ? h("span.dim", `as ${data.user}`) : h("a", { href: "api/v1/records" }, "JSON")));
}

/** An object that a shared address names may be far down. */
function revealObject() {
  const pane = feeds.object.data && document.querySelector(".pane");
  if (!pane || revealed === view.object) return;
  revealed = view.object;
  pane.scrollIntoView({ block: "nearest" });
  pane.parentNode.firstChild.scrollIntoView({ block: "nearest" });
}

function draw() {
  const { data, failure } = feeds.overview;
  drawHeader(feeds.overview);
  if (!data) return;
  data.rows ??= new Map([...data.repositories, ...data.documents].map((row) => [row.record, row]));
  const row = data.rows.get(view.doc);
  followFeeds(data, row);
  document.title = `${failure ? "Stale" : row ? `${row.title}: ${stateLabel(row)}` : summary(data)[1]} · towline`;
  element("board").hidden = Boolean(view.doc) && !row;
  element("overview").hidden = Boolean(view.doc);
  show("verdict", !view.doc && verdict(data, Boolean(failure)));
  show("heading", view.doc && documentHeading(data, view, row, Boolean(failure)));
  show("document", row && documentBody(data, view, row, feeds));
  show("aside", row && documentAside(data, view, row, feeds));
  show("activity", activity(data, view, feeds.activity));
  revealObject();
  if (view.doc) return;
  element("documents").classList.toggle("none", !data.documents.length);
  show("attention", attention(data, view));
  show("repositories", repositories(data, view));
  show("states", states(data, view));
  show("grid", grid(data, view, document.activeElement.dataset.record ?? left.record));
}

function followAddress() {
  const before = view;
  view = readAddress();
  if (element("filter").value !== view.q) element("filter").value = view.q;
  if (!before.doc) left.scroll = scrollY;
  left.record = before.doc;
  draw();
  if (view.doc === before.doc) return;
  // The keyboard goes on in the new view, and comes back to the row that it left.
  const opener = [...document.querySelectorAll(".opener")].find((node) => node.dataset.record === before.doc);
  scrollTo(0, view.doc ? 0 : left.scroll);
  (view.doc ? document.querySelector("#heading h1") : opener)?.focus({ preventScroll: true });
}

/** For a change that needs no step in the browser's history. */
function replaceAddress(hash) {
  history.replaceState(null, "", hash === "#" ? location.pathname : hash);
  followAddress();
}

const actions = {
  ask: (request) => openDialog(JSON.parse(request)),
  close: closeDialog,
  toggle(key) {
    const open = new Set(view.open);
    if (!open.delete(key)) open.add(key);
    replaceAddress(address(view, { open }));
  },
  // The clipboard is closed to a page that came by plain HTTP from another host. The text is then left selected.
  async copy(text, button) {
    getSelection().selectAllChildren(button.previousSibling);
    const isCopied = await navigator.clipboard?.writeText(text).then(() => true, () => false);
    button.textContent = isCopied ? "Copied" : "Selected";
    setTimeout(() => (button.textContent = "Copy"), TICK);
  },
};

function onClick(event) {
  const { target } = event;
  const button = target.closest("[data-action]");
  const link = target.closest("a");
  if (button) {
    actions[button.dataset.action](button.dataset.value, button);
  } else if (link?.dataset.replace && !event.ctrlKey && !event.metaKey && !event.shiftKey) {
    event.preventDefault();
    replaceAddress(link.getAttribute("href"));
  } else if (!link && getSelection().isCollapsed) {
    target.closest("tr.row")?.querySelector(".opener").click();
  }
}

/** The arrow keys go from the filter through the rows, or through a document's objects. */
function neighbour(target, step) {
  const stops = [...document.querySelectorAll(view.doc ? "#heading h1, a.object" : "#filter, .opener")];
  return stops.includes(target) && stops[stops.indexOf(target) + step];
}

function onKey(event) {
  const { key, target } = event;
  if (element("dialog").open || event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  const filter = element("filter");
  const next = ["ArrowDown", "ArrowUp"].includes(key) && neighbour(target, key === "ArrowDown" ? 1 : -1);
  if (next) {
    next.focus();
  } else if (key === "Enter" && target === filter) {
    document.querySelector(".opener")?.click();
  } else if (view.doc && ["Escape", "/"].includes(key)) {
    history.pushState(null, "", address(view, NO_DOCUMENT));
    followAddress();
    if (key === "/") filter.focus();
  } else if (key === "/" && target !== filter) {
    filter.focus();
  } else {
    return;
  }
  event.preventDefault();
}

function pollAll() {
  for (const feed of Object.values(feeds)) feed.poll();
}

function updateAges() {
  for (const node of document.querySelectorAll("time.age")) {
    const text = ago(node.dateTime);
    if (node.textContent !== text) node.textContent = text;
  }
}

await takeToken();
document.addEventListener("click", onClick);
document.addEventListener("keydown", onKey);
document.addEventListener("visibilitychange", pollAll);
element("filter").addEventListener("input", ({ target }) => replaceAddress(address(view, { q: target.value })));
addEventListener("hashchange", followAddress);
listenToDialog(pollAll);
setInterval(updateAges, TICK);
followAddress();
feeds.overview.follow("page/overview.json");
