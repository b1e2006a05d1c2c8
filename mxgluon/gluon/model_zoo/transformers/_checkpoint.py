"""Builds a model from a Hugging Face checkpoint. It reads only JSON and safetensors, and runs no code."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .... import initializer
from ...._core.engine.context import Contexts
from ...._core.errors import ParameterError
from ...._core.extras import require
from ...._core.formats.files.foreign import FormatError
from ...._core.formats.files.stored import same_bits
from ...._core.formats.mxnet.arrays import open_arrays, ties_of
from ...._core.ops.arguments import choice
from ... import nn
from ..._parameters.narrow import FORMATS, store_narrow
from ._config import UnsupportedModelError, unsupported
from ._parts import Model
from .bert import BERT
from .gpt2 import GPT2
from .llama import Llama
from .vit import ViT

# By model type: the class, and how the names of its architectures begin.
_FAMILIES: dict[str, tuple[type[Model], str]] = {
    "bert": (BERT, "Bert"),
    "distilbert": (BERT, "DistilBert"),
    "roberta": (BERT, "Roberta"),
    "xlm-roberta": (BERT, "XLMRoberta"),
    "gpt2": (GPT2, "GPT2"),
    "llama": (Llama, "Llama"),
    "vit": (ViT, "ViT"),
}
_WEIGHT_FILES = "model.safetensors", "model.safetensors.index.json"
# A checkpoint with a head has the rest under one of these.
_BODY = re.compile(r"^(bert|distilbert|roberta|transformer(?!\.layer\.)|model|vit)\.")
# Masks and tables that older versions of transformers saved with the weights.
_BUFFER = re.compile(r"\.attn\.(masked_)?bias$|\.inv_freq$")
_NUMBER = re.compile(r"(?<=\.)\d+(?=\.)")


def _download(name: str, revision: str | None, patterns: list[str]) -> Path:
    return Path(
        require("huggingface_hub").snapshot_download(name, revision=revision, allow_patterns=patterns)
    )


def _read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise FormatError(f"cannot read {path} as JSON: {error}") from None
    if not isinstance(content, dict):
        raise FormatError(f"expected settings by name in {path}, but it holds a {type(content).__name__}")
    return content


def _read_config(folder: Path) -> dict[str, Any]:
    config = _read_json(folder / "config.json")
    if (path := folder / "generation_config.json").exists():
        config |= {
            key: x for key, x in _read_json(path).items() if key.endswith("_token_id") and x is not None
        }
    for key in "quantization_config", "pruned_heads":
        if config.get(key):
            raise UnsupportedModelError(f"the setting {key} is not implemented, and is {config[key]!r}")
    return config


def _family(config: Mapping[str, Any], head: str | None) -> tuple[type[Model], str | None]:
    """The class, and the head: for "auto", that of the configuration's architecture."""
    architecture = next(iter(config.get("architectures") or ()), None)
    if config.get("model_type") not in list(_FAMILIES):
        error = unsupported("model_type", config.get("model_type"), _FAMILIES)
        raise UnsupportedModelError(f"cannot load {architecture or 'the model'}: {error}")
    kind, start = _FAMILIES[config["model_type"]]
    if head != "auto" or architecture is None:
        return kind, None if head == "auto" else head
    heads = {start + end: x for end, x in kind.HEADS.items()}
    if architecture not in heads:
        error = unsupported("architectures", architecture, heads)
        raise UnsupportedModelError(f"{error}. Pass head=None to load the model without its head.")
    return kind, heads[architecture]


def _open_tensors(folder: Path, name: Any) -> dict[str, Any]:
    """Their names are as without a head, and as today's versions write them."""
    if (path := next((folder / x for x in _WEIGHT_FILES if (folder / x).exists()), None)) is None:
        raise FileNotFoundError(
            f"{name} has no model.safetensors. PyTorch's .bin files are pickles, which can run code, so they "
            "are not read: load the model with transformers, and call save_pretrained."
        )
    stored: Any = open_arrays(path)
    stored = {**stored, **{alias: stored[key] for alias, key in ties_of(stored).items()}}
    # A masked language model that is not tied has two biases, and adds only this one.
    stored |= {key.replace(".decoder.", "."): x for key, x in stored.items() if key.endswith(".decoder.bias")}
    return {
        _BODY.sub("", key).replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias"): x
        for key, x in stored.items()
    }


def _sources(net: Model) -> dict[str, str]:
    """For each parameter's name, that of its tensor."""
    published, found = net._published_names(), {}
    for name in net._collect_params_with_prefix():
        general, number = _NUMBER.sub("#", name), _NUMBER.search(name)
        layer, _, field = general.rpartition(".")
        field = {"gamma": "weight", "beta": "bias"}.get(field, field)
        found[name] = (published.get(general) or f"{published[layer]}.{field}").replace(
            "#", number[0] if number else ""
        )
    return found


def _has_own_output(net: Model, tensors: Mapping[str, Any]) -> bool:
    """Whether a weight that the configuration ties has other values in the file. Those then count."""
    if net.head != "language":
        return False
    sources = _sources(net)
    table, output = (tensors.get(sources[f"{name}.weight"]) for name in ("tokens", "output"))
    return table is not None and output is not None and not same_bits(table, output)


def _load(net: Model, tensors: Mapping[str, Any], weights: str, is_head_new: bool, device: Contexts) -> None:
    parameters, sources = net._collect_params_with_prefix(), _sources(net)
    names = {parameters[name]: name for name, source in sources.items() if source in tensors}
    if is_head_new:
        names = {x: name for x, name in names.items() if not name.startswith("output.")}
    new = {x: name for name, x in parameters.items() if x not in names}
    if missing := [x for x in new.values() if not (is_head_new and x.startswith(("output.", "pooler.")))]:
        raise ParameterError(
            f"the checkpoint lacks {sources[missing[0]]}"
            + f" and {len(missing) - 1} more" * (len(missing) > 1)
            + ". For a new head to train, pass num_labels; for none, head=None."
            * ("layers." not in missing[0])
        )
    layers = tuple({x.partition("#")[0] for x in net._published_names().values() if "#" in x})
    unread = [x for x in tensors.keys() - sources.values() if x.startswith(layers) and not _BUFFER.search(x)]
    if unread:
        raise UnsupportedModelError(
            f"the checkpoint has {min(unread)}, for which its configuration has no place"
        )
    if weights != "float32":
        layers_weights = (x.weight for _, x in net._walk_blocks() if isinstance(x, (nn.Dense, nn.Embedding)))
        store_narrow(net, {x: False for x in layers_weights if x not in new}, FORMATS[weights])
    for parameter, name in names.items():
        value = net._from_published(name, tensors[sources[name]])
        if value.shape != parameter.shape:
            raise ParameterError(
                f"expected {sources[name]} of {parameter.shape}, by the configuration, but got {value.shape}"
            )
        parameter._load_init(value, device, cast_dtype=True)
    for parameter in new:
        parameter.initialize(default_init=initializer.Normal(0.02), device=device)


def from_pretrained(
    name_or_folder: str | os.PathLike[str],
    weights: str = "float32",
    *,
    head: str | None = "auto",
    num_labels: int | None = None,
    revision: str | None = None,
    device: Contexts = None,
) -> Any:
    """A hybridized BERT, RoBERTa, DistilBERT, GPT-2, Llama or ViT, with the weights of a checkpoint.

    It is read from a folder with `config.json` and safetensors, or else downloaded from the Hugging Face
    repository of that name, at `revision`. `weights` is "float32", or a format of `quantize_weights`:
    "bfloat16", "int8" or "int4". No float32 copy is then made.

    `head` is by default the checkpoint's. It may be None, for the last hidden states, or one that the family
    has: "sequence", "token", "span" or "language". With `num_labels` the head is a new classifier to train,
    by default of the whole sequence.
    """
    choice("weights", weights, ("float32", *FORMATS))
    name, folder = os.fspath(name_or_folder), Path(name_or_folder).expanduser()
    is_local = folder.is_dir()
    if not is_local and (name is not name_or_folder or not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name)):
        raise FileNotFoundError(f"expected a folder or the name of a repository, but {name} is neither")
    if not is_local:
        folder = _download(name, revision, ["config.json", "generation_config.json"])
    config = _read_config(folder)
    if num_labels is not None:
        head = "sequence" if head == "auto" else head
        if num_labels < 1 or head not in ("sequence", "token", "span"):
            raise ValueError(f"expected labels for a classifier, but got {num_labels} for the head {head!r}")
        config |= {"num_labels": num_labels, "id2label": None, "label2id": None}
    kind, head = _family(config, head)
    net = kind(config, head)
    if not is_local:  # The snapshot's folder is named after its commit.
        _download(name, folder.name, [*_WEIGHT_FILES, "model-*-of-*.safetensors"])
    tensors = _open_tensors(folder, name)
    if _has_own_output(net, tensors):
        net = kind(config | {"tie_word_embeddings": False}, head)
    _load(net, tensors, weights, num_labels is not None, device)
    net.hybridize(static_alloc=True)
    return net
