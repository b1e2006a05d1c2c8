"""MXNet's symbol files: every form since 0.8 is read, and that of 1.9 is written."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from typing import Any

from ...engine import Op
from ...errors import MXNetError
from ...named import NamedNode, Output, apply, control, variable, walk
from ...named.enclosing import OP_NAMES as ENCLOSING
from ...named.enclosing import enclosing
from ...named.graph import Enclosure
from ...named.interface import is_input, missing_inputs, place_inputs
from ...ops.namespaces import find
from ...partition import restore
from ..files.foreign import FormatError, foreign_cause
from .attributes import parse, spell
from .operators import count_of_inputs, stored_form
from .respelling import our_name, our_settings

# Annotations that old files hold without their underscores, perhaps after the name of an input.
BARE_ANNOTATIONS = ("ctx_group", "lr_mult", "wd_mult", "force_mirroring", "mirror_stage", "profiler_scope")
_UNUSED = ("ctx", "num_args")
_MAX_DEPTH = 16  # of subgraphs
# Of what we add to MXNet's format. A reader would pass over an annotation that it does not know, so one that
# changes results needs a new version.
_VERSION_KEY, _VERSION = "mxgluon_format", 1


def _texts(entry: dict[str, Any], *keys: str) -> dict[str, str]:
    return {str(name): str(value) for key in keys for name, value in (entry.get(key) or {}).items()}


def annotation_key(key: str) -> str:
    return f"__{key}__" if key in BARE_ANNOTATIONS else key


def attributes_of(entry: dict[str, Any]) -> dict[str, str]:
    """A stored node's settings. In 0.8, "param" held those and "attr" the annotations. Later, they mix."""
    return our_settings(entry["op"], _texts(entry, *(("param",) if "param" in entry else ("attr", "attrs"))))


def is_known(op_name: str) -> bool:
    """Whether a stored node may have this operator."""
    return op_name in ("null", *control.OPERATORS, *ENCLOSING) or find(our_name(op_name)) is not None


def is_fused_narrow(entry: dict[str, Any]) -> bool:
    """Whether MXNet has fused a stored node for int8 or bfloat16."""
    texts = _texts(entry, "attrs") if entry["op"] in ENCLOSING else {}
    return bool(parse(texts.get("quantized", "False"))) or "enabled_float_output" in texts


def _is_annotation(key: str) -> bool:
    return key.startswith("__") or key.endswith(BARE_ANNOTATIONS)


def unknown_settings(entry: dict[str, Any]) -> list[str]:
    """Those of a stored node that its operator does not take here."""
    op = None if entry["op"] in ENCLOSING else find(our_name(entry["op"]))
    if op is None or op.spec.extras:
        return []
    # 2.0 also writes the settings that were not given.
    given = [key for key, text in attributes_of(entry).items() if text != "None" and key not in _UNUSED]
    return [key for key in given if key not in op.spec.parameters and not _is_annotation(key)]


def _read_call(entry: dict[str, Any], op: Op, inputs: list[Output]) -> NamedNode:
    op_name, parameters = our_name(entry["op"]), op.spec.parameters
    if unknown := unknown_settings(entry):
        raise MXNetError(f"{op_name} has no attribute {unknown[0]}")
    annotations = _texts(entry, "attr") if "param" in entry else {}
    settings: dict[str, Any] = {}
    for key, text in attributes_of(entry).items():
        if key in parameters:
            settings[key] = parse(text, parameters[key], inputs)
        elif _is_annotation(key):
            annotations[key] = text
        elif extras := op.spec.extras:
            settings.setdefault(extras, {})[key] = parse(text, parameters[extras])
    if in_order := not annotations.pop("__inputs_in_attrs__", None):
        settings.update(place_inputs(op, settings, inputs))
    return apply(
        op,
        op_name,
        str(entry["name"]),
        settings,
        {annotation_key(k): v for k, v in annotations.items()},
        in_order,
    )


def _bodies(entry: dict[str, Any]) -> list[Any]:
    """A node's subgraphs. One that was made by hand has its own only as the text of an attribute."""
    if entry["op"] in ENCLOSING and not entry.get("subgraphs"):
        return [json.loads(entry["attrs"]["subgraph"])]
    return entry.get("subgraphs", [])


def _read_enclosing(entry: dict[str, Any], inputs: list[Output]) -> NamedNode:
    texts = {key: x for key, x in _texts(entry, "attrs").items() if key != "subgraph"}
    if is_fused_narrow(entry):
        raise MXNetError(
            f"{entry['op']} was fused for int8 or bfloat16 by MXNet, and only its float32 form is read; "
            "load the model that it was made from, and convert that"
        )
    notes = {key: texts.pop(key) for key in list(texts) if key.startswith("__")}
    enclosure = Enclosure(_read_graph(_bodies(entry)[0]), attributes=texts)
    node = enclosing(str(entry["name"]), inputs, enclosure, entry["op"])
    node.annotations = notes
    restore(node)
    return node


def _read_graph(graph: dict[str, Any]) -> list[Output]:
    nodes: list[NamedNode] = []

    def output(reference: Sequence[int]) -> Output:
        position, index = reference[:2]
        if type(position) is not int or type(index) is not int:
            raise MXNetError(f"expected whole numbers for a node and its output, but got {reference}")
        if not (0 <= position < len(nodes) and 0 <= index < len(nodes[position].outputs)):
            raise MXNetError(
                f"it refers to output {index} of node {position}, which is not there or comes later"
            )
        return Output(nodes[position], index)

    for entry in graph["nodes"]:
        name, op_name = str(entry["name"]), entry["op"]
        try:
            inputs = [output(reference) for reference in entry["inputs"]]
            if op_name == "null":
                annotations = _texts(entry, "attr", "attrs")
                nodes.append(variable(name, {annotation_key(k): v for k, v in annotations.items()}).node)
            elif op_name in ENCLOSING:
                nodes.append(_read_enclosing(entry, inputs))
            elif op := find(our_name(op_name)):
                nodes.append(_read_call(entry, op, inputs))
            else:
                stored = {key: parse(text) for key, text in _texts(entry, "attrs").items()}
                bodies = [_read_graph(body) for body in entry["subgraphs"]]
                nodes.append(control.from_stored(op_name, name, inputs, stored, bodies))
        except (MXNetError, TypeError) as error:
            raise MXNetError(f"in the node {name}: {error}") from None
    return [output(reference) for reference in graph["heads"]]


def _operators(graph: dict[str, Any], depth: int = 0) -> set[str]:
    if depth > _MAX_DEPTH:
        raise MXNetError(f"its subgraphs are nested more than {_MAX_DEPTH} deep")
    nested = (_operators(body, depth + 1) for entry in graph["nodes"] for body in _bodies(entry))
    return {our_name(entry["op"]) for entry in graph["nodes"]}.union(*nested)


def _not_json(text: str | bytes) -> str | None:
    if isinstance(text, str):
        if text.endswith(".json"):
            return "it is the name of a file, which `load` takes"
        text = text[:64].encode(errors="replace")
    cause = foreign_cause(text[:64])
    if cause and "arrays" in cause:
        return f"{cause}; the symbol file comes first, and then the parameters"
    return None if cause and ("JSON" in cause or "UTF-16" in cause) else cause


def from_json(text: str | bytes, source: str = "the text") -> list[Output]:
    """The outputs of the graph in a symbol file's contents."""
    try:
        graph = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
        if not isinstance(graph, dict) or not {"nodes", "heads"} <= graph.keys():
            raise MXNetError('it is JSON, but lacks "nodes" or "heads"')
        attributes = graph.get("attrs") or {}
        if (version := attributes.get(_VERSION_KEY, ("int", _VERSION))[1]) != _VERSION:
            raise MXNetError(f"expected version {_VERSION} of mxgluon's format, but got {version!r}")
        if unknown := sorted(x for x in _operators(graph) if not is_known(x)):
            raise MXNetError(
                f"it uses operators that mxgluon does not have: {', '.join(unknown)}. If they are your own, "
                "call mx.library.load or define them first"
            )
        outputs = _read_graph(graph)
        if attributes.get("is_np_shape", (0, 0))[1]:
            for node in walk(outputs):
                node.annotations.update({"__np_shape__": "1"} if node.op is None else {})
        return outputs
    except MXNetError as error:
        cause = str(error)
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        cause = _not_json(text) or f"it is not valid JSON, or is cut short ({error})"
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        cause = f"its nodes are malformed ({type(error).__name__}: {error})"
    raise FormatError(f"cannot read {source} as a symbol: {cause}")


def load_symbol(path: str | os.PathLike[str]) -> list[Output]:
    with open(path, "rb") as file:
        return from_json(file.read(), os.fspath(path))


def stored_attributes(node: NamedNode) -> dict[str, str]:
    """A node's settings and annotations, as a file holds them."""
    if node.op is None:
        return dict(node.annotations)
    if node.enclosure is not None:
        return {**node.enclosure.attributes, **node.annotations}
    if node.op_name in control.OPERATORS:
        return {**{key: str(value) for key, value in control.to_stored(node).items()}, **node.annotations}
    inputs, parameters, spec = node.inputs, node.op.signature.parameters, node.op.spec
    arrays = {key: x for key, x in node.arguments.items() if spec.parameters[key].is_array and is_input(x)}
    settings = {key: x for key, x in node.arguments.items() if key not in arrays and x is not None}
    # MXNet's own operators always take their arrays in order. Ours may take one inside an index, for
    # instance.
    usual = {key: tuple(x) if isinstance(x, list) else x for key, x in arrays.items()}
    try:
        in_order = {k: x for k, x in place_inputs(node.op, settings, inputs).items() if x != ()} == usual
        in_order = in_order and not missing_inputs(node.op, node.arguments)
    except MXNetError:
        in_order = False
    if not in_order:
        settings = {**node.arguments, "__inputs_in_attrs__": 1}
    settings.update(
        {key: None for key, x in node.arguments.items() if x is None and parameters[key].default is not None}
    )
    if spec.extras in settings:
        settings.update(settings.pop(spec.extras))
    settings.update(count_of_inputs(stored_form(node.op, node.op_name), node.arguments))
    return {**{key: spell(value, inputs.index) for key, value in settings.items()}, **node.annotations}


def _write_graph(outputs: Sequence[Output]) -> dict[str, Any]:
    nodes = walk(outputs)
    positions = {node: i for i, node in enumerate(nodes)}
    entries, rows = [], [0]
    for node in nodes:
        entry: dict[str, Any] = {"op": node.op_name, "name": node.name}
        # MXNet takes any other key of an operator for a setting.
        bare = [key for key in node.annotations if node.op is not None and not key.startswith("__")]
        if attributes := {
            f"__{key}__" if key in bare else key: x for key, x in stored_attributes(node).items()
        }:
            entry["attrs"] = dict(sorted(attributes.items()))
        entry["inputs"] = [[positions[x.node], x.index, 0] for x in node.inputs]
        if node.op_name in control.OPERATORS:
            entry["subgraphs"] = [_write_graph(body.outputs) for body in node.arguments["subgraphs"]]
        elif node.enclosure is not None:
            entry["subgraphs"] = [_write_graph(node.enclosure.outputs)]
            if node.op_name.startswith("_CachedOp"):  # MXNet writes the above, but reads only this.
                text = json.dumps(entry["subgraphs"][0], ensure_ascii=False, separators=(",", ":"))
                entry["attrs"] = {**entry.get("attrs", {}), "subgraph": text}
        entries.append(entry)
        rows.append(rows[-1] + len(node.outputs))
    variables = [i for i, node in enumerate(nodes) if node.op is None]
    heads = [[positions[y.node], y.index, 0] for y in outputs]
    return {"nodes": entries, "arg_nodes": variables, "node_row_ptr": rows, "heads": heads}


def to_json(outputs: Sequence[Output]) -> str:
    attributes: dict[str, Any] = {"mxnet_version": ["int", 10901], _VERSION_KEY: ["int", _VERSION]}
    if any("__np_shape__" in node.annotations for node in walk(outputs)):
        attributes["is_np_shape"] = ["int", 1]
    # MXNet's reader knows no \u escapes, so names stay as they are, in UTF-8.
    return json.dumps({**_write_graph(outputs), "attrs": attributes}, indent=2, ensure_ascii=False)
