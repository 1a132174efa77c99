// A document's objects down to their Pods. In `towline ui`, each opens to its Events, logs and manifest.

import { STATES, TABS, address } from "./address.js";
import { h } from "./dom.js";
import { badge, choice, counted, failureNote, fold, mark, message, number, time, words } from "./parts.js";

const FIRST = { objects: 30, children: 5 };

const idOf = ({ kind, namespace = "", name }) => `${kind}/${namespace}/${name}`;
const contains = (node, id) => idOf(node) === id || (node.children ?? []).some((child) => contains(child, id));

function find(nodes, id) {
  const holder = nodes.find((node) => contains(node, id));
  return holder && (idOf(holder) === id ? holder : find(holder.children, id));
}

function chosenTab(node, view) {
  if (view.tab && (view.tab !== "logs" || node.containers?.length)) return view.tab;
  return node.state === "ready" ? "manifest" : "events";
}

const chosenContainer = (node, view) => (node.containers.includes(view.container) ? view.container : node.containers[0]);

/** Empty unless an object of the tree is open. */
export function objectUrl(view, cluster, tree) {
  const node = tree && find(tree.objects, view.object);
  if (!node) return "";
  const tab = chosenTab(node, view);
  const query = { record: view.doc, cluster, kind: node.kind, namespace: node.namespace ?? "", name: node.name };
  const ofLogs = tab === "logs" && { container: chosenContainer(node, view), previous: Boolean(view.previous) };
  return `page/ui/${tab}.json?${new URLSearchParams({ ...query, ...ofLogs })}`;
}

function events(all) {
  const event = ({ time: at, warning, reason, note, count }) => h("li",
    h("div.line", badge(warning ? "failing" : "change", words(reason)), count > 1 && h("span.dim", `${number(count)} times`), time(at)),
    h("p.note", note));
  return all.length ? h("ul.events", all.map(event)) : h("p.dim", "It has no Events. Clusters keep them for about an hour.");
}

function content(tab, { data, failure }) {
  if (!data) return failure ? failureNote(failure) : h("p.dim", "Reading…");
  const attributes = { tabindex: "0", role: "region", "aria-label": TABS[tab] };
  const text = data.text ? h(`div.text.${tab}`, attributes, h("pre", data.text)) : h("p.dim", "It has logged nothing.");
  return [failure && failureNote(failure, true), data.note && h("p.gap", data.note), tab === "events" ? events(data.events) : text];
}

function pane(view, node, feed) {
  const chosen = chosenTab(node, view);
  const tabs = Object.entries(TABS).filter(([tab]) => tab !== "logs" || node.containers?.length);
  const ofLogs = chosen === "logs" && h("div.choices", { role: "group", "aria-label": "Which log" },
    node.containers.map((container) => choice(view, { container }, container === chosenContainer(node, view), container)),
    h("span.rule"),
    choice(view, { previous: "" }, !view.previous, "Now"),
    choice(view, { previous: "true" }, Boolean(view.previous), "Before its restart"));
  const choices = tabs.map(([tab, label]) => choice(view, { tab }, tab === chosen, label));
  return h("div.pane", h("div.line", h("div.choices", { role: "group", "aria-label": "What to show" }, choices), ofLogs), content(chosen, feed));
}

function branch(data, view, feeds, node, isTop) {
  const id = idOf(node);
  const isOpen = Boolean(data.user) && view.object === id;
  const place = isTop && node.namespace && h("span.dim", `${node.namespace}/`);
  const name = [
    mark(node.state, STATES[node.state]),
    h("span", h("span.dim", node.kind.split(".")[0]), " ", place, h("b", node.name), " ", !node.cause && node.message && h("span.dim.says", node.message)),
  ];
  const attributes = { href: address(view, { object: isOpen ? "" : id }), "data-replace": "true", "aria-expanded": `${isOpen}` };
  // A cause is shown once, at the deepest object that has it.
  const isOwnCause = node.cause && !node.children?.some((child) => child.cause === node.cause);
  return h("li", { "data-key": id },
    data.user ? h("a.object", attributes, name) : h("div.object", name),
    isOwnCause && h("div.cause", message(node.cause)),
    isOpen && pane(view, node, feeds.object),
    node.children?.length > 0 && branches(data, view, feeds, id, node.children, node.more));
}

function branches(data, view, feeds, parent, nodes, unlisted) {
  const [some, more] = fold(view, parent || "objects", parent ? FIRST.children : FIRST.objects, nodes);
  const kept = nodes.slice(some.length).filter((node) => contains(node, view.object));
  const rest = unlisted > 0 && some.length === nodes.length && h("li.rest.dim", `and ${counted(unlisted, "more object")}`);
  return h("ul.tree", [...some, ...kept].map((node) => branch(data, view, feeds, node, !parent)), rest, more && h("li.rest", more));
}

export function objects(data, view, feeds) {
  const { data: tree, failure } = feeds.tree;
  if (!tree) return failure ? failureNote(failure) : h("p.blank", "Reading the objects…");
  const gaps = tree.gaps ?? [];
  return [
    failure && failureNote(failure, true),
    gaps.map((gap) => h("p.gap.why", gap)),
    tree.objects.length > 0 ? branches(data, view, feeds, "", tree.objects, tree.more) : !gaps.length && h("p.blank", "It has no object here."),
  ];
}
