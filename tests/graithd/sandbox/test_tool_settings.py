"""What a sandbox gets of the person's tools' settings. The folder `tools` has the tests with real tools."""

import asyncio
import os
import sys
import time
import tomllib
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from graithd.sandbox import system_paths
from graithd.sandbox.settings import SandboxSettings
from graithd.sandbox.untrusted_folder import UntrustedFolder
from graithd.state.sandbox_tools import caches, config_formats, mirrors, variables
from graithd.state.sandbox_tools.login_filter import LoginFilter
from graithd.state.sandbox_tools.mirrors import Mirrors
from graithd.state.sandbox_tools.pushing import github_token
from graithd.state.sandbox_tools.shell_files import shell_files
from tests.support.waiting import until

FILES = {
    ".config/pip/pip.conf": """
[global]
# index-url = https://old:SECRET@old.example
extra-index-url =
    https://open.example/simple
    https://me:SECRET@corp.example/simple
proxy = me:SECRET@proxy.example:80
""",
    ".config/uv/uv.toml": '[[index]]\nurl = "https://SECRET@corp.example/simple" # SECRET\n',
    ".npmrc": """
@keycloak:registry = "https://corp.example/npm/" ; SECRET
//corp.example/npm/:_authToken=SECRET
//corp.example/npm/:_password = "SECRET"
_auth=SECRET
""",
    ".yarnrc": 'registry "https://corp.example"\n"//corp.example/:_authToken" "SECRET"\n',
    ".yarnrc.yml": "npmScopes:\n auth:\n  npmRegistryServer: https://corp.example\n  npmAuthIdent: SECRET",
    ".bunfig.toml": '[install]\nregistry = { url = "https://corp.example", token = "SECRET" }\n',
    ".cargo/config.toml": """
registries.auth = { index = "sparse+https://corp.example/?key=SECRET", token = "SECRET" }
env.API_KEY = { value = "SECRET", force = true }
env.DB_PW = "SECRET"
""",
    ".config/conda/condarc": "channels: [https://corp.example/t/SECRET/main]\n",
    ".bundle/config": 'BUNDLE_MIRROR__ALL: "https://corp.example"\nBUNDLE_GEM__FURY__IO: "SECRET"\n',
    ".config/go/env": "GOPROXY=https://me:SECRET@corp.example,direct\nGOPRIVATE=a.example\n",
    ".m2/settings.xml": """<?xml version="1.0" encoding="UTF-8"?>
<settings xmlns="http://maven.apache.org/SETTINGS/1.0.0"><!-- SECRET -->
<servers><server><id>a</id><password>SECRET</password>
<configuration><httpHeaders><property><value>SECRET</value></property></httpHeaders></configuration>
</server></servers>
<profiles><profile><properties><sonar.login>SECRET</sonar.login></properties></profile></profiles>
<mirrors><mirror><id>a</id><url>https://corp.example/maven</url></mirror></mirrors></settings>
""",
}


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path


@pytest.fixture
def read(home):
    def read(files, env=None, **settings):
        for name, text in files.items():
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_bytes(text.encode())
        return Mirrors(
            env or {},
            SandboxSettings(backend="nono", **settings),
            home / "sandbox",
            lambda path: path.is_relative_to(home),
            str(home / "app"),
        )

    return read


@pytest.mark.parametrize("name", FILES)
def test_a_mirror_is_kept_and_its_login_takes_a_grant(read, name):
    found = read({name: FILES[name]})
    assert "corp.example" in found.files[name]
    assert "SECRET" not in f"{found.files} {found.variables}"
    assert found.withheld == [f"~/{name}"]
    assert read({name: "\ufeff" + FILES[name].replace("\n", "\r\n") + "\r\n"}).files == found.files
    granted = read({}, features=["mirror-logins"])
    assert "SECRET" in granted.files[name]
    assert not granted.withheld and not granted.variables


@pytest.mark.parametrize("name", [name for name in FILES if name.endswith(("conf", "toml", "yml", "xml"))])
def test_a_broken_file_leaks_nothing_and_is_not_taken_for_an_empty_one(read, name):
    found = read({name: f"SECRET: [\n{FILES[name]}"})
    assert found.unreadable == [f"~/{name}"]
    assert found.files == {name: f"graith could not parse ~/{name}\n"}


def test_no_public_index_is_left_beside_a_private_one_that_lacks_its_login(read):
    found, private = read(FILES), "https://corp.example/simple"
    assert found.variables == dict.fromkeys(
        ["PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX"], private
    )
    assert "GOPROXY=https://corp.example\n" in found.files[".config/go/env"]


@pytest.mark.parametrize(
    ("form", "token"),
    [
        ("https://dl.cloudsmith.io/{}/corp/repo/python/simple/", "abcdefgh"),
        ("https://pypi.fury.io/{}/corp/", "1a-bcd"),
        ("https://corp.example/{}/simple", "0123456789abcdef0123"),
        ("https://corp.example/simple/{}", "xK_mPq-Zr_vLw-nBt"),
        ("https://corp.example/{}/simple", "3f2b8c1e-9a4d-4e7b-b6a1-0c5d2e8f7a90"),
    ],
)
def test_a_token_in_a_urls_path_is_a_login(read, form, token):
    url = form.format(token)
    registry = url.removeprefix("https:")
    files = {
        ".pip/pip.conf": f"[global]\nextra-index-url = {url}\n",
        ".yarnrc.yml": f'npmRegistries: {{"{registry}": {{enabled: true}}}}',
        ".npmrc": f"{registry}:email=a@b\n",
    }
    found = read(files)
    assert token not in f"{found.files} {found.variables}" and len(found.withheld) == 3
    assert found.variables["PIP_INDEX_URL"] == form.format("withheld")
    assert all(token in text for text in read({}, features=["mirror-logins"]).files.values())


def test_the_words_of_a_urls_path_are_no_token():
    for url in (
        "https://dl.cloudsmith.io/public/corp/repo/python/simple/",
        "https://pypi.fury.io/corp/",
        "https://corp.example/artifactory/api/pypi/PythonPackagesRemote/ubuntu2204-cuda12-x86_64/simple",
        "file:///nix/store/0123456789abcdef0123-wheels",
    ):
        assert LoginFilter(False).visible("index-url", url) == url


def test_an_index_that_needs_a_keyring_closes_the_public_one(read):
    private = "https://corp.example/simple"
    files = {".pip/pip.conf": f"[global]\nkeyring-provider = import\nextra-index-url = {private}\n"}
    for features in [], ["mirror-logins"]:
        found = read(files, features=features)
        assert found.variables["PIP_INDEX_URL"] == private and "keyring" in found.advice("a")[0]
    mended = read({".netrc": "machine corp.example login me password SECRET"}, features=["mirror-logins"])
    assert not mended.variables and not mended.advice("a")


@pytest.mark.parametrize(
    ("name", "text", "variable"),
    [
        ("app/requirements.txt", "\ufeff--extra-index-url {}\r\ngreet\r\n", "PIP_INDEX_URL"),
        ("app/pyproject.toml", '[[tool.uv.index]]\nurl = "{}"', "UV_DEFAULT_INDEX"),
        ("etc/pip.conf", "[global]\nextra-index-url = {}", "PIP_INDEX_URL"),
    ],
)
def test_an_index_of_the_project_or_the_system_has_its_login_in_netrc(
    read, home, monkeypatch, name, text, variable
):
    monkeypatch.setattr(mirrors, "_SYSTEM_PIP_FILES", [home / "etc/pip.conf"])
    private, entry = "https://corp.example/simple", "machine corp.example login me password SECRET\n"
    assert not read({name: text.format(private)}).variables
    found = read({".netrc": f"{entry}machine other.example login me password OTHER\n"})
    assert (found.variables[variable], found.withheld, found.files) == (private, [f"~/{name}"], {})
    granted = read({}, features=["mirror-logins"])
    assert (granted.variables, granted.files) == ({}, {".netrc": entry})


def test_a_variable_in_a_projects_index_takes_a_grant_of_its_own(read):
    files, env = {"app/requirements.txt": "--extra-index-url https://me:${PW}@corp.example"}, {"PW": "SECRET"}
    found = read(files, env, features=["mirror-logins"])
    assert "corp.example" in found.variables["PIP_INDEX_URL"] and not found.references
    assert """allow_env '["PW"]'""" in found.advice("a")[0]
    assert not read({}, env, allow_env=["PW"]).variables


def test_npms_global_config_is_copied_and_not_opened(read):
    found = read({".npmrc": "globalconfig=${HOME}/global", "global": FILES[".npmrc"]})
    assert "corp.example" in found.files[mirrors.GLOBAL_NPMRC]
    assert not found.paths and "SECRET" not in str(found.files)


def test_buns_other_file_is_copied(read, home):
    found = read({"xdg/.bunfig.toml": FILES[".bunfig.toml"]}, {"XDG_CONFIG_HOME": str(home / "xdg")})
    assert "corp.example" in found.files[".bunfig.toml"]


def test_a_variable_that_is_withheld_for_one_option_is_named_with_its_cure(read):
    env = {"JAVA_TOOL_OPTIONS": "-Xmx4g -Djavax.net.ssl.trustStorePassword=changeit", "CC": "cc"}
    (line,) = read({}, env).advice("a")
    assert """gr config set sandbox.allow_env '["JAVA_TOOL_OPTIONS"]'""" in line
    assert not read({}, env, allow_env=["JAVA_*"]).advice("a")


def test_only_the_aliases_of_plain_commands_are_copied(home):
    plain = ["ls -alF --color=auto", "git log --oneline -5", "cd ../.."]
    secret = ["mysql -phunter", "redis-cli -a hunter", "env A=hunter b", "ls; a hunter", "git -c a.b=hunter"]
    (home / ".bashrc").write_text("".join(f"alias a='{command}'\n" for command in plain + secret))
    copy = shell_files({})[".bashrc"]
    assert [command for command in plain + secret if command in copy] == plain


def test_a_variable_that_is_allowed_gives_its_login_alone(read):
    files = {".npmrc": "//a/:_authToken=${A_TOKEN}\n//b/:_authToken=${B_TOKEN}\n"}
    env = {"PIP_INDEX_URL": "https://me:SECRET@corp.example", "UV_INDEX": "a=https://a.example"}
    found = read(files, env | {"UV_INDEX_A_PASSWORD": "SECRET"}, allow_env=["A_*", "PIP_INDEX_URL"])
    assert found.files[".npmrc"] == "//a/:_authToken=${A_TOKEN}\n"
    assert found.withheld == ["~/.npmrc", "UV_INDEX_A_PASSWORD"]
    assert found.variables == {"UV_DEFAULT_INDEX": "https://a.example"}


def test_a_file_that_a_variable_names_is_copied_without_the_persons_folders(read, home):
    text = 'cache-dir = "/mine"\nno-cache = false\nfind-links = ["~/my wheels"]\n'
    found = read({"other.toml": text}, {"UV_CONFIG_FILE": str(home / "other.toml")})
    copy = found.files[os.path.relpath(found.variables["UV_CONFIG_FILE"], home / "sandbox")]
    assert tomllib.loads(copy) == {"no-cache": False, "find-links": ["~/my wheels"]}
    assert str(home / "my wheels") in found.paths
    assert not found.withheld


def test_a_system_folder_of_settings_is_copied(read, home):
    found = read({"b/pip/pip.conf": FILES[".config/pip/pip.conf"]}, {"XDG_CONFIG_DIRS": f"{home}/a:{home}/b"})
    second = os.path.relpath(found.variables["XDG_CONFIG_DIRS"].split(":")[1], home / "sandbox")
    assert "open.example" in found.files[f"{second}/pip/pip.conf"]


def test_no_part_of_a_garbled_npmrc_leaks(read):
    assert read({".npmrc": "\0".join(FILES[".npmrc"])}).unreadable == ["~/.npmrc"]
    assert read({".npmrc": 'key="-----BEGIN\nSECRET\nSECRET==\n'}).files == {".npmrc": ""}


def test_gh_gets_the_token_for_github_alone(tmp_path):
    (store := tmp_path / "store").write_text("https://a:other@github.com.example/a\n")
    assert github_token(store) == {}
    store.write_text(f"{store.read_text()}https://me:to%2Fken@github.com/me/app.git\n")
    assert github_token(store) == {"GH_TOKEN": "to/ken"}


@given(st.text(min_size=1), st.sampled_from(["{}", "https://a.example {}", "https://a.example,{}|direct"]))
def test_no_password_in_a_url_is_kept(password, form):
    value = form.format(f"https://me:{quote(password, safe='')}@corp.example/simple")
    assert LoginFilter(False).visible("index-url", value) == form.format("https://corp.example/simple")


@given(st.text(st.sampled_from("ab=:/@[]{}$\"'#;<>-. \n\0")))
def test_any_text_is_filtered_or_refused(text):
    for name in "ini", "lines", "toml", "yaml", "xml", "cargo_credentials", "cargo_config", "bundler":
        try:
            assert "SECRET" not in getattr(config_formats, f"filter_{name}")(
                f"# SECRET\n{text}", LoginFilter(False)
            )
        except ValueError:
            assert name != "lines"


def test_everyday_variables_are_passed_unless_they_hold_a_secret():
    kept = {"CFLAGS": "-O2", "NODE_OPTIONS": "--max-old-space-size=4096", "PYTHONPATH": "/a", "CI": "true"}
    secret = {"MAVEN_OPTS": "-Dpassword=x", "ASDF_GITHUB_TOKEN": "x", "DATABASE_URL": "x"}
    assert variables.everyday_variables(kept | secret) == kept


def test_version_managers_and_toolchains_are_granted_whole(home):
    needed = [".asdf/installs", ".nvm/nvm.sh", ".tool-versions", "conda/ssl", "jdk/conf", "go/src"]
    for name in *needed, "conda/conda-meta", "conda/.condarc", "jdk/lib/jrt-fs.jar", "go/pkg/tool", "a/notes":
        (home / name).mkdir(parents=True)
    path = ":".join(
        str(home / name) for name in (".asdf/shims", "conda/condabin", "jdk/bin", "go/bin", "a/bin")
    )
    granted = [*system_paths.tool_paths({"PATH": path, "NVM_DIR": str(home / ".nvm")})]
    asked = [*needed, "conda/.condarc", "a/notes"]
    assert [name for name in asked if any(map((home / name).is_relative_to, granted))] == needed


def test_apples_temporary_folder_is_granted_on_macos(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(os, "confstr", {65537: f"{tmp_path}/"}.get)
    assert system_paths.apple_temp_folder() == [str(tmp_path.resolve())]


def test_nothing_is_written_through_an_agents_link(tmp_path):
    for name in "home", "outside":
        (tmp_path / name).mkdir()
    (tmp_path / "home/folder").symlink_to(tmp_path / "outside")
    (tmp_path / "home/file").symlink_to(tmp_path / "outside/file")
    (source := tmp_path / "source").write_text("text")
    os.utime(source, (time.time() + 60,) * 2)
    home = UntrustedFolder(tmp_path / "home")
    for name in "file", "folder/file":
        home.update(name, source)
    home.relink("folder/link", source)
    home.ensure_folder("folder/inner")
    UntrustedFolder(tmp_path / "home", "folder").update("file", source)
    assert not [*(tmp_path / "outside").iterdir()]
    assert (tmp_path / "home/file").read_text() == "text"


@pytest.mark.nono
def test_a_wider_sandbox_has_a_cache_of_its_own_and_an_unused_one_goes(world, configure, box):
    (world.home / "secret").mkdir()
    (world.home / "data-set").mkdir()
    world.env["PYTHONPATH"] = str(world.home / "data-set/link")
    (world.home / "data-set/link").symlink_to(world.home / "secret")
    (world.home / "secret/file").touch()
    (world.home / "data-set/pip.conf").write_text(f"[global]\nfind-links = {world.home}/secret\n")
    world.env["PIP_CONFIG_FILE"] = str(world.home / "data-set/pip.conf")
    where = 'dirname "$XDG_CACHE_HOME"'
    narrow = box("narrow").does(f"cat ~/secret/file; {where}")
    # Once an agent can write the link and the config, what they name is no longer granted.
    configure('write_dirs = ["~/data-set"]')
    wide = box("wide")
    assert not wide.can([f"touch {narrow}/a && test -e {narrow}/.cargo", f"cat {world.home}/secret/file"])
    assert wide.does(where) != narrow
    # A virtualenv links to uv's Python, which must still be there when a grant has changed the cache.
    assert wide.does('echo "$UV_PYTHON_INSTALL_DIR"').startswith(str(wide.folder.resolve()))

    asyncio.run(caches.remove_unused_caches(world.paths, []))
    assert os.path.exists(narrow)
    world.gr("delete", "narrow")
    for folder in narrow, wide.does(where):
        os.utime(folder, (0, 0))
    world.gr("daemon", "restart")
    until(lambda: not os.path.exists(narrow))
    assert os.path.exists(wide.does(where))
