import numpy as np

from .case import Case, floats, integers
from .reductions import like_numpy


def operands(*shapes):
    return [floats(*shape, seed=i) for i, shape in enumerate(shapes)]


def einsum(subscripts, *shapes):
    return Case(
        "_np_einsum",
        operands(*shapes),
        reference=lambda *x: np.einsum(subscripts, *x),
        call=lambda op, *x: op(subscripts, *x),
    )


CASES = [
    Case("dot", operands((2, 3), (3, 4)), reference=np.dot),
    Case("dot", operands((3,), (3,)), reference=np.dot),
    Case("dot", operands((2, 2, 3), (3, 4, 2)), reference=lambda a, b: np.tensordot(a, b, 1)),
    Case(
        "dot",
        operands((3, 2, 2), (4, 3)),
        {"transpose_a": True, "transpose_b": True},
        lambda a, b: np.tensordot(a, b, (0, 1)),
    ),
    Case(
        "batch_dot", operands((2, 3, 4), (2, 5, 4)), {"transpose_b": True}, lambda a, b: a @ b.swapaxes(1, 2)
    ),
    Case(
        "batch_dot",
        operands((2, 2, 4, 3), (2, 2, 4, 5)),
        {"transpose_a": True},
        lambda a, b: a.swapaxes(2, 3) @ b,
    ),
    Case(
        "khatri_rao",
        operands((2, 3), (4, 3)),
        reference=lambda a, b: np.einsum("ik,jk->ijk", a, b).reshape(8, 3),
    ),
    like_numpy("dot", *operands((2, 3), (4, 3, 2))),
    like_numpy("dot", *operands((), (3,))),
    like_numpy("dot", integers(2, 3), integers(3)),
    like_numpy("matmul", *operands((2, 1, 3, 4), (3, 4, 2))),
    like_numpy("matmul", *operands((4,), (3, 4, 2))),
    like_numpy("tensordot", *operands((2, 3, 4), (3, 4, 2))),
    like_numpy("tensordot", *operands((2, 3, 4), (4, 5, 2)), axes=((2, 0), (0, 2))),
    Case(
        "_npi_tensordot",
        operands((2, 3), (2, 4)),
        {"a_axes_summed": (0,), "b_axes_summed": (0,)},
        lambda a, b: a.T @ b,
    ),
    like_numpy("inner", *operands((2, 3), (4, 3))),
    like_numpy("outer", *operands((2, 2), (3,))),
    like_numpy("vdot", *operands((2, 3), (3, 2))),
    like_numpy("kron", *operands((2, 3), (2,))),
    like_numpy("cross", *operands((2, 3), (3,))),
    like_numpy("polyval", *operands((4,), (2, 3))),
    like_numpy("polyval", np.linspace(-1, 1, 19, dtype="float32"), np.float32([[0.5, -0.9, 0.1]])),
    einsum("bhqd,bhkd->bhqk", (2, 2, 3, 4), (2, 2, 5, 4)),
    einsum("ij,jk,kl", (2, 3), (3, 4), (4, 2)),
    einsum("...ij,...j->...i", (2, 1, 3, 4), (5, 4)),
    einsum("iij->ji", (3, 3, 2)),
    einsum("ii", (3, 3)),
    einsum("ba,c->cab", (2, 3), (4,)),
    einsum("ij,ij->i", (2, 1), (2, 3)),
    Case("_npi_einsum", operands((2, 3), (3,)), {"subscripts": "ij,j", "num_args": 2}, np.dot),
]
