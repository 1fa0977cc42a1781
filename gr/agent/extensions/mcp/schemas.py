"""Cuts a server's JSON Schema down to what providers accept, since they refuse a whole request for one.

What is left out is still checked, by the server.
"""

from typing import Any

DEEPEST = 12
MOST_NODES = 2000  # References that are taken in can multiply.
LONGEST_DESCRIPTION = 2048

Schema = dict[str, Any]

_TYPES = "object", "array", "string", "number", "integer", "boolean", "null"
_COUNTS = "minItems", "maxItems", "minLength", "maxLength"
_KEPT: dict[str, list[type]] = {
    "format": [str],
    "minimum": [int, float],
    "maximum": [int, float],
    "additionalProperties": [bool],
}


def acceptable(schema: Schema) -> Schema:
    """An object, with no references, and no alternatives at its top."""
    top = _Pruning(schema).of(schema, ("#",), 0)
    properties = top.get("properties", {})
    for alternative in top.get("anyOf", []):
        properties = alternative.get("properties", {}) | properties
    kept = {key: top[key] for key in ("required", "additionalProperties") if key in top}
    return {"type": "object", "properties": properties} | kept


class _Pruning:
    def __init__(self, root: Schema) -> None:
        self._root = root
        self._left = MOST_NODES

    def of(self, node: Any, within: tuple[str, ...], depth: int) -> Schema:
        self._left -= 1
        if not isinstance(node, dict) or depth > DEEPEST or self._left < 0:
            return {}

        def inner(child: Any) -> Schema:
            return self.of(child, within, depth + 1)

        own = _plain_keywords(node)
        if isinstance(properties := node.get("properties"), dict):
            own["properties"] = {name: inner(each) for name, each in properties.items()}
        if isinstance(node.get("additionalProperties"), dict):
            own["additionalProperties"] = inner(node["additionalProperties"])
        if "items" in node:
            own["items"] = inner(node["items"])
        if alternatives := _listed(node.get("anyOf") or node.get("oneOf")):
            own["anyOf"] = [*map(inner, alternatives)]
        parts = [*map(inner, _listed(node.get("allOf")))]
        if isinstance(reference := node.get("$ref"), str) and reference not in within:
            parts.append(self.of(self._target(reference), (*within, reference), depth + 1))
        return _merged([*parts, own], _listed(node.get("required")))

    def _target(self, reference: str) -> Any:
        start, *steps = reference.split("/")
        node: Any = None if start != "#" else self._root
        for step in steps:
            children = {str(index): each for index, each in enumerate(_listed(node))}
            children = node if isinstance(node, dict) else children
            node = children.get(step.replace("~1", "/").replace("~0", "~"))
        return node


def _plain_keywords(node: Schema) -> Schema:
    kept: Schema = {key: node[key] for key, kinds in _KEPT.items() if type(node.get(key)) in kinds}
    kept |= {key: node[key] for key in _COUNTS if type(node.get(key)) is int and node[key] >= 0}
    if types := [each for each in _TYPES if each == node.get("type") or each in _listed(node.get("type"))]:
        kept["type"] = types if len(types) > 1 else types[0]
    if isinstance(node.get("description"), str):
        kept["description"] = node["description"][:LONGEST_DESCRIPTION]
    if choices := [node["const"]] if "const" in node else _listed(node.get("enum")):
        kept["enum"] = choices
    if node.get("default") is not None:
        kept["default"] = node["default"]
    return kept


def _merged(parts: list[Schema], required: list[Any]) -> Schema:
    whole = {key: value for part in parts for key, value in part.items()}
    if "properties" in whole:
        whole["properties"] = {
            key: each for part in parts for key, each in part.get("properties", {}).items()
        }
        required = required + [name for part in parts for name in part.get("required", [])]
        if names := [name for name in whole["properties"] if name in required]:
            whole["required"] = names
    if "array" in whole.get("type", ""):
        whole.setdefault("items", {})
    return whole


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
