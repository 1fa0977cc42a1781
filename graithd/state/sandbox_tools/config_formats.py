"""Writes a tool's config file again, with no comments and with each setting passed through a `LoginFilter`.

Each function takes the file's text and returns the new text, or raises `ValueError` if it cannot parse it.
"""

import configparser
import io
import re
import tomllib
from typing import Any
from xml.etree import ElementTree

import tomli_w

from graithd.state.sandbox_tools.login_filter import LoginFilter, is_secret_name

_SETTING = re.compile(r"""("[^"]+"|[^\s=]+)(\s*=\s*|\s+)([^\s=].*)""")
_QUOTED = re.compile(r""""[^"]*"|'[^']*'""")
_PLAIN_PROPERTY = re.compile(r"https?://\S+|true|false|")
# Bundler names a login after its host, as in BUNDLE_GEMS__EXAMPLE__COM.
_BUNDLER_LOGIN = re.compile(r"BUNDLE_(?!(?:BUILD|LOCAL|MIRROR)__|GEM__[A-Z]+(?:_[A-Z]+)*$).*__.*")


def parse_ini(text: str) -> configparser.RawConfigParser:
    """Parse a file as pip does."""
    parser = configparser.RawConfigParser(default_section="")
    try:
        parser.read_string(text)
    except configparser.Error:
        raise ValueError from None
    return parser


def filter_ini(text: str, logins: LoginFilter) -> str:
    parser, output = parse_ini(text), io.StringIO()
    for section in parser.sections():
        for key, value in parser.items(section):
            if (visible := logins.visible(key, re.sub(r"[ \t]+[#;].*", "", value))) is None:
                parser.remove_option(section, key)
            else:
                parser.set(section, key, visible)
    parser.write(output)
    return output.getvalue()


def filter_lines(text: str, logins: LoginFilter) -> str:
    """Filter a file with one setting to a line, such as `.npmrc`, `.yarnrc` or Go's `env`."""
    lines = []
    for line in map(str.strip, text.splitlines()):
        if line.startswith(("#", ";")) or not (setting := _SETTING.fullmatch(line)):
            continue
        key, separator, value = setting.groups()
        value = quoted[0] if (quoted := _QUOTED.match(value)) else re.sub(r"\s+[#;].*", "", value)
        if (visible := logins.visible(key, value)) is not None:
            lines.append(f"{key}{separator}{visible}\n")
    return "".join(lines)


def filter_toml(text: str, logins: LoginFilter) -> str:
    return tomli_w.dumps(_filtered("", tomllib.loads(text), logins))


def filter_tool_versions(text: str, logins: LoginFilter) -> str:
    """Filter mise's config, of which only the versions and settings are kept. Its `env` can hold anything."""
    kept = {key: value for key, value in tomllib.loads(text).items() if key in ("tools", "settings")}
    return tomli_w.dumps(_filtered("", kept, logins))


def filter_cargo_config(text: str, logins: LoginFilter) -> str:
    """Filter cargo's config. Its `env` can hold a secret under any name, so that counts as a login."""
    document = tomllib.loads(text)
    if document.get("env") and not logins.may_keep_login():
        del document["env"]
    return tomli_w.dumps(_filtered("", document, logins))


def filter_bundler(text: str, logins: LoginFilter) -> str:
    """Filter Bundler's config, of which only the mirrors and the logins are kept."""
    lines = []
    for line in map(str.strip, text.splitlines()):
        key, _, value = line.partition(": ")
        if key.startswith("BUNDLE_MIRROR__") and "@" not in key:
            lines += [f"{key}: {url}\n"] if (url := logins.visible("mirror", value)) else []
        elif _BUNDLER_LOGIN.fullmatch(key) and logins.may_keep_login():
            lines.append(f"{line}\n")
    return "".join(["---\n", *lines]) if lines else ""


def filter_cargo_credentials(text: str, logins: LoginFilter) -> str:
    """Filter cargo's tokens, without that of crates.io, which serves only to publish."""
    registries = tomllib.loads(text).get("registries", {})
    kept = _filtered("", {"registries": registries}, logins)
    return tomli_w.dumps(kept) if logins.keeps_logins else ""


def filter_yaml(text: str, logins: LoginFilter) -> str:
    import yaml  # Few people have such a file, and the import is slow.

    try:
        return yaml.safe_dump(_filtered("", yaml.safe_load(text) or {}, logins), sort_keys=False)
    except yaml.YAMLError:
        raise ValueError from None


def filter_xml(text: str, logins: LoginFilter) -> str:
    """Filter Maven's `settings.xml`. Any property but a URL or a flag counts as a login."""
    try:
        root = ElementTree.fromstring(text)
    except ElementTree.ParseError:
        raise ValueError from None
    for element in root.iter():
        element.tag, element.attrib = element.tag.rpartition("}")[2], {}
    for parent in root.iter():
        for child in [*parent]:
            content = "".join(child.itertext()).strip()
            if parent.tag == "properties" and not (
                _PLAIN_PROPERTY.fullmatch(content) or logins.may_keep_login()
            ):
                parent.remove(child)
            elif len(child) and not is_secret_name(child.tag):
                continue
            elif (visible := logins.visible(child.tag, content)) is None:
                parent.remove(child)
            elif not len(child):
                child.text = visible
    return ElementTree.tostring(root, encoding="unicode")


def _filtered(key: str, value: Any, logins: LoginFilter) -> Any:
    """Return what a sandbox may see of a value from a TOML or YAML file, or None if it may see nothing."""
    if logins.hides_key(key):
        return None
    if isinstance(value, dict):
        # In cargo's `env` table, `NAME = { value = "text" }` means `NAME = "text"`.
        pairs = ((k, _filtered(key if k == "value" else str(k), v, logins)) for k, v in value.items())
        table = {name: each for name, each in pairs if each is not None}
        return None if "value" in value and "value" not in table else table
    if isinstance(value, list):
        items = [each for item in value if (each := _filtered(key, item, logins)) is not None]
        return None if value and not items else items
    if isinstance(value, str):
        return logins.visible(key, value)
    return None if logins.visible(key, str(value)) is None else value
