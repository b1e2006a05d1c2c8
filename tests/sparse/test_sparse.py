import copy
import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import mxgluon as mx
from mxgluon import autograd, nd
from mxgluon._core.formats.files.foreign import FormatError
from mxgluon._core.formats.mxnet.arrays import save_arrays
from mxgluon._core.formats.mxnet.sparse import SparseParts, distinct
from mxgluon._sparse import kernels
from mxgluon.base import MXNetError

STYPES = ["row_sparse", "csr"]
each_stype = pytest.mark.parametrize("stype", STYPES)


def sample(*shape, seed=0, density=0.5):
    """A NumPy array with zeros, and with rows of them."""
    random = np.random.default_rng([seed, *shape])
    x = random.normal(size=shape) * (random.random(shape) < density)
    x[seed % 3 :: 3] = 0
    return x.astype("float32")


def sparse(x, stype):
    return nd.array(x, dtype=x.dtype).tostype(stype)


def check(array, expected, stype):
    assert (array.stype, array.shape) == (stype, np.shape(expected))
    assert_allclose(array.asnumpy(), expected, rtol=1e-5, atol=1e-5)
    if stype != "default":
        array.check_format()


@pytest.fixture
def fallbacks(caplog, monkeypatch):
    monkeypatch.setattr(kernels, "_logged", set())
    monkeypatch.delenv("MXNET_STORAGE_FALLBACK_LOG_VERBOSE", raising=False)
    return lambda: [record.getMessage() for record in caplog.records]


@each_stype
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int32", "uint8", "bool"])
@pytest.mark.parametrize("x", [sample(7, 4), sample(3, 2, density=0), sample(0, 3), sample(3, 0)])
def test_storage_casts_keep_values_and_dtype(stype, dtype, x):
    x = abs(x * 3).astype(dtype)
    for other in "default", *STYPES:
        result = nd.cast_storage(sparse(x, stype), other)
        check(result, x, other)
        assert isinstance(result, nd.NDArray) and result.dtype == x.dtype


def test_constructors_take_every_form():
    x = np.float32([[0, 1, 0], [0, 0, 0], [2, 0, 3]])
    parts, places = ([1, 2, 3], [1, 0, 2], [0, 1, 1, 3]), ([2, 1, 1, 2], ([2, 0, 2, 2], [0, 1, 2, 2]))
    for given in (
        x,
        x.tolist(),
        nd.array(x),
        parts,
        places,
        scipy.sparse.coo_array(x),
        sparse(x, "row_sparse"),
    ):
        matrix = nd.sparse.csr_matrix(given)
        check(matrix, x, "csr")
        assert [y.asnumpy().tolist() for y in (matrix.data, matrix.indices, matrix.indptr)] == list(parts)
    for given in x, (x[[0, 2]], [0, 2]), (nd.array(x[[0, 2]]), nd.array([0, 2])), sparse(x, "csr"):
        check(nd.sparse.row_sparse_array(given), x, "row_sparse")
    check(nd.sparse.csr_matrix((2, 3)), np.zeros((2, 3)), "csr")
    check(nd.sparse.row_sparse_array((2, 3, 4)), np.zeros((2, 3, 4)), "row_sparse")
    check(nd.zeros((2, 3), stype="csr"), np.zeros((2, 3)), "csr")


def test_scipy_exchange_copies_and_puts_columns_in_order():
    theirs = scipy.sparse.csr_matrix(([1.0, 2.0, 4.0], [2, 0, 2], [0, 3, 3]), shape=(2, 3))
    ours = nd.array(theirs)
    check(ours, [[2, 0, 5], [0, 0, 0]], "csr")
    assert ours.dtype == np.float64 and theirs.indices.tolist() == [2, 0, 2]
    ours.asscipy().indices[:] = 1
    assert_array_equal(ours.asscipy().toarray(), theirs.toarray())


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: nd.sparse.row_sparse_array(([[1], [2]], [0, 5]), (3, 1)), "indices from 0 to 2"),
        (lambda: nd.sparse.row_sparse_array(([[1], [2]], [0]), (3, 1)), "values of shape"),
        (lambda: nd.sparse.csr_matrix(([1], [-1], [0, 1]), (1, 2)), "indices from 0 to 1"),
        (lambda: nd.sparse.csr_matrix(([1, 2], [0, 1], [0, 3, 2]), (2, 2)), "indptr that rises"),
        (lambda: nd.sparse.csr_matrix(([1], [0], [0, 1]), (2, 2)), "indptr of length 3"),
    ],
)
def test_malformed_parts_are_refused_by_the_check_and_by_any_use(make, message):
    for use in lambda x: x.check_format(), lambda x: x.asnumpy(), lambda x: x * 2:
        with pytest.raises(MXNetError, match=message):
            use(make())


def test_the_check_wants_ascending_indices():
    x = nd.sparse.row_sparse_array(([[1], [2]], [2, 0]))
    x.check_format(full_check=False)
    with pytest.raises(MXNetError, match="ascend"):
        x.check_format()


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: nd.ones((2, 2, 2)).tostype("csr"), "cannot have the shape"),
        (lambda: nd.ones(2).tostype("coo"), "expected the storage type"),
        (lambda: nd.sparse.array(np.ones(2)), "expected a sparse array"),
        (lambda: nd.sparse.csr_matrix(([1], ([0], [3])), (2, 2)), "indices from 0 to 1"),
        (lambda: nd.sparse.csr_matrix(np.ones((2, 2)), (3, 3)), "expected an array of shape"),
        (lambda: nd.dot(nd.sparse.csr_matrix((2, 3)), nd.ones((2, 3))), "cannot multiply"),
        (lambda: nd.sparse.csr_matrix((2, 3))[2], "out of range"),
        (lambda: nd.sparse.row_sparse_array((2, 3)).retain([2]), "indices from 0 to 1"),
        (lambda: nd.sparse.csr_matrix((2, 3)) * nd.ones(3, mx.cpu(1)), "one device"),
    ],
)
def test_bad_arguments_say_what_was_expected(call, message):
    with pytest.raises((MXNetError, ValueError), match=message):
        call()


@each_stype
def test_copies_are_independent(stype):
    x = sample(5, 3)
    original = sparse(x, stype)
    copies = [
        original.copy(),
        copy.deepcopy(original),
        pickle.loads(pickle.dumps(original)),
        nd.array(original),
    ]
    copies += [original.copyto(mx.cpu(1)), original.copyto(nd.zeros(x.shape, stype=stype))]
    dense = original.copyto(nd.ones(x.shape))
    original *= 2
    original.data[:] = 9
    check(original, 2 * x, stype)
    check(dense, x, "default")
    for one in copies:
        check(one, x, stype)


@each_stype
def test_writes_keep_the_storage_type(stype):
    x, array = sample(5, 3), nd.zeros((5, 3), stype=stype)
    for value in x, 2, nd.array(x), 0, sparse(x, "csr"):
        array[:] = value
        check(
            array,
            np.broadcast_to(value.asnumpy() if isinstance(value, nd.NDArray) else value, x.shape),
            stype,
        )
    array[0, 1] = x[0, 1] = 7
    array += 1
    check(array, x + 1, stype)
    check(nd.exp(nd.array(x), out=array), np.exp(x), stype)


def test_retain_keeps_the_rows_that_are_named_and_stored():
    x = nd.sparse.row_sparse_array(([[1], [2], [3]], [1, 3, 4]), (7, 1))
    kept = nd.sparse.retain(x, nd.array([6, 4, 0, 1, 1, 2]))
    check(kept, [[0], [1], [0], [0], [3], [0], [0]], "row_sparse")
    assert kept.indices.asnumpy().tolist() == [1, 4]


@pytest.mark.parametrize("key", [np.s_[2:5], np.s_[::-2], np.s_[4:2], np.s_[1:, 1:4], np.s_[:, ::-2]])
def test_slices_of_csr_are_csr(key):
    x = sample(7, 5)
    check(sparse(x, "csr")[key], x[key], "csr")
    check(sparse(x, "csr")[-2], x[-2:-1], "csr")


KEEPS = {
    "x * 2": STYPES, "3 * x / 2": STYPES, "-abs(x)": STYPES, "x.tanh()": STYPES, "x.clip(-1, 1)": STYPES,
    "x > 0.5": STYPES, "x + y": STYPES, "x - y": STYPES, "x * y": STYPES, "x * d": STYPES, "d * x": STYPES,
    "x * d[1]": STYPES, "x / (d[:, :1] + 9)": STYPES, "nd.add_n(x, y, x)": STYPES, "x.zeros_like()": STYPES,
    "nd.maximum(x, y)": STYPES,
    "x.astype('float64')": STYPES, "x + 1": [], "x < 1": [], "d - x": [], "x.sum()": [], "x.sum(0)": [],
    "x.mean(axis=1, keepdims=True)": [], "x.norm()": [], "nd._internal._square_sum(x, axis=1)": [],
}  # fmt: skip


@each_stype
@pytest.mark.parametrize("density", [0, 0.5])
@pytest.mark.parametrize("expression", KEEPS)
def test_kernels_agree_with_dense_operators(expression, stype, density, fallbacks):
    x, y, d = (nd.array(sample(7, 4, seed=i, density=(density, 0.5, 1)[i])) for i in range(3))
    expected = eval(expression, dict(nd=nd, x=x, y=y, d=d)).asnumpy()
    result = eval(expression, dict(nd=nd, x=x.tostype(stype), y=y.tostype(stype), d=d))
    check(result, expected, stype if stype in KEEPS[expression] else "default")
    assert not fallbacks()


def test_rows_of_csr_are_taken_and_joined():
    x = sample(7, 4)
    check(nd.take(sparse(x, "csr"), nd.array([5, 1, 1, 9])), x[[5, 1, 1, 6]], "csr")
    check(nd.concat(sparse(x, "csr"), sparse(x[:2], "csr"), dim=0), np.vstack([x, x[:2]]), "csr")
    check(nd.contrib.getnnz(sparse(x, "csr"), axis=0), (x != 0).sum(0), "default")


def test_a_fallback_is_logged_once_unless_silenced(fallbacks, monkeypatch):
    x = sample(4, 3)
    monkeypatch.setenv("MXNET_STORAGE_FALLBACK_LOG_VERBOSE", "0")
    check(nd.cos(sparse(x, "csr")), np.cos(x), "default")
    assert not fallbacks()
    monkeypatch.delenv("MXNET_STORAGE_FALLBACK_LOG_VERBOSE")
    for _ in range(3):
        nd.cos(sparse(x, "csr"))
    (message,) = fallbacks()
    assert "cos" in message and "csr" in message


@pytest.mark.parametrize("right", ["default", "row_sparse"])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("density", [0, 0.4])
@pytest.mark.parametrize("columns", [(), (3,)])
def test_dot_and_its_gradient_of_the_rows_read(right, transposed, density, columns, fallbacks, monkeypatch):
    monkeypatch.setattr(kernels, "_CHUNK", 1)
    a = sample(9, 8, density=density)
    left = a.T if transposed else a
    b, head = sample(left.shape[1], *columns, seed=1), sample(left.shape[0], *columns, seed=2, density=1)
    rhs = sparse(b, right)
    rhs.attach_grad(stype="row_sparse")
    with autograd.record():
        y = nd.sparse.dot(sparse(a, "csr"), rhs, transpose_a=transposed)
    y.backward(nd.array(head))
    check(y, left @ b, "row_sparse" if transposed else "default")
    check(rhs.grad, left.T @ head, "row_sparse")
    assert rhs.grad.indices.asnumpy().tolist() == np.flatnonzero(left.any(0)).tolist()
    assert not fallbacks()


def test_dot_with_csr_on_the_right():
    a, b = sample(4, 6, density=1), sample(6, 5)
    check(nd.dot(nd.array(a), sparse(b, "csr")), a @ b, "csr")
    check(nd.dot(nd.array(a.T), sparse(b.T, "csr"), True, True), a @ b, "default")


def test_arrays_too_large_to_be_dense_work():
    n = 10**12
    weight = nd.sparse.row_sparse_array(([[1, 2]], [n - 1]), (n, 2))
    weight.attach_grad()
    with autograd.record():
        y = nd.dot(nd.sparse.csr_matrix(([3, 5], [7, n - 1], [0, 2]), (1, n)), weight)
    y.backward()
    check(y, [[5, 10]], "default")
    total = pickle.loads(pickle.dumps(weight - weight.grad * 2))
    assert total.indices.asnumpy().tolist() == [7, n - 1]
    assert total.data.asnumpy().tolist() == [[-6, -6], [-9, -8]]


@each_stype
@pytest.mark.parametrize("grad_stype", ["default", *STYPES])
def test_the_gradient_of_a_sparse_array_covers_its_zeros(stype, grad_stype):
    x, d = sparse(sample(5, 3), stype), nd.array(sample(5, 3, seed=1))
    x.attach_grad("add", grad_stype)
    d.attach_grad()
    for _ in range(2):
        with autograd.record():
            y = (x * d + x).as_in_context(mx.cpu(1))
        assert y.stype == stype
        y.backward()
    check(x.grad, 2 * (d.asnumpy() + 1), grad_stype)
    check(d.grad, x.asnumpy(), "default")


def test_gradients_pass_through_casts_and_retain():
    x = nd.array(sample(4, 2))
    x.attach_grad()
    with autograd.record():
        y = x.tostype("csr").tostype("row_sparse").retain([0, 2]).tostype("default")
    check(autograd.grad(y, x)[0], [[1, 1], [0, 0], [1, 1], [0, 0]], "default")


@pytest.mark.parametrize("weight_stype", ["default", "row_sparse"])
def test_update_operators_step_only_the_gradients_rows(weight_stype):
    w, g = sample(6, 2, seed=1), sample(6, 2, density=1)
    weight, momentum = sparse(w, weight_stype), sparse(np.ones_like(w), weight_stype)
    nd.sgd_mom_update(weight, sparse(g, "row_sparse"), momentum, 0.1, momentum=0.5, wd=0.2, out=weight)
    velocity = 0.5 - 0.1 * (g + 0.2 * w)
    check(momentum, np.where(g != 0, velocity, 1), weight_stype)
    check(weight, np.where(g != 0, w + velocity, w), weight_stype)


def test_files_keep_storage_types(tmp_path):
    arrays = {f"{stype}{d}": sparse(sample(5, 3, density=d), stype) for stype in STYPES for d in (0, 0.5)}
    for name in "a.params", "a.safetensors":
        nd.save(tmp_path / name, arrays)
        for key, array in nd.load(tmp_path / name).items():
            check(array, arrays[key].asnumpy(), arrays[key].stype if name == "a.params" else "default")


def test_a_file_is_written_as_mxnet_wrote_it(tmp_path, request):
    recorded = request.config.rootpath / "tests/core/formats/mxnet/recorded/sparse.params"
    arrays = nd.load(recorded)
    assert all(array.stype == name for name, array in arrays.items())
    nd.save(tmp_path / "a", arrays)
    assert (tmp_path / "a").read_bytes() == recorded.read_bytes()


@pytest.mark.parametrize(
    "index",
    [([0, 3],), ([-1, 1],), ([1, 1],), ([2, 1],), ([1],), ([0, 1, 2, 2], [0, 2]), ([0, 2, 1, 2], [0, 1]),
     ([0, 2, 2, 2], [1, 1]), ([0, 2], [0, 1]), ([1, 1, 2, 2], [0, 1]), ([0.0, 1.0],)],
)  # fmt: skip
def test_a_file_with_malformed_indices_is_refused(index, tmp_path):
    values = np.ones((2, 2) if len(index) == 1 else 2, "float32")
    save_arrays(tmp_path / "a", [SparseParts((3, 2), values, tuple(map(np.array, index)))])
    with pytest.raises(FormatError, match="indices of array 1 of 1 .* expected"):
        nd.load(tmp_path / "a")


def test_an_executor_takes_sparse_arguments_and_gradients():
    a, b = sample(4, 6), sample(6, 2, density=1)
    graph = mx.sym.sparse.dot(mx.sym.var("a", stype="csr"), mx.sym.var("b"))
    executor = graph.simple_bind(mx.cpu(), {"b": "write"}, a=a.shape, b=b.shape)
    assert executor.arg_dict["a"].stype == "csr"
    check(executor.forward(is_train=True, a=sparse(a, "csr"), b=b)[0], a @ b, "default")
    executor.backward()
    check(executor.grad_dict["b"], a.T @ np.ones((4, 2)), "row_sparse")


def test_a_store_sums_sparse_values_and_gives_out_rows():
    w, g = sample(6, 2, seed=1, density=1), sample(6, 2)
    store, outs = mx.kv.create(), [nd.zeros((6, 2), mx.cpu(i), stype="row_sparse") for i in range(2)]
    store.init("w", sparse(w, "row_sparse"))
    store.set_optimizer(mx.optimizer.SGD(learning_rate=1))
    store.push("w", [sparse(g, "row_sparse").as_in_context(mx.cpu(i)) for i in range(2)])
    store.row_sparse_pull("w", outs, row_ids=[nd.array([4, 1, 4]), nd.array([[0]])])
    for out, rows in zip(outs, ([1, 4], [0])):
        assert out.indices.asnumpy().tolist() == rows
        assert_allclose(out.data.asnumpy(), (w - 2 * g)[rows], rtol=1e-6)
    with pytest.raises(MXNetError, match="expected row_sparse"):
        store.row_sparse_pull("w", nd.zeros((6, 2)), row_ids=nd.array([0]))


def test_iterators_give_csr_batches(tmp_path):
    (tmp_path / "a").write_text("1 0:0.5 2:1.5 # note\n\n-2\n3:0.1 qid:4 2:3 1:2\n")
    x = np.float32([[0.5, 0, 1.5], [0, 0, 0], [0, 2, 3]])
    first, last = mx.io.LibSVMIter(tmp_path / "a", (3,), 2)
    check(first.data[0], x[:2], "csr")
    check(last.data[0], x[[2, 0]], "csr")
    check(last.label[0], [3, 1], "default")
    assert last.pad == 1
    (part,) = mx.io.LibSVMIter(tmp_path / "a", 3, 2, tmp_path / "a", 3, num_parts=2, part_index=1)
    check(part.label[0], x[1:], "csr")
    (batch,) = mx.io.NDArrayIter(scipy.sparse.csr_matrix(x), batch_size=2, last_batch_handle="discard")
    check(batch.data[0], x[:2], "csr")
    with pytest.raises(FormatError, match="from 0 to 1 on line 1"):
        mx.io.LibSVMIter(tmp_path / "a", 2, 2)


def test_a_loader_stacks_sparse_rows_or_passes_sparse_batches_from_workers():
    x = sample(4, 3)
    dataset = mx.gluon.data.ArrayDataset(sparse(x, "csr"))
    (batch,) = mx.gluon.data.DataLoader(dataset, 4)
    check(batch, x[:, None], "default")
    (batch,) = mx.gluon.data.DataLoader(
        dataset, 4, batchify_fn=lambda rows: nd.concat(*rows, dim=0), num_workers=1
    )
    check(batch, x, "csr")


@each_stype
def test_random_arrays_have_the_density_asked_for(stype):
    np.random.seed(0)
    array = mx.test_utils.rand_ndarray((400, 5), stype, 0.25, modifier_func=lambda x: x + 1)
    array.check_format()
    assert array.stype == stype and 0.2 < (array.asnumpy() >= 1).mean() < 0.3


@pytest.mark.parametrize("places", [9, 10**12], ids=["marked", "sorted"])
@pytest.mark.parametrize("shape", [(0,), (20,), (4, 5)])
def test_distinct_positions_ascend_and_lead_back_to_the_given_ones(places, shape):
    positions = np.random.default_rng(0).integers(0, 9, shape)
    found, at = distinct(positions, places)
    assert found.tolist() == sorted(set(positions.ravel().tolist()))
    assert_array_equal(found[at], positions)
