import io
import re
import shutil
import warnings
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib.figure
import pytest

import mxgluon as mx
from mxgluon import nd, sym
from mxgluon._core.engine.reports.memory_plan import MemoryPlan, Placement
from mxgluon.gluon import nn

# Each with the text that shows it.
NAMES = {
    'say "hi"': 'say "hi"',
    "<b>x</b>": "<b>x</b>",
    "a\\N\\": "a\\N\\",
    '\\"]; x [label="': '\\"]; x [label="',
    r"$\frac$ &amp;": r"$\frac$ &amp;",
    "two\nlines\x00": r"two\nlines\x00",
    "a:b|{c}": "a:b|{c}",
    "größe λ": "größe λ",
}
STRING = r'"((?:[^"\\]|\\.)*)"|(\w+)'


def labels(dot):
    """The lines of each node's label, read as DOT's grammar has it."""
    found = re.findall(rf"^\s+n\d+ \[label=(?:{STRING})", dot.source, re.MULTILINE)
    decoded = (re.sub(r"\\(.)", lambda m: "\n" if m[1] == "n" else m[1], a or b) for a, b in found)
    return [x.replace("&amp;", "&").split("\n") for x in decoded]


def edges(dot):
    return [x.strip() for x in re.findall(r'-> n\d+ \[label="([^"]*)"', dot.source)]


def convnet():
    y = sym.Convolution(sym.var("data"), kernel=(3, 3), stride=(2, 2), num_filter=4, name="conv")
    y = sym.Activation(sym.BatchNorm(y, name="norm"), "relu", name="act")
    return sym.FullyConnected(y, num_hidden=5, name="fc")


def mlp(kind=nn.HybridSequential):
    net = kind(prefix="net_")
    with net.name_scope():
        net.add(nn.Dense(4, "relu"), nn.BatchNorm(), nn.Dense(2))
    return net


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.text, self.tags = "", set()
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_a_plot_has_the_operators_with_their_settings_and_shapes():
    dot = mx.viz.plot_network(convnet(), shape={"data": (1, 3, 9, 9)}, dtype={"data": "float16"})
    kinds = ["data", "Convolution 3x3/2x2, 4", "BatchNorm", "Activation relu", "FullyConnected 5"]
    assert [lines[0] for lines in labels(dot)] == kinds
    assert edges(dot) == ["3x9x9(float16)", *["4x4x4(float16)"] * 3]
    assert mx.visualization.plot_network is mx.viz.plot_network


def test_weights_attributes_and_the_format_can_be_chosen():
    dot = mx.viz.plot_network(convnet(), "net", "svg", node_attrs={"shape": "oval"}, hide_weights=False)
    assert ["norm_moving_var"] in labels(dot) and dot.source.count("shape=oval") == len(labels(dot))
    assert (dot.filename, dot.format) == ("net.gv", "svg")


def test_subgraphs_are_framed():
    dot = mx.viz.plot_network(convnet().get_backend_symbol("ONEDNN"), shape=(1, 3, 9, 9))
    frames = re.findall(r"subgraph cluster_\d+ \{(.*?)\n\t\}", dot.source, re.DOTALL)
    assert [len(re.findall(r"n\d+ \[", x)) for x in frames] == [3, 1] and "sg_onednn_conv_bn_act_0" in frames[
        0
    ]
    assert len(edges(dot)) == 4


@pytest.mark.parametrize("how", ["bare", "shape", "array", "called", "plain", "imported"])
def test_a_block_is_plotted_in_any_state(how, tmp_path):
    net, x = mlp(nn.Sequential if how == "plain" else nn.HybridSequential), nd.ones((2, 3))
    if how != "bare":
        net.initialize()
    if how in ("called", "imported"):
        net.hybridize()
        net(x)
    if how == "imported":
        net = nn.SymbolBlock.imports(net.export(tmp_path / "net")[0], "data")
    dot = mx.viz.plot_network(net, shape={"called": None, "array": x}.get(how, {"data": (2, 3)}))
    kinds = ["data", "FullyConnected 4", "Activation relu", "BatchNorm", "FullyConnected 2"]
    assert [lines[0] for lines in labels(dot)] == kinds and edges(dot) == ["3", "4", "4", "4"]


def test_nodes_of_one_name_stay_apart():
    graph = sym.FullyConnected(
        sym.FullyConnected(sym.var("x"), num_hidden=3, name="f"), num_hidden=2, name="f"
    )
    with pytest.warns(RuntimeWarning, match="same name in your graph: f_weight, f_bias"):
        assert edges(mx.viz.plot_network(graph, shape={"x": (1, 7)})) == ["7", "3"]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("attrs", [{}, {"shape": "record"}])
def test_names_stay_text_in_dot(name, attrs):
    graph = sym.relu(sym.var(name), name=name).get_backend_symbol("default")
    dot = mx.viz.plot_network(graph, title=name, node_attrs=attrs)
    assert labels(dot) == [[NAMES[name]], ["relu", NAMES[name]]]
    if shutil.which("dot"):  # Where it is installed, it confirms the above.
        texts = ElementTree.fromstring(dot.pipe("svg")).iter("{http://www.w3.org/2000/svg}text")
        assert [x.text for x in texts].count(NAMES[name]) == 2


def test_the_summary_counts_parameters_from_their_shapes(capsys):
    mx.viz.print_summary(convnet(), {"data": (1, 3, 9, 9)})
    rows = [line.split() for line in capsys.readouterr().out.splitlines() if line[0] not in "_="]
    assert rows[1:] == [
        ["data(null)", "3x9x9", "0"],
        ["conv(Convolution)", "4x4x4", "112", "data"],
        ["norm(BatchNorm)", "4x4x4", "8", "conv"],
        ["act(Activation)", "4x4x4", "0", "norm"],
        ["fc(FullyConnected)", "5", "325", "act"],
        ["Total", "params:", "445"],
    ]


def test_the_summary_counts_a_shared_weight_once_and_admits_what_it_cannot_tell(capsys):
    def layer(x):
        return sym.FullyConnected(x, sym.var("w"), num_hidden=3, no_bias=True)

    mx.viz.print_summary(layer(layer(sym.var("x"))), {"x": (1, 3)}, 60, [30, 40, 50, 60])
    assert "Total params: 9\n" + "_" * 60 + "\n" in capsys.readouterr().out
    mx.viz.print_summary(mlp())
    assert "array(s) whose size needs `shape`" in capsys.readouterr().out


@pytest.mark.parametrize("function", [mx.viz.plot_network, mx.viz.print_summary])
def test_bad_input_is_refused(function):
    with pytest.raises(TypeError, match="a Symbol or a Block, but got str"):
        function("net")
    with pytest.raises(ValueError, match=r"cannot infer the shapes of data.* from those of \['dta'\]"):
        function(convnet(), shape={"dta": (1, 3, 9, 9)})
    with pytest.raises(TypeError, match="tuple of sizes as the shape of data"):
        function(convnet(), shape={"data": "large"})


def axes():
    return matplotlib.figure.Figure(figsize=(9, 4)).subplots()


def test_a_plan_is_drawn_by_lifetime_and_offset():
    plan = MemoryPlan(3000, [Placement("a", 0, 1000, 0, 1, 1), Placement("b", 1000, 2000, 1, 3, 1)])
    ax = plan.plot(axes())
    assert [x.get_bbox().bounds for x in ax.patches] == [(0, 0, 2, 1), (1, 1, 3, 2)]
    assert ax.get_ylabel() == "offset (kB)" and "arena 3.00 kB" in ax.get_title()
    assert not MemoryPlan(0, []).plot(axes()).patches and "0 buffers" in MemoryPlan(0, [])._repr_html_()


def test_the_plan_of_a_block_is_drawn_whole():
    net = mlp()
    net.initialize()
    with mx.autograd.record():
        plan = net.memory_plan(nd.ones((8, 3)))
    assert len(plan.plot(axes()).patches) == plan._repr_html_().count("<rect") == len(plan.buffers) > 0


@pytest.mark.parametrize("name", NAMES)
def test_names_stay_text_in_plans(name):
    plan, file = MemoryPlan(64, [Placement(name, 0, 64, 0, 0, 1)]), io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("error", "Glyph")
        plan.plot(axes()).figure.savefig(file, format="svg")
    assert NAMES[name] in ElementTree.fromstring(file.getvalue()).itertext()
    texts = ["".join(x.itertext()) for x in ElementTree.fromstring(plan._repr_html_()).iter()]
    assert NAMES[name] in texts and f"{NAMES[name]}: 64 B" in texts


@pytest.mark.parametrize("name", NAMES)
def test_a_block_is_a_tree_in_jupyter_and_its_names_stay_text(name):
    net = mlp()
    net.register_child(nn.Dense(3, in_units=2), name)
    page = Page(net._repr_html_())
    assert f"{NAMES[name]} Dense(2 -> 3, linear) 9 parameters" in page.text
    assert "weight (3, 2) float32" in page.text and "sizes not yet known" in page.text
    assert net._repr_html_().count("<b>") == len(list(net._walk_blocks())) - 1 and page.tags == {
        "details",
        "summary",
        "span",
        "div",
        "b",
    }
