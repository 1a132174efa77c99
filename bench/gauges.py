"""Taking figures from a running contender. It needs Linux's /proc."""

import json
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from statistics import median

from contenders import USER, Contender, Towline
from plane import Plane, control_plane, wait_for
from repo import served_repo
from workload import COLLECTIONS, CONFIG_MAPS, Files, Workload

Figures = dict[str, float]

# In percent of one core.
IDLE = 5


@contextmanager
def arena(kind: type[Contender], workload: Workload, towline: Path, more: Files | None = None) -> Iterator[Contender]:
    """A prepared contender, with a cluster and a repository that nothing else has used."""
    with ExitStack() as stack:
        repo = stack.enter_context(served_repo(workload.files() | (more or {})))
        contender = kind(stack.enter_context(control_plane(USER)), repo, workload, towline, stack)
        contender.prepare()
        yield contender


def cpu_seconds(contender: Contender) -> float:
    """With that of children that have ended, such as kustomize."""
    fields = (Path(f"/proc/{it.pid}/stat").read_text().rsplit(")", 1)[1].split() for it in contender.processes)
    return sum(sum(map(int, each[11:15])) for each in fields) / os.sysconf("SC_CLK_TCK")


def peak_mib(contender: Contender) -> float:
    lines = (line for it in contender.processes for line in Path(f"/proc/{it.pid}/status").read_text().splitlines())
    return sum(int(line.split()[1]) for line in lines if line.startswith("VmHWM:")) / 1024


def family_mib(pid: int) -> float:
    """What a process and its descendants hold now. A page that several share counts once."""
    total = 0.0
    # Any of them may end meanwhile.
    with suppress(FileNotFoundError, ProcessLookupError):
        lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
        total += sum(int(line.split()[1]) for line in lines if line.startswith("Pss:")) / 1024
        for thread in list(Path(f"/proc/{pid}/task").iterdir()):
            with suppress(FileNotFoundError, ProcessLookupError):
                total += sum(family_mib(int(child)) for child in (thread / "children").read_text().split())
    return total


@contextmanager
def sampled_memory(contender: Contender) -> Iterator[list[float]]:
    """`family_mib` of its processes, every 20 ms, since the kernel keeps no peak of a sum."""
    samples: list[float] = []
    done = threading.Event()

    def sample() -> None:
        while not done.wait(0.02):
            samples.append(sum(family_mib(it.pid) for it in contender.processes))

    with ThreadPoolExecutor(1) as thread:
        sampling = thread.submit(sample)
        try:
            yield samples
        finally:
            done.set()
        sampling.result()


def requests(plane: Plane) -> list[tuple[str, str]]:
    """The verb and resource of each so far, apart from watches and Leases."""
    made = ((event["verb"], event.get("objectRef", {}).get("resource", "")) for event in plane.audited(USER))
    return [(verb, resource) for verb, resource in made if verb != "watch" and resource != "leases"]


def settle(contender: Contender) -> None:
    def was_idle() -> bool:
        before = cpu_seconds(contender)
        time.sleep(1)
        return cpu_seconds(contender) - before < IDLE / 100

    wait_for("the contender to be idle for a second", was_idle)


def has(plane: Plane, services: int) -> bool:
    """Whether the objects of that many services exist. The `kubernetes` Service is there from the start."""
    return all(plane.count(path) >= services + (kind == "Service") for kind, path in COLLECTIONS.items())


def cold_sync(contender: Contender) -> Figures:
    start = time.monotonic()
    contender.start()
    wait_for("the cold sync", lambda: has(contender.plane, contender.workload.services), pause=0.1)
    figures = {"cold_s": time.monotonic() - start}
    return figures | ({"cold_cpu_s": cpu_seconds(contender)} if contender.processes else {})


def time_until(
    plane: Plane, name: str, version: str, cause: Callable[[], object], first: Callable[[], object]
) -> float:
    """From `cause` until a watch shows the ConfigMap at that version. `first` is not timed."""
    path = f"{CONFIG_MAPS}?fieldSelector=metadata.name={name}"
    since = plane.call("GET", path)["metadata"]["resourceVersion"]
    with plane.open("GET", f"{path}&watch=1&resourceVersion={since}") as watch:
        first()
        start = time.monotonic()
        cause()
        next(line for line in watch if json.loads(line)["object"]["data"]["version"] == version)
        return time.monotonic() - start


def undo_drift(plane: Plane, name: str) -> float:
    edit = {"data": {"version": "edited"}}
    return time_until(plane, name, "0", lambda: plane.call("PATCH", f"{CONFIG_MAPS}/{name}", edit), lambda: None)


def commits(contender: Contender, rounds: int, *, names_app: bool = False) -> Figures:
    """Medians over one-object commits, spread over the apps. With `names_app`, the trigger says which has changed."""
    plane, workload, taken = contender.plane, contender.workload, []
    settle(contender)
    for number in range(rounds):
        app, version = workload.apps * (2 * number + 1) // (2 * rounds), f"{'named' if names_app else 'commit'}{number}"
        trigger = partial(contender.trigger_only, app) if names_app else contender.trigger
        before = len(requests(plane))
        # Committed once the watch is open, since a poll may come before the trigger.
        commit = partial(contender.repo.commit, workload.change(app, version))
        seconds = time_until(plane, workload.name(app), version, trigger, commit)
        settle(contender)
        made = requests(plane)[before:]
        applies = sum(verb == "patch" and resource not in {"syncrecords", "applications"} for verb, resource in made)
        taken.append((seconds, len(made), applies))
    names = ["commit_s", "commit_requests", "commit_applies"]
    return {name: median(column) for name, column in zip(names, zip(*taken, strict=True), strict=True)}


def drifts(contender: Contender, rounds: int) -> Figures:
    taken = []
    for app in range(rounds):
        taken.append(undo_drift(contender.plane, contender.workload.name(app, 1)))
        settle(contender)
    return {"drift_s": median(taken)}


def restart(towline: Towline) -> Figures:
    """How often it runs helm to get back to work, and then for a commit to one app."""
    plane, workload = towline.plane, towline.workload

    def helm_runs() -> int:
        return towline.logged("running helm")

    settle(towline)
    towline.stop()
    # Once these edits are undone, it knows again what every app should be.
    paths = [f"{CONFIG_MAPS}/{workload.name(app)}" for app in range(workload.apps)]
    for path in paths:
        plane.call("PATCH", path, {"data": {"version": "edited"}})
    before, start = helm_runs(), time.monotonic()
    towline.start(RUST_LOG="towline=debug")
    for path in paths:
        plane.wait(path, lambda found: found["data"]["version"] == "0")
    seconds = time.monotonic() - start
    settle(towline)
    restarted = helm_runs()
    commits(towline, 1)
    return {"restart_s": seconds, "restart_helm_runs": restarted - before, "commit_helm_runs": helm_runs() - restarted}


def restart_requests(towline: Towline) -> Figures:
    """Those of a restart with nothing changed. After a further one, an edit made meanwhile must be undone."""
    plane, path = towline.plane, f"{CONFIG_MAPS}/{towline.workload.name(0, 2)}"

    def restart_after(change: Callable[[], object]) -> int:
        towline.stop()
        change()
        before, reads = len(requests(plane)), towline.logged(": read ")
        towline.start()
        wait_for("the commit to be read", lambda: towline.logged(": read ") > reads)
        settle(towline)
        return len(requests(plane)) - before

    # The edits that `drifts` made count as changes once.
    restart_after(lambda: None)
    figures: Figures = {"restart_requests": restart_after(lambda: None)}
    figures["edited_restart_requests"] = restart_after(
        lambda: plane.call("PATCH", path, {"data": {"version": "edited"}})
    )
    plane.wait(path, lambda found: found["data"]["version"] == "0")
    return figures


def rest(contender: Contender, seconds: float) -> Figures:
    before = len(requests(contender.plane))
    time.sleep(seconds)
    return {"rest_requests": (len(requests(contender.plane)) - before) * 60 / seconds}
