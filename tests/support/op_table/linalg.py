import numpy

from .case import Case, floats, positive
from .recorded import recorded

# Far from singular, and with eigenvalues well apart.
SQUARE = floats(2, 3, 3) + numpy.diag(numpy.float32([2, 4, 7]))
SYMMETRIC = (SQUARE + SQUARE.swapaxes(1, 2)) / 2
LOWER = numpy.tril(SQUARE)
linalg = numpy.linalg


def on_symmetric(op, reference):
    """The gradient is defined among symmetric matrices, so finite differences must stay among them."""
    return Case(op, [SYMMETRIC], reference=reference, call=lambda op, a: op((a + a.swapaxes(1, 2)) / 2))


def eigenvector_rows(a):
    values, columns = linalg.eigh(a)
    rows = columns.swapaxes(1, 2)
    return rows * numpy.sign(numpy.take_along_axis(rows, abs(rows).argmax(2)[..., None], 2)), values


def without_signs(op, inputs, reference):
    return Case(
        op,
        inputs,
        reference=lambda a: [x * x for x in reference(a)],
        call=lambda op, a: [x * x for x in op(a)],
    )


CASES = [
    recorded(
        "_linalg_gemm",
        [floats(2, 3, 2), floats(2, 3, 1), floats(2, 2, 1)],
        dict(transpose_a=True, alpha=2.0, beta=0.5),
    ),
    recorded("_linalg_gemm2", [floats(2, 2, 3), floats(1, 2, 3)], dict(transpose_b=True, axis=0)),
    *(recorded("_linalg_syrk", [floats(2, 3)], dict(transpose=flag, alpha=2.0)) for flag in (False, True)),
    *(
        recorded(op, [SQUARE, floats(2, 3, 3, seed=1)], attrs)
        for op in ("_linalg_trmm", "_linalg_trsm")
        for attrs in (
            dict(alpha=2.0),
            dict(rightside=True, lower=False),
            dict(rightside=True, transpose=True),
        )
    ),
    on_symmetric("_linalg_potrf", linalg.cholesky),
    recorded("_linalg_potri", [LOWER]),
    Case("_linalg_inverse", [SQUARE], {}, linalg.inv),
    Case("_linalg_det", [SQUARE[0]], {}, linalg.det),
    Case("_linalg_slogdet", [-SQUARE], {}, linalg.slogdet),
    on_symmetric("_linalg_syevd", eigenvector_rows),
    recorded("_linalg_gelqf", [SQUARE[:, :2]]),
    recorded("_linalg_sumlogdiag", [positive(2, 3, 3)]),
    recorded("_linalg_extractdiag", [SQUARE], dict(offset=-1)),
    recorded("_linalg_makediag", [floats(2, 2)], dict(offset=1)),
    recorded("_linalg_extracttrian", [SQUARE], dict(lower=False)),
    recorded("_linalg_maketrian", [floats(3)], dict(offset=-1)),
    Case("_npi_inv", [SQUARE], {}, linalg.inv),
    Case("_npi_det", [SQUARE], {}, linalg.det),
    Case("_npi_slogdet", [SQUARE[0]], {}, linalg.slogdet),
    on_symmetric("_npi_cholesky", linalg.cholesky),
    Case("_npi_solve", [SQUARE, floats(1, 3, 2)], {}, linalg.solve),
    Case("_npi_solve", [SQUARE[0], floats(3)], {}, linalg.solve),
    Case(
        "_npi_eigh",
        [SYMMETRIC],
        reference=lambda a: [x * x for x in linalg.eigh(a)],
        call=lambda op, a: [x * x for x in op((a + a.swapaxes(1, 2)) / 2, UPLO="U")],
    ),
    on_symmetric("_npi_eigvalsh", linalg.eigvalsh),
    Case("_npi_qr", [SQUARE[:, :, :2]], {}, linalg.qr),
    *(
        without_signs("_npi_svd", [a], lambda a: linalg.svd(a, full_matrices=False))
        for a in (SQUARE[:, :2], SQUARE[0, :, :2])
    ),
    Case("_npi_pinv", [SQUARE[:, :2]], {}, linalg.pinv),
    Case("_npi_matrix_rank", [numpy.float32([[1, 2, 3], [2, 4, 6]])], {}, linalg.matrix_rank, wrt=[]),
    *(
        Case("_npi_matrix_power", [SQUARE / 4], dict(n=n), lambda a, n=n: linalg.matrix_power(a, n))
        for n in (-1, 0, 5)
    ),
    Case(
        "_npi_multi_dot",
        [floats(2), floats(2, 3), floats(3, 4)],
        reference=lambda *xs: linalg.multi_dot(xs),
        call=lambda op, *xs: op(xs),
    ),
    Case("_npi_tensorinv", [SQUARE[0].reshape(1, 3, 3)], {}, linalg.tensorinv),
    Case("_npi_tensorsolve", [SQUARE[0].reshape(3, 1, 3), floats(3)], {}, linalg.tensorsolve),
]
