"""Random operators. Each classic distribution comes with numbers, with arrays, and in an array's shape."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from .. import primitives as p
from ..engine import op
from ..errors import DTypeError, ShapeError
from ..graph import DType, Shape, Value, product
from ..graph.dtype import float32, float64, int32, int64
from . import sampling
from .arguments import as_value, dtype_of, new_shape, require, shape_of, size_of


class _Distribution(NamedTuple):
    draw: Callable[..., Value]  # from the shape, the dtype, and the parameters, which broadcast to the shape
    defaults: dict[str, Any]
    what: str
    positive: tuple[str, ...] = ()  # the parameters that cannot be negative


def _gamma(shape: Shape, dtype: DType, alpha: Value, scale: Any) -> Value:
    return sampling.gamma(p.broadcast(alpha, shape)) * scale


def _mixed_poisson(shape: Shape, dtype: DType, mu: Value, alpha: Value) -> Value:
    spread = p.where(alpha > 0, alpha, 1)
    return sampling.poisson(shape, p.where(alpha > 0, _gamma(shape, dtype, 1 / spread, mu * spread), mu))


def _open_uniform(shape: Shape, dtype: DType) -> Value:
    return p.maximum(sampling.uniform(shape, dtype), 2.0 ** (-49 if dtype is float64 else -25))


def _logistic(shape: Shape, dtype: DType, loc: Value, scale: Value) -> Value:
    u = _open_uniform(shape, dtype)
    return loc + scale * (p.log(u) - p.log1p(-u))


def _laplace(shape: Shape, dtype: DType, loc: Value, scale: Value) -> Value:
    return loc + scale * (sampling.exponential(shape, dtype) - sampling.exponential(shape, dtype))


def _beta(shape: Shape, dtype: DType, a: Value, b: Value) -> Value:
    # In float64, since for small parameters both draws underflow in float32.
    first, second = (sampling.gamma(p.broadcast(p.cast(x, float64), shape)) for x in (a, b))
    return first / (first + second)


_UNIFORM = _Distribution(
    lambda s, t, low, high: low + (high - low) * sampling.uniform(s, t),
    {"low": 0.0, "high": 1.0},
    "uniform distribution on [low, high)",
)
_NORMAL = _Distribution(
    lambda s, t, loc, scale: loc + scale * sampling.normal(s, t),
    {"loc": 0.0, "scale": 1.0},
    "normal distribution",
    ("scale",),
)
_POISSON = _Distribution(
    lambda s, t, lam: sampling.poisson(s, lam), {"lam": 1.0}, "Poisson distribution", ("lam",)
)
_CLASSIC = {
    "uniform": _UNIFORM,
    "normal": _NORMAL,
    "poisson": _POISSON,
    "gamma": _Distribution(
        _gamma,
        {"alpha": 1.0, "beta": 1.0},
        "gamma distribution of shape `alpha` and scale `beta`",
        ("alpha", "beta"),
    ),
    "exponential": _Distribution(
        lambda s, t, lam: sampling.exponential(s, t) / lam,
        {"lam": 1.0},
        "exponential distribution of rate `lam`",
        ("lam",),
    ),
    "negative_binomial": _Distribution(
        lambda s, t, k, chance: sampling.poisson(s, _gamma(s, t, k, (1 - chance) / chance)),
        {"k": 1, "p": 1.0},
        "number of failures before `k` successes of probability `p`",
        ("k", "p"),
    ),
    "generalized_negative_binomial": _Distribution(
        _mixed_poisson,
        {"mu": 1.0, "alpha": 1.0},
        "negative binomial distribution of mean `mu` and dispersion `alpha`",
        ("mu", "alpha"),
    ),
}
_REQUIRED = inspect.Parameter.empty
_LOCATED = {"loc": 0.0, "scale": 1.0}
_NUMPY = {
    "uniform": _UNIFORM,
    "normal": _NORMAL,
    "poisson": _POISSON,
    "gamma": _Distribution(
        _gamma, {"shape": _REQUIRED, "scale": 1.0}, "gamma distribution", ("shape", "scale")
    ),
    "beta": _Distribution(_beta, {"a": _REQUIRED, "b": _REQUIRED}, "beta distribution", ("a", "b")),
    "chisquare": _Distribution(
        lambda s, t, df: _gamma(s, t, df / 2, 2), {"df": _REQUIRED}, "chi-squared distribution", ("df",)
    ),
    "exponential": _Distribution(
        lambda s, t, scale: scale * sampling.exponential(s, t),
        {"scale": 1.0},
        "exponential distribution",
        ("scale",),
    ),
    "lognormal": _Distribution(
        lambda *given: p.exp(_NORMAL.draw(*given)),
        {"mean": 0.0, "sigma": 1.0},
        "log-normal distribution",
        ("sigma",),
    ),
    "logistic": _Distribution(_logistic, _LOCATED, "logistic distribution", ("scale",)),
    "laplace": _Distribution(_laplace, _LOCATED, "Laplace distribution", ("scale",)),
    "gumbel": _Distribution(
        lambda s, t, loc, scale: loc - scale * p.log(-p.log(_open_uniform(s, t))),
        _LOCATED,
        "Gumbel distribution",
        ("scale",),
    ),
    "rayleigh": _Distribution(
        lambda s, t, scale: scale * p.sqrt(2 * sampling.exponential(s, t)),
        {"scale": 1.0},
        "Rayleigh distribution",
        ("scale",),
    ),
    "weibull": _Distribution(
        lambda s, t, a: sampling.exponential(s, t) ** (1 / a),
        {"a": _REQUIRED},
        "Weibull distribution",
        ("a",),
    ),
    "pareto": _Distribution(
        lambda s, t, a: p.expm1(sampling.exponential(s, t) / a),
        {"a": _REQUIRED},
        "Lomax distribution",
        ("a",),
    ),
    "power": _Distribution(
        lambda s, t, a: sampling.uniform(s, t) ** (1 / a), {"a": _REQUIRED}, "power distribution", ("a",)
    ),
}


def _draw(distribution: _Distribution, shape: Shape, dtype: DType, parameters: list[Any]) -> Value:
    for name, given in zip(distribution.defaults, parameters):
        if name in distribution.positive and not isinstance(given, (Value, list, tuple)):
            require(given >= 0, f"expected `{name}` not to be negative, but got {given}")
    if not dtype.is_float and distribution is not _POISSON:
        raise DTypeError(f"expected a floating-point dtype, but got {dtype}")
    wide = dtype.wide if dtype.is_float else float64
    values = [as_value(x, wide) for x in parameters]
    if p.broadcast_shapes(shape, *(x.shape for x in values)) != shape:
        raise ShapeError(f"parameters of the shapes {[x.shape for x in values]} do not broadcast to {shape}")
    return p.cast(distribution.draw(shape, wide, *values), dtype)


def _register(
    name: str, doc: str, defaults: dict[str, Any], compute: Callable[..., Value], **options: Any
) -> None:
    """An operator with the parameters and defaults in `defaults`, which passes them to `compute` in order."""
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    arrays = options.pop("arrays", ())
    signature = inspect.Signature(
        [
            inspect.Parameter(key, kind, default=x, annotation="Value" if key in arrays else _REQUIRED)
            for key, x in defaults.items()
        ]
    )

    def body(*args: Any, **kwargs: Any) -> Value:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return compute(*bound.args)

    body.__name__, body.__doc__, body.__signature__ = name, doc, signature  # type: ignore[attr-defined]
    op(**options)(body)


def _float_of(parameters: Any) -> DType:
    return next((x.dtype for x in parameters if isinstance(x, Value) and x.dtype.is_float), float32)


def _register_classic(name: str, distribution: _Distribution) -> None:
    def from_numbers(*given: Any) -> Value:
        *parameters, shape, dtype = given
        return _draw(distribution, new_shape(shape), dtype_of(dtype), parameters)

    def from_arrays(*given: Any) -> Value:
        *parameters, shape, dtype = given
        draws, parameters = shape_of(shape), [as_value(x) for x in parameters]
        batch = p.broadcast_shapes(*(x.shape for x in parameters))
        spread = [p.reshape(x, (*x.shape, *[1] * len(draws))) for x in parameters]
        return _draw(distribution, (*batch, *draws), dtype_of(dtype, _float_of(parameters)), spread)

    def like(data: Value, *parameters: Any) -> Value:
        return _draw(distribution, data.shape, data.dtype, list(parameters))

    defaults, extras, doc = (
        distribution.defaults,
        {"shape": None, "dtype": None},
        f"Draws from the {distribution.what}",
    )
    aliases = [name] if name in ("uniform", "normal") else []
    _register(
        f"_random_{name}",
        f"{doc}.",
        defaults | extras,
        from_numbers,
        aliases=aliases,
        sizes=["shape"],
        scalars=list(defaults),
    )
    _register(
        f"_random_{name}_like",
        f"{doc}, in the shape of `data`.",
        {"data": _REQUIRED} | defaults,
        like,
        arrays=["data"],
    )
    arrays = ["mu", "sigma"] if name == "normal" else list(defaults)
    doc += ", `shape` times for each element of the parameters."
    _register(
        f"_sample_{name}",
        doc,
        dict.fromkeys(arrays, _REQUIRED) | extras,
        from_arrays,
        arrays=arrays,
        sizes=["shape"],
    )


def _numpy_shape(size: Any, parameters: Any) -> Shape:
    return p.broadcast_shapes(*(as_value(x).shape for x in parameters)) if size is None else shape_of(size)


def _register_numpy(name: str, distribution: _Distribution) -> None:
    def plain(*given: Any) -> Value:
        *parameters, size, dtype = given
        return _draw(
            distribution, _numpy_shape(size, parameters), dtype_of(dtype, _float_of(parameters)), parameters
        )

    def batched(*given: Any) -> Value:
        *parameters, batch, dtype = given
        return plain(*parameters, (*shape_of(batch), *_numpy_shape(None, parameters)), dtype)

    defaults, doc = distribution.defaults, f"Draws from the {distribution.what}"
    options = {"numpy": True, "scalars": list(defaults)}
    stored = "_npi_powerd" if name == "power" else f"_npi_{name}"
    extras = {"size": None, "dtype": None}
    _register(
        stored, f"{doc}.", defaults | extras, plain, aliases=[f"_np_random_{name}"], sizes=["size"], **options
    )
    if name in ("uniform", "normal"):
        doc += ", with `batch_shape` before the shape of the parameters."
        _register(
            f"_npx_random_{name}_n", doc, defaults | {"batch_shape": None, "dtype": None}, batched, **options
        )


for _name, _distribution in _CLASSIC.items():
    _register_classic(_name, _distribution)
for _name, _distribution in _NUMPY.items():
    _register_numpy(_name, _distribution)


@op(aliases=["_npi_random_randint"], sizes=["low", "high", "shape"])
def _random_randint(low: int, high: int, shape: Any = None, dtype: Any = None) -> Value:
    """Draws integers from `low` up to, but not including, `high`; by default int32."""
    count = size_of(high) - size_of(low)
    require(count > 0, f"expected `low` below `high`, but got {low} and {high}")
    return p.cast(sampling.integers(shape_of(shape)) % count + low, dtype_of(dtype, int32))


@op(numpy=True, sizes=["low", "high", "size"])
def _np_random_randint(low: int, high: int | None = None, size: Any = None, dtype: Any = None) -> Value:
    """Draws integers from `low` up to, but not including, `high`, or from 0 up to `low`; by default int64."""
    return _random_randint.body(*((0, low) if high is None else (low, high)), size, dtype_of(dtype, int64))


@op(aliases=["shuffle", "_npi_shuffle"])
def _shuffle(data: Value) -> Value:
    """A copy with the first axis in random order."""
    return p.gather(data, sampling.permutation(data.shape[p.axis_index(0, data.ndim)]))


@op(numpy=True, sizes=["x"])
def _np_random_permutation(x: Any) -> Value:
    """A copy of an array with the first axis in random order; or, from an int, the numbers below it."""
    return (
        _shuffle.body(as_value(x))
        if isinstance(x, (Value, list, tuple, range))
        else sampling.permutation(*shape_of(x))
    )


@op(sizes=["shape"], results=lambda given: 1 + bool(given["get_prob"]))
def _sample_multinomial(data: Value, shape: Any = None, get_prob: bool = False, dtype: Any = "int32") -> Any:
    """Draws classes with the probabilities along the last axis. `get_prob` adds their logarithms."""
    draws = shape_of(shape)
    classes = sampling.categorical(data, draws)
    if not get_prob:
        return p.cast(classes, dtype_of(dtype, int32))
    chances = p.gather_along(data, p.reshape(classes, (*data.shape[:-1], product(draws))), -1)
    return [p.cast(classes, dtype_of(dtype, int32)), p.log(p.reshape(chances, classes.shape))]


def _zipf_chances(classes: Value, range_max: int) -> Value:
    return p.log1p(1 / (p.cast(classes, float64) + 1)) / math.log(range_max + 1)


@op(results=3)
def _contrib_rand_zipfian(true_classes: Value, num_sampled: int, range_max: int, ctx: Any = None) -> Any:
    """Draws classes below `range_max`, class k in proportion to `log((k + 2) / (k + 1))`.

    Also gives how often each of `true_classes`, and each drawn class, is expected among the draws.
    """
    require(range_max > 0, f"expected a positive range_max, but got {range_max}")
    spread = sampling.uniform((num_sampled,), float64) * math.log(range_max + 1)
    drawn = p.minimum(p.cast(p.expm1(spread), int64), range_max - 1)
    return [drawn, *(num_sampled * _zipf_chances(x, range_max) for x in (true_classes, drawn))]


@op(results=2)
def _sample_unique_zipfian(range_max: int, shape: Any = None) -> Any:
    """Rows of distinct classes, distributed as in `rand_zipfian`, and how many draws each row took."""
    sizes = shape_of(shape)
    require(len(sizes) == 2 and 0 < sizes[1] <= range_max, f"cannot draw {sizes} of {range_max} classes")
    # Each class arrives as a Poisson process. Its repeats before the row is full are then a Poisson count.
    chances = _zipf_chances(p.iota(range_max), range_max)
    arrivals = sampling.exponential((sizes[0], range_max), float64) / chances
    drawn = p.narrow(p.argsort(arrivals, 1), 1, 0, sizes[1])
    times = p.gather_along(arrivals, drawn, 1)
    waits = p.narrow(times, 1, sizes[1] - 1, 1) - times
    repeats = sampling.poisson(
        sizes[:1], p.reduce(waits * _zipf_chances(drawn, range_max), "sum", [1], False)
    )
    return [drawn, p.cast(repeats, int64) + sizes[1]]


@op(numpy=True, sizes=["n", "size"])
def _np_random_multinomial(n: int, pvals: Value, size: Any = None) -> Value:
    """How often each class comes up in `n` draws. The last has what probability the others leave."""
    chances, shape = as_value(pvals, float64), shape_of(size)
    if chances.ndim != 1:
        raise ShapeError(f"expected a vector of probabilities, but got the shape {chances.shape}")
    classes, rows = chances.size, product(shape)
    others = p.narrow(chances, 0, 0, classes - 1)
    drawn = sampling.categorical(
        p.concat([others, p.relu(1 - p.reduce(others, "sum", [0], True))], 0), (rows, *shape_of(n))
    )
    cells = drawn + p.along(p.iota(rows), 0, 2) * classes
    counts = p.scatter(p.full((rows * classes,), 0, int64), cells, p.full(cells.shape, 1, int64), add=True)
    return p.reshape(counts, (*shape, classes))


@op(numpy=True, sizes=["size"])
def _np_random_choice(a: Any, size: Any = None, replace: bool = True, p: Value | None = None) -> Value:
    """Draws rows of an array, or numbers below an int, evenly or with the probabilities `p`."""
    return _choose(a, shape_of(size), replace, None if p is None else as_value(p, float64))


def _choose(a: Any, shape: Shape, replace: bool, chances: Value | None) -> Value:
    pool = as_value(a) if isinstance(a, (Value, list, tuple, range)) else None
    (count,) = shape_of(a) if pool is None else pool.shape[:1]
    if chances is not None and chances.shape != (count,):
        raise ShapeError(f"expected {count} probabilities, but got the shape {chances.shape}")
    require(count > 0 if replace else product(shape) <= count, f"cannot draw {shape} from {count} choices")
    if replace:
        drawn = sampling.integers(shape) % count if chances is None else sampling.categorical(chances, shape)
    else:  # A race of exponential clocks, whose rates are the probabilities.
        times = sampling.exponential((count,), float64)
        order = p.argsort(times if chances is None else times / chances, 0)
        drawn = p.reshape(p.narrow(order, 0, 0, product(shape)), shape)
    return drawn if pool is None else p.gather(pool, drawn)


@op(numpy=True, sizes=["size"], scalars=["prob", "logit"])
def _npx_random_bernoulli(prob: Any = None, logit: Any = None, size: Any = None, dtype: Any = None) -> Value:
    """Draws ones with a probability, or the probability of a logit, and otherwise zeros."""
    require((prob is None) != (logit is None), "expected either `prob` or `logit`")
    if prob is not None and not isinstance(prob, (Value, list, tuple)):
        require(0 <= prob <= 1, f"expected a probability, but got {prob}")
    chance = as_value(prob, float32) if logit is None else p.sigmoid(as_value(logit, float32))
    shape = _numpy_shape(size, [chance])
    return p.cast(sampling.uniform(shape) < p.broadcast(chance, shape), dtype_of(dtype))
