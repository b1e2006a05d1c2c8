"""Published weights: MXNet's, and some from Hugging Face."""

from __future__ import annotations

import re
from typing import Any

from ...._core.errors import MXNetError
from ...._core.extras import require
from ....ndarray import array
from ..model_store import _model_sha1, get_model_file

# Equal shapes do not make equal networks, so this lists only pairs that give PyTorch's results.
_VERIFIED = {"timm/resnet18.a1_in1k": "resnet18_v1", "timm/resnet50.a1_in1k": "resnet50_v1b"}
_LAYERS = {"features.0": "conv1", "features.1": "bn1", "output": "fc"}
_FIELDS = {"gamma": "weight", "beta": "bias"}


def _timm_name(name: str) -> str:
    layer, _, field = name.rpartition(".")
    if unit := re.fullmatch(r"features\.(\d+)\.(\d+)\.(body|downsample)\.(\d+)", layer):
        stage, index, branch, place = unit.groups()
        step, kind = divmod(int(place), 3)  # A body repeats convolution, norm and activation.
        part = f"{('conv', 'bn')[kind]}{step + 1}" if branch == "body" else f"downsample.{place}"
        layer = f"layer{int(stage) - 3}.{index}.{part}"
    return f"{_LAYERS.get(layer, layer)}.{_FIELDS.get(field, field)}"


def _from_hub(net: Any, repository: str, root: Any) -> dict[str, Any]:
    reader, hub = require("safetensors.numpy"), require("huggingface_hub")
    state = reader.load_file(hub.hf_hub_download(repository, "model.safetensors", cache_dir=root))
    names = {name: _timm_name(name) for name in net._collect_params_with_prefix()}
    if unknown := [name for name, theirs in names.items() if theirs not in state]:
        raise ValueError(f"{repository} has no weights for {unknown[0]}; build the model with its defaults")
    return {name: array(state[theirs]) for name, theirs in names.items()}


def finished(net: Any, name: str, pretrained: bool | str, ctx: Any, root: Any) -> Any:
    """The model, with MXNet's weights for True, or those of the Hugging Face repository that is named."""
    if not pretrained:
        return net
    pairs = " and ".join(f"{model}(pretrained={source!r})" for source, model in _VERIFIED.items())
    available = f"From Hugging Face, with the `hub` extra, there are {pairs}"
    if isinstance(pretrained, str) or name not in _model_sha1:
        if not isinstance(pretrained, str) or _VERIFIED.get(pretrained) != name:
            raise ValueError(f"{name} cannot load pretrained={pretrained!r}. {available}")
        net.load_dict(_from_hub(net, pretrained, root), ctx)
        return net
    try:
        path = get_model_file(name, root)
    except MXNetError as error:
        raise MXNetError(f"{error} MXNet's own host has been reported down since 2024. {available}") from None
    net.load_parameters(path, ctx)
    return net
