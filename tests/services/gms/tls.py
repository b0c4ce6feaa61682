"""A throwaway certificate authority, with one certificate for the server and one for a client."""

import ipaddress
import ssl
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.services.gms.listener import HOST

_PEM = serialization.Encoding.PEM


class Certificates:
    """PEM files in `directory`: `ca`, `client_certificate`, `client_key`, and both in `client`."""

    def __init__(self, directory: Path) -> None:
        self._ca_key = ec.generate_private_key(ec.SECP256R1())
        self.ca = directory / "ca.pem"
        self.ca.write_bytes(self._certificate("authority", self._ca_key))
        self._server = directory / "server.pem"
        self._server.write_bytes(b"".join(self._issue("server")))
        certificate, key = self._issue("client")
        self.client_certificate = directory / "client.crt"
        self.client_certificate.write_bytes(certificate)
        self.client_key = directory / "client.key"
        self.client_key.write_bytes(key)
        self.client = directory / "client.pem"
        self.client.write_bytes(certificate + key)

    def server_context(self, *, require_client: bool = False) -> ssl.SSLContext:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=self.ca)
        context.load_cert_chain(self._server)
        context.verify_mode = ssl.CERT_REQUIRED if require_client else ssl.CERT_NONE
        return context

    def _issue(self, name: str) -> tuple[bytes, bytes]:
        key = ec.generate_private_key(ec.SECP256R1())
        pem = key.private_bytes(
            _PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        return self._certificate(name, key), pem

    def _certificate(self, name: str, key: ec.EllipticCurvePrivateKey) -> bytes:
        is_ca = key is self._ca_key
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            issuer_name=x509.Name.from_rfc4514_string("CN=authority"),
            subject_name=x509.Name.from_rfc4514_string(f"CN={name}"),
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - timedelta(days=1),
            not_valid_after=now + timedelta(days=1),
        )
        usage = x509.KeyUsage(
            digital_signature=True,
            key_cert_sign=is_ca,
            crl_sign=is_ca,
            content_commitment=False,
            key_encipherment=False,
            data_encipherment=False,
            key_agreement=False,
            encipher_only=False,
            decipher_only=False,
        )
        for extension, critical in [
            (x509.BasicConstraints(ca=is_ca, path_length=None), True),
            (usage, True),
            (x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False),
            (x509.AuthorityKeyIdentifier.from_issuer_public_key(self._ca_key.public_key()), False),
            (x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(HOST))]), False),
        ]:
            builder = builder.add_extension(extension, critical)
        return builder.sign(self._ca_key, hashes.SHA256()).public_bytes(_PEM)
