"""Keeps an image a `LazyImage` from its file, through the transforms, to its row of the batch.

Users' code never sees one: a subclass, a hook or a function gets an array.
"""

from __future__ import annotations

from typing import Any

from ...image._lazy import LazyImage, rendered

_TRANSFORMS = f"{__package__}.vision.transforms"


def transformed(transform: Any, x: Any) -> Any:
    """`transform(x)`, where `x` and the result may be a `LazyImage`.

    The `_edit` of one of our transforms takes such an image. It gives the result, or None if it did nothing.
    """
    if (
        type(transform).__module__ == _TRANSFORMS
        and hasattr(type(transform), "_edit")
        and not (transform._forward_hooks or transform._forward_pre_hooks)
        and getattr(transform, "_op_hook", None) is None
    ):
        image = x if type(x) is LazyImage else LazyImage.of_array(x)
        if image is not None and (result := transform._edit(image)) is not None:
            return result
    return transform(rendered(x))


def finished(sample: Any) -> Any:
    """The sample, with an array in place of a `LazyImage`."""
    if type(sample) is tuple and sample and type(sample[0]) is LazyImage:
        return sample[0].array(), *sample[1:]
    return rendered(sample)


def finished_item(dataset: Any, idx: Any) -> Any:
    """The `__getitem__` of a data set that has `_deferred_item`."""
    return finished(dataset._deferred_item(idx))


def deferred_item(dataset: Any, idx: Any) -> Any:
    """`dataset[idx]`, which may be a `LazyImage`, or a tuple that starts with one."""
    defers = getattr(type(dataset), "__getitem__", None) is finished_item
    return dataset._deferred_item(idx) if defers else dataset[idx]
