"""What must be true once the faults have ended: the clusters equal git, nothing is stranded, and all is at rest."""

import json
import re
import time
from contextlib import suppress
from dataclasses import dataclass, field

from authors import HOME
from clusters import COLLECTIONS, IN_THE_BACKGROUND, RECORDS, REQUEST_FAILED
from invariants import PASSWORD, Event, Write
from layout import VALUE, record_name
from workload import Object
from world import World

# Enough for a Lease to expire, and for the backoffs that the faults have caused. No SIGHUP helps.
LONGEST_WAIT = 120
QUIET_SECONDS = 2
# Events and records trail the objects for a moment.
TRIES_FOR_QUIET = 5
RELEASE_SECRET = r"sh\.helm\.release\.v1\.(.+)\.v\d+"


@dataclass
class Differences:
    wrong: list[str] = field(default_factory=list)
    unready: list[str] = field(default_factory=list)
    stranded: list[str] = field(default_factory=list)
    held_records: list[str] = field(default_factory=list)


def owners(world: World) -> dict[tuple[str, str], tuple[str, str | None]]:
    """The record and the value that each wanted object should have."""
    wanted: dict[tuple[str, str], tuple[str, str | None]] = {}
    for tree in world.trees():
        for folder, document in tree.documents.items():
            for cluster in document.clusters():
                for name, item in tree.items_in(folder).items():
                    wanted[cluster, name] = record_name(tree, document), item.value
                if document.is_chart:
                    wanted[cluster, folder + PASSWORD] = record_name(tree, document), None
    return wanted


def annotations_of(live: Object) -> dict[str, str]:
    return dict(live.get("metadata", {}).get("annotations", {}))


def wanted_with(name: str) -> str:
    """A chart's hook and its release stay for as long as its password does."""
    chart = re.fullmatch(RELEASE_SECRET, name) or re.fullmatch(r"(.+)-hook", name)
    return chart[1] + PASSWORD if chart else name


def compare_objects(world: World, cluster: str, live: dict[str, Object], found: Differences) -> None:
    wanted = owners(world)
    for (its_cluster, name), (record, value) in wanted.items():
        if its_cluster == cluster:
            annotations = annotations_of(live.get(name, {}))
            has = annotations.get("towline.dev/record"), value and annotations.get(VALUE)
            if has != (record, value):
                found.wrong.append(f"{name} on {cluster} has {has}, not {(record, value)}")
    for name in live:
        if (cluster, wanted_with(name)) not in wanted:
            found.stranded.append(f"{name} on {cluster}")


def compare(world: World) -> Differences:
    found = Differences()
    for name, cluster in world.clusters.items():
        compare_objects(world, name, cluster.objects(), found)
    records = {record["metadata"]["name"]: record.get("status", {}) for record in world.clusters[HOME].items(RECORDS)}
    found.held_records = [name for name, status in records.items() if status.get("held")]
    for style, commits in world.history.items():
        status, tip = records.get(f"{style}.repoconfig", {}), commits[-1][0]
        if status.get("revision") != tip or status.get("errors"):
            found.wrong.append(f"{style}.repoconfig has not read {tip[:7]}: {status.get('errors')}")
        elif status.get("readyRevision") != tip:
            found.unready.append(f"{style}.repoconfig is not Ready at {tip[:7]}")
    return found


def why_untraceable(name: str, live: dict[str, Object]) -> str | None:
    """The two leftovers that towline cannot find once their record is lost, as the manual says."""
    if release := re.fullmatch(RELEASE_SECRET, name):
        has_objects = "towline.dev/record" in annotations_of(live.get(release[1] + PASSWORD, {}))
        return None if has_objects else "revisions of releases that had no object left"
    return None if "towline.dev/record" in annotations_of(live[name]) else "objects whose marks were removed by hand"


def delete_untraceable(world: World) -> None:
    wanted = owners(world)
    for cluster in world.clusters.values():
        live = cluster.objects()
        for name, each in live.items():
            if (cluster.name, wanted_with(name)) not in wanted and (why := why_untraceable(name, live)):
                world.note(f"deleting {name} on {cluster.name}")
                world.judge.counts[why] += 1
                # towline may be deleting it too.
                with suppress(*REQUEST_FAILED):
                    cluster.call("DELETE", f"{COLLECTIONS[each['kind']]}/{name}", IN_THE_BACKGROUND)


def converge(world: World) -> None:
    """Approves the holds once all that is wanted is in place. The judge will tell if that deleted a wanted object."""
    deadline, found = time.monotonic() + LONGEST_WAIT, Differences(wrong=["a cluster does not answer"])
    has_swept = False
    while time.monotonic() < deadline:
        with suppress(*REQUEST_FAILED):
            found = compare(world)
        if found == Differences():
            return
        if not has_swept and not found.wrong and (found.held_records or not found.unready):
            has_swept = True
            delete_untraceable(world)
        if found.held_records and not found.wrong:
            world.note(f"approving {found.held_records}")
            kubeconfig = world.clusters[HOME].kubeconfig("admin")
            world.spawn("approve.log", kubeconfig, ["approve", *found.held_records]).wait()
        time.sleep(0.7)
    failures = world.judge.failures
    failures.extend(f"no convergence: {text}" for text in found.wrong + found.unready)
    failures.extend(f"no convergence: {name} is still held" for name in found.held_records)
    failures.extend(f"stranded: {text}" for text in found.stranded)


def await_rest(world: World) -> list[Event]:
    """Returns all that has happened since it was last called."""
    events = world.take_events()
    for _ in range(TRIES_FOR_QUIET):
        time.sleep(QUIET_SECONDS)
        new = world.take_events()
        events += new
        writes = [event for event in new if isinstance(event, Write)]
        if not writes:
            return events
    world.judge.failures.extend(f"no rest: {write}" for write in writes[:5])
    return events


def settle(world: World) -> None:
    began = time.time()
    converge(world)
    seconds = round(time.time() - began)
    judge = world.judge
    judge.counts["longest convergence in seconds"] = max(judge.counts["longest convergence in seconds"], seconds)
    judge.faults_ended = began
    judge.see(await_rest(world))
    judge.settled = len(judge.states) - 1
    world.note(f"settled in {seconds} s: {judge.failures} {dict(judge.counts)}")
    if judge.failures:
        for name, cluster in world.clusters.items():
            (world.folder / f"{name}.json").write_text(json.dumps(cluster.objects(), indent=1))
        # Their CRD may be gone.
        with suppress(*REQUEST_FAILED):
            (world.folder / "records.json").write_text(json.dumps(world.clusters[HOME].items(RECORDS), indent=1))
