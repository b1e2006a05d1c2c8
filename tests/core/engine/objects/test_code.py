"""A watch tells our code apart by its module's name, so moving a module can change what a trace guards."""

import pytest

import mxgluon as mx
from mxgluon._core.engine import Op, Tracer, Tracing
from mxgluon._core.engine.objects.code import Author, author_of
from mxgluon._core.engine.state.watch import Watch
from mxgluon._core.engine.tracing import own_gradient


@pytest.mark.parametrize(
    ("author", "classes"),
    [
        (Author.LAYER, [mx.io.DataBatch, mx.io.NDArrayIter, mx.gluon.nn.Dense, mx.gluon.Trainer]),
        (Author.ENGINE, [mx.gluon.Block, mx.gluon.HybridBlock, mx.gluon.Parameter, mx.nd.sparse.CSRNDArray]),
        (Author.QUIET, [Op, Tracer, Tracing, Watch]),
    ],
)
def test_our_classes_have_their_authors(author, classes):
    assert [x for x in classes if author_of(x.__module__) is not author] == []


def test_what_runs_a_users_gradient_is_not_quiet():
    assert author_of(own_gradient.__name__) is Author.ENGINE
