"""`ParameterDict`, and loading arrays into one."""

from __future__ import annotations

import collections
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy

from ... import initializer
from ..._core.engine import Context, to_numpy
from ..._core.engine.context import Contexts, context_list
from ..._core.errors import ParameterError
from ..._core.formats.files.stored import same_bits
from ..._core.formats.mxnet.arrays import open_arrays, save_arrays, ties_of, with_ties
from ..._core.graph import DType
from .loading import load_values
from .narrow import computed_scales
from .parameter import Constant, Parameter

Path = str | os.PathLike[str]
# Where a parameter keeps the arguments that it does not show under their own names.
_PRIVATE_SETTINGS = ("allow_deferred_init", "differentiable", "stype", "grad_stype")


def _brief(names: Iterable[str]) -> str:
    first = [repr(name) for name in names]
    return ", ".join(first[:6]) + (f" and {len(first) - 6} more" if len(first) > 6 else "")


def ties_among(names: Mapping[str, Parameter], stored: Mapping[str, Parameter]) -> dict[str, str]:
    """For each of the several `names` of a parameter, unless a file has it: the one that is `stored`."""
    users = collections.Counter(names.values())
    kept = {parameter: name for name, parameter in stored.items()}
    return {name: kept[x] for name, x in names.items() if users[x] > 1 and name not in stored and x in kept}


class ParameterDict(Mapping[str, Parameter]):
    """Parameters by name, in the order in which they were made.

    `get` puts `prefix` before a name, and looks in `shared` before it makes a new parameter. The result of
    `Block.collect_params` also answers to structural names, such as "features.0.weight".
    """

    _unregistered: Mapping[str, Parameter] = {}  # more to save and load; see `_saving/parameters.py`
    _joined: Mapping[str, Any] = {}  # a `Joined` by structural name, for look-ups and for loading

    __eq__, __hash__ = object.__eq__, object.__hash__  # type: ignore[assignment]

    def __init__(self, prefix: str = "", shared: Mapping[str, Parameter] | None = None) -> None:
        self._prefix, self._shared = prefix, shared
        self._params: dict[str, Parameter] = {}
        self._structural: dict[str, Parameter] = {}

    @property
    def prefix(self) -> str:
        """What `get` puts before each name."""
        return self._prefix

    def __getitem__(self, key: str) -> Parameter:
        if key in self._params:
            return self._params[key]
        return self._joined[key] if key in self._joined else self._structural[key]

    def __setitem__(self, key: str, parameter: Parameter) -> None:
        self._params[key] = parameter

    def __iter__(self) -> Iterator[str]:
        return iter(self._params)

    def __len__(self) -> int:
        return len(self._params)

    def __repr__(self) -> str:
        lines = "\n".join(f"  {parameter!r}" for parameter in self.values())
        return f"{self._prefix + ' ' if self._prefix else ''}(\n{lines}\n)"

    def _existing(self, name: str) -> Parameter | None:
        if name not in self and self._shared is not None and name in self._shared:
            self._params[name] = self._shared[name]
        return self[name] if name in self else None

    def get(self, name: str, **kwargs: Any) -> Parameter:  # type: ignore[override]
        """The parameter `prefix + name`.

        It is made from `kwargs` if it is new, and must agree with them if not.
        """
        name = self._prefix + name
        parameter = self._existing(name)
        if parameter is None:
            parameter = self._params[name] = Parameter(name, **kwargs)
            return parameter
        for key, given in kwargs.items():
            key = f"_{key}" if key in _PRIVATE_SETTINGS else key
            own = getattr(parameter, key, None)
            if key == "shape" or own is None:
                setattr(parameter, key, given)
            elif given is None or key in ("init", "_allow_deferred_init"):
                continue
            elif DType.of(given) is not DType.of(own) if key == "dtype" else given != own:
                raise ParameterError(f"the parameter {name} exists with {key} {own!r}, but got {given!r}")
        return parameter

    def get_constant(self, name: str, value: Any = None) -> Constant:
        """The constant `prefix + name`. It is made from `value` if it is new, and must equal it if not."""
        name = self._prefix + name
        constant = self._existing(name)
        if constant is None:
            if value is None:
                raise KeyError(f"there is no constant {name}, and no value to make it from")
            constant = self._params[name] = Constant(name, value)
        elif not isinstance(constant, Constant):
            raise ParameterError(f"{name} exists, but is not a constant")
        elif value is not None:
            own = constant.value.asnumpy()
            if not numpy.array_equal(own, to_numpy(value).astype(own.dtype)):
                raise ParameterError(f"the constant {name} exists with another value")
        return constant

    def update(self, other: Mapping[str, Parameter]) -> None:
        """Adds the parameters of `other`."""
        if clashes := [name for name, new in other.items() if self._params.get(name, new) is not new]:
            raise ParameterError(f"different parameters have the same names: {_brief(clashes)}")
        self._params.update(other)

    def initialize(
        self,
        init: Any = None,
        ctx: Contexts = None,
        verbose: bool = False,
        force_reinit: bool = False,
        *,
        device: Contexts = None,
    ) -> None:
        """Initializes every parameter.

        Those with no initializer of their own use `init`, by default `Uniform()`.
        """
        init = initializer.create(init or "uniform") if init is None or isinstance(init, str) else init
        if verbose:
            init.set_verbosity(True)
        for parameter in self.values():
            parameter.initialize(None, context_list(ctx, device), init, force_reinit=force_reinit)

    def zero_grad(self) -> None:
        """Sets every gradient to zero."""
        for parameter in self.values():
            parameter.zero_grad()

    def reset_ctx(self, ctx: Contexts) -> None:
        """Moves every parameter to these devices."""
        for parameter in self.values():
            parameter.reset_ctx(ctx)

    def list_ctx(self) -> list[Context]:
        """The devices that hold any of the parameters."""
        return list(dict.fromkeys(context for parameter in self.values() for context in parameter.list_ctx()))

    def setattr(self, name: str, value: Any) -> None:
        """Sets an attribute, such as `grad_req` or `lr_mult`, of every parameter."""
        for parameter in self.values():
            setattr(parameter, name, value)

    def save(self, filename: Path, strip_prefix: str = "") -> None:
        """Writes the values to a file, under their names less `strip_prefix`."""
        if strangers := [name for name in self if not name.startswith(strip_prefix)]:
            raise ParameterError(
                f"expected names that start with {strip_prefix!r}, but got {_brief(strangers)}"
            )
        stored = {name[len(strip_prefix) :]: parameter for name, parameter in self.items()}
        listed = set(stored.values())
        stored |= {
            name: x for name, x in self._unregistered.items() if x not in listed and x._data is not None
        }
        arrays = {name: parameter._reduce() for name, parameter in stored.items()}
        save_arrays(filename, arrays, ties=ties_among(self._structural, stored))

    def load(
        self,
        filename: Path,
        ctx: Contexts = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        restore_prefix: str = "",
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        """Reads values from a file. See `load_dict`."""
        arrays = open_arrays(filename)
        if not isinstance(arrays, dict) and len(arrays):
            raise ParameterError(f"expected named arrays, but {filename} holds a list")
        self.load_dict(
            arrays or {}, ctx, allow_missing, ignore_extra, restore_prefix, filename, cast_dtype, dtype_source
        )

    def load_dict(
        self,
        param_dict: Any,
        ctx: Contexts = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        restore_prefix: str = "",
        filename: Path | None = None,
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        """Sets values from arrays by name, with or without `restore_prefix`. On an error nothing has changed.

        Every parameter needs an array unless `allow_missing`, and every array a parameter unless
        `ignore_extra`. Their dtypes must agree unless `cast_dtype`, when `dtype_source` picks the "current"
        or the "saved" one.
        """
        source = f"the file {filename}" if filename else "the dict"
        param_dict = self._in_parts(param_dict)
        found, extra = self._match(param_dict, restore_prefix, source)
        # Files with structural names hold the parameters that are attributes, and perhaps unregistered ones.
        expected = self._structural if self._structural.keys() & param_dict.keys() else self._params
        given = {*found, *computed_scales(found)}
        if not allow_missing and (missing := [name for name, x in expected.items() if x not in given]):
            advice = "Pass allow_missing=True to load the rest."
            if not found and any(key.startswith("arg:") for key in param_dict):
                advice = "Read an export or a checkpoint with SymbolBlock.imports."
            held = _brief(param_dict) or "no arrays"
            raise ParameterError(f"{_brief(missing)} is missing in {source}, which has {held}. {advice}")
        if extra and not ignore_extra:
            raise ParameterError(
                f"{source} has {_brief(extra)}, which is not among the parameters "
                f"{_brief(self._structural or self)}. Pass ignore_extra=True to load the rest."
            )
        # Neither MXNet nor release 0.1.0 saved these, and their files must load.
        absent = [
            name for name, x in self._unregistered.items() if x not in found and (x._data or x._deferred_init)
        ]
        if absent and not allow_missing:
            warnings.warn(
                f"{source} lacks the unregistered {_brief(absent)}, which is not loaded", stacklevel=4
            )
        load_values(found, ctx, cast_dtype, dtype_source)

    def _in_parts(self, arrays: Any) -> Any:
        """The arrays, with each that joins several parameters replaced by theirs."""
        if self._joined.keys().isdisjoint(arrays):
            return arrays
        parts = {key: x for key, x in arrays.items() if key not in self._joined}
        for key in self._joined.keys() & arrays.keys():
            path = key.removesuffix(self._joined[key].name)
            parts |= {path + name: x for name, x in self._joined[key].split(arrays[key]).items()}
        return with_ties(parts, ties_of(arrays))

    def _named(self, key: str, prefix: str) -> Parameter | None:
        name = re.sub("^(arg|aux):", "", key)
        return self._structural.get(name) or next(
            (self[x] for x in (prefix + name, name) if x in self), self._unregistered.get(name)
        )

    def _match(self, arrays: Any, prefix: str, source: str) -> tuple[dict[Parameter, Any], list[str]]:
        """The array of each parameter that has one, and the names of the arrays that none takes."""
        keys: dict[Parameter, str] = {}
        used = set()
        for name, key in (*zip(arrays, arrays), *ties_of(arrays).items()):
            if parameter := self._named(name, prefix):
                used.add(key)
                if not same_bits(arrays[first := keys.setdefault(parameter, key)], arrays[key]):
                    raise ParameterError(
                        f"{source} has different values for {first!r} and {name!r}, but here they are one "
                        "shared parameter. Load them before you tie them, or leave one out of the dict."
                    )
        return {x: arrays[key] for x, key in keys.items()}, [key for key in arrays if key not in used]
