"""The CPU that `towline sync` takes as one thing at a time grows."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from gauges import Figures
from many_clusters import CLUSTER_SECRETS, EVERY_CLUSTER, proxied_fleet, repo_config
from plane import control_plane
from repo import served_repo
from workload import Files, manifest_sync, service, to_yaml


@dataclass
class Case:
    files: Files
    # What a second commit changes. It takes away two fifths, which is too few for a hold.
    less: Files
    repo_configs: dict[str, list[str]] = field(default_factory=lambda: {"bench": ["**/*.yaml"]})
    clusters: int = 0
    exit_status: int = 0


def config_maps(name: str, count: int = 1) -> str:
    return to_yaml(*(service(f"{name}-{number}")[0] for number in range(count)))


def folders(count: int) -> Files:
    return {f"apps/a{number}/all.yaml": config_maps(f"a{number}") for number in range(count)}


def syncs(count: int, spec: Callable[[int], dict[str, object]] = lambda _: {}) -> Files:
    each = (manifest_sync(f"a{number}", f"apps/a{number}", **spec(number)) for number in range(count))
    return {path: text for files in each for path, text in files.items()}


def without_last(files: Files) -> Files:
    return dict.fromkeys(list(files)[len(files) * 3 // 5 :], "")


def documents(count: int) -> Case:
    return Case(folders(count) | syncs(count), without_last(syncs(count)))


def children(count: int) -> Case:
    parent = {"parent.yaml": "".join(manifest_sync("parent", "towline", yieldsDocuments=True).values())}
    return Case(folders(count) | syncs(count) | parent, without_last(syncs(count)), {"bench": ["parent.yaml"]})


def dependencies(count: int) -> Case:
    chain = syncs(count, lambda number: {"dependsOn": [f"ManifestSync/a{number - 1}"]} if number else {})
    return Case(folders(count) | chain, without_last(chain))


def objects(count: int) -> Case:
    return Case(folders(count) | manifest_sync("all", "apps"), without_last(folders(count)))


def clusters(count: int) -> Case:
    files = folders(10) | manifest_sync("all", "apps", clusters=EVERY_CLUSTER)
    return Case(files, without_last(folders(10)), clusters=count)


def repo_configs(count: int) -> Case:
    """They share one repository, and each has ten objects."""
    before, after = ({f"apps/a{n}/all.yaml": config_maps(f"a{n}", size) for n in range(count)} for size in [10, 6])
    return Case(before | syncs(count), after, {f"r{n}": [f"towline/a{n}.yaml"] for n in range(count)})


def errors(count: int) -> Case:
    """Half of the documents cannot be rendered, and the server refuses the objects of the others."""
    refused = {path: text.replace("server.ini", "not a key") for path, text in folders(count).items()}
    broken = dict.fromkeys(list(refused)[::2], "kind: [\n")
    return Case(refused | broken | syncs(count), without_last(syncs(count)), exit_status=1)


# Each with its usual size.
DIMENSIONS: dict[Callable[[int], Case], int] = {
    documents: 200,
    children: 200,
    dependencies: 20,
    objects: 500,
    clusters: 20,
    repo_configs: 10,
    errors: 200,
}


def cost(binary: Path, case: Case) -> Figures:
    """Of a first sync, of one with nothing to do, and of one that removes."""
    with ExitStack() as stack, control_plane() as home, served_repo(case.files) as repo:
        config = [
            repo_config(name, repo.url, globs=globs, prune="unguarded") for name, globs in case.repo_configs.items()
        ]
        if case.clusters:
            stack.enter_context(proxied_fleet(case.clusters)).join(home)
            config.append(CLUSTER_SECRETS)
        (home.folder / "config.yaml").write_text(to_yaml(*config))

        def sync() -> float:
            with home.running(binary, "sync", "--config", "config.yaml", "--work-dir", "work") as process:
                _, status, usage = os.wait4(process.pid, 0)
                process.returncode = os.waitstatus_to_exitcode(status)
                if process.returncode != case.exit_status:
                    raise RuntimeError(f"towline exited with {process.returncode}")
            return usage.ru_utime + usage.ru_stime

        figures = {"cold_cpu_s": sync(), "restart_cpu_s": sync()}
        repo.commit(case.less)
        return figures | {"removal_cpu_s": sync()}
