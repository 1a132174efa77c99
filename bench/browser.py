"""Headless Chromium, driven by the DevTools protocol over a pipe. It can reach only 127.0.0.1."""

import json
import os
import signal
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from plane import Plane

FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--window-size=1280,800",
]
PATIENCE = 120


class Browser:
    """Made by `chromium`. It has one tab."""

    def __init__(self, pipe: socket.socket) -> None:
        self.pipe, self.unread, self.calls = pipe, b"", 0
        self.session: dict[str, str] = {}
        target = self.call("Target.createTarget", url="about:blank")["targetId"]
        self.session = {"sessionId": self.call("Target.attachToTarget", targetId=target, flatten=True)["sessionId"]}
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)

    def call(self, method: str, **params: object) -> Any:
        self.calls += 1
        request = {"id": self.calls, "method": method, "params": params, **self.session}
        self.pipe.sendall(json.dumps(request).encode() + b"\0")
        while (message := self.receive()).get("id") != self.calls:
            pass
        if "error" in message or "exceptionDetails" in message["result"]:
            raise RuntimeError(f"{method}: {message}")
        return message["result"]

    def receive(self) -> Any:
        while b"\0" not in self.unread:
            if not (more := self.pipe.recv(65536)):
                raise RuntimeError("Chromium has exited")
            self.unread += more
        message, _, self.unread = self.unread.partition(b"\0")
        return json.loads(message)

    def value(self, script: str) -> Any:
        """A promise is awaited."""
        return self.call("Runtime.evaluate", expression=script, returnByValue=True, awaitPromise=True)["result"][
            "value"
        ]


@contextmanager
def chromium(plane: Plane, profile: str) -> Iterator[Browser]:
    plane.provide("chromium")
    program = (Path(plane.tools) / "chromium").resolve()
    # It does not start as root with its sandbox.
    flags = [*FLAGS, f"--user-data-dir={plane.folder / profile}", *(["--no-sandbox"] if os.geteuid() == 0 else [])]
    command = ["sh", "-c", 'exec "$0" "$@" 3<&0 4<&0 </dev/null', str(program), *flags, "about:blank"]
    env = {"PATH": os.environ["PATH"], "HOME": str(plane.folder)}
    ours, theirs = socket.socketpair()
    ours.settimeout(PATIENCE)
    with theirs, (plane.folder / "chromium.log").open("ab") as log:
        process = subprocess.Popen(
            command, stdin=theirs.fileno(), stdout=log, stderr=log, env=env, start_new_session=True
        )
    try:
        with ours:
            yield Browser(ours)
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
