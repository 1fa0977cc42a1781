"""Lists the wire messages, commands, flags and config keys of whichever graith Python imports.

Each list maps a name, such as `create.environment.umask`, to its facts. Run as a program, it prints them.
"""

import importlib
import json
import pkgutil

import click
from msgspec import inspect

import protocol.messages
from gr.cli import ALIASES, gr
from protocol.config.schema import Config
from protocol.messages import MESSAGE_TYPES, Request

_JSON_TYPES = {
    inspect.NoneType: "null",
    inspect.BoolType: "boolean",
    inspect.IntType: "number",
    inspect.FloatType: "number",
    inspect.StrType: "string",
    inspect.DateTimeType: "string",
    inspect.BytesType: "base64",
    inspect.DictType: "object",
    inspect.StructType: "object",
    inspect.ListType: "array",
    inspect.TupleType: "array",
    inspect.VarTupleType: "array",
}


def describe():
    return {"wire": dict(_wire()), "commands": dict(_commands()), "config": dict(names_in("config", Config))}


def breaks(old, new):
    """Yield a sentence for each way in which a user of the interface `old` would fail with `new`."""
    for name, was in old.items():
        if (now := new.get(name)) is None:
            yield f"{name} is gone"
            continue
        if now.get("required") and not was.get("required"):
            yield f"{name} is now required"
        for fact in "types", "choices":
            if fact in was and fact in now and (lost := [x for x in was[fact] if x not in now[fact]]):
                yield f"{name} no longer has the {fact} {lost}"
        for fact in "reply", "command", "takes_value":
            if fact in was and now.get(fact) != was[fact]:
                yield f"{name} has {fact} = {now.get(fact)}, and had {was[fact]}"
        if was.get("repeats") and not now.get("repeats"):
            yield f"{name} no longer takes several values"
    for name in sorted(new.keys() - old.keys()):
        if new[name].get("required") and name.rpartition(" " if " " in name else ".")[0] in old:
            yield f"{name} is new, and required"


def _wire():
    for module in pkgutil.iter_modules(protocol.messages.__path__):
        importlib.import_module(f"protocol.messages.{module.name}")
    for name, message in sorted(MESSAGE_TYPES.items()):
        if message is Request:
            continue
        (_, facts), *fields = names_in(name, message)
        if issubclass(message, Request):
            facts["reply"] = message.__orig_bases__[0].__args__[0].type_name
        yield name, facts
        yield from fields


def names_in(name, annotation):
    return _values(name, inspect.type_info(annotation))


def _values(name, info, required=False):
    options = info.types if isinstance(info, inspect.UnionType) else [info]
    facts = {"required": True} if required else {}
    if all(types := [_json_type(option) for option in options]):
        facts["types"] = sorted(set(types))
    for option in options:
        if isinstance(option, inspect.LiteralType):
            facts["choices"] = list(option.values)
    yield name, facts
    for option in options:
        if isinstance(option, inspect.StructType):
            for field in option.fields:
                yield from _values(f"{name}.{field.encode_name}", field.type, field.required)
        elif isinstance(option, inspect.DictType):
            yield from _values(f"{name}.*", option.value_type)
        elif isinstance(option, inspect.CollectionType):
            yield from _values(f"{name}[]", option.item_type)


def _json_type(info):
    """Return the JSON type of a msgspec type, or None if it takes anything or has a parser of its own."""
    if isinstance(info, inspect.LiteralType):
        info = inspect.type_info(type(info.values[-1]))
    return _JSON_TYPES.get(type(info))


def _commands(command=gr, parent=None, name="gr"):
    context = click.Context(command, parent, name, **command.context_settings)
    path = context.command_path
    yield path, {}
    params = command.get_params(context)
    arguments = [param for param in params if isinstance(param, click.Argument)]
    for number, argument in enumerate(arguments, 1):
        yield f"{path} <{number}>", _parameter(argument)
    for option in params:
        if isinstance(option, click.Option) and not option.hidden:
            # Only one spelling counts as required, so that an option can gain another.
            longest = max(option.opts, key=len)
            for flag in option.opts + option.secondary_opts:
                facts = _parameter(option) | {"takes_value": not option.is_flag}
                yield f"{path} {flag}", {k: v for k, v in facts.items() if k != "required" or flag == longest}
    if not parent:
        for alias in ALIASES:
            yield f"gr {alias}", {"command": command.get_command(context, alias).name}
    if isinstance(command, click.Group):
        for each in command.list_commands(context):
            yield from _commands(command.get_command(context, each), context, each)


def _parameter(param):
    facts = {
        "required": param.required,
        "repeats": param.multiple or param.nargs == -1,
        "choices": list(getattr(param.type, "choices", ())),
    }
    return {name: value for name, value in facts.items() if value}


if __name__ == "__main__":
    print(json.dumps(describe()))
