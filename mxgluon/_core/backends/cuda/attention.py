"""Lowers attention and its gradient to the kernels of include/attention.cuh, which store no scores.

A step that suits cuDNN also has what csrc/cuda/attention.cc needs to put that in their place.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

from .... import _native
from ... import primitives as p
from ...graph import Node, Size, Value, larger, product
from ...graph.dtype import int64
from ..heads import laid_like, with_rows
from ..lowering import Lowering, Rule
from ..operand import Operand
from .choose_attention import FEW_QUERIES, suits_cudnn
from .devices import autotunes, library_attrs
from .linear import TILE
from .loops import literal_text
from .source import Source, Wide, computed

_AMPERE = 80
_THREADS, _KEYS_IN_ROUND = 256, 128  # as in include/attention.cuh
_OF_QUERIES, _OF_KEYS = ("q", "y", "g", "dq"), ("k", "v", "dk", "dv")

# What each step does to a score `s` and its slope `d`, by its name and the place of the scores.
_STEPS = {
    ("add", 0): "s += {0};",
    ("add", 1): "s += {0};",
    ("sub", 0): "s -= {0};",
    ("sub", 1): "s = {0} - s, d = -d;",
    ("mul", 0): "s *= {0}, d *= {0};",
    ("mul", 1): "s *= {0}, d *= {0};",
    ("div", 0): "s /= {0}, d /= {0};",
    ("div", 1): "d = -d * {0} / (s * s), s = {0} / s;",
    ("tanh", 0): "s = tanh(s), d *= 1 - s * s;",
    ("where", 1): "if (!{0}) s = {1}, d = 0;",
    ("where", 2): "if ({0}) s = {1}, d = 0;",
    ("causal", 0): "if (j > i + keys - queries) s = -infinity(), d = 0;",
}


def _with_heads(x: Operand) -> Operand:
    return x.broadcast((*[1] * (4 - len(x.shape)), *x.shape))


def _parts(size: Size, each: int) -> Size:
    return (size + each - 1) // each


class _Problem:
    """The operands of one node, and the text of the `Problem` that reads them."""

    def __init__(self, lowering: Lowering, node: Node, others: Sequence[Value]) -> None:
        self.lowering, self.node = lowering, node
        self.inputs = {name: _with_heads(with_rows(lowering, x)) for name, x in zip("qkv", node.inputs)}
        *self.batch, self.heads, self.queries, self.depth = self.inputs["q"].shape
        self.key_heads, self.keys, self.width = self.inputs["v"].shape[-3:]
        self.group = self.heads // larger(self.key_heads, 1)
        self.names = [f"b{i}" for i in range(len(self.batch))]
        self.number = computed(node.inputs[0].dtype)
        self.library = self._library_attrs()
        self.others = [*map(lowering.operand, (node.inputs[3], *others))]
        if scale := node.inputs[3].made_by(p.scalar_p):  # Not rounded to half precision, as in cuDNN.
            value = self.library.get("scale", scale.attrs["value"])
            self.others[0] = lowering.scalar(value, node.inputs[0].dtype.wide)

    def _library_attrs(self) -> dict[str, Any]:
        """cuDNN takes the scale as a number on the host. Its gradient adds in no fixed order."""
        gpu, node = cast("_native.Gpu", self.lowering.device), self.node
        scale, may_run = node.inputs[3].made_by(p.scalar_p), node.op is p.attention or autotunes()
        if not (scale and may_run and gpu.architecture >= _AMPERE and node.inputs[0].dtype.is_half):
            return {}
        if not (suits_cudnn(node) and (found := library_attrs(gpu, "cuDNN"))):
            return {}
        return {**found, "scale": float(scale.attrs["value"]), "causal": len(node.attrs["steps"]) > 1}

    def source(self, outputs: dict[str, Operand]) -> Source:
        inputs, scores = dict(self.inputs), (*self.batch, self.heads, self.queries, self.keys)
        for i, x in enumerate(self.others):
            if not literal_text(self.lowering, x):
                inputs[f"x{i}"] = x.broadcast(scores)
        for i, (name, stream) in enumerate(self.node.attrs["steps"]):
            if name == "dropout":
                inputs["seed"] = self.lowering.scalar(0, int64, "seed")
                inputs[f"stream{i}"] = self.lowering.scalar(stream, int64, "stream")
        return Source(self.node.op.name, inputs, outputs)

    def at(self, k: Source, name: str, *coordinates: str) -> str:
        """The address of an operand's element, or of its row."""
        strides = {**k.inputs, **k.outputs}[name].strides[: len(self.names) + len(coordinates)]
        return f"(a.{name} + {k.offset([*self.names, *coordinates], strides)})"

    def _steps(self, k: Source) -> list[str]:
        """The statements before the softmax, and those after it."""
        scale, *operands = (
            literal_text(self.lowering, x) or f"widen(*{self.at(k, f'x{i}', 'head', 'i', 'j')})"
            for i, x in enumerate(self.others)
        )
        texts = [f"T d = {scale}; s *= d;"]
        for i, (name, place, own) in enumerate(p.attention_steps(self.node.attrs["steps"], operands)):
            if name == "softmax":
                texts.append("T s = 1, d = 0;")
            elif name == "dropout":
                shape = (*self.batch, self.heads, self.queries, self.keys)
                strides = [product(shape[axis + 1 :]) for axis in range(len(shape))]
                position = k.offset([*self.names, "head", "i", "j"], strides)
                texts[-1] += (
                    f"if (!({own[0]} <= draws.at(*a.seed, *a.stream{i} + {own[1]}, {position}))) s = 0;"
                )
            else:
                texts[-1] += _STEPS[name, place].format(*own)
        return texts

    def declare(self, k: Source, members: str) -> str:
        """Declares `p`, given the batch's coordinates and `key_head`."""
        (before, after), steps = self._steps(k), self.node.attrs["steps"]
        # A score of minus infinity at one dot product is so at all, unless something is divided by it.
        hides = "false" if ("div", 1) in steps else "score(0, head, i, j).value == -infinity()"
        sizes = {name: k.size(getattr(self, name)) for name in ("group", "queries", "keys", "depth", "width")}
        for name in (x for x in (*k.inputs, *k.outputs) if x in (*_OF_QUERIES, *_OF_KEYS)):
            given, place = ("i64 head, i64 i", "head") if name in _OF_QUERIES else ("i64 i", "key_head")
            members += f"__device__ auto {name}({given}) const {{ return {self.at(k, name, place, 'i')}; }}\n"
        coordinates = ", ".join([*self.names, "key_head"])
        return f"""using T = {self.number};
            struct Problem {{
                const Args& a;
                const i64 {coordinates}, {", ".join(sizes)};
                const bool clears = {int(self.node.attrs["clears"])} || keys == 0;
                __device__ Score<T> score(T s, i64 head, i64 i, i64 j) const {{ {before} return {{s, d}}; }}
                __device__ T gain(Draws& draws, i64 head, i64 i, i64 j) const {{ {after} return s; }}
                __device__ bool hides(i64 head, i64 i, i64 j) const {{ return {hides}; }}
                {members}
            }};
            const Problem p{{a, {coordinates}, {", ".join(sizes.values())}}};"""

    def wide(self, k: Source) -> Wide:
        rows = {name: x for name, x in {**k.inputs, **k.outputs}.items() if name in (*_OF_QUERIES, *_OF_KEYS)}
        return Wide(4, [self.depth, self.width, *(n for x in rows.values() for n in x.strides[:-1])], rows)

    def emit(self, k: Source, attrs: dict[str, Any]) -> None:
        self.lowering.emit(k.name, [*k.inputs.values()], [*k.outputs.values()], {**attrs, **self.library})


def _unit_factors(lowering: Lowering, like: Source) -> dict[str, Any]:
    k, rows = (
        Source("unit_factors", like.inputs, like.outputs),
        product(like.outputs["statistics"].shape[:-1]),
    )
    return k.launch(lowering, f"{k.each_element(rows)} a.statistics[{k.size(rows)} + n] = 1;", "flat", [rows])


def _forward(lowering: Lowering, node: Node) -> list[Operand]:
    problem, (result, statistics) = _Problem(lowering, node, node.inputs[4:]), node.outputs
    y = laid_like(lowering, result, lowering.operand(node.inputs[0]))
    kept = lowering.new(*statistics.type, (statistics.ndim - 1, *range(statistics.ndim - 1)))
    keeps = bool(lowering.graph.users[statistics])
    k = problem.source({"y": _with_heads(y), **({"statistics": _with_heads(kept)} if keeps else {})})
    stores = "".join(
        f"*{problem.at(k, 'statistics', 'head', 'i', str(i))} = {name};"
        for i, name in enumerate(("peak", "factor") if keeps else ())
    )
    tiles, few = 1 if problem.width <= TILE else 2, bool(problem.queries <= FEW_QUERIES)
    rows = 1 if few else TILE
    grid = *problem.batch, problem.key_heads, problem.group, _parts(problem.queries, rows)
    grid += (larger(_parts(problem.width, tiles * TILE), 1),)
    body = f"""{k.unravel("blockIdx.x", [*problem.names, "key_head", "member", "down", "across"], grid)}
        {problem.declare(k, f"__device__ void keep(i64 head, i64 i, T peak, T factor) const {{ {stores} }}")}
        attend_{"one" if few else "tile"}<T, V, {tiles}>(
            a.schedule, p, key_head * p.group + member, down * {rows}, across * {tiles * TILE});"""
    # A split takes at least four steps. Joining them costs about as much as one round of a few queries.
    steps = 2 * _parts(problem.keys, _KEYS_IN_ROUND) if few else 4 * _parts(problem.keys, TILE)
    partial_bytes = _THREADS * (1 if few else 4) * (2 + 4 * tiles) * statistics.dtype.itemsize
    attrs = k.launch(
        lowering, body, "tiles", [product(grid), steps], problem.wide(k), partial_bytes=partial_bytes
    )
    if keeps and problem.library:
        attrs["finish"] = [_unit_factors(lowering, k)]
    problem.emit(k, attrs)
    return [y, kept]


def _row_terms(problem: _Problem, like: Source) -> dict[str, Any]:
    """For each query, the mean of its weights' gradients under the weights, and for cuDNN its log-sum-exp."""
    k, shape = (
        Source("attention_rows", like.inputs, like.outputs),
        (*problem.batch, problem.heads, problem.queries),
    )
    peak, factor = (f"*{problem.at(k, 'statistics', 'head', 'i', i)}" for i in "01")
    body = f"""const Team team(a.schedule, 1);
        {k.unravel("team.line", [*problem.names, "head", "i"], shape)}
        const bool active = team.line < {k.size(product(shape))};
        auto total = repeat<1>({problem.number}(0));
        for (i64 n = team.member * V; active && n < {k.size(problem.width)}; n += team.size * V) {{
            const auto g = load<V>({problem.at(k, "g", "head", "i")} + n);
            const auto y = load<V>({problem.at(k, "y", "head", "i")} + n);
            EACH(v, V) total[0] = fma(g[v], y[v], total[0]);
        }}
        team.reduce(total, [](auto p, auto q) {{ return p + q; }});
        if (!active || team.member > 0) return;
        a.means[team.line] = total[0];
        {f"a.logs[team.line] = {peak} - log({factor});" if problem.library else ""}"""
    return k.launch(problem.lowering, body, "rows", [product(shape), problem.width], problem.wide(k))


def _backward(lowering: Lowering, node: Node) -> list[Operand]:
    problem, (result, statistics, head) = _Problem(lowering, node, node.inputs[4:-3]), node.inputs[-3:]
    y = with_rows(lowering, result)
    g = lowering.dense(head, y.order()) if problem.library else with_rows(lowering, head)
    problem.inputs.update(
        y=_with_heads(y), g=_with_heads(g), statistics=_with_heads(lowering.operand(statistics))
    )
    gradients = [laid_like(lowering, dx, lowering.operand(x)) for dx, x in zip(node.outputs, node.inputs)]
    outputs = dict(zip(("dq", "dk", "dv"), map(_with_heads, gradients), strict=True))
    for name in ("logs", "means") if problem.library else ("means",):
        outputs[name] = lowering.new((*problem.batch, problem.heads, problem.queries), statistics.dtype)
    k = problem.source(outputs)
    terms = {"peak": ("statistics", "head", "i", "0"), "factor": ("statistics", "head", "i", "1")}
    members = "".join(
        f"__device__ T {name}(i64 head, i64 i) const {{ return *{problem.at(k, *place)}; }}\n"
        for name, place in {**terms, "mean": ("means", "head", "i")}.items()
    )
    widest, of_keys = larger(problem.depth, problem.width), _parts(problem.keys, TILE)
    tiles, of_queries = 1 if widest <= TILE else 2, _parts(problem.queries, TILE)
    grid = (
        *problem.batch,
        problem.key_heads,
        of_keys + problem.group * of_queries,
        _parts(widest, tiles * TILE),
    )
    body = f"""{k.unravel("blockIdx.x", [*problem.names, "key_head", "tile", "across"], grid)}
        {problem.declare(k, members)}
        const i64 column = across * {tiles * TILE};
        if (tile < {k.size(of_keys)}) return pull_to_keys<T, V, {tiles}>(p, tile * kTile, column);
        {k.unravel(f"tile - {k.size(of_keys)}", ["member", "down"], (problem.group, of_queries))}
        pull_to_queries<T, V, {tiles}>(p, key_head * p.group + member, down * kTile, column);"""
    first = [_row_terms(problem, k)]
    problem.emit(k, k.launch(lowering, body, "tiles", [product(grid), 1], problem.wide(k), first=first))
    return gradients


ATTENTION_RULES: dict[p.Primitive, Rule] = {p.attention: _forward, p.attention_grad: _backward}
