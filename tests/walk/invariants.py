"""Judges what towline wrote against what the authors had asked for by then. It does no I/O."""

from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime

from authors import Tree

# A cluster and an object's name.
Place = tuple[str, str]
PASSWORD = "-password"


@dataclass(frozen=True)
class Write:
    """One request in an audit log."""

    time: float
    cluster: str
    verb: str
    resource: str
    name: str
    succeeded: bool
    value: str | None
    repository: str | None


@dataclass(frozen=True)
class Password:
    """A generated value, as a watch showed it."""

    time: float
    place: Place
    value: str


@dataclass(frozen=True)
class Restore:
    """A cluster went back to a backup, in which it has these generated values."""

    time: float
    cluster: str
    passwords: dict[str, str]


Event = Write | Password | Restore


@dataclass(frozen=True)
class Want:
    # None for a generated value.
    value: str | None
    canary: str | None
    # The API server refuses another object of the same version.
    is_failing: bool
    rolls_back: bool


@dataclass(frozen=True)
class State:
    """What all the authors wanted from a time on."""

    time: float
    wants: dict[Place, Want]


def clock(time: float) -> str:
    """As in towline's log."""
    return datetime.fromtimestamp(time, UTC).strftime("%H:%M:%S.%f")[:-3]


def wants_of(trees: list[Tree]) -> dict[Place, Want]:
    wants = {}
    for tree in trees:
        for folder, document in tree.documents.items():
            values: dict[str, str | None] = {name: item.value for name, item in tree.items_in(folder).items()}
            if document.is_chart:
                values[folder + PASSWORD] = None
            is_failing = document.breakage == "refused object"
            for cluster in document.clusters():
                for name, value in values.items():
                    wants[cluster, name] = Want(value, document.canary, is_failing, document.rolls_back)
    return wants


def is_bookkeeping(write: Write) -> bool:
    """What towline may delete although git has not changed."""
    return write.resource in ["syncrecords", "jobs"] or write.name.startswith("sh.helm.release.")


class Judge:
    def __init__(self) -> None:
        self.states: list[State] = []
        # The last state that the clusters were seen to equal.
        self.settled = 0
        self.faults_ended = 0.0
        # The earliest state that explains all that has been written to an object.
        self.reached: dict[Place, int] = {}
        self.repositories: dict[Place, str | None] = {}
        self.applied: set[tuple[Place, str]] = set()
        self.passwords: dict[Place, str] = {}
        self.counts: Counter[str] = Counter()
        self.failures: list[str] = []

    def fail(self, write: Write, rule: str, why: str) -> None:
        self.failures.append(f"{rule}: {write.name} on {write.cluster} at {clock(write.time)}: {why}")

    def count(self, what: str, write: Write) -> None:
        self.counts[what] += 1
        self.counts[f"{what} among the faults"] += write.time < self.faults_ended

    def states_between(self, first: int, write: Write) -> list[tuple[int, Want | None]]:
        """What each state wanted of the object, from the state `first` to the time of the write."""
        place = write.cluster, write.name
        numbers = [number for number in range(first, len(self.states)) if self.states[number].time <= write.time]
        return [(number, self.states[number].wants.get(place)) for number in numbers]

    def may_roll_back(self, write: Write) -> bool:
        wants = [want for _, want in self.states_between(self.settled, write) if want]
        return any(want.rolls_back and want.is_failing and want.canary == write.cluster for want in wants)

    def see(self, events: list[Event]) -> None:
        for event in sorted(events, key=lambda event: event.time):
            if isinstance(event, Write):
                self.see_write(event)
            elif isinstance(event, Password):
                self.see_password(event)
            else:
                self.see_restore(event)

    def see_write(self, write: Write) -> None:
        if not write.succeeded:
            return
        if write.verb.startswith("delete"):
            if not is_bookkeeping(write):
                self.see_deletion(write)
        elif write.value:
            self.see_apply(write, write.value)

    def see_deletion(self, write: Write) -> None:
        self.count("deletions", write)
        place = write.cluster, write.name
        if not any(place in state.wants for state in self.states):
            return self.fail(write, "loss", "no commit ever had it")
        first = self.settled if self.may_roll_back(write) else max(self.settled, self.reached.get(place, 0))
        unwanted = [number for number, want in self.states_between(first, write) if not want]
        if not unwanted:
            return self.fail(write, "loss", f"it was deleted, and every state since {first} wants it")
        self.reached[place] = unwanted[0]
        self.passwords.pop(place, None)

    def see_apply(self, write: Write, value: str) -> None:
        self.count("applies", write)
        place = write.cluster, write.name
        # Two repositories are fetched apart, so their commits have no order.
        has_moved = self.repositories.get(place) != write.repository
        self.repositories[place] = write.repository
        first = 0 if has_moved or self.may_roll_back(write) else self.reached.get(place, 0)
        matches = [(number, want) for number, want in self.states_between(first, write) if want and want.value == value]
        if not matches:
            return self.fail(write, "went back", f"no state since {first} has {value}")
        self.reached[place], want = matches[0]
        self.applied.add((place, value))
        if want.canary and want.canary != write.cluster:
            self.count("applies in a second stage", write)
            if ((want.canary, write.name), value) not in self.applied:
                self.fail(write, "ahead of its stage", f"{want.canary} never had {value}")
            elif all(want.is_failing for _, want in matches):
                self.fail(write, "ahead of its stage", f"every version with {value} fails on {want.canary}")

    def see_password(self, seen: Password) -> None:
        cluster, name = seen.place
        if self.passwords.get(seen.place, seen.value) != seen.value:
            self.failures.append(f"generated value: {name} on {cluster} at {clock(seen.time)}: it has changed")
        self.passwords[seen.place] = seen.value

    def see_restore(self, restore: Restore) -> None:
        """What the backup lacks is lost through no fault of towline's."""
        for cluster, name in list(self.reached):
            if cluster == restore.cluster:
                del self.reached[cluster, name]
        for (cluster, name), password in list(self.passwords.items()):
            if cluster == restore.cluster and restore.passwords.get(name) != password:
                del self.passwords[cluster, name]
