"""Reduces an MCP tool's JSON Schema to what model providers accept.

One unsupported schema makes a provider refuse the whole request. The server still checks the constraints that
are left out.
"""

from typing import Any

MAX_DEPTH = 12
MAX_NODES = 2000  # Inlining references can multiply a schema's size.
MAX_DESCRIPTION_CHARS = 2048

JsonSchema = dict[str, Any]

_TYPES = "object", "array", "string", "number", "integer", "boolean", "null"
_COUNTS = "minItems", "maxItems", "minLength", "maxLength"
_KEPT: dict[str, list[type]] = {
    "format": [str],
    "minimum": [int, float],
    "maximum": [int, float],
    "additionalProperties": [bool],
}


def simplify_schema(schema: JsonSchema) -> JsonSchema:
    """Reduce an MCP tool's JSON Schema to one that model providers accept.

    The result is an object schema with only common keywords, no `$ref`, and no `anyOf` at the top level.
    """
    top = _Simplifier(schema).simplify(schema, ("#",), 0)
    properties = top.get("properties", {})
    for alternative in top.get("anyOf", []):
        properties = alternative.get("properties", {}) | properties
    kept = {key: top[key] for key in ("required", "additionalProperties") if key in top}
    return {"type": "object", "properties": properties} | kept


class _Simplifier:
    def __init__(self, root: JsonSchema) -> None:
        self._root = root
        self._nodes_left = MAX_NODES

    def simplify(self, node: Any, open_refs: tuple[str, ...], depth: int) -> JsonSchema:
        self._nodes_left -= 1
        if not isinstance(node, dict) or depth > MAX_DEPTH or self._nodes_left < 0:
            return {}

        def inner(child: Any) -> JsonSchema:
            return self.simplify(child, open_refs, depth + 1)

        result = _plain_keywords(node)
        if isinstance(properties := node.get("properties"), dict):
            result["properties"] = {name: inner(each) for name, each in properties.items()}
        if isinstance(node.get("additionalProperties"), dict):
            result["additionalProperties"] = inner(node["additionalProperties"])
        if "items" in node:
            result["items"] = inner(node["items"])
        if alternatives := _as_list(node.get("anyOf") or node.get("oneOf")):
            result["anyOf"] = [*map(inner, alternatives)]
        parts = [*map(inner, _as_list(node.get("allOf")))]
        if isinstance(reference := node.get("$ref"), str) and reference not in open_refs:
            parts.append(self.simplify(self._resolve_ref(reference), (*open_refs, reference), depth + 1))
        return _merge([*parts, result], _as_list(node.get("required")))

    def _resolve_ref(self, reference: str) -> Any:
        start, *steps = reference.split("/")
        node: Any = None if start != "#" else self._root
        for step in steps:
            children = {str(index): each for index, each in enumerate(_as_list(node))}
            children = node if isinstance(node, dict) else children
            node = children.get(step.replace("~1", "/").replace("~0", "~"))
        return node


def _plain_keywords(node: JsonSchema) -> JsonSchema:
    kept: JsonSchema = {key: node[key] for key, kinds in _KEPT.items() if type(node.get(key)) in kinds}
    kept |= {key: node[key] for key in _COUNTS if type(node.get(key)) is int and node[key] >= 0}
    if types := [each for each in _TYPES if each == node.get("type") or each in _as_list(node.get("type"))]:
        kept["type"] = types if len(types) > 1 else types[0]
    if isinstance(node.get("description"), str):
        kept["description"] = node["description"][:MAX_DESCRIPTION_CHARS]
    if choices := [node["const"]] if "const" in node else _as_list(node.get("enum")):
        kept["enum"] = choices
    if node.get("default") is not None:
        kept["default"] = node["default"]
    return kept


def _merge(parts: list[JsonSchema], required: list[Any]) -> JsonSchema:
    merged = {key: value for part in parts for key, value in part.items()}
    if "properties" in merged:
        merged["properties"] = {
            key: each for part in parts for key, each in part.get("properties", {}).items()
        }
        required = required + [name for part in parts for name in part.get("required", [])]
        if names := [name for name in merged["properties"] if name in required]:
            merged["required"] = names
    if "array" in merged.get("type", ""):
        merged.setdefault("items", {})
    return merged


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
