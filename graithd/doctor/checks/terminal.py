"""Reports which library emulates the sessions' terminals, and warns if it is pyte, which is slow."""

from collections.abc import Iterator

from graithd.doctor.context import DoctorContext, DoctorResult


def check(context: DoctorContext) -> Iterator[DoctorResult]:
    from graithd.terminal.screen_choice import ghostty_problem

    if context.config.terminal.screen == "pyte":
        why, hint = "terminal.screen is set to that", 'set it to "auto"'
    elif problem := ghostty_problem():
        why, hint = problem, "libghostty has builds for glibc Linux and macOS; on those, reinstall graith"
    else:
        yield DoctorResult("ok", "screens are modelled by libghostty")
        return
    cost = "output is handled 50 times more slowly or worse, and history does not reflow on a resize"
    yield DoctorResult("warning", f"screens are modelled by pyte, since {why}: {cost}", hint)
