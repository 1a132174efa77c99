"""Files that come close to a limit, and what reading one costs."""

import json
import os
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from gauges import Figures
from workload import manifest_sync

HEAD = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n"


def objects(share: float) -> list[str]:
    """Each has 9 nodes."""
    names = (f"a{number}" for number in range(int(220_000 * share)))
    return [json.dumps({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}) for name in names]


def times(text: str, count: float) -> str:
    return text * int(count)


# From the share of the limit to the file's text.
NEAR_LIMITS: dict[str, Callable[[float], str]] = {
    "bytes": lambda share: HEAD + "data:\n  a: |\n" + times("    " + "a" * 59 + "\n", 520_000 * share),
    "documents": lambda share: "".join(f"---\n{item}\n" for item in objects(share)),
    "list": lambda share: "apiVersion: v1\nkind: List\nitems:\n" + "".join(f"- {item}\n" for item in objects(share)),
    "aliases": lambda share: f"{HEAD}a: &a [{times('1,', 999)}]\nb: [{times('*a,', 1990 * share)}]\n",
    "depth": lambda share: HEAD + "a:\n" + times(f"- {times('[', 196 * share)}{times(']', 196 * share)}\n", 10_000),
}


def validate(binary: Path, text: str) -> Figures:
    with tempfile.TemporaryDirectory(prefix="towline-bench.") as folder:
        for path, content in (manifest_sync("a", "a.yaml") | {"a.yaml": text}).items():
            Path(folder, path).parent.mkdir(exist_ok=True)
            Path(folder, path).write_text(content)
        command = [str(binary), "validate", "--dir", folder, "--work-dir", folder]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env={})
        _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        raise RuntimeError("towline refused a file that is within its limits")
    return {"cpu_s": usage.ru_utime + usage.ru_stime}
