"""A seeded walk through random commits and overlapping faults. docs/reliability.md says what it checks."""

import argparse
import copy
import json
import random
import shutil
import signal
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from authors import Authors
from faults import Faults
from layout import ENTRY_POINTS
from plane import ROOT
from settle import settle
from world import World

FAULTS_IN_A_ROUND = 50
# How far back a revert or a force-push goes.
RECENT_COMMITS = 4


class Walk:
    def __init__(self, world: World, seed: int) -> None:
        self.world = world
        self.rng = random.Random(seed)
        # Each has its own generator, since timing decides whether a fault can happen, and must not change the commits.
        self.authors = Authors(random.Random(self.rng.random()))
        self.faults = Faults(world, random.Random(self.rng.random()))

    def commit(self) -> None:
        rng = self.authors.rng
        commits = self.world.history[rng.choice(list(ENTRY_POINTS))]
        earlier_commit, earlier_tree = rng.choice(commits[-RECENT_COMMITS:])
        [how] = rng.choices(["commit", "revert", "force-push"], [10, 1, 1])
        tree = copy.deepcopy(commits[-1][1] if how == "commit" else earlier_tree)
        changes = [] if how == "revert" else [self.authors.change(tree) for _ in range(rng.randint(1, 3))]
        self.world.publish(tree, " ".join([how, *changes]), earlier_commit if how == "force-push" else None)
        # Otherwise the timer finds the commit.
        if rng.random() < 0.7:
            self.hang_up()

    def hang_up(self) -> None:
        for daemon in self.world.daemons:
            if daemon.catches(signal.SIGHUP):
                daemon.signal(signal.SIGHUP)

    def check_daemons(self) -> None:
        for daemon in self.world.daemons:
            if daemon.process and daemon.name not in self.faults.open and daemon.process.poll() is not None:
                self.world.judge.failures.append(f"crash: {daemon.name} exited with {daemon.process.returncode}")
                daemon.start()

    def step(self) -> None:
        self.faults.end_those_due()
        self.check_daemons()
        if self.rng.random() < 0.7:
            self.commit()
        # The pauses wait for nothing: they let a fault fall anywhere in towline's work.
        time.sleep(self.rng.uniform(0, 0.3))
        if self.rng.random() < 0.03:
            self.faults.back_up()
        self.faults.inject()
        time.sleep(self.rng.uniform(0, 0.7))
        # Few faults are spent on a daemon that is doing nothing.
        for _ in range(20):
            if self.world.is_led():
                break
            time.sleep(0.15)
            self.faults.end_those_due()

    def end_round(self) -> None:
        for tree in map(copy.deepcopy, self.world.trees()):
            if any(document.breakage for document in tree.documents.values()):
                self.authors.mend_files(tree)
                self.world.publish(tree, "mend_files")
        # The faults run their course, so that a freeze does outlast the Lease.
        while self.faults.open:
            time.sleep(0.1)
            self.faults.end_those_due()
        self.check_daemons()
        settle(self.world)

    def run(self, faults: int) -> None:
        """Stops after the first round that breaks an invariant."""
        for style in ENTRY_POINTS:
            self.world.publish(self.authors.new_tree(style), "start")
        self.world.daemons[0].start()
        settle(self.world)
        for cluster in self.world.clusters.values():
            cluster.back_up()
        while self.faults.counts.total() < faults and not self.world.judge.failures:
            goal = min(faults, self.faults.counts.total() + FAULTS_IN_A_ROUND)
            while self.faults.counts.total() < goal:
                self.step()
            self.end_round()

    def summary(self) -> dict[str, object]:
        return {
            "faults": self.faults.counts.total(),
            "faults during another": self.faults.overlapping,
            "by kind": self.faults.counts,
            "commits": len(self.world.judge.states),
            **self.world.judge.counts,
            "failures": self.world.judge.failures,
        }


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/walk", description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="fixes the commits, but not the timing (default: 1)")
    parser.add_argument("--faults", type=int, default=100, help="how many to inject (default: 100)")
    parser.add_argument("--binary", type=Path, default=ROOT / "target/debug/towline", help="default: the debug build")
    options = parser.parse_args()
    # SIGTERM must unwind, so that the servers end.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    folder = Path(tempfile.mkdtemp(prefix="towline-walk."))
    print(f"The trace and the logs are in {folder}, and stay there if the walk fails.", file=sys.stderr)
    with ExitStack() as stack:
        walk = Walk(World(folder, options.binary.resolve(), stack), options.seed)
        walk.run(options.faults)
    print(json.dumps({"seed": options.seed} | walk.summary(), indent=2))
    if walk.world.judge.failures:
        return 1
    shutil.rmtree(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
