"""Fills in the fields that early transcripts of format 1 lack, from the text that they hold instead.

This is the only place where state is recovered from text that was written for a model. The wording below is
what those transcripts contain, so it must not follow changes to what the agent says today.
"""

from msgspec.structs import replace

from gr.agent.history.entries import Announcement, Prompt, ToolResult, TranscriptEntry

_LOADED_TOOLS = "Now you can call: "
_GOAL_SET = "[graith] Work unattended until this goal is met: "
_ANNOUNCEMENTS: dict[str, Announcement] = {
    "[graith] Plan mode is on. Only read, and change nothing. Then call ExitPlanMode with a plan.": "plan_on",
    "[graith] Plan mode is off.": "plan_off",
    "[graith] There is no goal any more.": "goal_ended",
}


def migrate_entry(entry: TranscriptEntry) -> TranscriptEntry:
    """Return a transcript entry with the fields filled in that early transcripts held only as text.

    These are `loaded_tools`, `announces` and `goal`.
    """
    match entry:
        case ToolResult(tool="ToolSearch", loaded_tools=[]) if entry.text.startswith(_LOADED_TOOLS):
            names = entry.text.partition("\n")[0].removeprefix(_LOADED_TOOLS)
            return replace(entry, loaded_tools=names.split(", "))
        case Prompt(typed=False, announces=None) if entry.text in _ANNOUNCEMENTS:
            return replace(entry, announces=_ANNOUNCEMENTS[entry.text])
        case Prompt(typed=False, announces=None) if entry.text.startswith(_GOAL_SET):
            goal = entry.text.removeprefix(_GOAL_SET).rpartition("\n")[0]
            return replace(entry, announces="goal_set", goal=goal)
    return entry
