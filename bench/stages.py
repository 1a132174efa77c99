"""How soon one stage of a rollout follows another."""

from functools import partial
from pathlib import Path
from statistics import median

from contenders import USER, Towline
from gauges import Figures, arena, settle, time_until
from plane import Plane, control_plane
from workload import COLLECTIONS, CONFIG_MAPS, Object, Workload, to_yaml

APP = Workload(apps=1, services_in_app=1)
DEPLOYMENT = f"{COLLECTIONS['Deployment']}/{APP.name(0)}"
CANARY = {"ring": "canary"}


def set_ready(plane: Plane, ready: int) -> None:
    """There is no controller to do it. The Deployment wants two pods, and its spec never changes."""
    conditions = [
        {"type": "Available", "status": "True"},
        {"type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable"},
    ]
    pods = {"replicas": 2, "updatedReplicas": 2, "readyReplicas": ready, "availableReplicas": ready}
    plane.call("PATCH", f"{DEPLOYMENT}/status", {"status": {"observedGeneration": 1, "conditions": conditions, **pods}})


def has_version(version: str, config_map: Object) -> bool:
    return bool(config_map["data"]["version"] == version)


def next_stage(binary: Path, rounds: int) -> Figures:
    """From the request that makes the canary Ready, until a watch shows the new version in the next stage."""
    with arena(Towline, APP, binary) as towline, control_plane(USER) as canary:
        assert isinstance(towline, Towline)
        prod, path = towline.plane, towline.plane.folder / "config.yaml"
        config: list[tuple[str, Object, Object]] = [
            ("RepoConfig", {"name": "bench"}, {"repo": towline.repo.url}),
            ("Cluster", {"name": "canary", "labels": CANARY}, {"kubeconfig": str(canary.kubeconfig(USER))}),
        ]
        head = {"apiVersion": "towline.dev/v1alpha1"}
        path.write_text(to_yaml(*({**head, "kind": k, "metadata": m, "spec": spec} for k, m, spec in config)))
        stages = [{"name": "canary", "clusters": {"matchLabels": CANARY}}]
        towline.repo.commit(APP.documents(clusters={}, rollout={"stages": stages}))
        towline.start("--config", path)
        for plane in [canary, prod]:
            plane.wait(DEPLOYMENT, bool)
            set_ready(plane, 2)

        taken, config_map = [], f"{CONFIG_MAPS}/{APP.name(0)}"
        for version in map(str, range(1, rounds + 1)):
            set_ready(canary, 1)
            settle(towline)
            towline.repo.commit(APP.change(0, version))
            towline.trigger()
            canary.wait(config_map, partial(has_version, version))
            settle(towline)
            if has_version(version, prod.call("GET", config_map)):
                raise RuntimeError("the second stage did not wait for the first")
            taken.append(time_until(prod, APP.name(0), version, partial(set_ready, canary, 2), lambda: None))
    return {"next_stage_s": median(taken), "slowest_next_stage_s": max(taken)}
