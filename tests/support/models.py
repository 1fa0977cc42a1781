"""A scripted model API on loopback: Anthropic's, OpenAI's (Responses, Chat), Gemini's and Bedrock's.

Agent CLIs send side requests, such as for a title, so `on` chooses a reply by content and never by order.
"""

import contextlib
import json
import struct
import threading
import time
import uuid
import zlib
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

INPUT_TOKENS, OUTPUT_TOKENS = 1000, 100


@dataclass
class Say:
    text: str


@dataclass
class Call:
    tool: str
    arguments: dict | str  # A string is sent as it is.

    @property
    def json(self):
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)


@dataclass
class Run:
    """A call of the agent's shell tool. `escalate` asks Codex to leave its sandbox."""

    command: str
    escalate: bool = False


@dataclass
class Hang:
    """Sends no reply until `release` is set."""

    release: threading.Event = field(default_factory=threading.Event)


@dataclass
class Fail:
    status: int = 400
    message: str = "The test says no."
    kind: str = "invalid_request_error"
    headers: dict = field(default_factory=dict)


class TooLong:
    """The provider's own refusal of a request that overflows its window."""


@dataclass
class Think:
    text: str
    signature: str


@dataclass
class Cut:
    """Sends the text, and then ends the stream early. With `until`, it stalls until that is set."""

    text: str
    until: threading.Event | None = None


@dataclass
class AtLimit(Say):
    """Sends the text, and says that the reply stopped at the limit on output."""


@dataclass
class Asked:
    """A request that the server has received, in any provider's format."""

    model: str
    body: str
    events: list  # Each is ("prompt" or "result", text), and the oldest comes first.
    has_tools: bool
    wire: type
    path: str = ""
    headers: dict = field(default_factory=dict)
    at: float = field(default_factory=time.monotonic)

    @property
    def json(self):
        return json.loads(self.body)

    def texts(self, kind):
        return [text for each, text in self.events if each == kind]


def _text(content):
    if isinstance(content, str):
        return content
    return "\n".join(part.get("text", "") for part in content or [])


def _id():
    return uuid.uuid4().hex


def _reason(parts, said, called, at_limit):
    return at_limit if isinstance(parts[-1], AtLimit) else called if isinstance(parts[-1], Call) else said


class Anthropic:
    shell = staticmethod(lambda run: Call("Bash", {"command": run.command}))

    @staticmethod
    def events(request):
        for message in request["messages"]:
            if message["role"] == "user":
                yield "prompt", _text(message["content"])
                for block in [] if isinstance(message["content"], str) else message["content"]:
                    if block["type"] == "tool_result":
                        yield "result", _text(block.get("content"))

    too_long = Fail(400, "prompt is too long: 210000 tokens > 200000 maximum")

    @staticmethod
    def stream(parts, model):
        message = {"id": f"msg_{_id()}", "type": "message", "role": "assistant", "model": model}
        usage = {"input_tokens": INPUT_TOKENS, "output_tokens": 1}
        yield {"type": "message_start", "message": message | {"content": [], "usage": usage}}
        for index, part in enumerate(parts):
            if isinstance(part, Say):
                block, deltas = {"type": "text", "text": ""}, [{"type": "text_delta", "text": part.text}]
            elif isinstance(part, Think):
                block = {"type": "thinking", "thinking": "", "signature": ""}
                deltas = [{"type": "thinking_delta", "thinking": part.text}]
                deltas += [{"type": "signature_delta", "signature": part.signature}]
            else:
                block = {"type": "tool_use", "id": f"toolu_{_id()}", "name": part.tool, "input": {}}
                deltas = [{"type": "input_json_delta", "partial_json": part.json}]
            yield {"type": "content_block_start", "index": index, "content_block": block}
            yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
            yield {"type": "content_block_stop", "index": index}
        stop = {"stop_reason": _reason(parts, "end_turn", "tool_use", "max_tokens")}
        yield {"type": "message_delta", "delta": stop, "usage": {"output_tokens": OUTPUT_TOKENS}}
        yield {"type": "message_stop"}


class Responses:
    @staticmethod
    def shell(run):
        outside = {"sandbox_permissions": "require_escalated", "justification": "The test says so."}
        return Call("exec_command", {"cmd": run.command} | (outside if run.escalate else {}))

    @staticmethod
    def events(request):
        for item in request["input"]:
            if item.get("type") == "function_call_output":
                yield "result", _text(item["output"])
            elif item.get("role") == "user":
                yield "prompt", _text(item["content"])

    too_long = Fail(400, "Your input exceeds the context window of this model.", "context_length_exceeded")

    @staticmethod
    def stream(parts, model):
        response, items = {"id": f"resp_{_id()}", "model": model, "created_at": 1, "output": []}, []
        yield {"type": "response.created", "response": response}
        for index, part in enumerate(parts):
            place = {"item_id": _id(), "output_index": index}
            if isinstance(part, Say):
                item = {"type": "message", "role": "assistant", "id": place["item_id"], "content": []}
                yield {"type": "response.output_item.added", "item": item, **place}
                yield {"type": "response.output_text.delta", "delta": part.text, "content_index": 0, **place}
                item = item | {"content": [{"type": "output_text", "text": part.text, "annotations": []}]}
            else:
                item = {"type": "function_call", "id": place["item_id"], "call_id": f"call_{_id()}"}
                item |= {"name": part.tool, "arguments": part.json}
                yield {"type": "response.output_item.added", "item": item, **place}
            yield {"type": "response.output_item.done", "item": item, **place}
            items.append(item)
        usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
        usage["total_tokens"] = INPUT_TOKENS + OUTPUT_TOKENS
        ending = {"usage": usage, "output": items, "status": "completed"}
        yield {"type": "response.completed", "response": response | ending}


class Chat:
    shell = staticmethod(lambda run: Call("bash", {"command": run.command, "description": "Runs it"}))

    @staticmethod
    def events(request):
        for message in request["messages"]:
            if kind := {"user": "prompt", "tool": "result"}.get(message["role"]):
                yield kind, _text(message["content"])

    too_long = Fail(400, "This model's maximum context length is 128000 tokens.", "context_length_exceeded")

    @staticmethod
    def stream(parts, model):
        chunk = {"id": _id(), "object": "chat.completion.chunk", "created": 0, "model": model}
        for index, part in enumerate(parts):
            if isinstance(part, Call):
                function = {"name": part.tool, "arguments": part.json}
                call = {"index": index, "id": f"call_{_id()}", "type": "function", "function": function}
                delta = {"tool_calls": [call]}
            else:
                delta = {"content" if isinstance(part, Say) else "reasoning_content": part.text}
            yield chunk | {"choices": [{"index": 0, "delta": {"role": "assistant"} | delta}]}
        usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}
        usage["total_tokens"] = INPUT_TOKENS + OUTPUT_TOKENS
        reason = _reason(parts, "stop", "tool_calls", "length")
        yield chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}], "usage": usage}
        yield "[DONE]"


class Gemini:
    shell = staticmethod(lambda run: Call("run_shell_command", {"command": run.command}))

    @staticmethod
    def events(request):
        for content in request["contents"]:
            for part in content["parts"] if content.get("role") == "user" else []:
                if "functionResponse" in part:
                    yield "result", json.dumps(part["functionResponse"]["response"])
                else:
                    yield "prompt", part.get("text", "")

    too_long = Fail(
        400, "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576)."
    )

    @staticmethod
    def stream(parts, model):
        def candidate(part):
            call = isinstance(part, Call) and {"functionCall": {"name": part.tool, "args": part.arguments}}
            return {"content": {"role": "model", "parts": [call or {"text": part.text}]}}

        yield from ({"candidates": [candidate(part)]} for part in parts[:-1])
        usage = {"promptTokenCount": INPUT_TOKENS, "candidatesTokenCount": OUTPUT_TOKENS}
        usage["totalTokenCount"] = INPUT_TOKENS + OUTPUT_TOKENS
        yield {"candidates": [candidate(parts[-1]) | {"finishReason": "STOP"}], "usageMetadata": usage}


class Bedrock:
    too_long = Fail(400, "Input is too long for requested model.", "ValidationException")

    @staticmethod
    def events(request):
        for message in request["messages"]:
            for block in message["content"] if message["role"] == "user" else []:
                result = block.get("toolResult")
                yield ("result", _text(result["content"])) if result else ("prompt", block.get("text", ""))

    @staticmethod
    def stream(parts, model):
        yield "messageStart", {"role": "assistant"}
        for index, part in enumerate(parts):
            place = {"contentBlockIndex": index}
            if isinstance(part, Call):
                yield (
                    "contentBlockStart",
                    place | {"start": {"toolUse": {"toolUseId": _id(), "name": part.tool}}},
                )
            delta = {"toolUse": {"input": part.json}} if isinstance(part, Call) else {"text": part.text}
            yield "contentBlockDelta", place | {"delta": delta}
            yield "contentBlockStop", place
        yield "messageStop", {"stopReason": _reason(parts, "end_turn", "tool_use", "max_tokens")}
        yield "metadata", {"usage": {"inputTokens": INPUT_TOKENS, "outputTokens": OUTPUT_TOKENS}}


_FORMATS = {
    "/v1/messages": Anthropic,
    "/v1/responses": Responses,
    "/chat/completions": Chat,
    ":streamGenerateContent": Gemini,
    "/converse-stream": Bedrock,
}


class Models(ThreadingHTTPServer):
    def __init__(self, handler=None):
        super().__init__(("127.0.0.1", 0), handler or ModelsHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.turns = []  # These are the requests of the agents' main loops.
        self.side_requests = []
        self.offered = ["large-model", "small-model"]
        self._scripts = {}
        self._playing = deque()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def play(self, *steps):
        """Queue the next replies. A list is one reply of several parts, and a function returns a reply."""
        self._playing += steps

    def on(self, prompt, *steps, wire=None):
        """Answer any prompt that contains this text with `steps`, one for each tool result, and then "ok"."""
        self._scripts[prompt, wire] = steps

    def step_for(self, asked):
        if not asked.has_tools:
            self.side_requests.append(asked)
            return Say("Side reply")
        self.turns.append(asked)
        if self._playing:
            return step(asked) if callable(step := self._playing.popleft()) else step
        results = 0
        for kind, text in reversed(asked.events):
            results += kind == "result"
            for (prompt, wire), steps in self._scripts.items() if kind == "prompt" else ():
                if prompt in text and wire in (None, asked.wire):
                    return steps[results] if results < len(steps) else Say("ok")
        return Say("ok")

    def asked(self, text):
        return [turn for turn in self.turns if any(text in each for _, each in turn.events)]

    def close(self):
        self.shutdown()
        self.server_close()


class ModelsHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        listing = [{"id": name, "name": f"models/{name}"} for name in self.server.offered]
        self.reply(200, "application/json", json.dumps({"data": listing, "models": listing}).encode())

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        path = self.path.partition("?")[0]
        wire = next((wire for end, wire in _FORMATS.items() if path.endswith(end)), None)
        if not wire:
            return self.send_error(404)
        request = json.loads(body)
        model = request.get("model") or path.rpartition("/")[2].partition(":")[0]
        has_tools = bool(request.get("tools") or request.get("toolConfig", {}).get("tools"))
        headers = {name.lower(): value for name, value in self.headers.items()}
        asked = Asked(model, body, list(wire.events(request)), has_tools, wire, self.path, headers)
        step = self.server.step_for(asked)
        if isinstance(step, Hang):
            step.release.wait(120)
            step = Say("released")
        if isinstance(step := wire.too_long if isinstance(step, TooLong) else step, Fail):
            error = {
                "type": step.kind,
                "message": step.message,
                "code": step.status if wire is Gemini else step.kind,
            }
            text = json.dumps({"type": "error", "error": error, "message": step.message})
            headers = step.headers | {"x-amzn-ErrorType": step.kind}
            return self.reply(step.status, "application/json", text.encode(), headers)
        parts = (
            step
            if isinstance(step, list)
            else [Say(step.text), Say("END")]
            if isinstance(step, Cut)
            else [step]
        )
        events = wire.stream([wire.shell(part) if isinstance(part, Run) else part for part in parts], model)
        frames = [*map(_aws_event if wire is Bedrock else _server_sent, events)]
        if isinstance(step, Cut):
            frames = frames[: next(index for index, frame in enumerate(frames) if b'"END"' in frame)]
        self.reply(200, "text/event-stream", b"".join(frames), sized=not isinstance(step, Cut))
        if isinstance(step, Cut) and step.until:
            step.until.wait(120)
        return None

    def reply(self, status, kind, data, headers=None, sized=True):
        with contextlib.suppress(ConnectionError):  # An agent that is interrupted hangs up.
            self.send_response(status)
            size = {"Content-Length": str(len(data))} if sized else {}
            for header in ({"Content-Type": kind} | size | (headers or {})).items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *args):
        pass


def _server_sent(event):
    if isinstance(event, str):
        return f"data: {event}\n\n".encode()
    return (
        (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"
    ).encode()


def _aws_event(event):
    named = {b":event-type": event[0].encode(), b":message-type": b"event"}
    headers = b"".join(bytes([len(k)]) + k + struct.pack(">BH", 7, len(v)) + v for k, v in named.items())
    payload = json.dumps(event[1]).encode()
    frame = struct.pack(">II", len(headers) + len(payload) + 16, len(headers))
    frame += struct.pack(">I", zlib.crc32(frame)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))
