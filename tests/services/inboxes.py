"""A webhook and a mail server that receive notifications."""

import email
import email.policy
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from tests.services.process import free_port

TOKEN = "hook-s3cret-5d1e"


class Received(NamedTuple):
    title: str
    body: str


class _Inbox:
    def __init__(self):
        self._messages: list[Received] = []

    def take(self) -> list[Received]:
        """Those that have arrived since the last call."""
        taken, self._messages = self._messages, []
        return taken

    def titles(self) -> list[str]:
        return [message.title for message in self.take()]


class Webhook(_Inbox):
    """It refuses each message while `status` is not 200."""

    status = 200

    def __enter__(self):
        inbox = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                sent = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                if inbox.status == 200:
                    inbox._messages.append(Received(sent["title"], sent["message"]))
                self.send_response(inbox.status)
                self.end_headers()
                self.wfile.write(self.path.encode())  # As an error page may.

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"json://127.0.0.1:{self._server.server_port}/{TOKEN}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class Mailbox(_Inbox):
    def __enter__(self):
        from aiosmtpd.controller import Controller

        self._server = Controller(self, "127.0.0.1", port := free_port(), server_hostname="mail")
        self._server.start()
        self.url = (
            f"mailto://127.0.0.1:{port}?smtp=127.0.0.1&mode=insecure"
            "&from=ingestion@example.com&to=team@example.com"
        )
        return self

    def __exit__(self, *_):
        self._server.stop()

    async def handle_DATA(self, _server, _session, envelope):
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        text = message.get_body(["plain", "html"]).get_content()
        self._messages.append(Received(str(message["Subject"]), text))
        return "250 OK"
