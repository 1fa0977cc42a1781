"""Checks that the config file loads without errors or warnings."""

from collections.abc import Iterator

from graithd.doctor.context import DoctorContext, DoctorResult
from protocol.config.load import load_config
from protocol.errors import GraithError
from protocol.paths import tilde


def check(context: DoctorContext) -> Iterator[DoctorResult]:
    path = context.config_path
    try:
        _, warnings = load_config(path)
    except GraithError as error:
        yield DoctorResult(
            "failure", str(error), "fix it with `gr config edit`, or start again with `gr config reset`"
        )
        return
    yield from (DoctorResult("warning", warning, "fix it with `gr config edit`") for warning in warnings)
    if not warnings:
        yield DoctorResult(
            "ok", tilde(path) if path.exists() else f"{tilde(path)} does not exist, so the defaults apply"
        )
