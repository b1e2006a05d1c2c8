"""The logits of published ResNets, as timm gives them on PyTorch.

To record them again, run ``python -m tests.support.published_resnet`` where timm is installed.
"""

from pathlib import Path

import numpy as np

LOGITS = Path(__file__).with_name("published_resnet_logits.npz")


def images():
    """Noise, and noisy patches. `RandomState` draws the same numbers in every release of NumPy."""
    random = np.random.RandomState(0)
    noise = random.standard_normal((2, 3, 224, 224))
    patches = random.standard_normal((3, 14, 14)).repeat(16, 1).repeat(16, 2)
    return np.stack([noise[0], patches + 0.2 * noise[1]]).astype(np.float32)


def record():
    import timm
    import torch

    def logits(name):
        return timm.create_model(name, pretrained=True).eval()(torch.from_numpy(images())).detach().numpy()

    np.savez(LOGITS, resnet18_v1=logits("resnet18.a1_in1k"), resnet50_v1b=logits("resnet50.a1_in1k"))


if __name__ == "__main__":
    record()
