"""Generates the API reference from the CRDs' schemas: `python -m trainready.api.reference FILE`."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

from trainready.api.crd import Schema, all_crds
from trainready.api.names import API_VERSION

_INTRODUCTION = f"""\
<!-- Generated from operator/trainready/api by `make crds`. Do not edit. -->
# API reference

All kinds are cluster-scoped, in `{API_VERSION}`. [checks.md](checks.md) shows how to write a check, and
`kubectl explain` prints these descriptions from a cluster.

Rates carry their unit, as in `400Gb/s` or `330GB/s`. Durations are Go's, as in `90s` or `1h30m`. Times are
RFC 3339. There are no floats.
"""
_BOUNDS = {
    "minimum": "at least {}",
    "maximum": "at most {}",
    "minItems": "at least {} in the list",
    "maxItems": "at most {} in the list",
}


def _object(schema: Schema) -> Schema | None:
    """The object with fields of its own that a field holds, alone or in a list or map."""
    inner = schema.get("items") or schema.get("additionalProperties")
    return schema if "properties" in schema else _object(inner) if inner else None


def _type(schema: Schema, link: str | None) -> str:
    if "items" in schema:
        return f"list of {_type(schema['items'], link)}"
    if "additionalProperties" in schema:
        return f"map of {_type(schema['additionalProperties'], link)}"
    if schema.get("x-kubernetes-int-or-string"):
        return "count or percentage"
    if "enum" in schema:
        return " \\| ".join(f"`{value}`" for value in schema["enum"])
    if link:
        return f"[object](#{link})"
    return "time" if schema.get("format") == "date-time" else str(schema["type"])


def _default(schema: Schema, required: bool) -> str:
    default = schema.get("default", {})
    if default == {}:
        return "required" if required else ""
    return f"`{default if isinstance(default, str) else json.dumps(default)}`"


def _description(schema: Schema) -> str:
    bounds = ", ".join(text.format(schema[key]) for key, text in _BOUNDS.items() if key in schema)
    sentences = [schema.get("description", ""), f"{bounds.capitalize()}." if bounds else ""]
    sentences += [f"It {rule['message']}." for rule in _rules(schema)]
    return (
        " ".join(" ".join(sentences).split())
        .replace("|", "\\|")
        .replace("<", "&lt;")
        .replace("The manual's reasons.md", "[reasons.md](reasons.md)")
    )


def _rules(schema: Schema) -> list[Schema]:
    """Those whose message states the rule, and says more than the type does."""
    rules = [] if schema.get("x-kubernetes-int-or-string") else schema.get("x-kubernetes-validations", [])
    return [rule for rule in rules if rule["message"].startswith("must")]


def _anchor(title: str) -> str:
    return title.lower().replace(".", "").replace(" ", "-")


def _sections(title: str, schema: Schema, anchors: dict[str, str]) -> Iterator[str]:
    """A table for the object, then for each one in it. An object that recurs is described once."""
    rows = ["| Field | Type | Default | Description |", "|---|---|---|---|"]
    children = []
    for name, field in schema["properties"].items():
        link = None
        if inner := _object(field):
            shape = json.dumps(inner["properties"])
            if shape not in anchors:
                anchors[shape] = _anchor(f"{title}.{name}")
                children.append((f"{title}.{name}", inner))
            link = anchors[shape]
        default = _default(field, name in schema.get("required", ()))
        rows.append(f"| `{name}` | {_type(field, link)} | {default} | {_description(field)} |")
    yield f"### {title}\n\n" + "\n".join(rows) + "\n"
    for child in children:
        yield from _sections(*child, anchors)


def page() -> str:
    """The content of docs/api.md."""
    parts = [_INTRODUCTION]
    anchors: dict[str, str] = {}
    for definition in all_crds():
        names = definition["spec"]["names"]
        root = definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
        parts.append(f"## {names['kind']}\n\n{root['description']} Short name: `{names['shortNames'][0]}`.\n")
        for part in filter(root["properties"].get, ("spec", "status")):
            parts += _sections(f"{names['kind']} {part}", root["properties"][part], anchors)
    return "\n".join(parts)


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(page(), encoding="utf-8")
