"""What the families share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from ... import nn
from ._config import Config, unsupported


class Model(nn.HybridBlock):
    """A model that is built from the contents of a `config.json`, with one of its family's `HEADS` or None.

    `config` keeps those contents, and `labels` is the name of each class.
    """

    DEFAULTS: ClassVar[Mapping[str, Any]] = {}
    HEADS: ClassVar[Mapping[str, str | None]] = {}  # by the end of an architecture's name

    def __init__(self, config: Mapping[str, Any], head: str | None) -> None:
        super().__init__()
        if head not in self.HEADS.values():
            raise unsupported("head", head, dict.fromkeys(self.HEADS.values()))
        self.config, self.head = dict(config), head
        names = {int(i): name for i, name in (config.get("id2label") or {}).items()}
        count = config.get("num_labels") or len(names) or 2
        self.labels = [names.get(i, f"LABEL_{i}") for i in range(count)]

    def _settings(self) -> Config:
        return Config(self.config, self.DEFAULTS)

    def _published_names(self) -> Mapping[str, str]:
        """For each layer or parameter, what checkpoints call it. "#" stands for a layer's number."""
        raise NotImplementedError

    def _from_published(self, name: str, tensor: Any) -> Any:
        """The value of the parameter `name`, from the checkpoint's tensor."""
        return tensor


class Table(nn.Embedding):
    """An embedding for which an index past the end is an error, and is not clipped."""

    def hybrid_forward(self, F: Any, x: Any, weight: Any) -> Any:
        return F.take(weight, x, mode="raise")


def dense(inputs: int, outputs: int, bias: bool = True, activation: str | None = None) -> nn.Dense:
    return nn.Dense(outputs, activation, bias, flatten=False, in_units=inputs)


def to_vocabulary(table: Table, tied: bool, bias: bool = False) -> nn.Dense:
    """The layer that gives a score to each token. If it is `tied`, its weight is the table's."""
    vocabulary, width = table.weight.shape
    layer = dense(width, vocabulary, bias)
    if tied:
        layer.weight = table.weight
    return layer
