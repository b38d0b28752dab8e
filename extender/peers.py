"""Who may talk to the extender, and how a standby reaches the leader: loopback, or mutual TLS."""

import asyncio
import ipaddress
import logging
import ssl
from pathlib import Path
from typing import NamedTuple

import aiohttp
from yarl import URL

log = logging.getLogger(__name__)

FORWARDED = "Muster-Forwarded"
_PEER_NAME = "muster-extender"
"""Every replica's certificate has this name, since none can list Pod addresses."""
_RELOAD_SECONDS = 60.0


class SetupError(Exception):
    pass


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Address":
        host, colon, port = text.rpartition(":")
        if not colon or not port.isdecimal() or not 0 < int(port) < 65536:
            raise SetupError(f"{text!r} is not an address; write it like 127.0.0.1:8888")
        return cls(host.strip("[]") or "0.0.0.0", int(port))


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class MutualTls:
    """From ca.crt, tls.crt and tls.key, laid out like a mounted Secret."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self.server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.server.verify_mode = ssl.CERT_REQUIRED
        self.client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._load()

    async def follow_renewals(self) -> None:
        while True:
            await asyncio.sleep(_RELOAD_SECONDS)
            try:
                self._load()
            except SetupError as error:
                log.warning("certificate not reloaded", extra={"error": str(error)})

    def _load(self) -> None:
        folder = self._directory
        try:
            # A scratch context goes first, so that a half-written renewal spoils neither real one.
            for context in (ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), self.server, self.client):
                context.load_verify_locations(folder / "ca.crt")
                context.load_cert_chain(folder / "tls.crt", folder / "tls.key")
        except OSError as error:
            raise SetupError(f"{folder} must hold ca.crt, tls.crt and tls.key: {error}") from None


async def forward(
    session: aiohttp.ClientSession, tls: MutualTls | None, leader: str, path: str, body: bytes
) -> tuple[int, bytes]:
    """The leader's status and answer. Raises aiohttp.ClientError. Cancelling it ends the call there too."""
    url = URL(leader).with_path(path)
    if not (url.scheme == "https" if tls else url.scheme == "http" and is_loopback(url.host or "")):
        raise aiohttp.InvalidURL(leader, "replicas need mutual TLS (--tls-dir) to reach each other")
    async with session.post(
        url,
        data=body,
        headers={FORWARDED: "1", "Content-Type": "application/json"},
        ssl=tls.client if tls else True,
        server_hostname=_PEER_NAME if tls else None,
        allow_redirects=False,
    ) as response:
        return response.status, await response.read()
