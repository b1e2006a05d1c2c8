"""Where MXNet's files, mostly of NumPy mode and 2.0, spell an operator unlike our signatures."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .attributes import parse, spell

Settings = dict[str, Any]

_NAMES = {
    **{f"_npi_{name}": f"_np_{name}" for name in ("amax", "amin", "moveaxis", "unravel_index")},
    **{f"_npi_{name}": f"_np_{name}" for name in ("identity", "hsplit")},
    **{f"_npi_{name}": name for name in ("all_finite", "multi_all_finite", "amp_cast", "amp_multicast")},
    "_npi_norm": "_np_linalg_norm",
    "_npi_dsplit": "_split_v2",
    "_npi_advanced_indexing_multiple": "gather_nd",
}
_DISTRIBUTIONS = "exponential gamma gumbel laplace logistic normal pareto powerd rayleigh uniform weibull"
# Settings that our operators lack, with the values at which they change nothing.
_IDLE: dict[str, Settings] = {
    "_npi_arange": {"repeat": 1, "infer_range": False},
    "_npi_cholesky": {"lower": True},
    "_npi_cross": {"axisa": -1, "axisb": -1, "axisc": -1},
}


def _renamed(**names: str | None) -> Callable[[Settings], Settings]:
    """A setting whose new name is None is dropped, since the number of inputs tells the same."""
    return lambda given: {new: x for key, x in given.items() if (new := names.get(key, key))}


def _typed(**names: str) -> Callable[[Settings], Settings]:
    """2.0 stores a number once for each of three types, and says in `value_type` which of them counts."""

    def rule(given: Settings) -> Settings:
        if "value_type" in given:
            kinds, chosen = ("int", "uint", "double"), given.pop("value_type")
            for name, pattern in names.items():
                given[name] = [given.pop(pattern.format(kind)) for kind in kinds][chosen]
        return given

    return rule


def _norm(given: Settings) -> Settings:
    flag = given.pop("flag", -1)
    return {**given, "ord": {-2: None, 1: None, 2: "nuc"}.get(flag, given.get("ord", 2))}


def _numbers_or_inputs(*names: str) -> Callable[[Settings], Settings]:
    """A distribution's parameter is None where it is the next input."""

    def rule(given: Settings) -> Settings:
        arrays = [name for name in names if name in given and given[name] is None]
        inputs = {name: f"input({i})" for i, name in enumerate(arrays)}
        return {**given, **inputs, "__inputs_in_attrs__": 1} if inputs else given

    return rule


_RULES: dict[str, Callable[[Settings], Settings]] = {
    **dict.fromkeys(
        [f"_npi_{name}" for name in _DISTRIBUTIONS.split()],
        _numbers_or_inputs("low", "high", "loc", "shape", "scale", "a"),
    ),
    **dict.fromkeys(["sort", "argsort"], _renamed(is_ascend_s="is_ascend")),
    "_npi_around": _renamed(decimal="decimals"),
    "_npi_average": _renamed(weighted=None),
    "_npi_bincount": _renamed(has_weights=None),
    "_npi_full": _typed(value="{}_value"),
    "_npi_hsplit": lambda given: {"indices_or_sections": given["sections"] or given["indices"][1:]},
    "_npi_identity": lambda given: {"n": given["shape"][0], "dtype": given.get("dtype")},
    "_npi_linspace": _typed(start="start_{}", stop="stop_{}"),
    "_npi_norm": _norm,
    "_npi_pad": _renamed(constant_value="constant_values"),
    "_npi_percentile": _renamed(q_scalar="q"),
    "_npi_tensorsolve": _renamed(a_axes="axes"),
}


def our_name(op_name: str) -> str:
    return _NAMES.get(op_name, op_name)


def our_settings(op_name: str, texts: dict[str, str]) -> dict[str, str]:
    """The settings of a stored node, as the operator `our_name(op_name)` takes them."""
    idle = _IDLE.get(op_name, {})
    texts = {key: text for key, text in texts.items() if key not in idle or parse(text) != idle[key]}
    if op_name not in _RULES:
        return texts
    annotations = {key: text for key, text in texts.items() if key.startswith("__")}
    settings = _RULES[op_name]({key: parse(text) for key, text in texts.items() if key not in annotations})
    return annotations | {key: spell(value) for key, value in settings.items()}
