"""The native readers of tables give what the readers of lines do, or leave the file to them."""

import random

import numpy as np
import pytest

from mxgluon._core.formats.files import plain_tables, tables

NUMBERS = "0 7 -3 +1 12.5 -.5 5. 0.1 1e3 -2.5E-7 123456789012345 0.30000000000000004 9007199254740993".split()
FLAWS = [*",: \n\t;-+.e#x\0", "\r", "\r\n", "nan", "1e999", " qid:3 ", "\ufeff", ""]


@pytest.fixture(autouse=True)
def only_lines(monkeypatch):
    monkeypatch.setattr(tables, "_rereadable", lambda path: [])
    monkeypatch.setattr(plain_tables, "_BLOCK", 16)


def files(path, line):
    """A clean file, and then some with a character changed or added."""
    draws = random.Random(0)
    for i in range(400):
        text = draws.choice(["\n", "\r\n"]).join(line(draws) for _ in range(3)) + draws.choice(["", "\n"])
        if flawed := i % 4:
            at = draws.randrange(len(text))
            text = text[:at] + draws.choice(FLAWS) + text[at + draws.randrange(2) :]
        path.write_bytes(text.encode())
        yield text, flawed


@pytest.mark.parametrize("dtype", ["float64", "float32", "int32", "int64", "uint8"])
def test_csv(tmp_path, dtype):
    path, numbers = tmp_path / "a", NUMBERS if "float" in dtype else ["0", "7", "+1", "255"]
    for text, flawed in files(path, lambda draws: draws.choice([",", ", "]).join(draws.sample(numbers, 3))):
        found = plain_tables.plain_csv([path], 3, dtype)
        assert flawed or found is not None, text
        if found is not None:
            wanted = tables.read_csv(path, 3, dtype).values.ravel()
            assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
            np.testing.assert_array_equal(found, wanted)


def test_libsvm(tmp_path):
    def line(draws):
        entries = [f"{i}:{draws.choice(NUMBERS)}" for i in draws.sample(range(12), draws.randrange(4))]
        return " ".join([draws.choice(NUMBERS), *entries]) + draws.choice(["", " "])

    for text, flawed in files(path := tmp_path / "a", line):
        found = plain_tables.plain_libsvm([path], 12)
        assert flawed or found is not None, text
        for ours, expected in zip(found, tables.read_libsvm(path, 12)) if found else ():
            np.testing.assert_array_equal(ours, expected, text)


@pytest.mark.parametrize(
    "text", ["1 2:1 2:1", "1 2:1 0:1 2:3", "1 12:1", "1 -1:1", "1 2.0:1", "1 2: 1", "2:1"]
)
def test_a_wrong_line_of_libsvm_is_left(tmp_path, text):
    (tmp_path / "a").write_text(text)
    assert plain_tables.plain_libsvm([tmp_path / "a"], 12) is None
