"""Write the manual's settings tables and API page from the code. `--check` only compares."""

from __future__ import annotations

import dataclasses
import importlib
import inspect
import re
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fluidrl.agents import agent_type

DOCS = Path(__file__).resolve().parents[1] / "docs"
MEANINGS = tomllib.loads(Path(__file__).with_name("settings.toml").read_text("utf-8"))
FAMILIES = {
    "dqn": ["dqn", "al", "pal", "dpp", "qrdqn", "rainbow"],
    "pqn": ["pqn"],
    "ppo": ["ppo"],
    "actor-critic": ["pg", "a2c", "a3c", "impala"],
    "sac": ["sac", "tqc", "td3", "ddpg", "ensemble-ddpg", "maddpg"],
    "acer": ["acer", "pcl"],
    "offline": ["bc", "iql", "td3-bc"],
}
MODULES = [
    "fluidrl",
    *(f"fluidrl.{x}" for x in ("optimizer", "models", "spaces", "algorithms", "agents", "testing")),
]
_TABLE = re.compile(r"(?<=<!-- settings:start -->\n).*(?=<!-- settings:end -->)", re.S)


def spelled(value: Any) -> str:
    """As `--set` takes it."""
    if isinstance(value, tuple):
        return ",".join(map(str, value)) or "none"
    return f"{value:g}" if isinstance(value, float) else str(value).lower()


def settings_table(page: str) -> str:
    algorithms, meanings = FAMILIES[page], MEANINGS["all"] | MEANINGS[page]
    fields = {
        x: {f.name: f for f in dataclasses.fields(agent_type(x).settings_type)} for x in algorithms
    }
    lines = ["", "| Setting | Default | Meaning |", "|---|---|---|"]
    names = dict.fromkeys(name for own in fields.values() for name in own)
    # What is particular to the family comes first.
    for name in sorted(names, key=lambda name: name in MEANINGS["all"]):
        holders: dict[str, list[str]] = {}
        for algorithm, own in fields.items():
            if name in own:
                holders.setdefault(spelled(own[name].default), []).append(algorithm)
                choices = own[name].metadata.get("choices")
        defaults = "; ".join(
            value + f" ({', '.join(having)})" * (having != algorithms)
            for value, having in holders.items()
        )
        options = f". One of {', '.join(f'`{x}`' for x in choices)}" if choices else ""
        lines.append(f"| `{name}` | {defaults} | {meanings[name]}{options} |")
    return "\n".join([*lines, "", ""])


def signature(function: Any) -> str:
    try:
        found = inspect.signature(function)
    except (TypeError, ValueError):
        return ""
    bare = [x.replace(annotation=x.empty) for x in found.parameters.values() if x.name != "self"]
    text = str(found.replace(parameters=bare, return_annotation=found.empty))
    return re.sub(r"<(?:function|class) '?([\w.]+)[^>]*>", r"\1", text)


def own_doc(member: Any) -> str:
    text = (vars(member).get("__doc__") if inspect.isclass(member) else member.__doc__) or ""
    # A dataclass without a docstring is given its signature as one.
    return "" if text.startswith(f"{getattr(member, '__name__', '')}(") else inspect.cleandoc(text)


def entries(module_name: str) -> Iterator[str]:
    root, _, child = module_name.partition(".")
    module = (
        getattr(importlib.import_module(root), child) if child else importlib.import_module(root)
    )
    yield f"## {module_name}"
    for name in sorted(module.__all__, key=str.lower):
        member = getattr(module, name)
        if not callable(member):
            continue
        # An agent's class takes what its base takes.
        is_inherited = inspect.isclass(member) and "__init__" not in vars(member)
        yield f"### {name}"
        yield from [] if is_inherited else [f"`{name}{signature(member)}`"]
        if is_inherited and (base := member.__mro__[1]).__name__ in module.__all__:
            yield f"A `{base.__name__}`."
        yield from filter(None, [own_doc(member)])
        if inspect.isclass(member) and (listed := list(methods(member, module.__all__))):
            yield "\n".join(listed)


def methods(kind: type, offered: list[str]) -> Iterator[str]:
    """Those with a docstring, also from bases that have no entry of their own."""
    seen = set()
    for base in kind.__mro__:
        if base is not kind and (base.__name__ in (*offered, "Agent", "Model", "Algorithm")):
            return
        for name, method in vars(base).items() if base.__module__.startswith("fluidrl") else ():
            if (
                inspect.isfunction(method)
                and method.__doc__
                and name[0] != "_"
                and name not in seen
            ):
                seen.add(name)
                summary = " ".join(own_doc(method).split("\n\n")[0].split())
                yield f"- `{name}{signature(method)}`: {summary}"


def pages() -> dict[Path, str]:
    head = "# API\n\nThis page is written from the code. The layers have [their own](layers.md)."
    written = {
        DOCS / "api.md": "\n\n".join([head, *(x for m in MODULES for x in entries(m))]) + "\n"
    }
    for page in FAMILIES:
        path, table = DOCS / "algorithms" / f"{page}.md", settings_table(page)
        written[path] = _TABLE.sub(lambda _, table=table: table, path.read_text("utf-8"))
    return written


if __name__ == "__main__":
    for path, text in pages().items():
        if "--check" not in sys.argv:
            path.write_text(text, "utf-8")
        elif path.read_text("utf-8") != text:
            sys.exit(f"{path} is out of date. Run: python tools/write_reference.py")
