"""Low-rank adaptation: fine-tuning that learns a small correction to each frozen weight."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from ... import initializer
from ..._core.engine import REGISTRY, leaves, map_leaves, untraced
from ...autograd import pause
from ..block import Block, HybridBlock
from .basic_layers import Dense

__all__ = ["LoRA"]


def _replace_children(net: Block, replacement: Callable[[str, Block], Block | None]) -> list[Any]:
    """A block that has several parents gets one replacement."""
    made: dict[int, Block | None] = {}
    places = [
        (path, parent, *pair) for path, parent in net._walk_blocks() for pair in parent._children.items()
    ]
    for path, parent, key, child in places:
        if not isinstance(parent, LoRA) and made.get(id(child)) is None:
            made[id(child)] = replacement(path + key, child)
    for _, parent, key, child in places:
        if (new := made.get(id(child))) is not None and not isinstance(parent, LoRA):
            parent._children[key] = new
            for name, held in vars(parent).items():  # A layer may also be in a plain list or dict.
                if any(x is child for x in leaves(held)):
                    vars(parent)[name] = map_leaves(lambda x: made.get(id(x)) or x, held)
            parent._drop_traces(f"had its child {key!r} replaced")
    return [x for x in made.values() if x is not None]


class LoRA(HybridBlock):
    """Wraps a `Dense` layer, freezes its weight, and learns a correction of low rank.

    The layer acts as if its weight were `weight + alpha / rank * up @ down`. `up` starts as zeros, so at
    first it computes what `dense` does. Both new parameters are initialized here if `dense` is.

    Args:
        dense: The layer to adapt. Its weight may be narrow, from `quantize_weights`.
        rank: The rank of the correction.
        alpha: Sets the size of the correction. By default it is `rank`.
        dropout: The dropout rate of the correction's input.
        **kwargs: `prefix` and `params`, as for `Block`.

    Shapes:
        The input and result are those of `dense`. `down` is (rank, in_units), and `up` is (units, rank).
    """

    def __init__(
        self, dense: Dense, rank: int = 8, alpha: float | None = None, dropout: float = 0.0, **kwargs: Any
    ) -> None:
        if not isinstance(dense, Dense):
            raise TypeError(f"expected a Dense layer to adapt, but got a {type(dense).__name__}")
        if rank < 1 or not 0 <= dropout <= 1:
            raise ValueError(
                f"expected a positive rank and a dropout from 0 to 1, but got {rank} and {dropout}"
            )
        super().__init__(**kwargs)
        self._rank, self._scale, self._dropout = rank, 1.0 if alpha is None else alpha / rank, dropout
        self.base, self.act = self._like(dense, dense.weight, dense.bias), dense.act
        self.base.setattr("grad_req", "null")
        (units, inputs), common = (
            dense.weight.shape,
            {"dtype": dense.weight.dtype, "allow_deferred_init": True},
        )
        uniform = initializer.Xavier(factor_type="in", magnitude=1)
        self.down = self.params.get("down_weight", shape=(rank, inputs), init=uniform, **common)
        self.up = self.params.get("up_weight", shape=(units, rank), init="zeros", **common)
        if dense.weight._data is not None or dense.weight._deferred_init:
            self.params.initialize(ctx=dense.weight.list_ctx())
        if dense._active:
            self.hybridize(static_alloc=dense._flags[0], static_shape=dense._flags[1])

    @staticmethod
    def _like(dense: Dense, weight: Any, bias: Any) -> Dense:
        """A layer with the name and sizes of `dense`, no activation, and these parameters where given."""
        (units, inputs), dtype = dense.weight.shape, dense.weight.dtype
        layer = Dense(units, None, dense.bias is not None, dense._flatten, dtype, in_units=inputs)
        for name, parameter in ("weight", weight), ("bias", bias):
            if parameter is not None:
                setattr(layer, name, parameter)
                layer.params[parameter.name] = parameter
        layer.hybridize(False)
        return layer

    def hybrid_forward(self, F: Any, x: Any, down: Any, up: Any) -> Any:
        dropped = F.Dropout(x, p=self._dropout) if self._dropout else x
        low = F.FullyConnected(dropped, down, num_hidden=self._rank, no_bias=True, flatten=self.base._flatten)
        change = F.FullyConnected(
            low * self._scale, up, num_hidden=self.base._units, no_bias=True, flatten=False
        )
        y = change + self.base(x)
        return y if self.act is None else self.act(y)

    def merge(self) -> Dense:
        """A new `Dense` layer that computes the same at inference, at no extra cost.

        Its weight is never narrow, since rounding could undo the training. This block stays as it is.
        """
        merged, devices = self._like(self.base, None, None), self.up.list_ctx()
        with pause(), untraced():
            weight, up, down = (x.data(devices[0]) for x in (self.base.weight, self.up, self.down))
            merged.weight._load_init(weight + REGISTRY["dot"](up, down) * self._scale, devices)
        if merged.bias is not None:
            merged.bias._load_init(self.base.bias._reduce(), devices)  # type: ignore[union-attr]
        merged.act = self.act
        merged.hybridize(self._active, static_alloc=self._flags[0], static_shape=self._flags[1])
        return merged

    @classmethod
    def adapt_all(cls, net: Block, select: str, rank: int = 8, **options: Any) -> list[LoRA]:
        """Wraps each `Dense` in `net` whose path, such as "layers.0.attention.query", matches `select`.

        `select` is a regular expression, which may match anywhere in the path. All other parameters of `net`
        are frozen. Gives the wrappers.
        """
        others = net.collect_params()

        def adapted(path: str, block: Block) -> LoRA | None:
            return (
                cls(block, rank, **options) if isinstance(block, Dense) and re.search(select, path) else None
            )

        if not (wrappers := _replace_children(net, adapted)):
            paths = [path[:-1] for path, x in net._walk_blocks() if isinstance(x, Dense)]
            raise ValueError(f"{select!r} matches no Dense layer; the first are {paths[:8]}")
        adapters = {
            x for _, block in net._walk_blocks() if isinstance(block, LoRA) for x in block.params.values()
        }
        for parameter in set(others.values()) - adapters:
            parameter.grad_req = "null"
        return wrappers

    @classmethod
    def merge_all(cls, net: Block) -> None:
        """Replaces each wrapper in `net` by its `merge()`."""
        _replace_children(net, lambda _, block: block.merge() if isinstance(block, LoRA) else None)
