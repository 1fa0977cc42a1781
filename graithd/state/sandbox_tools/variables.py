"""Chooses the variables of compilers, runtimes and package managers that a sandbox gets."""

import fnmatch
import os
import re
from collections.abc import Iterable

from graithd.state.sandbox_tools.login_filter import LoginFilter, is_secret_name

_OF_PACKAGE_MANAGERS = """
PIP_* UV_* POETRY_* PDM_PYPI_* npm_config_* NPM_CONFIG_* YARN_* BUN_CONFIG_* COREPACK_* CARGO_*
GOPROXY GOPRIVATE GONOPROXY GONOSUMDB GOSUMDB GOINSECURE GOAUTH RUSTUP_DIST_SERVER
"""
_PUBLISHING = "UV_PUBLISH_*", "CARGO_REGISTRY_TOKEN", "POETRY_PYPI_TOKEN_*"
# A sandbox may read the folders that these list.
_SEARCH_PATHS = """
LD_LIBRARY_PATH DYLD_LIBRARY_PATH LIBRARY_PATH CPATH C_INCLUDE_PATH CPLUS_INCLUDE_PATH PKG_CONFIG_PATH
CMAKE_PREFIX_PATH PYTHONPATH NODE_PATH CLASSPATH PERL5LIB JAVA_HOME GOROOT CUDA_HOME DOTNET_ROOT
SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE CURL_CA_BUNDLE GIT_SSL_CAINFO
PLAYWRIGHT_BROWSERS_PATH
"""
_EVERYDAY = """
CC CXX CPP FC AR LD CFLAGS CXXFLAGS CPPFLAGS LDFLAGS MAKEFLAGS CMAKE_* SDKROOT DEVELOPER_DIR
MACOSX_DEPLOYMENT_TARGET SOURCE_DATE_EPOCH CI NIX_CFLAGS_* NIX_LDFLAGS* NIX_CC* NIX_BINTOOLS* NIX_LD*
PYTHON[A-Z]* VIRTUAL_ENV PYTEST_ADDOPTS CONDA_PREFIX CONDA_DEFAULT_ENV CONDA_EXE *_NUM_THREADS
NODE_OPTIONS NODE_ENV RUSTFLAGS RUSTDOCFLAGS RUST_BACKTRACE RUST_LOG RUSTUP_TOOLCHAIN
GOFLAGS GOOS GOARCH GOTOOLCHAIN GOEXPERIMENT GO111MODULE CGO_*
JAVA_OPTS JAVA_TOOL_OPTIONS MAVEN_OPTS GRADLE_OPTS SDKMAN_DIR SDKMAN_CANDIDATES_DIR
ASDF_* MISE_DATA_DIR MISE_*_VERSION RBENV_ROOT RBENV_VERSION VOLTA_HOME HOMEBREW_PREFIX
CUDA_VISIBLE_DEVICES CHROME_BIN PUPPETEER_EXECUTABLE_PATH
LESS MANPATH MANPAGER LS_COLORS LSCOLORS CLICOLOR FORCE_COLOR GIT_EDITOR GIT_PAGER
"""


def _matcher(patterns: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)))


_PACKAGE_MANAGER_NAME = _matcher(_OF_PACKAGE_MANAGERS.split())
_PUBLISHING_NAME = _matcher(_PUBLISHING)
_EVERYDAY_NAME = _matcher((_SEARCH_PATHS + _EVERYDAY).split())


def of_package_managers(env: dict[str, str]) -> dict[str, str]:
    """Return the variables that configure package managers, but for the tokens that only publish."""
    return {
        name: value
        for name, value in env.items()
        if _PACKAGE_MANAGER_NAME.match(name) and not _PUBLISHING_NAME.match(name)
    }


def everyday_variables(env: dict[str, str]) -> dict[str, str]:
    """Return the variables that configure compilers, runtimes and shells, less any login in them."""
    return filtered({name: env[name] for name in env if _EVERYDAY_NAME.match(name)}, LoginFilter(False))


def withheld_options(env: dict[str, str]) -> list[str]:
    """Return the names of the everyday variables that are left out because a part of the value is secret."""
    kept = everyday_variables(env)
    return [name for name in env if _EVERYDAY_NAME.match(name) and not (name in kept or is_secret_name(name))]


def filtered(env: dict[str, str], logins: LoginFilter) -> dict[str, str]:
    return {name: value for name in env if (value := logins.visible(name, env[name])) is not None}


def paths_named_by(env: dict[str, str]) -> list[str]:
    """Return the libraries, certificates and folders of packages that the variables name."""
    filtered(of_package_managers(env), logins := LoginFilter(keeps_logins=True))
    entries = (entry for name in _SEARCH_PATHS.split() for entry in env.get(name, "").split(os.pathsep))
    return [*logins.paths, *filter(os.path.isabs, entries)]
