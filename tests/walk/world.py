"""Everything that the walk runs: two clusters, four repositories and up to two daemons."""

import copy
import os
import subprocess
import time
from contextlib import ExitStack
from datetime import datetime
from functools import partial
from pathlib import Path

import layout
from authors import EDGE, HOME, Tree
from clusters import REQUEST_FAILED, Cluster
from invariants import PASSWORD, Event, Judge, Password, State, clock, wants_of
from repo import served_repo
from workload import Files, Object

SECOND = "second"
LEASES = "/apis/coordination.k8s.io/v1/namespaces/default/leases"
# A leader renews its Lease every 2 s.
LATEST_RENEWAL = 3


class Daemon:
    def __init__(self, world: "World", name: str) -> None:
        self.world = world
        self.name = name
        self.work_folder = world.folder / f"work-{name}"
        self.process: subprocess.Popen[bytes] | None = None
        self.started_at = 0.0

    def start(self) -> None:
        arguments = ["run", "--config", "config.yaml", "--listen", "127.0.0.1:0", "--work-dir", str(self.work_folder)]
        self.process = self.world.spawn(f"{self.name}.log", f"{HOME}.kubeconfig", arguments)
        self.started_at = time.monotonic()

    def signal(self, number: int) -> None:
        if self.process:
            self.process.send_signal(number)

    def catches(self, number: int) -> bool:
        """A signal ends a process that has only just started."""
        if not self.process or self.process.poll() is not None:
            return False
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        caught = int(status.partition("SigCgt:")[2].split()[0], 16)
        return bool(caught & 1 << (number - 1))

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()
        self.process = None


class World:
    def __init__(self, folder: Path, binary: Path, stack: ExitStack) -> None:
        self.folder = folder
        self.binary = binary
        self.trace = stack.enter_context((folder / "trace.log").open("w", buffering=1))
        self.judge = Judge()
        self.events: list[Event] = []
        self.clusters = {name: Cluster(name, folder / name) for name in [HOME, EDGE]}
        for name, cluster in self.clusters.items():
            stack.enter_context(cluster.servers)
            cluster.start()
            cluster.prepare()
            cluster.watch("Secret", partial(self.see_secret, name))
            (folder / f"{name}.kubeconfig").write_text(cluster.relayed_kubeconfig())
        names = [*layout.ENTRY_POINTS, SECOND]
        self.repos = {name: stack.enter_context(served_repo({"README.md": name})) for name in names}
        (folder / "config.yaml").write_text(layout.config({name: repo.url for name, repo in self.repos.items()}))
        # For each RepoConfig, all its commits and what they mean, including those that a force-push has dropped.
        self.history: dict[str, list[tuple[str, Tree]]] = {}
        self.second_files: Files = {}
        self.daemons = [Daemon(self, "a"), Daemon(self, "b")]
        for daemon in self.daemons:
            stack.callback(daemon.kill)

    def note(self, text: str) -> None:
        print(clock(time.time()), text, file=self.trace)

    def spawn(self, log: str, kubeconfig: str | Path, arguments: list[str]) -> subprocess.Popen[bytes]:
        """Runs towline with none of the caller's settings, which could lead to a real cluster."""
        env = {
            "PATH": f"{self.clusters[HOME].tools}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(self.folder),
            "KUBECONFIG": str(kubeconfig),
            "RUST_LOG": "towline=info,towline::plan=debug",
        }
        with (self.folder / log).open("ab") as output:
            return subprocess.Popen([self.binary, *arguments], cwd=self.folder, env=env, stdout=output, stderr=output)

    def is_led(self) -> bool:
        """Whether each RepoConfig has a leader that is renewing its Lease."""
        try:
            leases = [lease["spec"] for lease in self.clusters[HOME].items(LEASES)]
        except REQUEST_FAILED:
            return False
        renewed = [datetime.fromisoformat(lease["renewTime"]) for lease in leases if lease.get("holderIdentity")]
        return len(renewed) == len(self.history) and time.time() - min(renewed).timestamp() < LATEST_RENEWAL

    def see_secret(self, cluster: str, secret: Object) -> None:
        name = secret["metadata"]["name"]
        if name.endswith(PASSWORD):
            self.events.append(Password(time.time(), (cluster, name), secret["data"]["password"]))

    def take_events(self) -> list[Event]:
        events, self.events = self.events, []
        return events + [write for cluster in self.clusters.values() for write in cluster.new_writes()]

    def trees(self) -> list[Tree]:
        return [commits[-1][1] for commits in self.history.values()]

    def publish(self, tree: Tree, why: str, parent: str | None = None) -> None:
        """An object that moves between two repositories is added to one before it leaves the other."""
        before = self.trees()
        after = [other for other in before if other.style != tree.style] + [tree]
        self.judge.states.append(State(time.time(), wants_of(after)))
        self.push_second(layout.second_repo_files(*before, tree))
        repo = self.repos[tree.style]
        files = layout.own_repo_files(tree, layout.Urls(repo.url, self.repos[SECOND].url))
        repo.replace(parent or repo.tip(), files)
        self.push_second(layout.second_repo_files(*after))
        self.history.setdefault(tree.style, []).append((repo.tip(), copy.deepcopy(tree)))
        self.note(f"state {len(self.judge.states) - 1}, {tree.style} {repo.tip()[:7]}: {why}: {tree}")

    def push_second(self, files: Files) -> None:
        if files != self.second_files:
            self.second_files = files
            self.repos[SECOND].replace(self.repos[SECOND].tip(), files)
