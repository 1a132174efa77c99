"""A Helm chart repository with a large index, served over HTTP on loopback."""

import hashlib
import io
import tarfile
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path

from workload import CHART_VERSION, helm_chart, to_yaml


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 512


def package(name: str, folder: Path) -> str:
    """Returns the archive's digest."""
    path = folder / f"{name}-{CHART_VERSION}.tgz"
    with tarfile.open(path, "w:gz") as archive:
        for file, text in helm_chart(name).items():
            member, content = tarfile.TarInfo(file), text.encode()
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return hashlib.sha256(path.read_bytes()).hexdigest()


def entry(name: str, version: str, digest: str) -> str:
    """Many short fields, as in a public index: a parser's memory grows with their number."""
    fields = {
        "annotations": {"category": "Infrastructure", "licenses": "Apache-2.0"},
        "apiVersion": "v2",
        "appVersion": version,
        "created": "2025-01-01T00:00:00Z",
        "dependencies": [{"name": "common", "repository": "file://../common", "version": "2.x.x"}],
        "description": f"{name} is a server with a ConfigMap, a Secret, a ServiceAccount and a Service of its own.",
        "digest": digest,
        "home": f"https://example.com/{name}",
        "icon": f"https://example.com/{name}/icon.png",
        "keywords": [name, "server", "http", "benchmark"],
        "maintainers": [{"name": "bench", "email": "bench@example.com"}],
        "name": name,
        "sources": [f"https://example.com/charts/tree/main/{name}"],
        "urls": [f"{name}-{version}.tgz"],
        "version": version,
    }
    first, *rest = to_yaml(fields).splitlines(keepends=True)[1:]
    return f"  - {first}" + "".join(f"    {line}" for line in rest)


def write_index(path: Path, digests: dict[str, str], size: int) -> None:
    """Each chart has an equal share of `size` bytes, filled with older versions."""
    with path.open("w") as index:
        index.write("apiVersion: v1\nentries:\n")
        for place, (name, digest) in enumerate(digests.items(), 1):
            index.write(f"  {name}:\n{entry(name, CHART_VERSION, digest)}")
            older = count()
            while index.tell() < size * place / len(digests):
                index.write(entry(name, f"0.{next(older)}.0", digest))


@contextmanager
def served_charts(names: Sequence[str], index_size: int) -> Iterator[str]:
    """Yields the repository's URL."""
    with (
        tempfile.TemporaryDirectory(prefix="towline-bench.") as folder,
        Server(("127.0.0.1", 0), partial(Quiet, directory=folder)) as server,
    ):
        write_index(Path(folder, "index.yaml"), {name: package(name, Path(folder)) for name in names}, index_size)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
