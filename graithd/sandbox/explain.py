"""Explains whether the embedded sandbox would allow access to a path or a host, for `gr sandbox why`."""

from graithd.sandbox.grants import covering_grant
from graithd.sandbox.obeyed_paths import bare_repositories_of
from graithd.sandbox.policy import SandboxPolicy
from graithd.sandbox.protected_paths import ProtectedPaths
from graithd.sandbox.settings import SandboxSettings
from protocol.messages.sandbox import FileOperation, Verdict


def explain_path(policy: SandboxPolicy, protected: ProtectedPaths, path: str, op: FileOperation) -> Verdict:
    """Return whether a sandbox's policy allows an operation on a real path, and what decides that.

    No file outside the grants is looked at, so the answer tells nothing of what the sandbox cannot see.
    """

    def verdict(status: str, reason: str, grant: str) -> Verdict:
        keys = {"sandbox.write_dirs": policy.settings.write, "sandbox.read_dirs": policy.settings.read}
        return Verdict(status, reason, next((key for key in keys if grant in keys[key]), "graith"), grant)

    if path in bare_repositories_of(policy.settings.write):  # It can be read and pushed to.
        return Verdict("allowed", "granted_path", "sandbox.write_dirs", path)
    replaced = [bind.target for bind in policy.binds if not bind.writable]
    if policy.namespaces and op != "read" and (fixed := covering_grant([*policy.read_only, *replaced], path)):
        return verdict("denied", "read_only", fixed)
    if grant := covering_grant(policy.write, path):
        return verdict("allowed", "granted_path", grant)
    if grant := covering_grant(policy.read, path):
        return (
            verdict("allowed", "granted_path", grant)
            if op == "read"
            else verdict("denied", "read_only", grant)
        )
    if secret := protected.secret_at(path):
        return Verdict("denied", secret.group, secret.path)
    return Verdict("denied", "path_not_granted")


def explain_host(settings: SandboxSettings, host: str) -> Verdict:
    """Return whether the sandbox may connect to a host, and which setting decides that.

    As in the proxy, ports do not count, and `*.example.com` does not match `example.com` itself.
    """
    if settings.block:
        return Verdict("denied", "network_blocked", "sandbox.network.block")
    if not settings.domains:
        return Verdict("allowed", "network_open")
    host = host.lower()
    patterns = (pattern.lower() for pattern in settings.domains)
    listed = any(host.endswith(each[1:]) if each.startswith("*.") else host == each for each in patterns)
    status, reason = ("allowed", "host_listed") if listed else ("denied", "host_not_listed")
    return Verdict(status, reason, "sandbox.network.allow_domains")
