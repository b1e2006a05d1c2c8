"""Records what MXNet 1.9.1 gives for the `recorded` rows of the op table.

    python -m tests.support.record_mxnet PYTHON_WITH_MXNET

The other Python runs this file too, with NumPy and MXNet alone.
"""

import json
import os
import subprocess
import sys
import tempfile

import numpy


def run_in_mxnet(call):
    import mxnet as mx

    def array(entry):
        return mx.nd.array(numpy.array(entry["values"]).reshape(entry["shape"]), dtype=entry["dtype"])

    arrays = [array(entry) for entry in call["inputs"]]
    attrs = {key: tuple(x) if isinstance(x, list) else x for key, x in call["attrs"].items()}
    spaces = {"_contrib_": mx.nd.contrib, "_image_": mx.nd.image, "_linalg_": mx.nd.linalg, "": mx.nd}
    prefix = next(prefix for prefix in spaces if call["op"].startswith(prefix))
    operator = getattr(spaces[prefix], call["op"][len(prefix) :])
    for i in call["wrt"]:
        arrays[i].attach_grad()
    with (mx.autograd.record if call["wrt"] else mx.autograd.pause)(train_mode=call["training"]):
        outputs = operator(*arrays, **attrs)
    outputs = list(outputs) if isinstance(outputs, (list, tuple)) else [outputs]
    found = {"outputs": [y.asnumpy() for y in (*outputs, *(arrays[i] for i in call["writes"]))]}
    if call["wrt"]:
        heads = [
            numpy.random.default_rng([100 + i, *y.shape]).uniform(-1, 1, y.shape)
            for i, y in enumerate(outputs)
        ]
        mx.autograd.backward(outputs, [mx.nd.array(head) for head in heads], train_mode=call["training"])
        found["gradients"] = [arrays[i].grad.asnumpy() for i in call["wrt"]]
    return {kind: list(map(as_json, results)) for kind, results in found.items()}


def answer(key, call):
    try:
        return key, run_in_mxnet(call)
    except Exception as error:
        raise SystemExit(f"MXNet failed on {key}: {error}") from None


def as_json(x):
    values = [float(str(number)) for number in x.ravel()] if x.dtype.kind == "f" else x.ravel().tolist()
    return {"shape": x.shape, "dtype": x.dtype.name, "values": values}


def describe(case):
    return {
        "op": case.op,
        "inputs": list(map(as_json, case.inputs)),
        "attrs": case.attrs,
        "training": case.training,
        "writes": list(case.writes),
        "wrt": case.differentiable if case.gradient else [],
    }


def ask_mxnet(python, calls, onednn):
    plain = {
        **os.environ,
        "MXNET_SUBGRAPH_BACKEND": "NONE",
        "MXNET_MKLDNN_ENABLED": str(int(onednn)),
        "MXNET_STORAGE_FALLBACK_LOG_VERBOSE": "0",
    }
    with tempfile.NamedTemporaryFile("r") as answers:
        subprocess.run(
            [python, "-I", __file__, "--answer", answers.name],
            input=json.dumps(calls),
            text=True,
            env=plain,
            check=True,
        )
        return json.load(answers)


def record(python):
    from tests.support.op_table import all_cases, recorded

    all_cases()
    answers = {}
    # MXNet's oneDNN kernels have known faults, but its LSTM does not run without them.
    for onednn in False, True:
        calls = {key: describe(case) for key, case in recorded.ROWS.items() if (case.op == "RNN") == onednn}
        answers |= ask_mxnet(python, calls, onednn)
    lines = [f"{json.dumps(key)}: {json.dumps(answers[key], separators=',:')}" for key in sorted(answers)]
    recorded.PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    if sys.argv[1] == "--answer":
        with open(sys.argv[2], "w") as file:
            json.dump(dict(answer(*item) for item in json.load(sys.stdin).items()), file)
    else:
        record(sys.argv[1])
