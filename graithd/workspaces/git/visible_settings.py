"""Decides which git settings a sandbox may see. Any tool can keep a secret in git's config, under any key."""

import re

_SECTIONS = """
add advice alias am apply attr author blame branch checkout clean clone color column commit commitgraph
committer core diff extensions feature fetch filter format fsck gc gitflow grep hook hooks i18n index init
interactive lfs log mailmap merge notes pack pager pretty protocol pull push rebase remote remotes repack
rerere revert safe sequence splitindex ssh stash status submodule tag transfer url versionsort worktree
"""
_ALLOWED = re.compile(
    rf"(?:{'|'.join(_SECTIONS.split())})\..+"
    r"|user\.(?:name|email|useconfigonly)|help\.autocorrect|credential\.(?:.+\.)?(?:helper|usehttppath)"
    r"|http\.(?:.+\.)?(?:proxy|version|postbuffer|followredirects|lowspeed\w+|ssl(?:verify|cainfo|capath))"
)
_SECRET_KEY = re.compile(r"(?!alias\.).*\.[^.]*(?:header|token|pass|password|secret|key|auth|credentials?)")
# A helper that only names a program holds no secret, and can use a token from `sandbox.allow_env`.
_PLAIN_HELPER = re.compile(r"(?:!?[\w./~-]+(?: auth git-credential)?)?")
# These are the usual ways to give a secret to a command. Taking one from a variable reveals nothing.
_SECRET_VALUE = re.compile(
    r"""(?:token|passw(?:or)?d|passphrase|secret|(?:api|access|private)[_-]?key)\w*["']?[=:]\s*["']?[^\s"'$]"""
    r"""|--[\w-]*(?:token|password|passphrase|secret|key)\s+["']?[^\s"'$-]|\bpass\s+pass:|\bsshpass\b"""
    r"""|\b(?:bearer|authorization:\s*\w+)\s+[^\s"'$]|\s(?:-u|--user)[ =]?["']?[^\s:]+:[^\s$]"""
    r"|\b(?:gh[pousr]_|github_pat_|glpat-|xox[abp]-|sk-|AKIA)[\w-]{16}",
    re.IGNORECASE,
)
_LOGIN_IN_URL = re.compile(
    r"(?<=://)[^/\s:@]*:[^/\s]*@|(?:(?<=https://)|(?<=http://)|(?<=ftps://)|(?<=ftp://))[^/\s]*@",
    re.IGNORECASE,
)
_QUERY_IN_URL = re.compile(r"^((?:\w+\+)?https?://[^\s?]*)\?\S*$", re.IGNORECASE)
_LOGIN_IN_PROXY = re.compile(r"^(\w+://)?.*@")


def for_sandbox(key: str, value: str) -> tuple[str, str] | None:
    """Return a git setting with any login taken out of its URLs, or None if a sandbox may not see it."""
    if not _ALLOWED.fullmatch(key) or _SECRET_KEY.fullmatch(key):
        return None
    if key.startswith("credential.") and not _PLAIN_HELPER.fullmatch(value):
        return None
    if key.endswith(".proxy"):
        value = without_proxy_login(value)
    key, value = without_login(key), without_login(value)
    return None if holds_secret(f"{key}\n{value}") else (key, value)


def holds_secret(text: str) -> bool:
    """Whether `text` has a token in it, or gives a command a secret in one of the usual ways."""
    return bool(_SECRET_VALUE.search(text))


def without_proxy_login(address: str) -> str:
    """Remove the login from a proxy's address, which need not be a URL."""
    return _LOGIN_IN_PROXY.sub(r"\1", address)


def without_login(text: str) -> str:
    """Remove passwords and tokens from the URLs in `text`. The user name of an ssh URL stays."""
    return _QUERY_IN_URL.sub(r"\1", _LOGIN_IN_URL.sub("", text))
