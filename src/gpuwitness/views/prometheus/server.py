"""`/metrics` and `/healthz` over HTTP, with a thread for each client."""

import gzip
import socket
import threading
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from gpuwitness.errors import GpuwitnessError
from gpuwitness.views.prometheus.exporter import Exporter

MOST_CLIENTS = 64
_TEXT = "text/plain; charset=utf-8"
_METRICS = "text/plain; version=0.0.4; charset=utf-8"
_SCRAPER_HEADER = "X-Prometheus-Scrape-Timeout-Seconds"


class Server(ThreadingTCPServer):
    """It listens from its creation, and answers from `start` on. Use it as a context manager."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = 2 * MOST_CLIENTS

    def __init__(self, host: str, port: int, exporter: Exporter) -> None:
        self.exporter = exporter
        self._clients: list[socket.socket] = []
        self._thread = threading.Thread(target=self.serve_forever, name="http", daemon=True)
        try:
            self.address_family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
            super().__init__(address, _Handler)  # type: ignore[arg-type]
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "strerror", None) or "that is not a host name"
            raise GpuwitnessError(f"cannot listen on {host} port {port}: {cause}") from error

    @property
    def url(self) -> str:
        host, port = self.socket.getsockname()[:2]
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    def start(self) -> None:
        self._thread.start()

    def server_close(self) -> None:
        if self._thread.is_alive():
            self.shutdown()
        super().server_close()

    def process_request(self, request: Any, client_address: Any) -> None:
        """The oldest client makes room, so that stalled ones can neither pile up nor keep others out."""
        self._clients = [client for client in self._clients if client.fileno() >= 0] + [request]
        if len(self._clients) > MOST_CLIENTS:
            with suppress(OSError):
                self._clients.pop(0).shutdown(socket.SHUT_RDWR)
        super().process_request(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    """Answers one client."""

    server: Server
    timeout = 10
    server_version, sys_version = "gpuwitness", ""

    def handle(self) -> None:
        with suppress(OSError):  # the client has gone
            super().handle()

    def do_GET(self) -> None:
        exporter = self.server.exporter
        match self.path.partition("?")[0]:
            case "/metrics":
                scraper = self.client_address[0] if _SCRAPER_HEADER in self.headers else None
                self._answer(HTTPStatus.OK, exporter.scrape(scraper), _METRICS)
            case "/healthz":
                complaints = exporter.complaints()
                status = HTTPStatus.SERVICE_UNAVAILABLE if complaints else HTTPStatus.OK
                self._answer(status, "".join(f"{line}\n" for line in complaints or ["ok"]).encode())
            case path:
                status = HTTPStatus.OK if path == "/" else HTTPStatus.NOT_FOUND
                self._answer(status, b"gpuwitness serves /metrics and /healthz\n")

    def do_HEAD(self) -> None:
        self.do_GET()

    def log_message(self, format: str, *args: Any) -> None:
        """A line for each scrape would drown the journal."""

    def _answer(self, status: HTTPStatus, body: bytes, content_type: str = _TEXT) -> None:
        self.send_response(status)
        if "gzip" in self.headers.get("Accept-Encoding", ""):
            body = gzip.compress(body, compresslevel=1)
            self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)
