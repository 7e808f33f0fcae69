"""Generates `crds/` from the pydantic models: `python -m trainready.api.crd DIRECTORY`.

Kubernetes takes only structural schemas, so pydantic's JSON Schema is rewritten: references are inlined,
"X or null" becomes an optional X, and keywords that the API server does not know are dropped.
"""

import sys
from pathlib import Path
from typing import Any

import yaml

from trainready.api.machine import HISTORY_KIND, MachineHistory
from trainready.api.names import CHECK_KIND, GROUP, REPORT_KIND, VERSION
from trainready.api.report import ReportSpec, ReportStatus
from trainready.api.spec import CheckSpec
from trainready.api.status import CheckStatus
from trainready.findings import Model, Reason

Schema = dict[str, Any]

_HEADER = "# Generated from operator/trainready/api by `make crds`. Do not edit.\n"
_KEYWORDS = (
    "description",
    "type",
    "format",
    "enum",
    "pattern",
    "minimum",
    "maximum",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "maxProperties",
    "required",
)
_MAX_LABEL_VALUE = 63


def structural(model: type[Model], *, defaults: bool) -> Schema:
    """A model's schema in the form that a CRD takes, with or without its default values."""
    schema = model.model_json_schema()
    return _rewrite(schema, schema.get("$defs", {}), defaults, model.__name__)


def _resolve(node: Schema, definitions: Schema) -> Schema:
    """Fold a reference or an optional type into the field that uses it. The field's own keywords win."""
    own = {key: value for key, value in node.items() if key not in ("$ref", "anyOf")}
    if "$ref" in node:
        return _resolve(definitions[node["$ref"].rpartition("/")[2]], definitions) | own
    choices = [choice for choice in node.get("anyOf", ()) if choice.get("type") != "null"]
    return _resolve(choices[0], definitions) | own if len(choices) == 1 else node


def _rewrite(node: Schema, definitions: Schema, defaults: bool, path: str) -> Schema:
    node = _resolve(node, definitions)
    if "anyOf" in node or node.get("type") == "number":
        raise TypeError(f"{path}: the API has no floats and no unions")
    if "const" in node:
        node = node | {"enum": [node["const"]]}
    schema = {keyword: node[keyword] for keyword in _KEYWORDS if keyword in node}
    if known := node.get("examples"):
        names = (
            "The manual's reasons.md lists them" if known == list(Reason) else f"Such as {', '.join(known)}"
        )
        schema["description"] = f"{schema.get('description', '')} {names}.".lstrip()
    if defaults and (default := _default(node)) is not None:
        schema["default"] = default
    schema |= {key: value for key, value in node.items() if key.startswith("x-kubernetes-")}
    if "properties" in node:
        schema["properties"] = {
            name: _rewrite(field, definitions, defaults, f"{path}.{name}")
            for name, field in node["properties"].items()
        }
    for keyword in ("items", "additionalProperties"):
        if isinstance(node.get(keyword), dict):
            schema[keyword] = _rewrite(node[keyword], definitions, defaults, f"{path}[]")
    return schema


def _default(node: Schema) -> Any:
    """What the API server puts in place of an absent field, or None to leave it absent.

    An object's default keeps only what its fields' own defaults would not supply. So `nccl` defaults to
    `{}`, and the default node selector stays on `nodeSelector`, where a user's replaces it whole.
    """
    default = node.get("default")
    if default is not None and "properties" in node:
        fields = node["properties"]
        return {name: value for name, value in default.items() if value != fields[name].get("default")}
    return None if default in ({}, []) else default


def _column(name: str, kind: str, path: str, *, wide: bool = False) -> Schema:
    return {"name": name, "type": kind, "jsonPath": path} | ({"priority": 1} if wide else {})


def _definition(kind: str, short_name: str, root: Schema, **version: Any) -> Schema:
    plural = f"{kind.lower()}s".replace("ys", "ies")
    standard = {"apiVersion": {"type": "string"}, "kind": {"type": "string"}, "metadata": {"type": "object"}}
    root = root | {"type": "object", "properties": standard | root["properties"]}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{GROUP}", "labels": {"app.kubernetes.io/name": "trainready"}},
        "spec": {
            "group": GROUP,
            "scope": "Cluster",
            "names": {
                "kind": kind,
                "listKind": f"{kind}List",
                "plural": plural,
                "singular": kind.lower(),
                "shortNames": [short_name],
                "categories": ["trainready"],
            },
            "versions": [
                {"name": VERSION, "served": True, "storage": True}
                | version
                | {"schema": {"openAPIV3Schema": root}}
            ],
        },
    }


def check_crd() -> Schema:
    ready = '.status.conditions[?(@.type=="Ready")]'
    return _definition(
        CHECK_KIND,
        "thc",
        {
            "description": (
                "Tests that a set of GPU nodes is fit to train, names what is not, and keeps jobs off it. "
                "Its Ready condition says whether to admit jobs."
            ),
            "properties": {
                # The name becomes a label's value, and the last part of a label's key.
                "metadata": {
                    "type": "object",
                    "properties": {"name": {"type": "string", "maxLength": _MAX_LABEL_VALUE}},
                },
                "spec": structural(CheckSpec, defaults=True) | {"default": {}},
                # Without this default, kstatus takes a check that nobody has seen yet for a finished one.
                "status": structural(CheckStatus, defaults=False) | {"default": {"observedGeneration": -1}},
            },
        },
        subresources={"status": {}},
        additionalPrinterColumns=[
            _column("Ready", "string", f"{ready}.status"),
            _column("Nodes", "integer", ".status.nodes.selected"),
            _column("Healthy", "integer", ".status.nodes.healthy"),
            _column("Untested", "integer", ".status.nodes.untested", wide=True),
            _column("Unhealthy", "integer", ".status.nodes.unhealthy"),
            _column("Impaired", "integer", ".status.nodes.impaired", wide=True),
            _column("Unknown", "integer", ".status.nodes.unknown", wide=True),
            _column("Tainted", "integer", ".status.nodes.tainted"),
            _column("Stage", "string", ".status.run.stage", wide=True),
            _column("Last Run", "date", ".status.lastRun.completionTime"),
            _column("Age", "date", ".metadata.creationTimestamp"),
            _column("Message", "string", f"{ready}.message"),
        ],
    )


def report_crd() -> Schema:
    """A report has no status subresource, so that its spec and status arrive in one atomic write."""
    return _definition(
        REPORT_KIND,
        "nhr",
        {
            "description": "One TrainingHealthCheck's answer for one node. Only the operator writes it.",
            "required": ["spec"],
            "properties": {
                "spec": structural(ReportSpec, defaults=False),
                "status": structural(ReportStatus, defaults=False),
            },
        },
        selectableFields=[
            {"jsonPath": path} for path in (".spec.check", ".spec.nodeName", ".status.verdict")
        ],
        additionalPrinterColumns=[
            _column("Check", "string", ".spec.check"),
            _column("Node", "string", ".spec.nodeName"),
            _column("Verdict", "string", ".status.verdict"),
            _column("Reason", "string", '.status.findings[?(@.severity!="Info")].reason'),
            _column("Busbw", "string", ".status.measurements.busBandwidth"),
            _column("State", "string", ".status.lifecycle.state", wide=True),
            _column("Block", "string", ".status.block", wide=True),
            _column("Last Pass", "date", ".status.lastPassTime", wide=True),
            _column("Age", "date", ".metadata.creationTimestamp"),
            _column("Message", "string", ".status.findings[0].message", wide=True),
        ],
    )


def history_crd() -> Schema:
    return _definition(
        HISTORY_KIND,
        "mhist",
        {
            "description": (
                "The failures and repairs of one machine, whatever its Node is called. Only the operator "
                "writes it. Delete it to make trainready forget them."
            ),
            "properties": {"status": structural(MachineHistory, defaults=False)},
        },
        selectableFields=[{"jsonPath": ".status.nodeName"}],
        additionalPrinterColumns=[
            _column("Node", "string", ".status.nodeName"),
            _column("Failures", "integer", ".status.failures"),
            _column("Recurring", "date", ".status.recurringSince"),
            _column("Age", "date", ".metadata.creationTimestamp"),
        ],
    )


def all_crds() -> tuple[Schema, ...]:
    return check_crd(), report_crd(), history_crd()


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def files() -> dict[str, str]:
    """The content of `crds/`, by file name."""
    documents = {f"{GROUP}_{crd['spec']['names']['plural']}.yaml": crd for crd in all_crds()}
    documents["kustomization.yaml"] = {
        "apiVersion": "kustomize.config.k8s.io/v1beta1",
        "kind": "Kustomization",
        "resources": list(documents),
    }
    return {
        name: _HEADER + yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=110)
        for name, document in documents.items()
    }


if __name__ == "__main__":
    for name, text in files().items():
        Path(sys.argv[1], name).write_text(text, encoding="utf-8")
