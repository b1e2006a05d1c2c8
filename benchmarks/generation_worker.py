"""Measures one engine with one format of weights, for `benchmarks.generation`. It reads and prints JSON."""

from __future__ import annotations

import json
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy

WINDOW = 512  # Perplexity is over separate pieces of this many tokens.
# By name: the batch size, the prompt's length, and how many tokens follow it.
CASES = {"short": (1, 128, 64), "long": (1, 2000, 32), "batch": (8, 128, 24)}


class _Zoo:
    def __init__(self, checkpoint: Path, weights: str) -> None:
        from mxgluon.gluon.model_zoo import from_pretrained

        self.net = from_pretrained(checkpoint, weights)

    def stream(self, prompts: Any, count: int) -> Iterator[Any]:
        return (x.asnumpy() for x in self.net.stream(prompts, count, stop=()))

    def logits(self, ids: Any) -> Any:
        from mxgluon import np

        return self.net(np.array(ids[None], "int64")).asnumpy()[0]


def _by_hand(checkpoint: Path, weights: str) -> Any:
    from benchmarks.handwritten_decoder import Decoder
    from mxgluon.contrib.quantization import quantize_weights

    published = _Zoo(checkpoint, "float32").net
    net = Decoder(published.config)
    net.load_dict(
        {name: x.data() for name, x in published._collect_params_with_prefix().items()}, ignore_extra=True
    )
    net.hybridize(static_alloc=True)
    if weights == "int4":  # Only `forward` shows that the table is tied.
        quantize_weights(net.tokens, "int8")
    return net if weights == "float32" else quantize_weights(net, weights)


def engine_for(job: dict[str, Any]) -> Any:
    if job["engine"] == "llama.cpp":
        from benchmarks.llama_cpp_peer import Engine

        return Engine(Path(job["checkpoint"]), job["weights"], Path(job["folder"]), job["threads"])
    return (_Zoo if job["engine"] == "zoo" else _by_hand)(Path(job["checkpoint"]), job["weights"])


def _rates(engine: Any, text: Any, case: str, repeats: int) -> dict[str, Any]:
    """Tokens a second. The first run, which compiles, does not count."""
    batch, length, count = CASES[case]
    prompts, firsts, steps = numpy.resize(text, (batch, length)), [], []
    for _ in range(1 + repeats):
        times, tokens = [time.perf_counter()], []
        for ids in engine.stream(prompts, count):
            times.append(time.perf_counter())
            tokens.append(int(ids[0]))
        firsts.append(times[1] - times[0])
        steps.append(numpy.diff(times)[1:].mean())
    prompt, decoding = (statistics.median(x[1:]) for x in (firsts, steps))
    return {"prompt": batch * length / prompt, "decoding": batch / decoding, "tokens": tokens}


def _perplexity(engine: Any, text: Any) -> float:
    losses = []
    for ids in numpy.array_split(text, -(-len(text) // WINDOW)):
        logits = engine.logits(ids)[:-1]
        logits = logits - logits.max(axis=1, keepdims=True)
        losses += (numpy.log(numpy.exp(logits).sum(axis=1)) - logits[range(len(logits)), ids[1:]]).tolist()
    return float(numpy.exp(numpy.mean(losses)))


def main() -> None:
    job = json.load(sys.stdin)
    engine, text = engine_for(job), numpy.array(job["text"])
    found: dict[str, Any] = {x: _rates(engine, text, x, job["repeats"]) for x in job["cases"] if x in CASES}
    if "perplexity" in job["cases"] and hasattr(engine, "logits"):
        found["perplexity"] = _perplexity(engine, text)
    print(json.dumps(found))


if __name__ == "__main__":
    main()
