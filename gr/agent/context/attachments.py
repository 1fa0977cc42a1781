"""Turns what the person typed into a prompt, and attaches the files that it names as `@path`."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from gr.agent.context.contents import as_image, as_text, document_kind, fingerprint, read_bytes
from gr.agent.context.notebook_cells import cells_of
from gr.agent.events import AgentNotice, Emit
from gr.agent.history.entries import Prompt
from gr.agent.permissions.policy import Access, PermissionPolicy
from gr.agent.workspace import AgentWorkspace, real_path
from protocol.errors import GraithError

MAX_ATTACHMENT_BYTES = 100_000
MAX_IMAGES = 4

_MENTION = re.compile(r'(?<![^\s(])@(?:"([^"\n\0]+)"|([^\s\0]+))')


def prompt_with_files(
    text: str, workspace: AgentWorkspace, policy: PermissionPolicy, images: bool, emit: Emit
) -> Prompt:
    """Return a prompt with the files that `text` mentions attached.

    An @ that names no file stays as text. A file that cannot be attached is left out, with a notice.
    """
    prompt, blocks = Prompt(text), []
    for path in dict.fromkeys(_mentioned(text, workspace)):
        name = workspace.display_path(path)
        try:
            if policy.refusal("Read", Access("read", [path])):
                raise GraithError("forbidden", "it holds secrets, or a rule denies it")
            if path.is_relative_to(workspace.folder) and not workspace.contains(path):
                raise GraithError("forbidden", f"it is a link to {real_path(path)}", "name that instead")
            blocks.append(f'<file path="{name}">\n{_attach(path, prompt, images)}\n</file>')
        except (GraithError, OSError) as error:
            emit(AgentNotice(f"{name} is not attached: {error}"))
    return Prompt(text, attached="\n".join(blocks), images=prompt.images, seen=prompt.seen)


def _mentioned(text: str, workspace: AgentWorkspace) -> Iterator[Path]:
    for quoted, bare in _MENTION.findall(text):
        paths = (workspace.path(name) for name in (quoted, bare, bare.rstrip(".,;:!?)'\"")) if name)
        if path := next(filter(os.path.exists, paths), None):
            yield path


def _attach(path: Path, prompt: Prompt, images: bool) -> str:
    """Return the text to put in a prompt for an attached file or folder.

    An image is added to `prompt.images`, and a text file's digest to `prompt.seen`.
    """
    if path.is_dir():
        return "\n".join(
            sorted(f"{each.name}/" if each.is_dir() else each.name for each in path.iterdir())[:500]
        )
    data = read_bytes(path)
    if image := as_image(path, data):
        if not images or len(prompt.images) == MAX_IMAGES:
            raise GraithError(
                "invalid", f"the model takes {MAX_IMAGES if images else 'no'} images in a prompt"
            )
        prompt.images.append(image)
        return "(The image follows.)"
    if kind := document_kind(path, data):
        return f"(A {kind}, which Read can show.)"
    cells = cells_of(path, data)
    text = as_text(path, data) if cells is None else "\n".join(cell.shown for cell in cells)
    if len(text.encode(errors="replace")) > MAX_ATTACHMENT_BYTES:
        raise GraithError("too_large", "it is over the limit of 100 KB", "the model can read it in parts")
    prompt.seen |= fingerprint(path, data)
    return text.removesuffix("\n")
