"""What the matcher promises to every fusion, on graphs of primitives."""

import pytest

from mxgluon._core import primitives as p
from mxgluon._core.graph import Graph, Origin, Phase, Value, emitting
from mxgluon._core.graph.dtype import float32
from mxgluon._core.transforms.fusion import Fusion, fuse
from mxgluon._core.transforms.patterns import after, op, operand, product

X, Y = operand("x"), operand("y")
a, b = Value((3,), float32), Value((3,), float32)


def fused(pattern, *outputs, replace=lambda x, **others: p.softplus(x)):
    return fuse(Graph([a, b], outputs), [Fusion(pattern, replace)])


def names(graph):
    return [node.op.name for node in graph.nodes if node.op is not p.scalar_p]


def test_sums_and_products_match_in_either_order_and_differences_do_not():
    for y in p.exp(a) + b, b + p.exp(a):
        assert names(fused(op(p.exp, X) + Y, y)) == ["softplus"]
    assert names(fused(op(p.exp, X) - Y, b - p.exp(a))) == ["exp", "sub"]


def test_a_name_stands_for_one_value():
    assert names(fused(X * op(p.exp, X), a * p.exp(a))) == ["softplus"]
    assert names(fused(X * op(p.exp, X), b * p.exp(a))) == ["exp", "mul"]


@pytest.mark.parametrize("spell", [lambda e: a * e / 2, lambda e: 0.5 * a * e, lambda e: e * (a / 4) * 2])
def test_a_product_matches_in_any_grouping(spell):
    assert names(fused(product(X, op(p.exp, X), times=0.5), spell(p.exp(a)))) == ["softplus"]
    assert "exp" in names(fused(product(X, op(p.exp, X), times=0.501), spell(p.exp(a))))


def test_an_inner_value_with_another_use_stays_unless_it_is_shared():
    inner = p.exp(a)
    assert names(fused(op(p.exp, X) + Y, inner + b, inner)) == ["exp", "add"]
    assert names(fused(op(p.exp, X) + Y, inner + b, -inner)) == ["exp", "add", "neg"]
    assert names(fused(op(p.exp, X) + Y, inner + inner)) == ["exp", "add"]
    assert names(fused(op(p.exp, X).shared() + Y, inner + b, inner)) == ["exp", "softplus"]


def test_a_match_lies_in_one_phase_and_its_replacement_stays_there():
    forward = p.exp(a)
    with emitting(phase=Phase.BACKWARD):
        across, within = forward + b, p.exp(b) + a
    graph = fused(op(p.exp, X) + Y, across, within)
    assert names(graph) == ["exp", "add", "softplus"] and graph.nodes[-1].phase is Phase.BACKWARD


def test_a_replacement_has_the_named_nodes_origin_and_inherits_the_others():
    with emitting(Origin("first")):
        inner = p.exp(a)
    with emitting(Origin("second")):
        y = inner + b
    (node,) = fused(op(p.exp, X).named("main") + Y, y).nodes
    assert (node.origin.op, [origin.op for origin in node.merged]) == ("first", ["second"])


def test_a_replacement_of_another_shape_is_refused():
    rows = Value((2, 3), float32)
    graph = Graph([a, rows], [p.exp(a) + rows])
    assert fuse(graph, [Fusion(op(p.exp, X) + Y, lambda x, y: p.softplus(x))]) is graph


def test_the_longest_match_that_is_not_declined_wins():
    pattern, y = after(op(p.exp, X), "steps", [p.sin], most=8), p.sin(p.sin(p.sin(p.exp(a))))
    graph = fused(pattern, y, replace=lambda x, steps: p.softplus(x) if len(steps) < 3 else None)
    assert names(graph) == ["softplus", "sin"]


def test_a_search_does_not_follow_every_path_through_shared_values():
    y = p.exp(a)
    for _ in range(40):
        y = y * y
    graph = fused(op(p.sin, after(op(p.exp, X), "steps", [p.mul], most=64)), p.sin(y))
    assert len(graph.nodes) == 42
