"""Ways to give parameters their first values. Also known as `mx.init`."""

from __future__ import annotations

import json
import logging
import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy

from . import ndarray as nd
from . import registry
from ._core import absent as _absent
from ._core.engine import Array, from_numpy, to_numpy
from ._core.errors import ShapeError
from ._core.ops.arguments import choice
from ._core.ops.recurrent import unpacked

__all__ = [
    "Bilinear",
    "Constant",
    "FusedRNN",
    "InitDesc",
    "Initializer",
    "LSTMBias",
    "Load",
    "MSRAPrelu",
    "Mixed",
    "Normal",
    "One",
    "Orthogonal",
    "RNNFused",
    "Uniform",
    "Xavier",
    "Zero",
    "alias",
    "create",
    "register",
]
_absent.lend_names(__name__)

# The method that fills an array whose name has this ending, if nothing else is known of it.
_BY_SUFFIX = {
    "weight": "_init_weight",
    "bias": "_init_bias",
    "gamma": "_init_gamma",
    "beta": "_init_beta",
    "moving_mean": "_init_zero",
    "moving_var": "_init_one",
    "running_mean": "_init_zero",
    "running_var": "_init_one",
    "min": "_init_zero",
    "max": "_init_one",
}
# The beginnings and endings that count first in a name that is a plain string.
_LEGACY_NAMES = {
    ("upsampling", ""): "_init_bilinear",
    ("stn_loc", "weight"): "_init_zero",
    ("stn_loc", "bias"): "_init_loc_bias",
}


def _fill(arr: Any, values: Any) -> None:
    whole = numpy.broadcast_to(to_numpy(values).astype(arr._dtype.numpy), arr.shape)
    arr._copy_from(from_numpy(Array, whole, arr.context))


def _draw(arr: Any, sampler: Callable[..., Any], first: float, second: float) -> None:
    # Drawn in float32, so that a seed gives the same weights, to rounding, in every dtype.
    if arr.size:
        values = sampler(float(first), float(second), shape=(arr.size,), ctx=arr.context)
        flat = values.astype(arr._dtype.name, copy=False)
        arr._copy_from(flat.reshape(arr.shape) if arr.ndim else from_numpy(Array, flat.asnumpy().reshape(())))


class InitDesc(str):
    """The name of an array to initialize.

    `attrs["__init__"]`, if present, is the initializer that it asks for.
    """

    attrs: dict[str, Any]
    global_init: Any

    def __new__(cls, name: str, attrs: dict[str, Any] | None = None, global_init: Any = None) -> InitDesc:
        self = super().__new__(cls, name)
        self.attrs, self.global_init = attrs or {}, global_init
        return self


class Initializer:
    """The base of initializers.

    A subclass overrides `_init_weight(name, arr)`, which fills `arr` in place.
    """

    _verbose = False
    _print_func: Any = None

    def __init__(self, **kwargs: Any) -> None:
        self._kwargs = kwargs

    def set_verbosity(self, verbose: bool = False, print_func: Callable[[Any], str] | None = None) -> Any:
        """Logs each array that is filled, as `print_func` describes it: by default, its root mean square."""
        self._verbose, self._print_func = verbose, print_func
        return self

    def dumps(self) -> str:
        """JSON from which `create` makes an equal initializer."""
        return json.dumps([type(self).__name__.lower(), self._kwargs], default=lambda x: to_numpy(x).tolist())

    def __call__(self, desc: str, arr: Any) -> None:
        """Fills `arr` with the initializer that `desc` asks for, or else as its name's ending suggests."""
        legacy = {} if isinstance(desc, InitDesc) else _LEGACY_NAMES
        desc = desc if isinstance(desc, InitDesc) else InitDesc(desc)
        desc.global_init = desc.global_init or self
        if own := desc.attrs.get("__init__"):
            create(own)._init_weight(desc, arr)
        else:
            methods = [name for (a, z), name in legacy.items() if desc.startswith(a) and desc.endswith(z)]
            methods += [name for end, name in _BY_SUFFIX.items() if desc.endswith(end)]
            getattr(self, methods[0] if methods else "_init_default")(desc, arr)
        if self._verbose:
            summary = (
                self._print_func(arr) if self._print_func else numpy.sqrt(numpy.mean(arr.asnumpy() ** 2))
            )
            logging.info("Initialized %s: %s", desc, summary)

    def _init_weight(self, name: str, arr: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define _init_weight(self, name, arr)")

    def _init_zero(self, name: str, arr: Any) -> None:
        _fill(arr, 0)

    def _init_one(self, name: str, arr: Any) -> None:
        _fill(arr, 1)

    def _init_bilinear(self, name: str, arr: Any) -> None:
        Bilinear()._init_weight(name, arr)

    def _init_loc_bias(self, name: str, arr: Any) -> None:
        if arr.shape != (6,):
            raise ShapeError(f"expected the 6 numbers of an affine map, but {name} has the shape {arr.shape}")
        _fill(arr, numpy.eye(2, 3).ravel())

    _init_bias = _init_beta = _init_zero
    _init_gamma = _init_one

    def _init_default(self, name: str, arr: Any) -> None:
        raise ValueError(f"expected a name that ends in one of {', '.join(_BY_SUFFIX)}, but got {name!r}")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Initializer) and type(self) is type(other) and self.dumps() == other.dumps()

    def __hash__(self) -> int:
        return hash(type(self))


register = registry.get_register_func(Initializer, "initializer")
alias = registry.get_alias_func(Initializer, "initializer")
create = registry.get_create_func(Initializer, "initializer")


@register
@alias("zeros")
class Zero(Initializer):
    """All zeros."""

    _init_weight = Initializer._init_zero


@register
@alias("ones")
class One(Initializer):
    """All ones."""

    _init_weight = Initializer._init_one


@register
class Constant(Initializer):
    """A number, or an array that broadcasts to the parameter's shape."""

    def __init__(self, value: Any) -> None:
        super().__init__(value=value)
        self.value = value

    def _init_weight(self, name: str, arr: Any) -> None:
        _fill(arr, self.value)


@register
class Uniform(Initializer):
    """Uniform between `-scale` and `scale`."""

    def __init__(self, scale: float = 0.07) -> None:
        super().__init__(scale=scale)
        self.scale = scale

    def _init_weight(self, name: str, arr: Any) -> None:
        _draw(arr, nd.random.uniform, -self.scale, self.scale)


@register
class Normal(Initializer):
    """Normal around zero, with standard deviation `sigma`."""

    def __init__(self, sigma: float = 0.01) -> None:
        super().__init__(sigma=sigma)
        self.sigma = sigma

    def _init_weight(self, name: str, arr: Any) -> None:
        _draw(arr, nd.random.normal, 0, self.sigma)


@register
class Orthogonal(Initializer):
    """`scale` times a random matrix with orthonormal rows or columns. Axes after the first count as one."""

    def __init__(self, scale: float = 1.414, rand_type: str = "uniform") -> None:
        super().__init__(scale=scale, rand_type=rand_type)
        self.scale, self.rand_type = scale, choice("rand_type", rand_type, ("uniform", "normal"))

    def _init_weight(self, name: str, arr: Any) -> None:
        shape = arr.shape[0], math.prod(arr.shape[1:])
        sampler, first = (nd.random.uniform, -1.0) if self.rand_type == "uniform" else (nd.random.normal, 0.0)
        noise = sampler(first, 1.0, shape=shape).asnumpy().astype("float64")
        left, _, right = numpy.linalg.svd(noise, full_matrices=False)
        _fill(arr, (self.scale * left @ right).reshape(arr.shape))


@register
class Xavier(Initializer):
    """Random at the scale `sqrt(magnitude / fan)`: the bound if "uniform", the deviation if "gaussian".

    `factor_type` picks the fan: that of the inputs ("in"), of the outputs ("out"), or their mean ("avg").
    """

    def __init__(self, rnd_type: str = "uniform", factor_type: str = "avg", magnitude: float = 3) -> None:
        super().__init__(rnd_type=rnd_type, factor_type=factor_type, magnitude=magnitude)
        self.rnd_type = choice("rnd_type", rnd_type, ("uniform", "gaussian"))
        self.factor_type = choice("factor_type", factor_type, ("avg", "in", "out"))
        self.magnitude = float(magnitude)

    def _init_weight(self, name: str, arr: Any) -> None:
        if arr.ndim < 2:
            raise ShapeError(f"Xavier expects at least two axes, but {name} has the shape {arr.shape}")
        outputs, inputs, *window = arr.shape
        units = {"in": inputs, "out": outputs, "avg": (inputs + outputs) / 2}[self.factor_type]
        scale = math.sqrt(self.magnitude / (units * math.prod(window) or 1))
        if self.rnd_type == "uniform":
            _draw(arr, nd.random.uniform, -scale, scale)
        else:
            _draw(arr, nd.random.normal, 0, scale)


@register
class MSRAPrelu(Xavier):
    """He initialization, for layers followed by a rectifier whose negative side has this `slope`."""

    def __init__(self, factor_type: str = "avg", slope: float = 0.25) -> None:
        super().__init__("gaussian", factor_type, 2 / (1 + slope**2))
        self._kwargs = {"factor_type": factor_type, "slope": slope}


@register
class Bilinear(Initializer):
    """The kernel with which a transposed convolution interpolates bilinearly."""

    def _init_weight(self, name: str, arr: Any) -> None:
        if arr.ndim != 4:
            raise ShapeError(f"Bilinear expects four axes, but {name} has the shape {arr.shape}")
        reach = math.ceil(arr.shape[3] / 2)
        centre = (2 * reach - 1 - reach % 2) / (2 * reach)
        _fill(arr, numpy.outer(*(1 - abs(numpy.arange(n) / reach - centre) for n in arr.shape[2:])))


@register
class LSTMBias(Initializer):
    """Zeros, but `forget_bias` for an LSTM's forget gate."""

    def __init__(self, forget_bias: float = 1.0) -> None:
        super().__init__(forget_bias=forget_bias)
        self.forget_bias = forget_bias

    def _init_weight(self, name: str, arr: Any) -> None:
        _fill(arr, numpy.repeat([0, self.forget_bias, 0, 0], arr.shape[0] // 4))


@register
class FusedRNN(Initializer):
    """For `nd.RNN`'s packed vector: `init` for each matrix, and zero biases but an LSTM's `forget_bias`."""

    def __init__(
        self,
        init: Any,
        num_hidden: int,
        num_layers: int,
        mode: str,
        bidirectional: bool = False,
        forget_bias: float = 1.0,
    ) -> None:
        self._init = None if init is None else create(init)
        super().__init__(
            init=self._init and self._init.dumps(),
            num_hidden=num_hidden,
            num_layers=num_layers,
            mode=choice("mode", mode, ("rnn_relu", "rnn_tanh", "lstm", "gru")),
            bidirectional=bidirectional,
            forget_bias=forget_bias,
        )

    def _init_weight(self, name: Any, arr: Any) -> None:
        units, layers, mode = (self._kwargs[key] for key in ("num_hidden", "num_layers", "mode"))
        settings = units, layers, self._kwargs["bidirectional"], mode
        forget = [0, self._kwargs["forget_bias"], 0, 0] if mode == "lstm" else [0]
        for key, part in unpacked(arr.reshape(-1), *settings).items():
            if key.endswith("bias"):
                _fill(part, numpy.repeat(forget, part.size // len(forget)))
                continue
            for start in range(0, len(part), units):  # one gate at a time
                (self._init or name.global_init)(InitDesc(f"{name}_weight"), part[start : start + units])


@register
class RNNFused(Initializer):
    """MXNet 2.0's initializer for the vector of `npx.rnn`, with one initializer for each kind of part.

    Weights that have none get that of the whole model, and biases zeros.
    """

    def __init__(
        self,
        mode: str,
        num_layers: int,
        state_size: int,
        bidirectional: bool = False,
        projection_size: int | None = None,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = None,
        h2h_bias_initializer: Any = None,
        h2r_weight_initializer: Any = None,
    ) -> None:
        given = {key: x for key, x in locals().items() if key not in ("self", "__class__")}
        super().__init__(**{key: x.dumps() if isinstance(x, Initializer) else x for key, x in given.items()})

    def _init_weight(self, name: Any, arr: Any) -> None:
        keys = "state_size", "num_layers", "bidirectional", "mode", "projection_size"
        general = getattr(name, "global_init", None)
        general = Uniform() if general is None or isinstance(general, RNNFused) else general
        for key, part in unpacked(arr.reshape(-1), *map(self._kwargs.get, keys)).items():
            own = self._kwargs[f"{key.partition('_')[2]}_initializer"]
            general(InitDesc(f"{name}_{key}", {"__init__": own}), part)


class Load:
    """Copies arrays by name from a dict or a parameter file, and leaves other names to `default_init`."""

    def __init__(self, param: Any, default_init: Any = None, verbose: bool = False) -> None:
        arrays: Mapping[str, Any] = nd.load(param) if isinstance(param, (str, os.PathLike)) else param
        if isinstance(arrays, list):
            raise ValueError("expected named arrays to initialize from, but got a list")
        self.param = {re.sub("^(arg|aux):", "", name): array for name, array in arrays.items()}
        self.default_init, self.verbose = default_init, verbose

    def __call__(self, name: str, arr: Any) -> None:
        if name in self.param:
            if self.param[name].shape != arr.shape:
                raise ShapeError(
                    f"expected the shape {arr.shape} for {name}, but got {self.param[name].shape}"
                )
            _fill(arr, self.param[name])
        elif self.default_init is None:
            raise ValueError(f"{name} is not among the loaded arrays, and there is no default_init")
        else:
            self.default_init(name, arr)
        if self.verbose:
            logging.info("Initialized %s %s", name, "by loading" if name in self.param else "by default")


class Mixed:
    """Uses the initializer that goes with the first regular expression to match the start of the name."""

    def __init__(self, patterns: Sequence[str], initializers: Sequence[Any]) -> None:
        self.map = list(zip(map(re.compile, patterns), initializers, strict=True))

    def __call__(self, name: str, arr: Any) -> None:
        for pattern, initializer in self.map:
            if pattern.match(name):
                initializer(name, arr)
                return
        raise ValueError(f'no pattern matches {name}; end the list with ".*" to give a default')
