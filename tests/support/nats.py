"""A real nats-server on loopback, and the credentials that one can ask for."""

import asyncio
import base64
import json
import os
import shutil
import subprocess

import nats
import nkeys

from tests.support.waiting import until


class NatsServer:
    """A nats-server process that picks a free port at its first start, and keeps that port on restarts."""

    def __init__(self, folder):
        self.folder = folder
        self.port = -1
        self.process = None
        folder.mkdir()

    @property
    def url(self):
        return f"nats://127.0.0.1:{self.port}"

    def table(self, host, url=None, **more):
        """Return the `[messages.nats]` table of a config that joins this server as `host`."""
        keys = {"url": url or self.url, "host": host, **more}
        return "[messages.nats]\n" + "".join(f'{key} = "{value}"\n' for key, value in keys.items())

    def start(self, config="", jetstream=True, empty=False):
        self.kill()
        if empty:
            shutil.rmtree(self.folder / "jetstream")
        store = f'jetstream {{ store_dir: "{self.folder}" }}' if jetstream else ""
        (self.folder / "conf").write_text(f"host: 127.0.0.1\nport: {self.port}\n{store}\n{config}\n")
        log = self.folder / "log"
        program = shutil.which("nats-server", path=f"{os.environ['PATH']}:/usr/sbin:/usr/local/sbin")
        with log.open("w") as file:
            self.process = subprocess.Popen([program, "-c", self.folder / "conf"], stderr=file, env={})
        until(lambda: "Server is ready" in log.read_text(), describe=log.read_text)
        self.port = int(log.read_text().partition("connections on 127.0.0.1:")[2].split()[0])
        return self

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def manage(self, action, *args, **options):
        """Call a method of JetStream's API, such as `add_stream`."""

        async def call():
            async with await nats.connect(self.url) as client:
                return await getattr(client.jetstream(), action)(*args, **options)

        return asyncio.run(call())

    def put(self, host, *payloads):
        """Publish payloads to the fleet's stream as `host` would."""

        async def publish():
            async with await nats.connect(self.url) as client:
                for payload in payloads:
                    await client.jetstream().publish(f"graith.graith.from.{host}", payload)

        asyncio.run(publish())

    def certificate(self, name):
        """Make a self-signed certificate, and return the paths of it and of its key."""
        files = self.folder / f"{name}.pem", self.folder / f"{name}.key"
        command = f"openssl req -x509 -nodes -newkey ed25519 -subj /CN={name} -days 2"
        options = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", files[0], "-keyout", files[1]]
        subprocess.run([*command.split(), *options], check=True, capture_output=True)
        return files

    def operator(self):
        """Return the config of a server that accepts only signed users, and one user's .creds file."""
        operator, system, account, user = (
            nkeys.from_seed(nkeys.encode_seed(os.urandom(32), prefix))
            for prefix in (
                nkeys.PREFIX_BYTE_OPERATOR,
                *[nkeys.PREFIX_BYTE_ACCOUNT] * 2,
                nkeys.PREFIX_BYTE_USER,
            )
        )
        free = dict.fromkeys(("subs", "data", "payload"), -1)
        limits = free | dict.fromkeys(("conn", "mem_storage", "disk_storage", "streams", "consumer"), -1)
        accounts = {
            system.public_key.decode(): _jwt(operator, system, type="account"),
            account.public_key.decode(): _jwt(operator, account, type="account", limits=limits),
        }
        config = (
            f'operator: "{_jwt(operator, operator, type="operator")}"\nresolver: MEMORY\n'
            f"system_account: {system.public_key.decode()}\nresolver_preload: {json.dumps(accounts)}\n"
        )
        parts = {
            "NATS USER JWT": _jwt(account, user, type="user", **free),
            "USER NKEY SEED": user.seed.decode(),
        }
        creds = self.folder / "user.creds"
        text = "".join(f"-----BEGIN {k}-----\n{v}\n------END {k}------\n\n" for k, v in parts.items())
        creds.write_text(text, newline="\r\n")
        return config, creds


def _jwt(issuer, subject, **claims):
    def encoded(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    keys = {"iss": issuer.public_key.decode(), "sub": subject.public_key.decode()}
    parts = {"typ": "JWT", "alg": "ed25519-nkey"}, keys | {"iat": 1, "nats": claims | {"version": 2}}
    signed = b".".join(encoded(json.dumps(part).encode()) for part in parts)
    return (signed + b"." + encoded(issuer.sign(signed))).decode()
