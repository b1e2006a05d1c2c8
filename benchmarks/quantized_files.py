"""Races files from ONNX Runtime's quantizers, imported, against that runtime.

python -m benchmarks.quantized_files FOLDER [--only NAME ...] [--decoder model.onnx] [--threads N]

The files are written to FOLDER on the first run. The CNNs have random weights. `--decoder` adds a model from
the builder of onnxruntime-genai.
"""

from __future__ import annotations

import argparse
import json
import os
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from benchmarks.timing import medians_in_turn

MODELS = ("minilm", "resnet18_v1", "mobilenetv2_1.0")
FORMS = ("dynamic", "qdq", "qoperator")
Feeds = dict[str, dict[str, Any]]  # by the description of their sizes


def feeds_of(model: str) -> Feeds:
    import numpy

    rng = numpy.random.default_rng(0)
    if model != "minilm":
        return {"1×224×224": {"data": rng.normal(size=(1, 3, 224, 224)).astype("float32")}}
    texts = [rng.integers(1000, 30000, size) for size in ((1, 16), (1, 128), (8, 64))]
    return {
        "{}×{}".format(*x.shape): {"input_ids": x, "attention_mask": x * 0 + 1, "token_type_ids": x * 0}
        for x in texts
    }


def decoder_feeds(session: Any, path: Path) -> Feeds:
    """A prompt, and the step after it."""
    import numpy

    ids, past = numpy.random.default_rng(0).integers(20, 9000, (1, 65)), session.get_inputs()[2:]
    config = json.loads(path.with_name("genai_config.json").read_text())
    shape = (1, past[0].shape[1], 0, config["model"]["decoder"]["head_size"])
    prompt = {"input_ids": ids[:, :-1], "attention_mask": ids[:, :-1] * 0 + 1}
    prompt |= {x.name: numpy.zeros(shape, "float32") for x in past}
    cache = session.run([x.name.replace("past_key_values", "present") for x in past], prompt)
    step = {
        "input_ids": ids[:, -1:],
        "attention_mask": ids * 0 + 1,
        **{x.name: a for x, a in zip(past, cache)},
    }
    return {"prompt of 64": prompt, "next token": step}


def write_float(model: str, path: Path) -> Path:
    import onnxruntime

    import mxgluon as mx

    if model == "minilm":
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    net = mx.gluon.model_zoo.vision.get_model(model)
    net.initialize(mx.init.Xavier(magnitude=4))
    settings = onnxruntime.SessionOptions()  # Its basic optimizer folds BatchNorm, as its quantizer expects.
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    settings.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(
        Path(net.export_onnx(path, mx.nd.ones((1, 3, 224, 224)))).read_bytes(), settings
    )
    return path


def quantized_file(model: str, form: str, folder: Path) -> Path:
    from huggingface_hub import hf_hub_download
    from onnxruntime import quantization

    if (model, form) == ("minilm", "dynamic"):
        return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"))
    if (path := folder / f"{model}-{form}.onnx").exists():
        return path
    source, unsigned = write_float(model, folder / "float.onnx"), quantization.QuantType.QUInt8
    if form == "dynamic":
        quantization.quantize_dynamic(source, path, weight_type=unsigned)
        return path
    samples = iter(feeds_of(model).values())
    quantization.quantize_static(
        source,
        path,
        SimpleNamespace(get_next=lambda: next(samples, None)),
        quantization.QuantFormat.QDQ if form == "qdq" else quantization.QuantFormat.QOperator,
        ["MatMul"] if model == "minilm" else None,
        activation_type=unsigned,  # ONNX Runtime is faster with these than with its default.
    )
    return path


def race(path: Path, feeds: Feeds | None, options: argparse.Namespace) -> Iterator[str]:
    import numpy
    import onnxruntime

    import mxgluon as mx

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = options.threads, 3
    session = onnxruntime.InferenceSession(str(path), settings, providers=["CPUExecutionProvider"])
    net = mx.onnx.import_to_gluon(path)

    def run(feed: dict[str, Any]) -> list[Any]:
        """It takes and gives NumPy arrays, as the other does."""
        y = net(**{name: mx.np.array(x, dtype=x.dtype) for name, x in feed.items()})
        return [x.asnumpy() for x in (y if isinstance(y, list) else [y])]

    for sizes, feed in (feeds or decoder_feeds(session, path)).items():
        calls = lambda feed=feed: run(feed), lambda feed=feed: session.run(None, feed)
        got, want = (call()[0] for call in calls)
        difference = numpy.linalg.norm(got - want) / numpy.linalg.norm(want)
        ours, theirs = (1e3 * x for x in medians_in_turn(calls, options.bursts, options.seconds))
        yield f"{sizes} | {ours:.2f} | {theirs:.2f} | {theirs / ours:.2f} | {difference:.0e}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="*", choices=MODELS, default=MODELS)
    parser.add_argument("--decoder", type=Path)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--bursts", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=0.2, help="the length of a burst")
    options = parser.parse_args()
    # Both libraries read these as they load.
    os.environ.update(OMP_NUM_THREADS=str(options.threads), ORT_DISABLE_TELEMETRY="1")
    options.folder.mkdir(parents=True, exist_ok=True)

    files: dict[str, tuple[Path, Feeds | None]] = {
        f"{model} | {form}": (quantized_file(model, form, options.folder), feeds_of(model))
        for model in options.only
        for form in FORMS
    }
    if options.decoder:
        files["decoder | MatMulNBits"] = options.decoder, None
    print("| model | form | input | mxgluon (ms) | ONNX Runtime (ms) | speed ratio | relative difference |")
    print("|---|---|---|---|---|---|---|")
    for name, (path, feeds) in files.items():
        for row in race(path, feeds, options):
            print(f"| {name} | {row} |", flush=True)


if __name__ == "__main__":
    main()
