"""What is raced. Every workload has random weights, and float32 inputs and outputs."""

from __future__ import annotations

from dataclasses import dataclass, replace

MOMENTUM = 0.9
# Enough for momentum to have a part in the last step's output.
CHECKED_STEPS = 3
# For each precision, how far an output may be from PyTorch's float32 one, as a share of its largest value.
TOLERANCES = {"float32": 1e-4, "int8": 0.15, "bfloat16": 0.05}


@dataclass(frozen=True)
class Workload:
    model: str  # a key of `MODELS`, in both `gluon_models` and `torch_models`
    shape: tuple[int, ...]
    # Set for training: a step is forward, a mean-square loss, backward, and SGD with momentum.
    learning_rate: float | None = None
    precision: str = "float32"  # a key of `TOLERANCES`

    @property
    def trains(self) -> bool:
        return self.learning_rate is not None

    @property
    def against_float32(self) -> bool:
        """Whether it is raced against mxgluon's own float32, and no peer."""
        return self.trains and self.precision != "float32"


FLOAT32_WORKLOADS = {
    "resnet18-b1": Workload("resnet18", (1, 3, 224, 224)),
    "resnet50-b1": Workload("resnet50", (1, 3, 224, 224)),
    "resnet50-b16": Workload("resnet50", (16, 3, 224, 224)),
    "mobilenetv2-b1": Workload("mobilenetv2", (1, 3, 224, 224)),
    "bert-base-s128": Workload("bert-base", (1, 128, 768)),
    "lstm-2x650": Workload("lstm", (35, 20, 650)),
    "mlp-tiny-b1": Workload("mlp-tiny", (1, 64)),
    "train-resnet18": Workload("resnet18", (16, 3, 128, 128), learning_rate=0.01),
    "train-encoder": Workload("encoder", (16, 64, 256), learning_rate=0.01),
    "train-lstm": Workload("lstm", (35, 20, 650), learning_rate=1.0),
    "train-mlp": Workload("mlp", (64, 784), learning_rate=0.01),
}

THIN_WORKLOADS = {
    f"{model}-b1": Workload(model, (1, 3, 224, 224))
    for model in ("shufflenetv1", "shufflenetv2", "ghostnet", "mobilenetv3", "efficientnet", "convnext")
}

_NARROWED = ("resnet50-b1", "resnet50-b16", "mobilenetv2-b1", "bert-base-s128")
# Those that are also raced at a lower precision, under the name "resnet50-b1-int8" and so on.
_REDUCED = {
    "int8": _NARROWED,
    "bfloat16": (*_NARROWED, "train-resnet18", "train-encoder", "train-lstm", "train-mlp"),
}

WORKLOADS = (
    FLOAT32_WORKLOADS
    | THIN_WORKLOADS
    | {
        f"{name}-{precision}": replace(FLOAT32_WORKLOADS[name], precision=precision)
        for precision, names in _REDUCED.items()
        for name in names
    }
)

_SMOLLM2 = dict(
    vocab_size=49152,
    hidden_size=576,
    intermediate_size=1536,
    num_hidden_layers=30,
    num_attention_heads=9,
    num_key_value_heads=3,
    rms_norm_eps=1e-5,
    rope_theta=1e5,
    tie_word_embeddings=True,
)
# A decoder's workload is one step. Its shape is the batch size and the capacity of the cache.
DECODERS = {
    "smollm2-135m": _SMOLLM2,
    "decoder-tiny": _SMOLLM2 | dict(vocab_size=50, hidden_size=72, intermediate_size=32, num_hidden_layers=2),
}

GPU_WORKLOADS = {
    **FLOAT32_WORKLOADS,
    "smollm2-decoding": Workload("smollm2-135m", (1, 256)),
    "train-resnet50": Workload("resnet50", (64, 3, 224, 224), learning_rate=0.001),
}
# Those that a GPU runs by default, each with what stands for it in emulation.
REHEARSALS = {
    "resnet50-b1": Workload("resnet-tiny", (1, 3, 16, 16)),
    "bert-base-s128": Workload("encoder-tiny", (1, 8, 32)),
    "smollm2-decoding": Workload("decoder-tiny", (1, 16)),
    "train-resnet50": Workload("resnet-tiny", (2, 3, 16, 16), learning_rate=0.5),
    "train-encoder": Workload("encoder-tiny", (2, 8, 32), learning_rate=0.5),
}
