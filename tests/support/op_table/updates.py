import numpy

from .case import Case, floats, positive
from .recorded import recorded

COMMON = dict(lr=0.1, wd=0.2, rescale_grad=0.7, clip_gradient=0.4)
WEIGHT, GRAD = floats(5), floats(5, seed=1)
NORMS = [numpy.float32([3]), numpy.float32([2])]


def update(op, states, **attrs):
    inputs = [WEIGHT, GRAD, *(positive(5, seed=i) / 4**i for i in range(states))]
    return recorded(op, inputs, attrs, wrt=[], writes=range(2, 2 + states))


def multi_sgd(op, width, **attrs):
    def stepped(arrays, lr, wd):
        weight = arrays[-1] if "_mp_" in op else arrays[0]
        return weight - lr * (arrays[1] + wd * weight) + (attrs["momentum"] * arrays[2] if attrs else 0)

    def reference(*arrays):
        return stepped(arrays[:width], 0.1, 0.3), stepped(arrays[width:], 0.2, 0.0)

    inputs = [floats(size, seed=i) for size in (2, 3) for i in range(width)]
    return Case(op, inputs, dict(lrs=(0.1, 0.2), wds=(0.3, 0.0), num_weights=2, **attrs), reference, wrt=[])


def first_adamw_step(weight, grad, *states):
    return weight - 0.5 * (0.1 * 0.1 * grad / (numpy.sqrt(0.001) * abs(grad) + 1e-8) + 0.2 * weight)


def multi_adamw(op, *master):
    def call(operator, *arrays):
        return operator(*([x] for x in arrays), 1.0, lrs=[0.1], wds=[0.2], etas=[0.5])

    return Case(
        op, [WEIGHT, GRAD, 0 * GRAD, 0 * GRAD, *master], reference=first_adamw_step, call=call, wrt=[]
    )


CASES = [
    update("sgd_update", 0, **COMMON),
    update("mp_sgd_update", 1, **COMMON),
    update("signsgd_update", 0, **COMMON),
    *(update(op, 1, momentum=0.9, **COMMON) for op in ("sgd_mom_update", "nag_mom_update")),
    update("mp_sgd_mom_update", 2, momentum=0.9, **COMMON),
    # With no decay, since MXNet feeds the momentum with that of the new weight, in this form only.
    update("mp_nag_mom_update", 2, momentum=0.9, lr=0.1, clip_gradient=0.4),
    update("signum_update", 1, momentum=0.2, wd_lh=0.3, **COMMON),
    update("adam_update", 2, **COMMON),
    update("_contrib_adamw_update", 2, eta=0.5, **COMMON),
    Case(
        "_contrib_adamw_update",
        [WEIGHT, GRAD, GRAD, positive(5)],
        dict(rescale_grad=0.0, lr=0.1, eta=0.5),
        lambda w, g, m, v: (w, m, v),
        wrt=[],
        writes=[2, 3],
    ),
    update("_contrib_mp_adamw_update", 3, eta=0.5, **COMMON),
    update("rmsprop_update", 1, clip_weights=0.5, **COMMON),
    update("rmspropalex_update", 3, **COMMON),
    update("ftrl_update", 2, lamda1=0.6, **COMMON),
    update("ftml_update", 3, t=3, lr=0.1, wd=0.2, clip_grad=0.4),
    update("lamb_update_phase1", 2, t=30, wd=0.2, beta2=0.9, clip_gradient=0.4),
    Case(
        "mp_lamb_update_phase1",
        [0 * WEIGHT, GRAD, 0 * GRAD, 0 * GRAD, WEIGHT],
        dict(t=1, wd=0.2, epsilon=0.0),
        lambda w, g, m, v, master: numpy.sign(g) + 0.2 * master,
        wrt=[],
    ),
    recorded("lamb_update_phase2", [WEIGHT, GRAD, *NORMS], dict(lr=0.1, upper_bound=2.5), wrt=[]),
    recorded("mp_lamb_update_phase2", [WEIGHT, GRAD, *NORMS, WEIGHT], dict(lr=0.1), wrt=[]),
    multi_sgd("multi_sgd_update", 2),
    multi_sgd("multi_mp_sgd_update", 3),
    multi_sgd("multi_sgd_mom_update", 3, momentum=0.9),
    multi_sgd("multi_mp_sgd_mom_update", 4, momentum=0.9),
    multi_adamw("_contrib_multi_adamw_update"),
    multi_adamw("_contrib_multi_mp_adamw_update", WEIGHT),
    Case(
        "multi_sum_sq",
        [WEIGHT, floats(2, 2)],
        dict(num_arrays=2),
        lambda *xs: numpy.array([(x * x).sum() for x in xs]),
        wrt=[],
    ),
    Case("all_finite", [WEIGHT], {}, lambda x: 1.0, wrt=[]),
    Case(
        "multi_all_finite",
        [WEIGHT, numpy.float32([1, numpy.inf])],
        dict(num_arrays=2),
        lambda *xs: 0.0,
        wrt=[],
    ),
]
