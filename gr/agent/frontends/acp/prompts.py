"""Converts the content blocks that an editor sends into a prompt, and lists its slash commands."""

import base64
from pathlib import Path
from urllib.parse import unquote, urlsplit

from acp import schema

from gr.agent.context.attachments import MAX_ATTACHMENT_BYTES, MAX_IMAGES, prompt_with_files
from gr.agent.context.contents import as_image
from gr.agent.customization.markdown_file import MarkdownFile
from gr.agent.customization.search_path import Customizations
from gr.agent.events import AgentNotice
from gr.agent.history.entries import Image, Prompt
from gr.agent.loop import BuiltinAgent
from gr.agent.options import MAX_PROMPT
from gr.agent.permissions.policy import Access
from protocol.errors import GraithError

PromptBlock = (
    schema.TextContentBlock
    | schema.ImageContentBlock
    | schema.AudioContentBlock
    | schema.ResourceContentBlock
    | schema.EmbeddedResourceContentBlock
)


def available_commands(customizations: Customizations) -> schema.AvailableCommandsUpdate:
    def describe(file: MarkdownFile) -> schema.AvailableCommand:
        hint = schema.UnstructuredCommandInput(hint=file.text("argument-hint") or "arguments")
        return schema.AvailableCommand(
            name=file.name, description=file.description[:200], input=schema.AvailableCommandInput(hint)
        )

    compact = MarkdownFile("compact", "Summarise the conversation, to make room", {"argument-hint": "focus"})
    commands = customizations.slash_commands | {compact.name: compact}
    return schema.AvailableCommandsUpdate(available_commands=[*map(describe, commands.values())])


def compact_focus(prompt: Prompt) -> str | None:
    """Return the argument of a `/compact` command, or None if the prompt is anything else."""
    name, *focus = prompt.text.split(maxsplit=1)
    return "".join(focus) if name == "/compact" else None


def refuse_terminal_commands(prompt: Prompt, customizations: Customizations) -> None:
    """Raise an error for a slash command that works only in the terminal.

    If `/sandbox on` or `/clear` reached the model, its reply could sound as if the command had worked.
    """
    first = prompt.text.split(maxsplit=1)[0]
    if first.startswith("/") and first[1:] not in customizations.slash_commands:
        from gr.agent.frontends.repl import commands

        if first[1:] in commands.all_commands():
            raise GraithError("usage", f"{first} is not available in an editor", "use it in `gr agent`")


def to_prompt(blocks: list[PromptBlock], agent: BuiltinAgent) -> Prompt:
    """Join the content blocks that an editor sent into one prompt, and attach the files that it mentions.

    A custom slash command stays as typed, for the turn loop to expand.
    """
    text, attachments = "", Prompt("")
    for block in blocks:
        piece = _convert_block(block, attachments, agent)
        if text[-1:].strip() and piece[:1].strip():
            text += " "
        text += piece
    if len(text.encode(errors="replace")) > MAX_PROMPT:
        raise GraithError("too_large", "the prompt is over the limit of 256 KiB")
    if not (text.strip() or attachments.images):
        raise GraithError("invalid", "the prompt is empty")
    text = text.strip() or "(An image.)"
    context, takes_images = agent.context, agent.model.choice.limits.images
    mentioned = prompt_with_files(text, context.workspace, context.policy, takes_images, agent.emit)
    if len(images := attachments.images + mentioned.images) > (limit := MAX_IMAGES if takes_images else 0):
        raise GraithError("invalid", f"the model takes {limit or 'no'} images in a prompt")
    return Prompt(
        text, attached=(attachments.attached + mentioned.attached).strip(), images=images, seen=mentioned.seen
    )


def _convert_block(block: PromptBlock, attachments: Prompt, agent: BuiltinAgent) -> str:
    """Return the prompt text for an editor's content block, and add its image or file to `attachments`."""
    match block:
        case schema.TextContentBlock():
            return block.text
        case schema.ImageContentBlock():
            attachments.images.append(_image(block.data))
            return ""
        case schema.ResourceContentBlock():
            if not (path := _path(block.uri)):
                return f"[{block.name}]({block.uri})"
            lines = block.uri.partition("#")[2]  # The fragment gives the lines of a selection.
            return f'@"{agent.context.workspace.display_path(path)}"' + (f" ({lines})" if lines else "")
        case schema.EmbeddedResourceContentBlock():
            try:
                _embed(block.resource, attachments, agent)
            except GraithError as error:
                agent.emit(AgentNotice(f"{block.resource.uri[:200]} is not attached: {error}"))
            return block.resource.uri
    raise GraithError("invalid", "graith cannot take audio in a prompt")


def _embed(
    resource: schema.TextResourceContents | schema.BlobResourceContents,
    attachments: Prompt,
    agent: BuiltinAgent,
) -> None:
    if (path := _path(resource.uri)) and agent.context.policy.refusal("Read", Access("read", [path])):
        raise GraithError("forbidden", "it holds secrets, or a rule denies it")
    if isinstance(resource, schema.BlobResourceContents):
        attachments.images.append(_image(resource.blob))
    elif len(resource.text.encode(errors="replace")) > MAX_ATTACHMENT_BYTES:
        raise GraithError("too_large", "it is over the limit of 100 KB", "the model can read it in parts")
    else:
        attachments.attached += f'<file path="{resource.uri}">\n{resource.text}\n</file>\n'


def _path(uri: str) -> Path | None:
    return Path(unquote(urlsplit(uri).path)) if uri.startswith("file:///") and "%00" not in uri else None


def _image(encoded: str) -> Image:
    try:
        image = as_image(Path("the image"), base64.b64decode(encoded))
    except ValueError:
        image = None
    if not image:
        raise GraithError("invalid", "the data is not a PNG, JPEG, GIF or WebP image in base64")
    return image
