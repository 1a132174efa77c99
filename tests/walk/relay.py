"""The network between towline and one API server, which can be cut or stalled."""

import socket
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer


class Relay(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 256

    def __init__(self, target_port: int) -> None:
        super().__init__(("127.0.0.1", 0), Connection)
        self.target_port = target_port
        self.url = f"https://127.0.0.1:{self.server_address[1]}"
        self.is_cut = False
        self.flowing = threading.Event()
        self.flowing.set()
        self.sockets: set[socket.socket] = set()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def cut(self) -> None:
        self.is_cut = True
        for each in list(self.sockets):
            hang_up(each)

    def mend(self) -> None:
        self.is_cut = False

    def copy(self, source: socket.socket, target: socket.socket) -> None:
        with suppress(OSError):
            while data := source.recv(65536):
                self.flowing.wait()
                target.sendall(data)
        hang_up(source)
        hang_up(target)


class Connection(BaseRequestHandler):
    server: Relay

    def handle(self) -> None:
        relay = self.server
        relay.sockets.add(self.request)
        if not relay.is_cut:
            with suppress(OSError), socket.create_connection(("127.0.0.1", relay.target_port)) as target:
                for each in [self.request, target]:
                    each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=relay.copy, args=(target, self.request), daemon=True).start()
                relay.copy(self.request, target)
        relay.sockets.discard(self.request)


def hang_up(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
