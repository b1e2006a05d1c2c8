"""A published ResNet-18, and PyTorch's logits for it.

To record the logits again, run ``python -m tests.support.published_resnet`` where PyTorch is installed.
"""

from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

LOGITS = Path(__file__).with_name("published_resnet_logits.npy")
BLOCKS = [f"layer{stage}.{index}" for stage in (1, 2, 3, 4) for index in (0, 1)]


def weights():
    return load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))


def images():
    """Noise, and noisy patches. `RandomState` draws the same numbers in every release of NumPy."""
    random = np.random.RandomState(0)
    noise = random.standard_normal((2, 3, 224, 224))
    patches = random.standard_normal((3, 14, 14)).repeat(16, 1).repeat(16, 2)
    return np.stack([noise[0], patches + 0.2 * noise[1]]).astype(np.float32)


def record():
    import torch
    from torch.nn import functional

    state = {name: torch.from_numpy(array) for name, array in weights().items()}

    def conv_norm(x, conv, norm, stride=1):
        weight = state[f"{conv}.weight"]
        x = functional.conv2d(x, weight, stride=stride, padding=weight.shape[-1] // 2)
        fields = ("running_mean", "running_var", "weight", "bias")
        return functional.batch_norm(x, *(state[f"{norm}.{field}"] for field in fields))

    x = functional.max_pool2d(conv_norm(torch.from_numpy(images()), "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in BLOCKS:
        shrinks = f"{block}.downsample.0.weight" in state
        y = conv_norm(x, f"{block}.conv1", f"{block}.bn1", 2 if shrinks else 1).relu()
        if shrinks:
            x = conv_norm(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        x = (x + conv_norm(y, f"{block}.conv2", f"{block}.bn2")).relu()
    np.save(LOGITS, functional.linear(x.mean((2, 3)), state["fc.weight"], state["fc.bias"]).numpy())


if __name__ == "__main__":
    record()
