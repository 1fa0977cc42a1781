"""Explains whether the embedded sandbox would allow access to a path or a host, for `gr sandbox why`."""

import os

from graithd.sandbox.grants import covering
from graithd.sandbox.policy import Policy
from graithd.sandbox.protected_paths import Guard
from graithd.sandbox.settings import Terms
from protocol.messages.sandbox import Operation, Verdict


def judge_path(policy: Policy, guard: Guard, path: str, op: Operation) -> Verdict:
    """Return whether the policy allows an operation on a path, and which grant or protection decides that."""
    path = os.path.realpath(path)

    def verdict(status: str, reason: str, grant: str) -> Verdict:
        keys = {"sandbox.write_dirs": policy.terms.write, "sandbox.read_dirs": policy.terms.read}
        return Verdict(status, reason, next((key for key in keys if grant in keys[key]), "graith"), grant)

    if grant := covering(policy.write, path):
        return verdict("allowed", "granted_path", grant)
    if grant := covering(policy.read, path):
        return (
            verdict("allowed", "granted_path", grant)
            if op == "read"
            else verdict("denied", "read_only", grant)
        )
    if secret := guard.secret_at(path):
        return Verdict("denied", secret.group, secret.path)
    return Verdict("denied", "path_not_granted")


def judge_host(settings: Terms, host: str) -> Verdict:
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
