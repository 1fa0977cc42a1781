"""A package mirror and git server on loopback, with TLS, and small packages for it to serve."""

import base64
import hashlib
import io
import json
import ssl
import subprocess
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

USER, TOKEN = "tester", "s3cr3t-t0ken"
_LOGINS = TOKEN, f"Bearer {TOKEN}", "Basic " + base64.b64encode(f"{USER}:{TOKEN}".encode()).decode()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        mirror, (path, _, query) = self.server.mirror, unquote(self.path).partition("?")
        if self.command != "HEAD":  # uv asks so whether the server can send a part of a wheel.
            mirror.requests.append(path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if path.startswith(("/private/", "/git/")) and self.headers["Authorization"] not in _LOGINS:
            self._answer(401, b"", {"WWW-Authenticate": 'Basic realm="mirror"'})
        elif path.startswith("/git/"):
            self._answer_as_git(path.removeprefix("/git"), query, body)
        elif path not in mirror.files:
            self._answer(404, b"", {})
        elif path.endswith("/"):
            self._answer(200, mirror.files[path], {"Content-Type": "text/html"})
        else:
            self._answer(200, mirror.files[path], {"Cache-Control": "public, max-age=86400"})

    do_POST = do_HEAD = do_CONNECT = do_GET

    def _answer_as_git(self, path, query, body):
        env = {
            "GIT_PROJECT_ROOT": str(self.server.mirror.folder),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": USER,
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        output = subprocess.run(["git", "http-backend"], input=body, env=env, capture_output=True).stdout
        head, _, content = output.partition(b"\r\n\r\n")
        self._answer(200, content, dict(line.split(": ", 1) for line in head.decode().splitlines()))

    def _answer(self, status, content, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(content))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    def log_message(self, *_):
        pass


class Mirror:
    """Serves `files` at `url`. What is below /private and /git takes the login `USER` and `TOKEN`.

    `proxy` refuses everything. With that as their proxy, the tools can reach no other host.
    """

    def __init__(self, folder):
        self.folder, self.files, self.requests = folder, {}, []
        folder.mkdir()
        new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        leaf = (
            "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE -CA ca.pem -CAkey ca.key"
        )
        for options in (
            "-subj /CN=ca -addext keyUsage=keyCertSign -keyout ca.key -out ca.pem",
            f"-subj /CN=mirror {leaf} -keyout key -out cert",
        ):
            subprocess.run(f"{new} {options}".split(), cwd=folder, check=True, capture_output=True)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(folder / "cert", folder / "key")
        self._servers = secure, plain = [ThreadingHTTPServer(("127.0.0.1", 0), _Handler) for _ in range(2)]
        secure.socket = context.wrap_socket(secure.socket, server_side=True)
        self.host, self.proxy = f"127.0.0.1:{secure.server_port}", f"http://127.0.0.1:{plain.server_port}"
        self.url, self.url_with_login = f"https://{self.host}", f"https://{USER}:{TOKEN}@{self.host}"
        self.certificate = (folder / "ca.pem").read_text()
        for server in self._servers:
            server.mirror = self
            threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()

    def close(self):
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def downloads(self):
        """Return the names of the packages that were asked for since the last call."""
        paths, self.requests = self.requests, []
        return {path for path in paths if path.endswith((".whl", ".tgz", ".crate", ".zip"))}

    def add_wheel(self, index, file_name, content):
        name = file_name.partition("-")[0].replace("_", "-").lower()
        self.files[f"{index}/files/{file_name}"] = content
        self.files[f"{index}/{name}/"] = f'<a href="../files/{file_name}">{file_name}</a>'.encode()

    def add_npm_package(self, registry, name):
        manifest, path = {"name": name, "version": "1.0.0"}, f"{registry}/{name}/-/package.tgz"
        files = {"package/package.json": json.dumps(manifest), "package/index.js": f"exports.name = '{name}'"}
        self.files[path] = content = _tarball(files)
        digest = base64.b64encode(hashlib.sha512(content).digest()).decode()
        version = manifest | {"dist": {"tarball": self.url + path, "integrity": f"sha512-{digest}"}}
        document = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
        self.files[f"{registry}/{name}"] = json.dumps(document).encode()

    def add_crate(self, registry, name):
        manifest = f'[package]\nname = "{name}"\nversion = "1.0.0"\n'
        code = f'pub const NAME: &str = "{name}";'
        content = _tarball({f"{name}-1.0.0/Cargo.toml": manifest, f"{name}-1.0.0/src/lib.rs": code})
        entry = {"name": name, "vers": "1.0.0", "deps": [], "features": {}}
        config = {"dl": f"{self.url}{registry}/{{crate}}.crate", "auth-required": "private" in registry}
        self.files[f"{registry}/{name}.crate"] = content
        self.files[f"{registry}/config.json"] = json.dumps(config).encode()
        entry["cksum"] = hashlib.sha256(content).hexdigest()
        self.files[f"{registry}/{name[:2]}/{name[2:4]}/{name}"] = json.dumps(entry).encode()

    def add_go_module(self, proxy, name):
        files = {"go.mod": f"module {name}\n", "a.go": f'package greet\n\nconst Name = "{name}"\n'}
        base = f"{proxy}/{name}/@v"
        self.files[f"{base}/list"] = b"v1.0.0\n"
        self.files[f"{base}/v1.0.0.info"] = b'{"Version": "v1.0.0"}'
        self.files[f"{base}/v1.0.0.mod"] = files["go.mod"].encode()
        self.files[f"{base}/v1.0.0.zip"] = _zip({f"{name}@v1.0.0/{n}": text for n, text in files.items()})


def wheel(name, says, version="1.0"):
    """Return the file name and content of a wheel with one program, which prints `says`."""
    info = f"{name}-{version}.dist-info"
    return f"{name}-{version}-py3-none-any.whl", _zip(
        {
            f"{name}.py": f"def main():\n    print({says!r})\n",
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
            f"{info}/RECORD": "",
        }
    )


def _zip(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return content.getvalue()


def _tarball(files):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            (entry := tarfile.TarInfo(name)).size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return content.getvalue()
