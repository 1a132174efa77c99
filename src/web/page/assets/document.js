// One document, or one RepoConfig, in full.

import { NO_DOCUMENT, address } from "./address.js";
import { h } from "./dom.js";
import {
  action, badge, blame, choice, command, commit, counted, failureNote, fold, heading, heldObjects, isRepository, link, mark,
  message, owner, placeLabel, splitTitle, stateLabel, time, waysOut, words,
} from "./parts.js";
import { objects } from "./tree.js";

const FIRST = { clusters: 12, places: 4, related: 8, history: 5 };
const STAGE_STATES = {
  Done: "ready", Progressing: "progressing", Soaking: "progressing", Waiting: "change", AwaitingPromotion: "waiting",
  OutsideWindow: "waiting", Empty: "held", Blocked: "failing", Halted: "failing", RolledBack: "failing",
};
const OUTCOME_STATES = { Ready: "ready", Progressing: "progressing", Superseded: "change" };

const section = (title, ...content) => h("section", { "data-key": title, "aria-label": title }, heading(title), content);

/** The one in the address, else the one on which the document fares worst. */
export function chosenCluster(row, view) {
  const all = row.places.flatMap((place) => place.clusters);
  return all.includes(view.cluster) ? view.cluster : all[0];
}

export function documentHeading(data, view, row, isStale) {
  const back = h("a.back", { href: address(view, NO_DOCUMENT), "aria-keyshortcuts": "Escape" }, "← All documents");
  if (!row) return [back, h("h1", { tabindex: "-1" }, "There is no such document"), h("p.dim", `${view.doc} has no record here. It may have been removed.`)];
  const [kind, name] = isRepository(row) ? ["RepoConfig", row.title] : splitTitle(row.title);
  const verbs = [row.commands?.includes("resume") && row.paused ? "resume" : "pause", "refresh"];
  const target = (verb) => (verb === "refresh" ? `${owner(row.record)}.repoconfig` : row.record);
  return [back, h("div.title",
    h("h1", { tabindex: "-1" }, mark(row.state), name),
    h("p.line", h("span.dim", kind), h(`b.tone.${row.state}`, isStale && "Last seen: ", stateLabel(row)), time(row.since)),
    data.user && h("div.way", verbs.map((verb) => action(data, verb, target(verb)))))];
}

/** What is wrong with it, and the ways out. */
function attention(data, view, row) {
  const commands = row.commands?.filter((verb) => verb !== "resume" || !row.paused || !data.user);
  const deletions = (key, held, label) => held && h("li.item.held", { "data-key": key },
    h("div.line", badge("held", `${counted(held.count, "deletion")} ${label}`)), h("p.why", held.reason), heldObjects(data, view, row.record, held));
  const state = row.state === "held" ? "progressing" : row.state;
  const items = [
    row.message && h(`li.item.${state}`, message(row.message), row.state === "failing" && blame(row), waysOut(data, { ...row, commands }, row.message)),
    deletions("held", row.held, "held"),
    deletions("waiting", !row.held && row.waitingDeletions, "waiting"),
    row.paused && h("li.item.paused", { "data-key": "paused" }, h("div.line", badge("paused"), h("span.why", row.paused)), !row.message && waysOut(data, { ...row, commands })),
  ];
  return items.some(Boolean) && h("section", { "data-key": "attention", "aria-label": "Needs attention" }, h("ul.card", items));
}

/** Links that choose whose objects are shown. */
function clusterChoices(view, row, key, names, commits) {
  const places = new Map(row.places.flatMap((place) => place.clusters.map((name) => [name, place])));
  const order = (name) => row.places.indexOf(places.get(name));
  const [some, more] = fold(view, key, FIRST.clusters, names.filter((name) => places.has(name)).toSorted((a, b) => order(a) - order(b)));
  const chosen = chosenCluster(row, view);
  const one = (cluster) => {
    const place = places.get(cluster);
    return choice(view, { cluster, object: "" }, cluster === chosen, mark(place.state, placeLabel(place)), h("span", cluster), commit(commits?.[cluster]));
  };
  return h("div.choices.clusters", some.map(one), more);
}

function rollout(view, row, { stages, commits }) {
  const stage = ({ name, state, clusters, updated, ready, members, message: text = "" }) => h("li.item", { "data-key": name },
    h("div.line", h("b", name), badge(STAGE_STATES[state], words(state)),
      clusters > 0 && h("span.dim", `${updated} of ${counted(clusters, "cluster")} updated, ${ready} ready`)),
    !row.message.includes(text) && message(text),
    clusters > 0 && clusterChoices(view, row, `stage ${name}`, members, commits));
  return stages.length > 0 && section("Rollout", h("ol.card", stages.map(stage)));
}

function clusters(view, row) {
  const [some, more] = fold(view, "places", FIRST.places, row.places);
  const place = (it, index) => h("li.item", { "data-key": it.clusters[0] },
    h("div.line", badge(it.state, placeLabel(it)), h("span.dim", `${counted(it.clusters.length, "cluster")}, ${counted(it.objects, "object")}${it.clusters.length > 1 ? " each" : ""}`)),
    !row.message.endsWith(it.message) && message(it.message),
    clusterChoices(view, row, `place ${index}`, it.clusters));
  return section("Clusters", h("ul.card", some.map(place), more && h("li.foot", more)));
}

function chosenPlace(row, cluster) {
  const place = row.places.find((it) => it.clusters.includes(cluster));
  return !row.message.endsWith(place.message) && h("div.item.own", h("div.line", badge(place.state, placeLabel(place))), message(place.message));
}

export function documentBody(data, view, row, feeds) {
  const details = feeds.details.data;
  const cluster = chosenCluster(row, view);
  const hasStages = details?.stages.length > 0;
  const isOnMany = row.places.flatMap((place) => place.clusters).length > 1;
  const title = data.clusters.length > 1 ? `Objects on ${cluster}` : "Objects";
  return [
    attention(data, view, row),
    details && rollout(view, row, details),
    details && !hasStages && isOnMany && clusters(view, row),
    cluster && h("section", { "data-key": "objects", "aria-label": "Objects" }, heading(title),
      h("div.card", hasStages && chosenPlace(row, cluster), objects(data, view, feeds))),
    related(data, view, row),
  ];
}

function related(data, view, row) {
  const list = (title, records) => {
    const [some, more] = fold(view, title, FIRST.related, records);
    const item = (record) => {
      const other = data.rows.get(record);
      return h("li.line", { "data-key": record }, other && mark(other.state), link(data, view, record), h("span.dim", other ? stateLabel(other) : "No record"));
    };
    return records.length > 0 && section(title, h("ul.card.related", some.map(item), more && h("li.foot", more)));
  };
  const where = (test) => data.documents.filter(test).map((it) => it.record);
  if (isRepository(row)) return list("Documents", where((it) => owner(it.record) === row.title));
  return [
    list("Parent", row.parent ? [row.parent] : []),
    list("Children", where((it) => it.parent === row.record)),
    list("Depends on", row.dependsOn ?? []),
    list("Dependants", where((it) => it.dependsOn?.includes(row.record))),
  ];
}

function history(data, view, row, { history: versions, current }) {
  const [some, more] = fold(view, "history", FIRST.history, versions);
  const canGoBack = data.user && !data.documents.some((it) => it.parent === row.record);
  const version = ({ commit: id, author, subject, time: at, outcome, wasReady }, index) => h("li.event", { "data-key": `${at} ${id}` },
    h("div.line", badge(OUTCOME_STATES[outcome] ?? "failing", words(outcome)), index === current && h("span.tag", "current"), time(at)),
    h("p.blame", commit(id), subject && h("span", subject), author && h("span.dim", `by ${author}`)),
    canGoBack && index > current && wasReady && h("div.way", action(data, "rollback", row.record, { to: id })));
  return versions.length > 0 && section("History", h("ol.card", some.map(version), more && h("li.foot", more)));
}

function facts(data, view, row, details) {
  const plain = (value) => (typeof value === "object" ? message(JSON.stringify(value, null, 2)) : `${value}`);
  const releases = details?.releases.filter((it) => it.cluster === chosenCluster(row, view)) ?? [];
  const release = (it) => h("p", `${it.namespace}/${it.name}: ${it.chart} ${it.version}, revision ${it.revision}`);
  const all = [
    ["Repository", isRepository(row) ? row.location : link(data, view, `${owner(row.record)}.repoconfig`)],
    ["File", row.path && h("code", row.path)],
    [isRepository(row) ? "Read at" : "Changed at", row.revision && h("code", row.revision)],
    ["Last ready at", row.readyRevision && h("code", row.readyRevision)],
    ["Helm", releases.length > 0 && releases.map(release)],
    ...Object.entries(row.details ?? {}).map(([name, value]) => [words(name), plain(value)]),
    ["In a terminal", command(`towline status ${row.record}`)],
  ];
  const fact = ([name, value]) => value && h("div", { "data-key": name }, h("dt", name), h("dd", value));
  return section("Source", h("dl.card.details", all.map(fact)));
}

export function documentAside(data, view, row, { details: { data: details, failure } }) {
  return [
    failure && !failure.isSilent && h("section.card", failureNote(failure, Boolean(details))),
    details && history(data, view, row, details),
    facts(data, view, row, details),
  ];
}
