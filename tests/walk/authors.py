"""What the authors of a repository mean, and the random changes that they make to it."""

import itertools
import random
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

HOME, EDGE = "home", "edge"
# The RepoConfigs. Each has a repository of its own, and all of them read a second one.
OWN, FLUX, ARGO = "own", "flux", "argo"
KINDS = ["ConfigMap", "Secret", "ServiceAccount", "Role", "Widget"]
BREAKAGES = ["document syntax", "document field", "manifest syntax", "conflict marks", "refused object"]
# A document is in the root of its tree, which is group 0, or is a child of another group's parent.
GROUPS = 3


@dataclass
class Item:
    """A Kubernetes object."""

    kind: str
    folder: str
    value: str
    wave: int = 0


@dataclass
class Document:
    name: str
    group: int
    is_in_second_repo: bool
    is_chart: bool
    # The cluster of the first of two stages. Without one, the document goes to the home cluster alone.
    canary: str | None
    rolls_back: bool
    # The folders of its dependencies.
    needs: list[str] = field(default_factory=list)
    breakage: str | None = None

    def clusters(self) -> list[str]:
        return [HOME, EDGE] if self.canary else [HOME]


@dataclass
class Tree:
    """One RepoConfig's documents, by their folder, and its objects, by their name."""

    style: str
    parents: dict[int, str]
    documents: dict[str, Document] = field(default_factory=dict)
    items: dict[str, Item] = field(default_factory=dict)

    def items_in(self, folder: str) -> dict[str, Item]:
        return {name: item for name, item in self.items.items() if item.folder == folder}


class Authors:
    def __init__(self, rng: random.Random) -> None:
        self.rng = rng
        self.serial = itertools.count(1)
        self.changes: dict[Callable[[Tree], None], float] = {
            self.add_object: 4,
            self.edit_object: 6,
            self.remove_object: 4,
            self.move_object: 5,
            self.change_wave: 1,
            self.add_document: 2,
            self.remove_document: 2,
            self.rename_document: 2,
            self.move_document: 2,
            self.rename_parent: 0.5,
            self.change_dependencies: 1.5,
            self.break_file: 1.5,
            self.mend_files: 6,
        }

    def fresh(self, prefix: str) -> str:
        return f"{prefix}{next(self.serial)}"

    def pick(self, names: Iterable[str]) -> str:
        return self.rng.choice(sorted(names))

    def new_tree(self, style: str) -> Tree:
        """It starts with a document of each sort, so that a short walk has them all."""
        tree = Tree(style, {group: self.fresh("parent") for group in range(1, GROUPS)})
        self.new_document(tree, is_chart=True, is_staged=False)
        self.new_document(tree, is_chart=False, is_staged=False)
        self.new_document(tree, is_chart=False, is_staged=False)
        if style == OWN:
            self.new_document(tree, is_chart=False, is_staged=True)
            self.new_document(tree, is_chart=True, is_staged=True)
        return tree

    def change(self, tree: Tree) -> str:
        [change] = self.rng.choices(list(self.changes), list(self.changes.values()))
        change(tree)
        return change.__name__

    def new_document(self, tree: Tree, is_chart: bool, is_staged: bool) -> None:
        folder = self.fresh("folder")
        tree.documents[folder] = Document(
            name=self.fresh("document"),
            group=self.rng.randrange(GROUPS),
            is_in_second_repo=self.rng.random() < 0.35,
            is_chart=is_chart,
            canary=self.pick([HOME, EDGE]) if is_staged else None,
            rolls_back=is_staged and self.rng.random() < 0.4,
        )
        for _ in range(2):
            self.new_object(tree, folder)

    def new_object(self, tree: Tree, folder: str) -> None:
        tree.items[self.fresh("object")] = Item(self.pick(KINDS), folder, self.fresh("value"))

    def add_object(self, tree: Tree) -> None:
        self.new_object(tree, self.pick(tree.documents))

    def edit_object(self, tree: Tree) -> None:
        tree.items[self.pick(tree.items)].value = self.fresh("value")

    def remove_object(self, tree: Tree) -> None:
        if len(tree.items) > 6:
            del tree.items[self.pick(tree.items)]

    def move_object(self, tree: Tree) -> None:
        self.move(tree, tree.items[self.pick(tree.items)])

    def move(self, tree: Tree, item: Item) -> None:
        """An object stays out of other documents' stages, so that it has one order of clusters for life."""
        canary = tree.documents[item.folder].canary
        if not canary:
            item.folder = self.pick(folder for folder, other in tree.documents.items() if not other.canary)

    def change_wave(self, tree: Tree) -> None:
        tree.items[self.pick(tree.items)].wave = self.rng.randint(-1, 2)

    def add_document(self, tree: Tree) -> None:
        if len(tree.documents) < 7:
            is_staged = tree.style == OWN and self.rng.random() < 0.5
            self.new_document(tree, is_chart=self.rng.random() < 0.3, is_staged=is_staged)

    def remove_document(self, tree: Tree) -> None:
        """Some of its objects move to other documents in the same commit."""
        folder = self.pick(tree.documents)
        if len(tree.documents) <= 3 or len(tree.items) - len(tree.items_in(folder)) < 4:
            return
        for name, item in tree.items_in(folder).items():
            if self.rng.random() < 0.5:
                self.move(tree, item)
            if item.folder == folder:
                del tree.items[name]
        self.drop_dependencies(tree, folder)
        del tree.documents[folder]

    def rename_document(self, tree: Tree) -> None:
        tree.documents[self.pick(tree.documents)].name = self.fresh("document")

    def move_document(self, tree: Tree) -> None:
        folder = self.pick(tree.documents)
        self.drop_dependencies(tree, folder)
        tree.documents[folder].group = self.rng.randrange(GROUPS)

    def rename_parent(self, tree: Tree) -> None:
        tree.parents[self.rng.randrange(1, GROUPS)] = self.fresh("parent")

    def change_dependencies(self, tree: Tree) -> None:
        """Only on siblings whose folders sort earlier, so that there is no cycle."""
        folder = self.pick(tree.documents)
        document = tree.documents[folder]
        siblings = [name for name, other in tree.documents.items() if name < folder and other.group == document.group]
        document.needs = [name for name in siblings if self.rng.random() < 0.7]

    def drop_dependencies(self, tree: Tree, folder: str) -> None:
        tree.documents[folder].needs = []
        for document in tree.documents.values():
            document.needs = [name for name in document.needs if name != folder]

    def break_file(self, tree: Tree) -> None:
        tree.documents[self.pick(tree.documents)].breakage = self.pick(BREAKAGES)

    def mend_files(self, tree: Tree) -> None:
        for document in tree.documents.values():
            document.breakage = None
