import numpy

from .case import Case, floats, positive
from .recorded import recorded

BATCH = [floats(3, 2, 2), positive(2), floats(2), floats(2, seed=1), positive(2, seed=1)]


def batch_norm_step(x, gamma, beta, mean, variance):
    y = (x - x.mean((0, 1))) / numpy.sqrt(x.var((0, 1)) + 1e-3) * gamma + beta
    return y, 0.75 * mean + 0.25 * x.mean((0, 1)), 0.75 * variance + 0.25 * x.var((0, 1))


def batch_norm_fixed(x, gamma, beta, mean, variance):
    return (x - mean[:, None]) / numpy.sqrt(variance[:, None] + 1e-3) + beta[:, None]


def group_norm_per_channel(x, gamma, beta):
    groups = x.reshape(2, 2, -1)
    normal = (groups - groups.mean(2, keepdims=True)) / numpy.sqrt(groups.var(2, keepdims=True) + 1e-5)
    return normal.reshape(x.shape) * gamma[:, None] + beta[:, None]


CASES = [
    Case(
        "BatchNorm",
        BATCH,
        dict(fix_gamma=False, momentum=0.75, axis=-1),
        batch_norm_step,
        wrt=[],
        writes=[3, 4],
        training=True,
    ),
    recorded("BatchNorm", BATCH, dict(fix_gamma=False), wrt=[0, 1, 2], training=True),
    recorded("BatchNorm", BATCH, dict(output_mean_var=True), wrt=[0, 2], training=True),
    recorded("BatchNorm", BATCH, dict(fix_gamma=False, eps=0.1), wrt=[0, 1, 2]),
    Case("BatchNorm", BATCH, dict(use_global_stats=True), batch_norm_fixed, wrt=[0, 2], training=True),
    Case("_contrib_SyncBatchNorm", BATCH, dict(key="a"), batch_norm_fixed, wrt=[0, 2]),
    Case(
        "_contrib_BatchNormWithReLU", BATCH, {}, lambda *inputs: batch_norm_fixed(*inputs).clip(0), wrt=[0, 2]
    ),
    recorded("LayerNorm", [floats(2, 4), positive(4), floats(4)]),
    recorded(
        "LayerNorm", [floats(2, 3, 2), positive(3), floats(3)], dict(axis=1, eps=0.1, output_mean_var=True)
    ),
    Case(
        "RMSNorm",
        [floats(2, 4), positive(4)],
        {},
        lambda x, gamma: x / numpy.sqrt((x * x).mean(1, keepdims=True) + 1e-6) * gamma,
    ),
    recorded("InstanceNorm", [floats(2, 2, 2, 2), positive(2), floats(2)]),
    recorded(
        "GroupNorm", [floats(2, 4, 2), positive(2), floats(2)], dict(num_groups=2, output_mean_var=True)
    ),
    Case("GroupNorm", [floats(2, 4, 2), positive(4), floats(4)], dict(num_groups=2), group_norm_per_channel),
    *(
        recorded("L2Normalization", [floats(2, 3, 2)], dict(mode=mode))
        for mode in ("instance", "channel", "spatial")
    ),
    recorded("LRN", [floats(1, 4, 2, 1) * 4], dict(nsize=3, alpha=0.2)),
]
