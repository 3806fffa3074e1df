"""Every public name is kept for good, so none may come, go or change its arguments unnoticed.

After adding one on purpose, run this file as a script, and commit public_names.txt.
"""

import dataclasses
import inspect
import re
from pathlib import Path

import click

import longship
import longship.workflow
from longship.cli import main

ROOT = Path(__file__).parents[1]
RECORD = Path(__file__).with_name("public_names.txt")
# Users are given these, and never make one.
RECEIVED = """Longship SolverRun CompiledRecipe ComposedNode ElementaryNode Node InPort OutPort
    InStream OutStream TypeCode WorkflowError WorkflowRun"""


def arguments(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [
        each.replace(annotation=each.empty, default=each.empty if each.default is each.empty else 0)
        for each in parameters
        if each.name not in ("self", "cls") and not each.name.startswith("_")
    ]
    return str(inspect.Signature(bare)).replace("=0", "=…")


def members(kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("longship")]
    names = {name for base in ours for name in vars(base)}
    names |= {f.name for f in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else set()
    return sorted(name for name in names if not name.startswith("_"))


def python_names():
    for module in longship, longship.workflow:
        for name in module.__all__:
            thing, title = getattr(module, name), f"{module.__name__}.{name}"
            maker = thing.__init__ if inspect.isclass(thing) else thing
            is_ours = inspect.isfunction(maker) and maker.__module__.startswith("longship")
            yield title + (arguments(maker) if is_ours and name not in RECEIVED.split() else "")
            for member in members(thing) if inspect.isclass(thing) else ():
                value = getattr(thing, member, None)
                is_method = inspect.isfunction(value) or inspect.ismethod(value)
                yield f"{title}.{member}{arguments(value) if is_method else ''}"


def command_lines(command, words):
    options = (
        flag for each in command.params for flag in each.opts if not getattr(each, "hidden", False)
    )
    yield " ".join([*words, *options])
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from command_lines(command.get_command(context, name), [*words, name])


def c_names():
    text = "".join(path.read_text() for path in sorted(ROOT.glob("native/include/*.h")))
    return sorted(set(re.findall(r"\b(?:longship|LONGSHIP)_\w+", text)))


def public_names():
    return [*python_names(), *command_lines(main, ["longship"]), *c_names()]


def test_the_public_names_are_those_on_record():
    assert public_names() == RECORD.read_text("utf-8").splitlines()


if __name__ == "__main__":
    RECORD.write_text("\n".join(public_names()) + "\n", "utf-8")
