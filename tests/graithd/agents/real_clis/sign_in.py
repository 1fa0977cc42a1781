"""A scripted sign-in service, whose refresh tokens work once, and a model API that wants its access tokens.

The CLIs reach it as their HTTPS proxy. It answers for every host itself, and passes nothing on.
"""

import base64
import json
import secrets
import ssl
import subprocess
import threading
import time
from urllib.parse import parse_qsl

from tests.support.models import Models, ModelsHandler

HOSTS = "platform.claude.com", "api.anthropic.com", "auth.openai.com", "chatgpt.com"
LIFETIME = 30 * 86400


def jwt(account, expires, serial=None):
    claims = {
        "sub": f"user-{account}",
        "exp": int(expires),
        "jti": serial or secrets.token_hex(8),
        "email": f"{account}@example.com",
        "https://api.openai.com/auth": {
            "chatgpt_account_id": account,
            "chatgpt_user_id": f"user-{account}",
            "chatgpt_plan_type": "pro",
        },
    }
    parts = (json.dumps(part).encode() for part in ({"alg": "RS256"}, claims, "signature"))
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)


class SignInService(Models):
    def __init__(self, folder, opaque):
        super().__init__(_Handler)
        self.opaque = opaque  # Claude's access tokens say nothing of their account.
        self.rotations = self.refusals = 0
        self.fetched = []  # This has the account and the path of each GET.
        self.delay = 0.0  # A refresh takes this long, so that several can overlap.
        self._refresh_tokens, self._access_tokens, self._lock = {}, {}, threading.Lock()
        certificate, key = folder / "certificate.pem", folder / "key.pem"
        names = ",".join(f"DNS:{host}" for host in HOSTS)
        request = f"req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN={HOSTS[0]}"
        options = "-addext", f"subjectAltName={names}", "-keyout", key, "-out", certificate
        options += "-addext", "basicConstraints=CA:false"
        subprocess.run(["openssl", *request.split(), *options], check=True, capture_output=True)
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(certificate, key)
        self.variables = {
            "HTTPS_PROXY": self.url,
            "NO_PROXY": "127.0.0.1,localhost",
            "NODE_EXTRA_CA_CERTS": str(certificate),
            "CODEX_CA_CERTIFICATE": str(certificate),
        }

    def log_in(self, account, lifetime=LIFETIME):
        """Return the token endpoint's answer to a new login."""
        access = secrets.token_hex(16) if self.opaque else jwt(account, time.time() + lifetime)
        refresh = secrets.token_hex(16)
        self._refresh_tokens[refresh] = account
        if lifetime > 0:
            self._access_tokens[access] = account
        tokens = {"access_token": access, "refresh_token": refresh, "expires_in": lifetime}
        return tokens | {"id_token": jwt(account, time.time() + lifetime), "token_type": "Bearer"}

    def refresh(self, token):
        with self._lock:
            account = self._refresh_tokens.pop(token, None)
            self.rotations += bool(account)
            self.refusals += not account
        time.sleep(self.delay)
        return account and self.log_in(account)

    def expire_access_tokens(self):
        self._access_tokens.clear()

    def owner_of(self, login):
        """Return the account of the unspent refresh token in the text of a login file, if it has one."""
        return next((account for token, account in [*self._refresh_tokens.items()] if token in login), None)

    def account_of(self, headers):
        return self._access_tokens.get(headers.get("authorization", "").removeprefix("Bearer "))


class _Handler(ModelsHandler):
    def do_CONNECT(self):
        self.send_response(200)
        self.end_headers()
        try:
            with self.server.tls.wrap_socket(self.connection, server_side=True) as connection:
                _Handler(connection, self.client_address, self.server)
        except OSError:  # The certificate is not for that host.
            pass

    def do_GET(self):
        self.server.fetched.append((account := self.server.account_of(self.headers), self.path))
        if account and self.path.endswith("/oauth/profile"):
            kind = "claude_max" if account == "ann" else "claude_enterprise"
            profile = {
                "account": {"uuid": account, "email": f"{account}@example.com"},
                "organization": {"uuid": f"org-{account}", "organization_type": kind},
            }
            return self.reply(200, "application/json", json.dumps(profile).encode())
        if not self.path.endswith("/accounts/check"):
            return self.reply(404, "application/json", b"{}")
        # Codex asks where its account is served before it starts.
        routing = {"workspace_backend_origin": "NO_CONSTRAINT", "account_routing_override": "NO_CONSTRAINT"}
        accounts = [{"id": self.headers["chatgpt-account-id"]} | routing]
        return self.reply(200, "application/json", json.dumps({"accounts": accounts}).encode())

    def do_POST(self):
        if not self.path.endswith("/oauth/token"):
            if self.server.account_of(self.headers):
                self.path = self.path.replace("/backend-api/codex/", "/v1/")
                return super().do_POST()
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            error = {"type": "authentication_error", "message": "OAuth token has expired."}
            return self.reply(401, "application/json", json.dumps({"error": error}).encode())
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        request = json.loads(body) if body.startswith("{") else dict(parse_qsl(body))
        if tokens := self.server.refresh(request["refresh_token"]):
            scope = {"scope": request["scope"]} if "scope" in request else {}
            return self.reply(200, "application/json", json.dumps(tokens | scope).encode())
        reused = 401, {"code": "refresh_token_reused"}
        status, error = (400, "invalid_grant") if self.server.opaque else reused
        return self.reply(status, "application/json", json.dumps({"error": error}).encode())
