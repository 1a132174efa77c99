"""Each scenario gives figures by contender or variant, and what they must satisfy."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

from app_set import ArgoCdOnSet, TowlineOnSet
from chart_repo import served_charts
from contenders import ArgoCd, Contender, Floor, Kubectl, Towline
from dimensions import DIMENSIONS, cost
from flux_tree import CLUSTER, SETTINGS, SHAPES, FluxTree, renders
from gauges import (
    Figures,
    arena,
    cold_sync,
    commits,
    cpu_seconds,
    drifts,
    has,
    peak_mib,
    requests,
    rest,
    restart,
    restart_requests,
    sampled_memory,
    settle,
    time_until,
    undo_drift,
)
from growth import NEAR_LIMITS, validate
from many_clusters import measure_fleet
from plane import wait_for
from repo import served_repo
from stages import has_version, next_stage
from status_page import Documents, measure
from workload import (
    CONFIG_MAPS,
    Files,
    Headless,
    Overlays,
    Published,
    Releases,
    Workload,
    manifest_sync,
    service,
    to_yaml,
)

ROUNDS = 5
# Two of towline's polls.
REST = 60
PAGE_DOCUMENTS = 2000
SMALL = Workload(apps=20)
# A machine's speed drifts, so towline runs right after the two that it is held against.
CONTENDERS: dict[str, type[Contender]] = {"kubectl": Kubectl, "argocd": ArgoCd, "floor": Floor, "towline": Towline}


@dataclass
class Target:
    what: str
    value: float
    at_most: float


@dataclass
class Outcome:
    figures: dict[str, Figures]
    targets: list[Target]

    def limit(self, who: str, figure: str, at_most: float) -> None:
        self.targets.append(Target(f"{figure} of {who}", self.figures[who][figure], at_most))

    def ratio(self, who: str, other: str, figure: str, at_most: float) -> None:
        value = self.figures[who][figure] / self.figures[other][figure]
        self.targets.append(Target(f"{figure} of {who} / {other}", value, at_most))


def race(workload: Workload, names: list[str], binary: Path, *, rests: bool = True) -> Outcome:
    outcome = Outcome({}, [])
    for name in names:
        with arena(CONTENDERS[name], workload, binary) as contender:
            figures = outcome.figures[name] = cold_sync(contender)
            if contender.processes:
                figures |= commits(contender, ROUNDS) | drifts(contender, ROUNDS)
                figures |= rest(contender, REST) if name == "towline" and rests else {}
                figures["peak_mib"] = peak_mib(contender)
            if isinstance(contender, Towline) and rests:
                figures |= restart_requests(contender)
    return outcome


def plain_race(workload: Workload, binary: Path, cold: float, shares: dict[str, int]) -> Outcome:
    outcome = race(workload, list(CONTENDERS), binary)
    outcome.ratio("towline", "floor", "cold_s", cold)
    for figure, share in shares.items():
        outcome.ratio("towline", "argocd", figure, 1 / share)
    outcome.limit("towline", "commit_requests", 4)
    outcome.limit("towline", "restart_requests", len(workload.objects()) / 20)
    outcome.limit("towline", "rest_requests", 0)
    return outcome


def small(binary: Path) -> Outcome:
    """1,000 objects in 20 apps."""
    return plain_race(SMALL, binary, 1.5, {"cold_cpu_s": 15, "commit_s": 8, "drift_s": 10, "peak_mib": 10})


def large(binary: Path) -> Outcome:
    """10,000 objects in 200 apps."""
    return plain_race(Workload(apps=200), binary, 1.3, {"commit_s": 50, "peak_mib": 10})


def overlays(binary: Path) -> Outcome:
    """2,000 objects from 200 kustomize overlays on two shared bases."""
    outcome = race(Overlays(apps=200), ["argocd", "towline"], binary, rests=False)
    outcome.ratio("towline", "argocd", "commit_s", 1 / 20)
    return outcome


def charts(binary: Path, releases: int = 100) -> Outcome:
    """100 Helm releases of one small chart, and a restart."""
    outcome = Outcome({}, [])
    for name in ["argocd", "towline"]:
        with arena(CONTENDERS[name], Releases(apps=releases), binary) as contender:
            outcome.figures[name] = cold_sync(contender)
            if isinstance(contender, Towline):
                outcome.figures[name] |= restart(contender)
    outcome.ratio("towline", "argocd", "cold_s", 1 / 2)
    outcome.limit("towline", "restart_helm_runs", 0)
    # Otherwise a reworded log line would pass for no runs.
    unseen = not outcome.figures["towline"]["commit_helm_runs"]
    outcome.targets.append(Target("changes of values with no run of helm in the log", unseen, 0))
    return outcome


def index(binary: Path, apps: int = 20, size: int = 26_000_000) -> Outcome:
    """Memory, with that of helm, for 20 charts from a repository whose index is 26 MB."""
    with (
        served_charts([f"app{app}" for app in range(apps)], size) as url,
        arena(Towline, Published(apps=apps, url=url), binary) as towline,
    ):
        with sampled_memory(towline) as samples:
            figures = cold_sync(towline)
            settle(towline)
        figures |= {"peak_mib": peak_mib(towline), "peak_with_children_mib": max(samples)}
    outcome = Outcome({"towline": figures}, [])
    outcome.limit("towline", "peak_with_children_mib", 512)
    return outcome


def flux(binary: Path, apps: int = 100) -> Outcome:
    """A Flux repository of 100 Kustomizations: rendering it, a commit to one, and a change of a variable."""
    tree = FluxTree(apps=apps)
    outcome = Outcome(renders(binary, tree, ROUNDS), [])
    with arena(Towline, tree, binary) as towline:
        assert isinstance(towline, Towline)
        plane, figures = towline.plane, outcome.figures["towline"]
        settings = "/api/v1/namespaces/flux-system/configmaps"
        plane.call("POST", "/api/v1/namespaces", {"metadata": {"name": "flux-system"}})
        plane.call("POST", settings, {"metadata": {"name": SETTINGS}, "data": {"VERSION": "0"}})
        towline.start("--repo", towline.repo.url, "--flux", CLUSTER, RUST_LOG="towline=debug")
        wait_for("every object", lambda: has(plane, tree.services), pause=0.1)
        settle(towline)

        readers, taken = [app for app in range(apps) if tree.shape(app) == "variables"], []
        for number in range(1, ROUNDS + 1):
            start = time.monotonic()
            plane.call("PATCH", f"{settings}/{SETTINGS}", {"data": {"VERSION": str(number)}})
            for app in readers:
                plane.wait(f"{CONFIG_MAPS}/{tree.name(app)}", partial(has_version, f"v{number}"))
            taken.append(time.monotonic() - start)
            settle(towline)
        figures["slowest_variable_s"] = max(taken)

        # One of each shape.
        counts, taken = [], []
        for app in range(len(SHAPES)):
            before = towline.logged("rendered a document")
            commit = partial(towline.repo.commit, tree.change(app, "commit"))
            taken.append(time_until(plane, tree.name(app), "commit", towline.trigger, commit))
            settle(towline)
            counts.append(towline.logged("rendered a document") - before)
        figures |= {"commit_s": median(taken), "commit_renders": max(counts)}
    outcome.ratio("towline", "flux", "render_s", 1)
    outcome.limit("towline", "commit_renders", 1)
    # Otherwise a reworded log line would pass for no renders.
    outcome.targets.append(Target("commits with no render in the log", counts.count(0), 0))
    outcome.limit("towline", "slowest_variable_s", 1)
    return outcome


def appset(binary: Path, apps: int = 200) -> Outcome:
    """One ApplicationSet repository of 200 apps and 10,000 objects, which both run unchanged."""
    outcome = Outcome({}, [])
    kinds: dict[str, type[Contender]] = {"argocd": ArgoCdOnSet, "towline": TowlineOnSet}
    for name, kind in kinds.items():
        with arena(kind, Workload(apps=apps), binary) as contender:
            figures = outcome.figures[name] = cold_sync(contender) | commits(contender, ROUNDS, names_app=True)
            figures |= {"webhook_commit_s": commits(contender, ROUNDS)["commit_s"], "peak_mib": peak_mib(contender)}
    for figure, share in {"commit_s": 50, "webhook_commit_s": 50, "peak_mib": 10}.items():
        outcome.ratio("towline", "argocd", figure, 1 / share)
    return outcome


def monorepo(binary: Path) -> Outcome:
    """A commit beside 100,000 unrelated files, of which a tenth are YAML."""
    paths = (f"src/team{n % 20}/package{n % 2000}/file{n}.{'go' if n % 10 else 'yaml'}" for n in range(100_000))
    outcome = Outcome({}, [])
    for name, more in {"small": {}, "monorepo": {path: f"file: {path}\n" for path in paths}}.items():
        with arena(Towline, SMALL, binary, more) as towline:
            outcome.figures[name] = cold_sync(towline) | commits(towline, 9) | {"peak_mib": peak_mib(towline)}
    outcome.ratio("monorepo", "small", "commit_s", 2)
    return outcome


def crowd(binary: Path) -> Outcome:
    """Memory beside 50,000 objects that are not towline's, of kinds that it watches."""
    outcome = Outcome({}, [])
    for name, count in {"alone": 0, "crowded": 25_000}.items():
        with arena(Towline, SMALL, binary) as towline:
            towline.plane.call("POST", "/api/v1/namespaces", {"metadata": {"name": "others"}})
            others = [item for number in range(count) for item in service(f"other{number}")[:2]]
            for item in others:
                item["metadata"]["namespace"] = "others"
            towline.plane.apply_all(others, "admin")
            cold_sync(towline)
            settle(towline)
            outcome.figures[name] = {"peak_mib": peak_mib(towline)}
    outcome.ratio("crowded", "alone", "peak_mib", 1.1)
    return outcome


def single(binary: Path) -> Outcome:
    """One ManifestSync of 20,000 objects, and one of 50."""
    outcome = Outcome({}, [])
    for name, services in {"large": 4000, "small": 10}.items():
        with arena(Towline, Workload(apps=1, services_in_app=services), binary) as towline:
            outcome.figures[name] = cold_sync(towline) | commits(towline, ROUNDS) | {"peak_mib": peak_mib(towline)}
    outcome.limit("large", "commit_applies", 1)
    outcome.ratio("large", "small", "commit_s", 2)
    return outcome


def fairness(binary: Path) -> Outcome:
    """Drift in other documents, four times a second, while one is read and cold-syncs 10,000 objects."""
    services = 2000
    taken: list[float] = []
    big = {f"big/{number}.yaml": to_yaml(*service(f"big{number}")) for number in range(services)}
    with arena(Towline, SMALL, binary) as towline:
        cold_sync(towline)
        settle(towline)
        towline.repo.commit(big | manifest_sync("big", "big"))
        towline.trigger()
        while not has(towline.plane, SMALL.services + services):
            app, number = divmod(len(taken) % SMALL.services, SMALL.services_in_app)
            taken.append(undo_drift(towline.plane, SMALL.name(app, number)))
            time.sleep(0.25)
    figures = {"edits": len(taken), "drift_s": sorted(taken)[len(taken) // 2], "slowest_drift_s": max(taken)}
    outcome = Outcome({"towline": figures}, [])
    outcome.limit("towline", "slowest_drift_s", 1)
    return outcome


def fleet(binary: Path, clusters: int = 1000) -> Outcome:
    """1,000 clusters of 100 objects behind a proxy: a commit, and a staged rollout while a tenth of them hang."""
    figures = measure_fleet(binary, clusters, Headless(apps=2))
    outcome = Outcome({"towline": figures}, [])
    outcome.targets.append(Target("commit_s / limit_s", figures["commit_s"] / figures["limit_s"], 1.5))
    for figure, at_most in {"peak_mib": 512, "hang_shown_s": 30, "ahead_of_stage": 0}.items():
        outcome.limit("towline", figure, at_most)
    return outcome


def documents(binary: Path, count: int = 10_000) -> Outcome:
    """10,000 documents of one object."""
    with arena(Towline, Documents(count), binary) as towline:
        start = time.monotonic()
        towline.start()
        wait_for("every object", lambda: towline.plane.count(CONFIG_MAPS) >= count, pause=0.5)
        figures = {"cold_s": time.monotonic() - start}
        settle(towline)
        figures |= {"cold_cpu_s": cpu_seconds(towline)} | commits(towline, ROUNDS) | {"peak_mib": peak_mib(towline)}
    outcome = Outcome({"towline": figures}, [])
    outcome.limit("towline", "peak_mib", 256)
    return outcome


def scale(binary: Path) -> Outcome:
    """The CPU of a sync, a restart and a removal, with ten times the documents, the clusters and so on."""
    outcome = Outcome({}, [])
    for dimension, usual in DIMENSIONS.items():
        small, large = (f"{count} {dimension.__name__}" for count in [usual, 10 * usual])
        outcome.figures |= {small: cost(binary, dimension(usual)), large: cost(binary, dimension(10 * usual))}
        for figure in outcome.figures[small]:
            outcome.ratio(large, small, figure, 12)
    return outcome


def under_repo_configs(count: int, workload: Workload, binary: Path) -> Figures:
    """Each RepoConfig has a repository of its own, with an equal share of the apps."""
    with ExitStack() as stack, arena(Towline, workload, binary) as towline:
        assert isinstance(towline, Towline)
        files, config = workload.files(), []
        for tenant in range(count):
            share: Files = {}
            for app in range(tenant, workload.apps, count):
                share |= {path: text for path, text in files.items() if path.startswith(f"apps/app{app}/")}
                share |= manifest_sync(f"app{app}", f"apps/app{app}")
            repo = stack.enter_context(served_repo(share))
            head = {"apiVersion": "towline.dev/v1alpha1", "kind": "RepoConfig"}
            config.append({**head, "metadata": {"name": f"tenant{tenant}"}, "spec": {"repo": repo.url}})
        path = towline.plane.folder / "config.yaml"
        path.write_text(to_yaml(*config))
        towline.start("--config", path)
        wait_for("every object", lambda: has(towline.plane, workload.services), pause=0.1)
        settle(towline)
        return {"cpu_s": cpu_seconds(towline), "requests": len(requests(towline.plane)), "peak_mib": peak_mib(towline)}


def tenants(binary: Path) -> Outcome:
    """The CPU that towline takes to sync the same 3,000 objects under 1 RepoConfig and under 30."""
    one, thirty = (under_repo_configs(count, Workload(apps=60), binary) for count in [1, 30])
    outcome = Outcome({"one": one, "thirty": thirty}, [])
    outcome.ratio("thirty", "one", "cpu_s", 1.5)
    return outcome


def plain_cost(binary: Path) -> Figures:
    """Of a cold sync and five commits, with no `rollout` in any document."""
    with arena(Towline, SMALL, binary) as towline:
        cold_sync(towline)
        commits(towline, ROUNDS)
        return {"cpu_s": cpu_seconds(towline), "requests": len(requests(towline.plane)), "peak_mib": peak_mib(towline)}


def rollout(binary: Path, against: Path | None = None) -> Outcome:
    """How soon a stage follows the one before. With --against, also what documents with no rollout cost."""
    outcome = Outcome({"staged": next_stage(binary, 9)}, [])
    outcome.limit("staged", "slowest_next_stage_s", 0.1)
    if against:
        # They take turns, since a machine's speed drifts.
        trials = [{"towline": plain_cost(binary), "against": plain_cost(against)} for _ in range(3)]
        for who, first in trials[0].items():
            outcome.figures[who] = {figure: median(trial[who][figure] for trial in trials) for figure in first}
        for figure, noise in {"cpu_s": 1.1, "requests": 1.02, "peak_mib": 1.05}.items():
            outcome.ratio("towline", "against", figure, noise)
    return outcome


def page(binary: Path, documents: int = PAGE_DOCUMENTS) -> Outcome:
    """How soon the status page is usable with 2,000 documents, and the Pods read while nobody looks."""
    outcome = Outcome({"towline": measure(binary, documents, ROUNDS, REST)}, [])
    outcome.limit("towline", "usable_s", 1)
    outcome.limit("towline", "pod_reads", 0)
    return outcome


def growth(binary: Path) -> Outcome:
    """The CPU that `validate` takes for a file just below a limit, and for a quarter of that."""
    outcome = Outcome({}, [])
    for name, text in NEAR_LIMITS.items():
        outcome.figures[f"{name}/4"], outcome.figures[name] = (validate(binary, text(share)) for share in [0.25, 1])
        outcome.ratio(name, f"{name}/4", "cpu_s", 6)
    return outcome


ALL: list[Callable[[Path], Outcome]] = [
    small,
    large,
    overlays,
    charts,
    index,
    flux,
    appset,
    monorepo,
    crowd,
    single,
    fairness,
    fleet,
    documents,
    scale,
    tenants,
    rollout,
    page,
    growth,
]
