#!/usr/bin/env python3
"""Makes one API server look like many clusters, one on each port that it prints.

Each has a `kube-system` with a UID of its own, and its `default` is a namespace of its own. All else is passed on.
SIGUSR1 makes every tenth cluster hang, and SIGUSR2 ends that.
"""

import asyncio
import gc
import json
import re
import resource
import signal
import ssl
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

Link = tuple[asyncio.StreamReader, asyncio.StreamWriter]

CONNECTIONS = 16
# As the API server does.
IDLE_SECONDS = 90
COLLECTION = re.compile(rb"(/api/v1|/apis/[^/]+/[^/]+)/([^/?]+)(\?.*)?")
ENDED = (OSError, EOFError, asyncio.IncompleteReadError)


def namespace_of(cluster: int) -> str:
    """As long as `default`, so that no length changes."""
    return f"c{cluster:06}"


def can_hang(cluster: int) -> bool:
    return cluster % 10 == 9


def length_of(head: bytes) -> int:
    found = re.search(rb"(?i)\r\ncontent-length: (\d+)", head)
    return int(found[1]) if found else 0


def is_chunked(head: bytes) -> bool:
    return b"transfer-encoding: chunked" in head.lower()


async def read_chunk(reader: asyncio.StreamReader) -> bytes:
    length = int(await reader.readuntil(b"\r\n"), 16)
    return (await reader.readexactly(length + 2))[:length]


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%s\r\n" % (len(data), data)


class Proxy:
    def __init__(self, port: int, pki: Path, namespaced: set[bytes]) -> None:
        self.port, self.namespaced = port, namespaced
        self.trust = ssl.create_default_context(cafile=pki / "apiserver.crt")
        self.identity = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self.identity.load_cert_chain(pki / "proxy.crt", pki / "proxy.key")
        self.identity.num_tickets = 0
        self.idle: list[Link] = []
        self.room = asyncio.Semaphore(CONNECTIONS)
        self.answering = asyncio.Event()
        self.answering.set()

    async def take_link(self) -> Link:
        while self.idle and self.idle[-1][0].at_eof():
            self.idle.pop()[1].close()
        return self.idle.pop() if self.idle else await asyncio.open_connection("127.0.0.1", self.port, ssl=self.trust)

    def path_in(self, namespace: bytes, path: bytes) -> bytes:
        whole = COLLECTION.fullmatch(path)
        if whole and whole[1] + b"/" + whole[2] in self.namespaced:
            return b"%s/namespaces/%s/%s%s" % (whole[1], namespace, whole[2], whole[3] or b"")
        return path.replace(b"/namespaces/default/", b"/namespaces/%s/" % namespace)

    async def exchange(self, request: bytes) -> bytes:
        async with self.room:
            reader, writer = await self.take_link()
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            if is_chunked(head):
                parts = [await read_chunk(reader)]
                while parts[-1]:
                    parts.append(await read_chunk(reader))
                body = chunk(b"".join(parts)) + chunk(b"")
            else:
                body = await reader.readexactly(length_of(head))
            self.idle.append((reader, writer))
            return head + body

    async def watch(self, cluster: int, request: bytes, client: Link, inner: bytes, outer: bytes) -> None:
        """Both connections outlast a watch that the server ends, as they would without a proxy."""
        async with self.room:
            reader, writer = await self.take_link()

        async def pass_on() -> None:
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            client[1].write(head + await reader.readexactly(length_of(head)))
            unfinished = b""
            while is_chunked(head) and (data := await read_chunk(reader)):
                lines, newline, unfinished = (unfinished + data).rpartition(b"\n")
                await self.wait_if_hung(cluster)
                client[1].write(chunk(lines.replace(inner, outer) + newline) if newline else b"")
            client[1].write(chunk(b"") if is_chunked(head) else b"")

        passing, leaving = asyncio.create_task(pass_on()), asyncio.create_task(client[0].read(1))
        await asyncio.wait([passing, leaving], return_when=asyncio.FIRST_COMPLETED)
        passing.cancel()
        leaving.cancel()
        ended, _ = await asyncio.gather(passing, leaving, return_exceptions=True)
        if ended is not None:
            writer.close()
            raise EOFError
        self.idle.append((reader, writer))

    async def wait_if_hung(self, cluster: int) -> None:
        if can_hang(cluster):
            await self.answering.wait()

    async def serve(self, cluster: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        namespace = namespace_of(cluster).encode()
        outer, inner = b'"namespace":"default"', b'"namespace":"%s"' % namespace
        with suppress(*ENDED):
            while True:
                async with asyncio.timeout(IDLE_SECONDS):
                    method, path, rest = (await reader.readuntil(b"\r\n\r\n")).split(b" ", 2)
                body = (await reader.readexactly(length_of(rest))).replace(outer, inner)
                await self.wait_if_hung(cluster)
                request = b" ".join([method, self.path_in(namespace, path), rest]) + body
                if path == b"/api/v1/namespaces/kube-system":
                    answer = json.dumps({"metadata": {"name": "kube-system", "uid": f"uid-{cluster}"}}).encode()
                    writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(answer), answer))
                elif b"watch=true" in path:
                    await self.watch(cluster, request, (reader, writer), inner, outer)
                else:
                    writer.write((await self.exchange(request)).replace(inner, outer))
        writer.close()


async def main(port: str, count: str, *namespaced: str) -> None:
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    # Each connection would have a buffer of 256 KiB, and there are thousands.
    vars(asyncio)["sslproto"].SSLProtocol.max_size = 17 << 10
    # A full collection stops everything for as long as it takes to walk thousands of connections.
    gc.set_threshold(100_000)
    proxy = Proxy(int(port), Path("pki"), {path.encode() for path in namespaced})
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, proxy.answering.clear)
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR2, proxy.answering.set)
    servers = [
        await asyncio.start_server(partial(proxy.serve, cluster), "127.0.0.1", 0, ssl=proxy.identity)
        for cluster in range(int(count))
    ]
    print(json.dumps([server.sockets[0].getsockname()[1] for server in servers]), flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
