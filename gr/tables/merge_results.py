"""Formats the result of a merge or a check as text."""

from protocol.messages.work import MergeResult
from protocol.paths import tilde
from protocol.text import inert_line

MAX_OUTPUT_LINES = 15


def describe_merge(result: MergeResult, with_output: bool = False) -> str:
    """Describe a session's merge result in a line, followed by its log's path and, if asked, its output."""
    verdict = {
        "queued": "in the merge queue",
        "merged": f"merged into {result.base} ({(result.commit or '')[:10]})",
        "nothing": f"has nothing that {result.base} lacks",
    }.get(result.status, "not merged")
    extras = {"pushed": result.pushed, "deleted": result.deleted, "handed back": result.handed_back}
    parts = [verdict, result.message, *(word for word, done in extras.items() if done)]
    return with_details(
        f"{result.session}: {'; '.join(filter(None, parts))}",
        result.output if with_output else "",
        result.log,
    )


def with_details(line: str, output: str, log: str | None) -> str:
    """Return `line`, followed by the last lines of `output` and the path of the full log."""
    details = [f"  {each}" for each in output.splitlines()[-MAX_OUTPUT_LINES:]]
    if log:
        details.append(f"  The whole log is {tilde(log)}")
    return "\n".join(map(inert_line, [line, *details]))
