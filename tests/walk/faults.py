"""The faults. One that lasts stays open while the walk goes on, so that others overlap it."""

import random
import shutil
import signal
import subprocess
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from authors import ARGO, HOME, KINDS
from clusters import COLLECTIONS, CRDS, IN_THE_BACKGROUND, RECORDS, REQUEST_FAILED, Cluster
from invariants import PASSWORD, Restore
from layout import VALUE
from world import Daemon, World

# A Lease lasts 15 s.
PAST_THE_LEASE = 18
# towline promises to exit within 10 s.
LONGEST_STOP = 15
SHORTEST_LIFE = 2


class Faults:
    """Each fault returns what it hit, or None if it could not happen just now."""

    def __init__(self, world: World, rng: random.Random) -> None:
        self.world = world
        self.rng = rng
        # By what they hit: when they end, and how.
        self.open: dict[str, tuple[float, Callable[[], None]]] = {}
        self.counts: Counter[str] = Counter()
        self.overlapping = 0
        self.weights: dict[Callable[[], str | None], float] = {
            self.kill_daemon: 4,
            self.stop_daemon: 1.5,
            self.toggle_second_daemon: 1,
            self.freeze_daemon: 0.5,
            self.lose_work_folder: 0.7,
            self.corrupt_work_folder: 0.7,
            self.source_outage: 3,
            self.cut_cluster_off: 2,
            self.stall_cluster: 1,
            self.kill_control_plane: 0.1,
            self.restore_etcd: 0.3,
            self.lose_record: 3,
            self.lose_all_records: 0.4,
            self.edit_by_hand: 3,
            self.delete_by_hand: 3,
        }
        # The first faults are one of each, so that a short walk has them all.
        self.untried = list(self.weights)
        rng.shuffle(self.untried)

    def inject(self) -> None:
        [fault] = self.untried[:1] or self.rng.choices(list(self.weights), list(self.weights.values()))
        is_overlapping = bool(self.open)
        target = fault()
        if fault in self.untried:
            self.untried.remove(fault)
            if not target:
                self.untried.append(fault)
        if target:
            self.world.note(f"FAULT {fault.__name__}: {target}")
            self.counts[fault.__name__] += 1
            self.overlapping += is_overlapping

    def last(self, target: str, seconds: float, end: Callable[[], None]) -> str:
        self.open[target] = time.monotonic() + seconds, end
        return target

    def end_those_due(self) -> None:
        for target, (due, end) in list(self.open.items()):
            if due <= time.monotonic():
                del self.open[target]
                end()
                self.world.note(f"END: {target}")

    def running_daemon(self) -> Daemon | None:
        """A standby that is restarted again and again never sees a Lease expire, so it is left alone until it leads."""
        daemon = self.rng.choice([daemon for daemon in self.world.daemons if daemon.process] or self.world.daemons)
        has_worked = time.monotonic() - daemon.started_at > SHORTEST_LIFE
        is_running = daemon.process and daemon.name not in self.open
        return daemon if is_running and has_worked and self.world.is_led() else None

    def running_cluster(self) -> Cluster | None:
        cluster = self.rng.choice(list(self.world.clusters.values()))
        return None if cluster.name in self.open else cluster

    def kill_daemon(self) -> str | None:
        if not (daemon := self.running_daemon()):
            return None
        daemon.kill()
        return self.last(daemon.name, self.rng.choice([0, 0, 0, 1, 3]), daemon.start)

    def stop_daemon(self) -> str | None:
        if not (daemon := self.running_daemon()):
            return None

        def start_again() -> None:
            self.await_exit(daemon)
            daemon.start()

        daemon.signal(signal.SIGTERM)
        return self.last(daemon.name, self.rng.choice([0, 1, 3]), start_again)

    def await_exit(self, daemon: Daemon) -> None:
        assert daemon.process
        try:
            daemon.process.wait(LONGEST_STOP)
        except subprocess.TimeoutExpired:
            self.world.judge.failures.append(f"hang: {daemon.name} still runs {LONGEST_STOP} s after SIGTERM")
        daemon.kill()

    def toggle_second_daemon(self) -> str | None:
        daemon = self.world.daemons[1]
        if daemon.name in self.open:
            return None
        if daemon.process:
            if not self.world.is_led():
                return None
            daemon.signal(signal.SIGTERM)
            return self.last(daemon.name, 1, lambda: self.await_exit(daemon))
        daemon.start()
        return daemon.name

    def freeze_daemon(self) -> str | None:
        """Only with a second daemon, which then takes over while the first one still believes that it leads."""
        daemon = self.running_daemon()
        if not daemon or any(other.name in self.open for other in self.world.daemons):
            return None
        for other in self.world.daemons:
            if not other.process:
                other.start()
        daemon.signal(signal.SIGSTOP)
        return self.last(daemon.name, PAST_THE_LEASE, lambda: daemon.signal(signal.SIGCONT))

    def lose_work_folder(self) -> str | None:
        daemon = self.rng.choice(self.world.daemons)
        if not daemon.work_folder.exists():
            return None
        shutil.rmtree(daemon.work_folder, ignore_errors=True)
        return daemon.name

    def corrupt_work_folder(self) -> str | None:
        daemon = self.rng.choice(self.world.daemons)
        rng, harmed = random.Random(self.rng.random()), 0
        # towline may remove a file meanwhile.
        with suppress(FileNotFoundError):
            for path in daemon.work_folder.rglob("*"):
                if path.is_file() and rng.random() < 0.2:
                    content = path.read_bytes()
                    path.unlink()
                    path.write_bytes(rng.choice([content[: len(content) // 2], rng.randbytes(len(content))]))
                    harmed += 1
        return f"{harmed} files of {daemon.name}" if harmed else None

    def source_outage(self) -> str | None:
        name = self.rng.choice(list(self.world.repos))
        repo, target = self.world.repos[name], f"the repository {name}"
        if target in self.open:
            return None
        repo.is_down = True
        return self.last(target, self.rng.uniform(0.5, 4), lambda: setattr(repo, "is_down", False))

    def cut_cluster_off(self) -> str | None:
        if not (cluster := self.running_cluster()) or f"the way to {cluster.name}" in self.open:
            return None
        cluster.relay.cut()
        return self.last(f"the way to {cluster.name}", self.rng.uniform(0, 3), cluster.relay.mend)

    def stall_cluster(self) -> str | None:
        if not (cluster := self.running_cluster()) or f"the way to {cluster.name}" in self.open:
            return None
        cluster.relay.flowing.clear()
        return self.last(f"the way to {cluster.name}", self.rng.uniform(0.5, 4), cluster.relay.flowing.set)

    def kill_control_plane(self) -> str | None:
        if not (cluster := self.running_cluster()):
            return None
        cluster.kill()
        return self.last(cluster.name, self.rng.uniform(0, 1), cluster.start)

    def restore_etcd(self) -> str | None:
        if not (cluster := self.running_cluster()):
            return None

        def start_from_backup() -> None:
            restored_at, was_cut = time.time(), cluster.relay.is_cut
            cluster.restore()
            # towline must not change a password before the walk has read it.
            cluster.relay.cut()
            cluster.start()
            secrets = {secret["metadata"]["name"]: secret for secret in cluster.items(COLLECTIONS["Secret"])}
            passwords = {name: each["data"]["password"] for name, each in secrets.items() if name.endswith(PASSWORD)}
            self.world.events.append(Restore(restored_at, cluster.name, passwords))
            cluster.relay.is_cut = was_cut

        cluster.kill()
        return self.last(cluster.name, self.rng.uniform(0, 1), start_from_backup)

    def back_up(self) -> None:
        if cluster := self.running_cluster():
            cluster.back_up()
            self.world.note(f"backup of {cluster.name}")

    def only_copies(self) -> set[str]:
        """An Application has no release, so nothing could bring its password back."""
        return {folder + PASSWORD for _, tree in self.world.history[ARGO] for folder in tree.documents}

    def by_hand(self, cluster: Cluster | None, method: str, collection: str, body: object = None) -> str | None:
        """Changes one of the objects in the collection."""
        if not cluster or cluster.name in self.open:
            return None
        # The object, or the CRD of the records, may be gone.
        with suppress(*REQUEST_FAILED):
            names = [item["metadata"]["name"] for item in cluster.items(collection)]
            names = [name for name in names if not name.startswith("sh.helm.release.")]
            if method == "DELETE":
                names = sorted(set(names) - self.only_copies())
            if names:
                name = names[int(self.rng.random() * len(names))]
                cluster.call(method, f"{collection}/{name}", body)
                return f"{name} on {cluster.name}"
        return None

    def lose_record(self) -> str | None:
        return self.by_hand(self.world.clusters[HOME], "DELETE", RECORDS)

    def lose_all_records(self) -> str | None:
        if HOME not in self.open:
            with suppress(*REQUEST_FAILED):
                self.world.clusters[HOME].call("DELETE", f"{CRDS}/syncrecords.towline.dev")
                return "their CRD"
        return None

    def edit_by_hand(self) -> str | None:
        change = {"metadata": {"annotations": self.rng.choice([{VALUE: "by hand"}, {VALUE: "by hand"}, None])}}
        return self.by_hand(self.running_cluster(), "PATCH", COLLECTIONS[self.rng.choice(KINDS)], change)

    def delete_by_hand(self) -> str | None:
        collection = self.rng.choice(list(COLLECTIONS.values()))
        return self.by_hand(self.running_cluster(), "DELETE", collection, IN_THE_BACKGROUND)
