import collections
import json

import numpy
import onnxruntime
import pytest

import mxgluon as mx
from mxgluon import np
from mxgluon.gluon.model_zoo import from_pretrained
from mxgluon.gluon.model_zoo.transformers import _generation
from mxgluon.gluon.model_zoo.transformers._sampling import Sampler

PROMPT = [5, 9, 4]


@pytest.mark.parametrize("name", ["gpt2", "llama3"])
def test_padded_batches_give_what_transformers_does(checkpoint, name, monkeypatch):
    monkeypatch.setattr(_generation, "_LEAST_CAPACITY", 1)  # The cache must grow on the way.
    net, recorded = from_pretrained(checkpoint(name)), numpy.load(checkpoint(name) / "recorded.npz")
    ids, mask, expected = recorded["input0"][:, ::-1], recorded["input1"][:, ::-1], recorded["generated"]
    assert (
        net.generate(np.array(ids, "int32"), 10, stop=(), mask=np.array(mask)).tolist() == expected.tolist()
    )
    ids, mask = (numpy.stack([x[0], numpy.roll(x[1], 5)]) for x in (ids, mask))
    assert [x.tolist() for x in net.stream(ids, 10, stop=(), mask=mask)] == expected[:, 9:].T.tolist()
    assert list(net.stream(ids[1, :5].tolist(), 10, stop=())) == expected[1, 9:].tolist()


def test_rows_end_at_any_of_the_configurations_ids(checkpoint):
    folder, prompts = checkpoint("llama3"), [PROMPT, [8, 1, 20]]
    rows = from_pretrained(folder).generate(prompts, 12, stop=()).asnumpy()[:, 3:].tolist()
    stop = [rows[0][1], next(x for x in rows[1][2:] if x not in rows[0][:2] + rows[1][:2])]
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": stop, "pad_token_id": 30}))
    lengths = [next(i for i, x in enumerate(row) if x in stop) + 1 for row in rows]
    assert min(lengths) < max(lengths) < 12
    expected = [x + row[:n] + [30] * (max(lengths) - n) for x, row, n in zip(prompts, rows, lengths)]
    net = from_pretrained(folder)
    assert net.generate(prompts, 12).tolist() == expected
    for one in rows[0][0], {rows[0][0]}, np.array(rows[0][0]):
        assert net.generate(PROMPT, 12, stop=one).tolist() == [*PROMPT, rows[0][0]]
    assert net.generate(prompts, 0).tolist() == prompts


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ((1, None, None), [1, 4, 2, 3]),
        ((0.5, None, None), [1, 16, 4, 9]),
        ((1, 3, None), [0, 4, 2, 3]),
        ((1, None, 0.6), [0, 4, 0, 3]),
        ((1, 2, 0.55), [0, 1, 0, 0]),
        ((1e-9, None, None), [0, 1, 0, 0]),
    ],
)
def test_draws_follow_the_truncated_distribution(options, weights):
    logits = numpy.log(numpy.tile(numpy.array([1, 4, 2, 3], "float32"), (2000, 1)))
    counts = collections.Counter(Sampler(*options)(logits))
    assert {i for i, x in enumerate(weights) if x} == counts.keys()
    assert [counts[i] / 2000 for i in range(4)] == pytest.approx(
        [x / sum(weights) for x in weights], abs=0.04
    )


def test_a_temperature_below_float32_takes_the_likeliest():
    assert Sampler(1e-50, None, None)(numpy.array([[0, 2, 1]], "float32")).tolist() == [1]


def test_a_seed_repeats_a_sampled_text(checkpoint):
    net, texts = from_pretrained(checkpoint("llama")), []
    for seed in 1, 1, 2:
        mx.random.seed(seed)
        texts.append(net.generate(PROMPT, 20, temperature=2, top_k=20, top_p=0.95, stop=()).tolist())
    assert texts[0] == texts[1] != texts[2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ids": [[]]}, "batch, length"),
        ({"ids": [31]}, "0 to 30"),
        ({"max_new_tokens": -1}, "max_new_tokens"),
        ({"max_new_tokens": 23}, "24 positions"),
        ({"temperature": -1}, "temperature"),
        ({"top_k": 0}, "top_k"),
        ({"stop": "</s>"}, "ids of the tokens"),
        ({"top_p": 1.5}, "top_p"),
        ({"mask": [0, 0, 0]}, "a token in each row"),
    ],
)
def test_a_bad_request_is_refused_before_any_token(checkpoint, options, message):
    with pytest.raises(ValueError, match=message):
        from_pretrained(checkpoint("gpt2")).stream(**{"ids": PROMPT, **options})


@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_a_decoder_exports_with_its_cache_and_generates_the_same(checkpoint, name, tmp_path):
    net = from_pretrained(checkpoint(name))
    ids, positions, cache = numpy.array([PROMPT]), numpy.arange(3), net.new_cache(1, 12)
    axes = [{1: "length"}, {0: "length"}, *[None] * 4]
    path = net.export_onnx(tmp_path / "net.onnx", ids, None, positions, cache, dynamic_axes=axes)
    session, state, text = (
        onnxruntime.InferenceSession(path),
        [x.asnumpy() for pair in cache for x in pair],
        [*PROMPT],
    )
    for _ in range(8):
        logits, *state = session.run(None, {f"data{i}": x for i, x in enumerate([ids, positions, *state])})
        ids, positions = logits[:, -1:].argmax(-1), positions[-1:] + 1
        text.append(ids.item())
    assert text == net.generate(PROMPT, 8, stop=()).tolist()
