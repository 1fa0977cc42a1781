"""A scripted model API on loopback, in the wire formats of Anthropic, OpenAI (Responses, Chat) and Gemini.

Agents send side requests, such as for a title, so a reply is chosen by content and never by order.
"""

import contextlib
import json
import threading
import uuid
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

INPUT_TOKENS, OUTPUT_TOKENS = 1000, 100


@dataclass
class Say:
    text: str


@dataclass
class Call:
    tool: str
    arguments: dict


@dataclass
class Run:
    """A call of the agent's shell tool. `escalate` asks Codex to leave its sandbox."""

    command: str
    escalate: bool = False


@dataclass
class Hang:
    """No reply until `release` is set."""

    release: threading.Event = field(default_factory=threading.Event)


class Fail:
    pass


@dataclass
class Asked:
    """A request, whatever its format."""

    model: str
    body: str
    events: list  # ("prompt" or "result", text), oldest first.
    has_tools: bool
    wire: type

    def texts(self, kind):
        return [text for each, text in self.events if each == kind]


def _text(content):
    if isinstance(content, str):
        return content
    return "\n".join(part.get("text", "") for part in content or [])


def _id():
    return uuid.uuid4().hex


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

    @staticmethod
    def stream(step, model):
        if isinstance(step, Say):
            block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": step.text}
        else:
            block = {"type": "tool_use", "id": f"toolu_{_id()}", "name": step.tool, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(step.arguments)}
        message = {"id": f"msg_{_id()}", "type": "message", "role": "assistant", "model": model}
        usage = {"input_tokens": INPUT_TOKENS, "output_tokens": 1}
        stop = {"stop_reason": "end_turn" if isinstance(step, Say) else "tool_use"}
        yield {"type": "message_start", "message": message | {"content": [], "usage": usage}}
        yield {"type": "content_block_start", "index": 0, "content_block": block}
        yield {"type": "content_block_delta", "index": 0, "delta": delta}
        yield {"type": "content_block_stop", "index": 0}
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

    @staticmethod
    def stream(step, model):
        if isinstance(step, Say):
            content = [{"type": "output_text", "text": step.text}]
            item = {"type": "message", "role": "assistant", "id": f"msg_{_id()}", "content": content}
        else:
            item = {"type": "function_call", "call_id": f"call_{_id()}", "name": step.tool}
            item["arguments"] = json.dumps(step.arguments)
        response = {"id": f"resp_{_id()}"}
        usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
        usage["total_tokens"] = INPUT_TOKENS + OUTPUT_TOKENS
        yield {"type": "response.created", "response": response}
        yield {"type": "response.output_item.done", "item": item}
        yield {"type": "response.completed", "response": response | {"usage": usage}}


class Chat:
    shell = staticmethod(lambda run: Call("bash", {"command": run.command, "description": "Runs it"}))

    @staticmethod
    def events(request):
        for message in request["messages"]:
            if kind := {"user": "prompt", "tool": "result"}.get(message["role"]):
                yield kind, _text(message["content"])

    @staticmethod
    def stream(step, model):
        if isinstance(step, Say):
            delta, reason = {"content": step.text}, "stop"
        else:
            function = {"name": step.tool, "arguments": json.dumps(step.arguments)}
            call = {"index": 0, "id": f"call_{_id()}", "type": "function", "function": function}
            delta, reason = {"tool_calls": [call]}, "tool_calls"
        chunk = {"id": _id(), "object": "chat.completion.chunk", "created": 0, "model": model}
        usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}
        yield chunk | {"choices": [{"index": 0, "delta": {"role": "assistant"} | delta}]}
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

    @staticmethod
    def stream(step, model):
        if isinstance(step, Say):
            part = {"text": step.text}
        else:
            part = {"functionCall": {"name": step.tool, "args": step.arguments}}
        usage = {"promptTokenCount": INPUT_TOKENS, "candidatesTokenCount": OUTPUT_TOKENS}
        usage["totalTokenCount"] = INPUT_TOKENS + OUTPUT_TOKENS
        candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
        yield {"candidates": [candidate], "usageMetadata": usage}


_FORMATS = {
    "/v1/messages": Anthropic,
    "/v1/responses": Responses,
    "/v1/chat/completions": Chat,
    ":streamGenerateContent": Gemini,
}


class Models(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.turns = []  # The requests of the agents' main loops.
        self._scripts = {}
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def on(self, prompt, *steps, wire=None):
        """After a prompt that holds this text: these replies, one for each tool result, and then "ok"."""
        self._scripts[prompt, wire] = steps

    def step_for(self, asked):
        if not asked.has_tools:
            return Say("Side reply")
        self.turns.append(asked)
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


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        path = self.path.partition("?")[0]
        wire = next((wire for end, wire in _FORMATS.items() if path.endswith(end)), None)
        if not wire:
            return self.send_error(404)
        request = json.loads(body)
        model = request.get("model") or path.rpartition("/")[2].partition(":")[0]
        asked = Asked(model, body, list(wire.events(request)), bool(request.get("tools")), wire)
        step = self.server.step_for(asked)
        if isinstance(step, Hang):
            step.release.wait(120)
            step = Say("released")
        if isinstance(step, Fail):
            error = {"type": "invalid_request_error", "message": "The test says no."}
            return self._reply(400, "application/json", json.dumps({"type": "error", "error": error}))
        events = wire.stream(wire.shell(step) if isinstance(step, Run) else step, model)
        return self._reply(200, "text/event-stream", "".join(map(_server_sent, events)))

    def _reply(self, status, kind, text):
        with contextlib.suppress(ConnectionError):  # An agent that is interrupted hangs up.
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(text.encode())))
            self.end_headers()
            self.wfile.write(text.encode())

    def log_message(self, *args):
        pass


def _server_sent(event):
    if isinstance(event, str):
        return f"data: {event}\n\n"
    return (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"
