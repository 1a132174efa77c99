"""A git repository, served over HTTP on loopback by git itself."""

import os
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from workload import Files

GIT_ENVIRONMENT = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}


class Repo(ThreadingHTTPServer):
    # Argo CD connects once for each app, all at once.
    request_queue_size = 512

    def __init__(self, folder: Path) -> None:
        super().__init__(("127.0.0.1", 0), Backend)
        self.folder = folder
        self.url = f"http://127.0.0.1:{self.server_port}/fleet.git"
        self.bare = folder / "fleet.git"
        self.has_commits = False
        self.is_down = False
        self.git("init", "--quiet", "--bare", "--initial-branch=main")

    def git(self, *arguments: str, given: bytes = b"") -> None:
        subprocess.run(["git", f"--git-dir={self.bare}", *arguments], input=given, env=GIT_ENVIRONMENT, check=True)

    def commit(self, files: Files) -> None:
        """With no work tree, which for 100,000 files would take longer than the benchmark."""
        self.write_commit(b"from refs/heads/main^0\n" if self.has_commits else b"", files)

    def replace(self, parent: str, files: Files) -> None:
        """Commits exactly these files. If `parent` is not the tip, that is a force-push."""
        self.write_commit(b"from %s\ndeleteall\n" % parent.encode(), files)

    def write_commit(self, base: bytes, files: Files) -> None:
        stream = [b"commit refs/heads/main\ncommitter bench <bench@example.com> now\ndata 0\n", base]
        for path, text in files.items():
            content = text.encode()
            stream.append(b"M 100644 inline %s\ndata %d\n%s\n" % (path.encode(), len(content), content))
        self.git("fast-import", "--quiet", "--force", "--date-format=now", given=b"".join(stream))
        self.has_commits = True

    def tip(self) -> str:
        return (self.bare / "refs/heads/main").read_text().strip()

    def check_out(self, folder: Path) -> None:
        folder.mkdir()
        self.git(f"--work-tree={folder}", "checkout", "--quiet", "--force", "main")


class Backend(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Repo

    def handle(self) -> None:
        # A contender is killed when its turn ends.
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        if self.server.is_down:
            return self.send_error(503)
        path, _, query = self.path.partition("?")
        cgi = {"REQUEST_METHOD": self.command, "PATH_INFO": path, "QUERY_STRING": query}
        cgi |= {"GIT_PROJECT_ROOT": str(self.server.folder), "GIT_HTTP_EXPORT_ALL": "1"}
        cgi |= {"CONTENT_TYPE": self.headers.get("Content-Type", "")}
        for name in ["Content-Encoding", "Git-Protocol"]:
            cgi[f"HTTP_{name.upper().replace('-', '_')}"] = self.headers.get(name, "")
        answer = subprocess.check_output(["git", "http-backend"], input=self.body(), env=GIT_ENVIRONMENT | cgi)
        head, _, content = answer.partition(b"\r\n\r\n")
        fields = {name: value for name, _, value in (line.partition(": ") for line in head.decode().splitlines())}
        self.send_response(int(fields.pop("Status", "200")[:3]))
        for name, value in (fields | {"Content-Length": str(len(content))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def do_POST(self) -> None:
        self.do_GET()

    def body(self) -> bytes:
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body, length = b"", -1
        while length:
            length = int(self.rfile.readline(), 16)
            body += self.rfile.read(length + 2)[:length]
        return body

    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def served_repo(files: Files) -> Iterator[Repo]:
    with tempfile.TemporaryDirectory(prefix="towline-bench.") as folder, Repo(Path(folder)) as repo:
        repo.commit(files)
        threading.Thread(target=repo.serve_forever, daemon=True).start()
        try:
            yield repo
        finally:
            repo.shutdown()
