import math

import numpy as np

from .case import Case, floats

N = 20000


def moments(mean, variance, dtype="float32", shape=(N,)):
    """A check that the mean and the variance along the last axis are within five standard errors of these."""

    def check(x):
        assert (x.shape, x.dtype) == (shape, dtype)
        for sample, expected in (x, mean), ((x - np.asarray(mean)[..., None]) ** 2, variance):
            sample = sample.astype("float64")
            assert np.all(abs(sample.mean(-1) - expected) <= 5 * sample.std(-1) / math.sqrt(N))

    return check


# The parameters, the mean and the variance.
CLASSIC = {
    "uniform": ({"low": -1.0, "high": 3.0}, 1, 16 / 12),
    "normal": ({"loc": 2.0, "scale": 3.0}, 2, 9),
    "gamma": ({"alpha": 2.5, "beta": 2.0}, 5, 10),
    "exponential": ({"lam": 4.0}, 1 / 4, 1 / 16),
    "poisson": ({"lam": 3.5}, 3.5, 3.5),
    "negative_binomial": ({"k": 6, "p": 0.4}, 9, 22.5),
    "generalized_negative_binomial": ({"mu": 2.0, "alpha": 0.3}, 2, 3.2),
}
NUMPY = {
    **{name: CLASSIC[name] for name in ("uniform", "normal")},
    "poisson": ({"lam": 300.0}, 300, 300),
    "gamma": ({"shape": 0.3, "scale": 2.0}, 0.6, 1.2),
    "beta": ({"a": 2.0, "b": 3.0}, 0.4, 0.04),
    "chisquare": ({"df": 3.0}, 3, 6),
    "exponential": ({"scale": 4.0}, 4, 16),
    "lognormal": ({"sigma": 0.5}, math.exp(0.125), math.expm1(0.25) * math.exp(0.25)),
    "logistic": ({"loc": 1.0, "scale": 2.0}, 1, 4 * math.pi**2 / 3),
    "laplace": ({"loc": 1.0, "scale": 2.0}, 1, 8),
    "gumbel": ({"scale": 2.0}, 2 * np.euler_gamma, 4 * math.pi**2 / 6),
    "rayleigh": ({"scale": 2.0}, math.sqrt(2 * math.pi), 8 - 2 * math.pi),
    "weibull": ({"a": 2.0}, math.sqrt(math.pi) / 2, 1 - math.pi / 4),
    "pareto": ({"a": 9.0}, 1 / 8, 9 / (64 * 7)),
    "power": ({"a": 3.0}, 3 / 4, 3 / 80),
}
CHANCES = np.float32([[0.2, 0, 0.8], [0.5, 0.5, 0]])


def classic_rows(name, parameters, mean, variance):
    yield Case(f"_random_{name}", attrs={**parameters, "shape": N}, check=moments(mean, variance))
    yield Case(f"_random_{name}_like", [floats(N)], parameters, check=moments(mean, variance), wrt=[])
    arrays = [np.float32([value, value]) for value in parameters.values()]
    yield Case(f"_sample_{name}", arrays, {"shape": N}, check=moments(mean, variance, shape=(2, N)), wrt=[])


def is_shuffled_range(x):
    assert sorted(x) == list(range(50)) != list(x)


def has_log_probabilities(classes, logarithms):
    moments([1.6, 0.5], [0.64, 0.25], "int32", (2, N))(classes)
    np.testing.assert_allclose(np.exp(logarithms), np.take_along_axis(CHANCES, classes, 1), rtol=1e-5)


def counts_ten_draws(counts):
    assert (counts.sum(1) == 10).all()
    moments([2, 3, 5], [1.6, 2.1, 2.5], "int64", (3, N))(counts.T)


def leaves_out_the_impossible(x):
    assert sorted(x) == [0, 2]


ZIPF = np.diff(np.log([1, 2, 3, 4])) / math.log(4)  # the probabilities of three classes


def has_zipfs_law(classes, true_counts, drawn_counts):
    mean = ZIPF @ [0, 1, 2]
    moments(mean, ZIPF @ [0, 1, 4] - mean**2, "int64")(classes)
    np.testing.assert_allclose(true_counts, N * ZIPF[[2, 0]])
    np.testing.assert_allclose(drawn_counts, N * ZIPF[classes])


def draws_until_two_differ(classes, tries):
    assert (classes[:, 0] != classes[:, 1]).all()
    mean = ZIPF @ [0, 1, 2]
    moments(mean, ZIPF @ [0, 1, 4] - mean**2, "int64")(classes[:, 0])
    wait = ZIPF @ (1 / (1 - ZIPF))  # After the first draw, the wait for another class is geometric.
    moments(1 + wait, ZIPF @ ((1 + ZIPF) / (1 - ZIPF) ** 2) - wait**2, "int64")(tries)


CASES = [
    Case(
        "_contrib_rand_zipfian",
        [np.float32([2, 0])],
        {"num_sampled": N, "range_max": 3},
        check=has_zipfs_law,
        wrt=[],
    ),
    Case("_sample_unique_zipfian", attrs={"range_max": 3, "shape": (N, 2)}, check=draws_until_two_differ),
    *(case for name, row in CLASSIC.items() for case in classic_rows(name, *row)),
    *(
        Case(f"_np_random_{name}", attrs={**given, "size": N}, check=moments(*want))
        for name, (given, *want) in NUMPY.items()
    ),
    Case("_np_random_normal", [floats(N) * 0 + 2, floats(N) * 0 + 3], check=moments(2, 9)),
    Case("_npx_random_uniform_n", attrs={"batch_shape": N}, check=moments(0.5, 1 / 12)),
    Case(
        "_npx_random_normal_n", attrs={"batch_shape": N, "dtype": "float64"}, check=moments(0, 1, "float64")
    ),
    Case("_npx_random_bernoulli", attrs={"prob": 0.3, "size": N}, check=moments(0.3, 0.21)),
    Case("_random_randint", attrs={"low": -2, "high": 4, "shape": N}, check=moments(0.5, 35 / 12, "int32")),
    Case(
        "_np_random_randint", attrs={"low": 2**40, "size": N}, check=moments(2.0**39, 2.0**80 / 12, "int64")
    ),
    Case("_shuffle", [np.arange(50, dtype="float32")], check=is_shuffled_range),
    Case("_np_random_permutation", attrs={"x": 50}, check=is_shuffled_range),
    Case(
        "_sample_multinomial", [CHANCES], {"shape": N, "get_prob": True}, check=has_log_probabilities, wrt=[]
    ),
    Case(
        "_np_random_multinomial", attrs={"n": 10, "pvals": [0.2, 0.3, 0.0], "size": N}, check=counts_ten_draws
    ),
    Case(
        "_np_random_choice",
        attrs={"a": 3, "size": N, "p": [0.2, 0.0, 0.8]},
        check=moments(1.6, 0.64, "int64"),
    ),
    Case(
        "_np_random_choice",
        attrs={"a": 3, "size": 2, "replace": False, "p": [0.2, 0.0, 0.8]},
        check=leaves_out_the_impossible,
    ),
]
