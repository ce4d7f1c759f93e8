"""Describes what a program may rely on: names, signatures, commands and schemas."""

import importlib
import inspect
import re

import click
import torch

from flowrecon.cli import main
from tests.examples.scripts import load

PACKAGES = ["flowrecon", "flowrecon.io", "flowrecon.models", "flowrecon.objective"]
PACKAGES += ["flowrecon.compat", "flowrecon.datasets", "flowrecon.motion"]


def find(path):
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(module), name)


def signature(function):
    """Each parameter as ``[name, kind, default]``; a required one has ``None`` for its default."""
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


def members(cls):
    """What our own classes in the hierarchy define. A method has its signature."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith("flowrecon")]
    names = {name for base in ours for name in vars(base) if name[0] != "_" or name == "__call__"}
    found = {name: getattr(cls, name) for name in sorted(names)}
    return {
        name: signature(m) if callable(m) and inspect.isroutine(m) else None
        for name, m in found.items()
    }


def describe(thing):
    entry = {"signature": signature(thing)}
    if inspect.isclass(thing):
        entry |= {"members": members(thing), "fields": list(getattr(thing, "_fields", ()))}
    return entry


def parameters(command):
    """By each spelling of an option, and by the position of an argument."""
    found = {}
    arguments = [p for p in command.params if isinstance(p, click.Argument)]
    for parameter in command.params:
        info = parameter.to_info_dict()
        entry = {key: info.get(key) for key in ("required", "nargs", "multiple", "is_flag")}
        entry |= {"default": str(info["default"]), "choices": info["type"].get("choices", [])}
        names = [f"#{arguments.index(parameter)}"] if parameter in arguments else parameter.opts
        found |= dict.fromkeys([*names, *parameter.secondary_opts], entry)
    return found


def command(name):
    """``"flowrecon fit"``, or an example's name."""
    first, _, second = name.partition(" ")
    return load(first).main if first != "flowrecon" else main.commands[second] if second else main


def schema(name):
    return str(getattr(torch.ops.flowrecon, name).default._schema)


def public_names():
    return [f"{p}.{name}" for p in PACKAGES for name in importlib.import_module(p).__all__]


def whole():
    things = {path: find(path) for path in public_names()}
    commands = ["flowrecon", *(f"flowrecon {name}" for name in main.commands)]
    registered = " ".join(torch._C._dispatch_get_all_op_names())
    return {
        "exports": public_names(),
        "definitions": {
            path: describe(thing)
            for path, thing in things.items()
            if inspect.isclass(thing) or inspect.isfunction(thing)
        },
        "commands": {name: parameters(command(name)) for name in commands},
        "schemas": {n: schema(n) for n in sorted(re.findall(r"flowrecon::([a-z]\w*)", registered))},
    }
