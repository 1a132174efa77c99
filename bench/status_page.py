"""What the status page costs with many documents, and what is read while nobody looks at it."""

import json
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from browser import chromium
from contenders import USER, Towline
from gauges import Figures, arena, commits, settle
from plane import Plane, free_port
from stages import DEPLOYMENT, set_ready
from workload import Files, Workload, service, to_yaml

OWN_RECORD = "/apis/towline.dev/v1alpha1/syncrecords/default.repoconfig"
# `performance.now()` counts from the start of the navigation. A task that follows a frame runs once that is painted.
MEASURE = """(async (name) => {
  const frame = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  const rows = () => [...document.querySelectorAll(".row")];
  const until = async (holds) => {
    while (!holds()) await frame();
    await frame();
    return performance.now() / 1000;
  };
  const drawn = await until(() => rows().length > 0);
  const filter = document.getElementById("filter");
  filter.value = name;
  filter.dispatchEvent(new Event("input", { bubbles: true }));
  return [drawn, await until(() => rows().length === 1 && rows()[0].textContent.includes(name))];
})"""


@dataclass(frozen=True)
class Documents(Workload):
    """A ConfigMap for each app. The first has a whole service, with the only Deployment."""

    services_in_app: int = 1

    def files(self) -> Files:
        return {path: text for app in range(self.apps) for path, text in self.change(app, "0").items()}

    def change(self, app: int, version: str) -> Files:
        objects = [it for it in service(self.name(app), version) if app == 0 or it["kind"] == "ConfigMap"]
        return {f"{self.folder(app)}/service0.yaml": to_yaml(*objects)}


def pod_reads(plane: Plane) -> tuple[set[str], set[str]]:
    """The ids of all requests for Pods so far, and of those that have ended. A watch is logged as it starts too."""
    events = [event for event in plane.audited(USER) if event.get("objectRef", {}).get("resource") == "pods"]
    return {it["auditID"] for it in events}, {it["auditID"] for it in events if it["stage"] == "ResponseComplete"}


def load(plane: Plane, url: str, name: str, profile: str) -> list[float]:
    """In a new browser, the seconds until rows are drawn, and until the filter has left only `name`."""
    with chromium(plane, profile) as browser:
        # Chromium's own start is not the page's.
        time.sleep(2)
        if error := browser.call("Page.navigate", url=url).get("errorText"):
            raise RuntimeError(f"{url}: {error}")
        return [float(seconds) for seconds in browser.value(f"{MEASURE}({json.dumps(name)})")]


def measure(binary: Path, documents: int, rounds: int, rest: float) -> Figures:
    with arena(Towline, Documents(documents), binary) as towline:
        plane, address = towline.plane, f"127.0.0.1:{free_port()}"
        towline.launch(binary, "run", "--repo", towline.repo.url, "--work-dir", "work", "--listen", address)
        plane.wait(DEPLOYMENT, bool)
        set_ready(plane, 2)
        plane.wait(OWN_RECORD, lambda record: record.get("status", {}).get("readyRevision"))
        settle(towline)

        _, ended_before = pod_reads(plane)
        commits(towline, 1)
        time.sleep(rest)
        begun, _ = pod_reads(plane)

        last = f"app{documents - 1}"
        loads = [load(plane, f"http://{address}/", last, f"profile{number}") for number in range(rounds)]
    rows, usable = (median(column) for column in zip(*loads, strict=True))
    return {"documents": documents, "rows_s": rows, "usable_s": usable, "pod_reads": len(begun - ended_before)}
