"""Loads the credentials and certificates with which this machine and the NATS server identify each other."""

import os
import re
import ssl
from typing import Any
from urllib.parse import unquote

from nats.aio.client import RawCredentials

from protocol.config.schema import Nats
from protocol.errors import GraithError

_CREDS = re.compile(r"BEGIN NATS USER JWT-+\n.+\n(?s:.*)BEGIN USER NKEY SEED-+\nSUA[A-Z2-7]{55}\n")


def connect_options(settings: Nats) -> dict[str, Any]:
    """Return nats-py's options for authentication and TLS. This reads files, so call it in a thread.

    The URL's secrets are passed apart from the URL, so that no error can quote them.
    """
    options: dict[str, Any] = {}
    if secret := settings.url.partition("//")[2].rpartition("@")[0]:
        user, colon, password = map(unquote, secret.partition(":"))
        options |= {"user": user, "password": password} if colon else {"token": user}
    if settings.token_file:
        options["token"] = token = _read("token_file", settings.token_file).strip()
        if not (token and token.isprintable()):
            cause = f"messages.nats.token_file: {settings.token_file} holds no token"
            raise GraithError("config", cause, "save it as one line of UTF-8")
    if settings.credentials:
        lines = map(str.strip, _read("credentials", settings.credentials).splitlines())
        if not _CREDS.search(text := "".join(f"{line}\n" for line in lines if line)):
            raise GraithError(
                "config", f"messages.nats.credentials: {settings.credentials} is no .creds file"
            )
        options["user_credentials"] = RawCredentials(text)
    if settings.url.startswith("tls:") or settings.tls_ca or settings.tls_cert:
        options["tls"] = _tls(settings)
    return options


def _read(key: str, path: str) -> str:
    try:
        with open(os.path.expanduser(path), encoding="utf-8-sig", errors="replace") as file:
            return file.read(1 << 16)
    except OSError as error:
        raise GraithError("config", f"messages.nats.{key}: {path}: {error.strerror}") from None


def _tls(settings: Nats) -> ssl.SSLContext:
    ca, cert, key = map(os.path.expanduser, (settings.tls_ca, settings.tls_cert, settings.tls_key))
    loading = "tls_ca"
    try:
        context = ssl.create_default_context(cafile=ca or None)
        if cert:
            loading = "tls_cert or tls_key"
            # The empty password keeps OpenSSL from prompting for one.
            context.load_cert_chain(cert, key or None, password="")
    except OSError as error:
        raise GraithError("config", f"messages.nats.{loading} does not load ({error.strerror})") from None
    return context
