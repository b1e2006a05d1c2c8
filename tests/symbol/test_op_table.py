"""Every row of the op table, through an exported file and as a symbol built without shapes."""

import re
import warnings

import pytest

import mxgluon as mx
from mxgluon._core.engine import REGISTRY
from tests.support.op_table import all_cases

# Exported graphs are in predict mode, and write to no input.
CASES = {
    name: case for name, case in all_cases().items() if case.inputs and not (case.writes or case.training)
}

# These are written in other operators, which cannot update the states among their inputs.
STATEFUL = {name for name in CASES if re.search("multi_(mp_|sgd_mom|adamw)", name)}


class Row(mx.gluon.HybridBlock):
    def __init__(self, case):
        super().__init__()
        self.case = case

    def forward(self, *arrays):
        return self.case.function(*arrays)


def export(case, folder):
    """The files of a row, the names of its inputs, and whether MXNet should be able to read them."""
    block = Row(case)
    block.hybridize()
    case.run(block)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        files = block.export(folder / "row")
    count = len(case.inputs)
    return files, ["data"] if count == 1 else [f"data{i}" for i in range(count)], not caught


def listed(results):
    return results if isinstance(results, list) else [results]


@pytest.mark.parametrize("name", sorted(STATEFUL))
def test_a_row_whose_writes_would_be_lost_is_refused(name, tmp_path):
    with pytest.raises(mx.MXNetError, match="writes to its input"):
        export(CASES[name], tmp_path)


@pytest.mark.parametrize("name", [name for name in CASES if name not in STATEFUL])
def test_exported_row_imports_and_gives_the_same(name, tmp_path):
    case = CASES[name]
    files, inputs, _ = export(case, tmp_path)
    used = [x for x in inputs if x in mx.sym.load(files[0]).list_inputs()]
    block = mx.gluon.SymbolBlock.imports(files[0], inputs if used else [], files[1])
    with mx.util.np_array(REGISTRY[case.op].numpy), mx.util.np_shape(REGISTRY[case.op].numpy):
        case.verify(case.run(lambda *arrays: listed(block(*(arrays if used else ())))))


@pytest.mark.parametrize(
    "name", [name for name, case in CASES.items() if not case.call and not REGISTRY[case.op].numpy]
)
def test_symbol_has_the_outputs_and_shapes_of_the_row(name):
    case = CASES[name]
    variables = [mx.sym.var(f"x{i}", dtype=x.dtype) for i, x in enumerate(case.inputs)]
    graph = mx.sym.load_json(REGISTRY[case.op](*variables, **case.attrs).tojson())
    shapes = graph.infer_shape_partial(**{f"x{i}": x.shape for i, x in enumerate(case.inputs)})[1]
    for inferred, y in zip(shapes, case.run(), strict=True):
        assert len(inferred) == y.ndim
        assert all(size in (0, real) for size, real in zip(inferred, y.shape))  # 0 where it depends on data
