"""Takes the logins out of a tool's settings, one setting at a time."""

import fnmatch
import os
import re
from collections.abc import Collection
from urllib.parse import unquote

from graithd.workspaces.git.visible_settings import holds_secret, without_login, without_proxy_login

_SECRET_NAME = re.compile(
    r"token|passw|passphrase|secret|credential|apikey|username|goauth"
    r"|(?:^|_)(?:auth|key|pass|pwd|pat|otp|keyfile|certfile|client_cert|headers?)(?:_|$)"
)
# A registry or a scope can have any word in its name.
_HARMLESS_NAME = re.compile(r"@.*|.*(?:index|registry)|.*auth_type")
_HARMLESS_VALUE = re.compile(r"|true|false|cargo:[\w-]+", re.IGNORECASE)
# These name folders that a tool writes, or npm's global config. The sandbox has its own.
_OWN_FOLDER = re.compile(
    r"(?:pip_|uv_|npm_config_|yarn_|poetry_)?"
    r"(?:cache|cache_dir|cache_folder|global_folder|global_dir|global_bin_dir|store_dir|prefix|log|logs_dir)"
    r"|(?:npm_config_)?globalconfig"
    r"|target_dir|build_dir|local_repository|go(?:path|bin|cache|modcache|tmpdir)"
    r"|cargo_home|cargo_install_root|uv_(?:tool|tool_bin|python_install|python_bin|python_cache)_dir|corepack_home"
)
_NAMES_PATHS = re.compile(
    r"(?:.*_)?(?:cert|cafile|cainfo|ca_file_path|ca_bundle|ca_certs|cert_file|cert_dir|ssl_verify|find_links"
    r"|constraint|url|index|registry|directory)|goproxy"
)
_LOCAL_PATH = re.compile(r"(?:^|[\s,|=])(?:file://)?(~?/[^\s,|]+)")
_URL = re.compile(r"[\w+]+://[^\s,|\"']+")
_URL_PATH = re.compile(r"(?<![/\w])(//[\w.:@-]+/)([^\s,|\"']+)")  # npm names a registry with no scheme.
# Cloudsmith, Gemfury, conda and packagecloud have a place for a token in a URL's path.
_BEFORE_TOKEN = re.compile(r"//dl\.cloudsmith\.io/|//[\w-]+\.fury\.io/|.*/(?:t|priv)/")
_RANDOM_RUN = re.compile(r"(?=[^\W_]*\d)[^\W_]{16}")
_RANDOM_STEP = re.compile(r"[a-z](?=[A-Z])|\d(?=[A-Za-z])")
_REFERENCE = re.compile(r"\$(?:\{(?:env\.)?)?([A-Za-z_]\w*)[?}]*")


class LoginFilter:
    """Decides what a sandbox sees of the settings in one file or variable, and remembers what they name."""

    def __init__(
        self, keeps_logins: bool, allow_env: Collection[str] = (), netrc_hosts: Collection[str] = ()
    ) -> None:
        self.keeps_logins = keeps_logins
        self.has_withheld = False
        self.locked_urls: list[str] = []  # These need a login that the sandbox does not get.
        self.hosts: set[str] = set()
        self.paths: list[str] = []  # These are certificates, folders of packages and the like.
        self.references: set[str] = set()  # The settings take their values from these variables.
        self._allow_env = allow_env
        self._netrc_hosts = netrc_hosts

    def visible(self, key: str, value: str) -> str | None:
        """Return the value that a sandbox gets for a setting, or None if it does not get the setting."""
        name = _plain_name(key)
        if _OWN_FOLDER.fullmatch(name) or self.hides_key(key):
            return None
        if not (self.keeps_logins or self._is_allowed_reference(value)):
            if (cleaned := self._without_logins(name, value)) is None:
                self.has_withheld = True
                return None
            value = cleaned
        self.hosts.update(map(host_of, _URL.findall(value)))
        self.references.update(_REFERENCE.findall(value))
        if _NAMES_PATHS.fullmatch(name):
            self.paths += _local_paths(value)
        return value

    def hides_key(self, key: str) -> bool:
        """Whether a setting is withheld because its name has a registry's URL with a token in it."""
        return _without_path_tokens(key) != key and not self.may_keep_login()

    def may_keep_login(self) -> bool:
        """Whether a sandbox gets something that may be a login. If not, it is recorded as withheld."""
        self.has_withheld |= not self.keeps_logins
        return self.keeps_logins

    def _is_allowed_reference(self, value: str) -> bool:
        """Whether the whole value is a variable that `sandbox.allow_env` gives to the sandbox."""
        found = _REFERENCE.fullmatch(value.strip("\"'"))
        return bool(found and any(fnmatch.fnmatchcase(found[1], each) for each in self._allow_env))

    def _without_logins(self, name: str, value: str) -> str | None:
        if is_secret_name(name) and not _HARMLESS_VALUE.fullmatch(value):
            return None
        cleaned = _URL.sub(lambda url: self._public_url(url[0]), without_login(value))
        if name.endswith("proxy") and name != "goproxy":
            cleaned = without_proxy_login(cleaned)
        self.has_withheld |= cleaned != value
        self.locked_urls += [url for url in _URL.findall(cleaned) if url not in _URL.findall(value)]
        if name == "goproxy" and self.locked_urls:
            # Go would ask the next proxy for a private module that this one hides from strangers.
            cleaned = re.sub(rf"({'|'.join(map(re.escape, self.locked_urls))})[,|].*", r"\1", cleaned)
        return None if holds_secret(cleaned) else cleaned

    def _public_url(self, url: str) -> str:
        if host_of(url) in self._netrc_hosts:
            self.has_withheld = True
            self.locked_urls.append(url)
        return _without_path_tokens(without_login(url))


def is_secret_name(key: str) -> bool:
    name = _plain_name(key)
    return bool(_SECRET_NAME.search(name)) and not _HARMLESS_NAME.fullmatch(name)


def _plain_name(key: str) -> str:
    """Return a setting's name in snake case, without the registry that npm puts before a colon."""
    name = key.strip("\"'").removesuffix("[]").rpartition(":")[2]
    return re.sub(r"[-.]|(?<=[a-z])(?=[A-Z])", "_", name).lower()


def host_of(url: str) -> str:
    return url.partition("//")[2].partition("/")[0].rpartition("@")[2].partition(":")[0].lower()


def _without_path_tokens(text: str) -> str:
    """Replace each part of a URL's path that is in the place of a token, or looks random."""

    def replace(url: re.Match[str]) -> str:
        kept, parts = url[1], url[2].split("/")
        for number, part in enumerate(parts, 1):
            has_owner_after = any(each not in ("", "simple") and each[0] != ":" for each in parts[number:])
            is_placed = has_owner_after and _BEFORE_TOKEN.fullmatch(kept) and part not in ("public", "basic")
            is_random = _RANDOM_RUN.search(part) or (len(part) >= 16 and len(_RANDOM_STEP.findall(part)) >= 4)
            kept += "withheld/" if (is_placed or is_random) and "$" not in part else f"{part}/"
        return kept[:-1]

    return _URL_PATH.sub(replace, text)


def _local_paths(value: str) -> list[str]:
    """Return the full paths that a value may name. It is either one path with spaces in it, or a list."""
    value = re.sub(r"\$\{?HOME\b\}?", "~", value.strip("\"'"))
    paths = [*value.splitlines(), *map(unquote, _LOCAL_PATH.findall(value))]
    return [*dict.fromkeys(filter(os.path.isabs, map(os.path.expanduser, paths)))]
