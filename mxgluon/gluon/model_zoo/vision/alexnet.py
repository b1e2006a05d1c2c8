"""AlexNet, for images of 224 by 224 pixels."""

from __future__ import annotations

from typing import Any

from ... import nn
from ._catalogue import MODELS
from ._parts import Classifier, chain
from ._pretrained import finished

__all__ = ["AlexNet", "alexnet"]


class AlexNet(Classifier):
    """The network of "One weird trick for parallelizing convolutional neural networks"."""

    def __init__(self, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        with self.name_scope():
            self.features = chain(
                nn.Conv2D(64, 11, 4, 2, activation="relu"),
                nn.MaxPool2D(3, 2),
                nn.Conv2D(192, 5, 1, 2, activation="relu"),
                nn.MaxPool2D(3, 2),
                *(nn.Conv2D(width, 3, 1, 1, activation="relu") for width in (384, 256, 256)),
                nn.MaxPool2D(3, 2),
                nn.Flatten(),
            )
            for _ in range(2):
                self.features.add(nn.Dense(4096, "relu"), nn.Dropout(0.5))
            self.output = nn.Dense(classes)


def alexnet(
    pretrained: bool | str = False, ctx: Any = None, root: Any = None, *, device: Any = None, **kwargs: Any
) -> Any:
    """AlexNet. It also takes `classes`."""
    return finished(AlexNet(**kwargs), "alexnet", pretrained, device or ctx, root)


MODELS["alexnet"] = alexnet
