import numpy as np

from .case import Case, floats, integers, positive

A, B = floats(3, 4, low=-3, high=3), positive(3, 4, seed=1)
INTS, OTHER_INTS = integers(3, 4, low=-9, high=9), integers(3, 4, low=1, high=4, seed=1)
TIES, OTHER_TIES = (integers(3, 4, high=3, dtype="float32", seed=seed) for seed in (0, 1))

# By NumPy's name: that of the classic operator, and that of its forms for a number.
CLASSIC = {
    "add": ("add", "plus"),
    "subtract": ("sub", "minus"),
    "multiply": ("mul", "mul"),
    "true_divide": ("div", "div"),
    "less": ("lesser", "lesser"),
    "less_equal": ("lesser_equal", "lesser_equal"),
    **{name: (name, name) for name in "mod power maximum minimum hypot".split()},
    **{
        name: (name, name)
        for name in "equal not_equal greater greater_equal logical_and logical_or logical_xor".split()
    },
}
NUMPY_ONLY = (
    "bitwise_and bitwise_or bitwise_xor floor_divide fmod fmax fmin arctan2 copysign ldexp logaddexp".split()
)
ORDERED = "subtract true_divide mod power floor_divide fmod arctan2 copysign ldexp".split()


def rows(name):
    function = (lambda a, b: a * 2.0**b) if name == "ldexp" else getattr(np, name)
    a, b, number, options = abs(A) if name == "power" else A, B, 1.5, {}
    if name.startswith("bitwise"):
        a, b, number = INTS, OTHER_INTS, 6
    elif function(A, B).dtype == bool:
        a, b, number, options = TIES, OTHER_TIES, 1.0, {"wrt": []}

    def on_numbers(prefix, stem, **options):
        yield Case(
            f"{prefix}_{stem}_scalar", [a], {"scalar": number}, lambda x: function(x, number), **options
        )
        if name in ORDERED:
            yield Case(
                f"{prefix}_r{stem}_scalar", [b], {"scalar": number}, lambda x: function(number, x), **options
            )

    yield Case(f"_np_{name}", [a, b[0]], reference=function, **options)
    yield from on_numbers("_npi", name, **options)
    if name in CLASSIC:
        broadcasting, stored = CLASSIC[name]
        yield Case(
            f"broadcast_{broadcasting}", [a[:, :1], b[:1]], reference=function, dtype="float32", **options
        )
        yield Case(f"_{stored}", [a, b], reference=function, dtype="float32", **options)
        yield from on_numbers("", stored, dtype="float32", **options)


with np.errstate(all="ignore"):
    CASES = [case for name in [*CLASSIC, *NUMPY_ONLY] for case in rows(name)]
CASES += [
    Case("broadcast_div", [INTS, OTHER_INTS], reference=lambda a, b: np.trunc(a / b), dtype="int32"),
    Case("broadcast_mod", [INTS, -OTHER_INTS], reference=np.mod),
    Case("broadcast_hypot", [np.float32([3e30, 0]), np.float32([4e30, 0])], reference=np.hypot, wrt=[]),
    Case("_power_scalar", [A], {"scalar": 2}, np.square),
    Case("_power_scalar", [B], {"scalar": 0.5}, np.sqrt),
    Case("_np_true_divide", [INTS, OTHER_INTS], reference=np.true_divide),
    Case("_np_floor_divide", [INTS, -OTHER_INTS], reference=np.floor_divide),
    Case("_np_power", [INTS, OTHER_INTS], reference=np.power),
    Case("_np_add", [A, INTS], reference=np.add),
    Case("_np_add", [INTS.astype("int64"), OTHER_INTS.astype("uint8")], reference=np.add),
    Case("_np_add", [TIES > 0, OTHER_TIES > 0], reference=np.add),
    Case("_npi_multiply_scalar", [INTS], {"scalar": 2.0, "is_int": True}, lambda x: x * 2),
    Case("_npi_less_scalar", [INTS], {"scalar": 0.5}, lambda x: x < 0.5),
    Case("add_n", [A, B, TIES], {"num_args": 3}, lambda a, b, c: a + b + c),
    Case(
        "_np_isclose",
        [np.float32([1, 1, np.inf, np.nan, 1]), np.float32([1.000001, 2, np.inf, np.nan, np.inf])],
        reference=np.isclose,
        wrt=[],
    ),
]
