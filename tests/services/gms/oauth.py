"""An identity provider for the client-credentials grant."""

import base64
import secrets
import time
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote_plus

from tests.services.gms.messages import Request, Response

TOKEN_PATH = "/oauth/token"


@dataclass
class OAuth:
    token_url: str
    client_id: str = "ingestion"
    client_secret: str = "oauth-s3cret-c81d"
    expires_in: float = 3600
    issued: dict[str, float] = field(default_factory=dict)  # Each token, and when it expires.

    def expire_tokens(self) -> None:
        self.issued = dict.fromkeys(self.issued, 0.0)

    def accepts(self, token: str) -> bool:
        return time.monotonic() < self.issued.get(token, 0.0)

    def respond(self, request: Request) -> Response:
        form = dict(parse_qsl(request.body.decode()))
        login = [form.get("client_id"), form.get("client_secret")]
        scheme, _, encoded = request.headers.get("Authorization", "").partition(" ")
        if scheme == "Basic":
            login = list(map(unquote_plus, base64.b64decode(encoded).decode().split(":", 1)))
        if form.get("grant_type") != "client_credentials":
            return Response(400, {"error": "unsupported_grant_type"})
        if login != [self.client_id, self.client_secret]:
            return Response(401, {"error": "invalid_client"})
        token = f"oauth-{secrets.token_hex(12)}"
        self.issued[token] = time.monotonic() + self.expires_in
        return Response(
            200, {"access_token": token, "token_type": "Bearer", "expires_in": self.expires_in}
        )
