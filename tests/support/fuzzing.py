"""Damaged copies of valid files, and the readers that must take them or refuse them clearly.

`python -m tests.support.fuzzing ROUNDS [SEED]` reads that many with each reader, under caps on memory and on
processor time, and prints whatever else happened.
"""

import collections
import io
import json
import random
import re
import signal
import struct
import sys
import tempfile
import traceback
import warnings
import zipfile
from pathlib import Path

import numpy as np

import mxgluon as mx
from tests.support.engine import convnet, hybridized, sample
from tests.support.isolation import cap_memory

RECORDED = Path(__file__).parents[1] / "core" / "formats" / "mxnet" / "recorded"
SECONDS = 10
EDGES = [0, 1, 2, 3, 7, 32, 33, 255, 65537, 2**29, 2**31 - 1, 2**31, 2**32, 2**40, 2**62, 2**63 - 1, -1, -2]
TEXTS = [
    "",
    "None",
    "True",
    "()",
    "(0,)",
    "(-1, -1)",
    "[[1]]",
    "1e999",
    "nan",
    "input(5)",
    "x",
    "\ud800",
    "\0",
]
TEXTS += ["(" * 300, "-" * 5000 + "1", "9" * 5000, "(2, 2, 2, 2, 2)", "float16", "null", "_foreach", "split"]


def damage_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, span, width = rng.randrange(len(data) + 1), rng.choice([1, 4, 8, 40]), rng.choice([4, 8])
        match rng.randrange(6):
            case 0:
                data[at : at + 1] = rng.randbytes(1)
            case 1:
                del data[at : at + rng.choice([span, len(data)])]
            case 2:
                data[at:at] = data[rng.randrange(at + 1) :][:span]
            case _:
                at -= at % rng.choice([1, 4, 4])
                data[at : at + width] = struct.pack("<q", rng.choice(EDGES))[:width]
    return bytes(data)


def damage_json(data, rng):
    """Mostly keeps the syntax, so that the damage gets past the parser."""
    if rng.random() < 0.1:
        return damage_bytes(data, rng)
    tree = json.loads(data)
    places, pending = [], [tree]
    for holder in pending:
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            places.append((holder, key))
            pending += [holder[key]] if isinstance(holder[key], (dict, list)) else []
    for holder, key in rng.choices(places, k=rng.choice([1, 1, 3])):
        other, name = rng.choice(places)
        choices = [rng.choice(EDGES), str(rng.choice(EDGES)), rng.choice(TEXTS), other[name]]
        choices += [rng.choice([None, 0.5, 1e999, True, [], {}])]
        if isinstance(holder[key], str):
            choices += [re.sub(r"\d+", str(rng.choice(EDGES)), holder[key], count=1)]
        holder[key] = json.loads(json.dumps(rng.choice(choices)))
    return json.dumps(tree).encode()


def damage_any(data, rng):
    """Inside a zip archive, too, where its checksums would otherwise catch everything."""
    if data.startswith(b"{"):
        return damage_json(data, rng)
    if not data.startswith(b"PK") or rng.random() < 0.3:
        return damage_bytes(data, rng)
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(buffer := io.BytesIO(), "w") as new:
        names = old.namelist()
        victim = rng.choice([names[0], *rng.choices(names)])
        for name in names:
            new.writestr(name, damage_any(old.read(name), rng) if name == victim else old.read(name))
    return buffer.getvalue()


def arrays(folder):
    sparse = mx.nd.sparse
    zeros = [sparse.zeros(stype, (3, 4)) for stype in ("csr", "row_sparse")]
    mx.nd.save(folder / "zeros", zeros + [mx.nd.eye(3).tostype(stype) for stype in ("csr", "row_sparse")])
    np.savez_compressed(folder / "packed.npz", x=np.eye(3))
    paths = [*sorted(RECORDED.glob("*.params")), folder / "zeros", folder / "packed.npz"]
    return [path.read_bytes() for path in paths], mx.nd.load


def _symbols(folder):
    def loop(x):
        steps, _ = mx.npx.foreach(lambda row, states: (row + states[0], [row]), x, [x[0]])
        return steps[:, ::2].reshape(-1, x.shape[0]).sum() + mx.np.split(x, 2)[1]

    recurrent = mx.gluon.rnn.LSTM(2, input_size=3)
    recurrent.initialize()
    recurrent.hybridize()
    models = (convnet(2), sample(1, 3, 4, 4)), (hybridized(loop), sample(2, 4)), (recurrent, sample(2, 1, 3))
    for net, x in models:
        net(x)
        yield Path(net.export(folder / "net")[0]).read_bytes()
    data = mx.sym.var("data", shape=(1, 2, 4, 4))
    head = mx.sym.relu(mx.sym.Convolution(data, kernel=(1, 1), num_filter=2))
    yield (
        mx.sym.SoftmaxOutput(mx.sym.concat(*mx.sym.split(head, 2)))
        .get_backend_symbol("MKLDNN")
        .tojson()
        .encode()
    )


def symbols(folder):
    def read(path):
        graph = mx.sym.load(path)
        graph.list_outputs()
        graph.tojson()
        mx.gluon.SymbolBlock.imports(path, "data")

    return list(_symbols(folder)), read


def records(folder):
    with mx.recordio.MXIndexedRecordIO(folder / "idx", folder / "rec", "w") as writer:
        for key, label in enumerate([1.0, [1, 2, 3], 0.5]):
            writer.write_idx(key, mx.recordio.pack((0, label, key, 0), b"\x0a\x23\xd7\xce" * key + b"tail"))

    def read(path):
        with mx.recordio.MXIndexedRecordIO(folder / "idx", path, "r") as reader:
            while (record := reader.read()) is not None:
                mx.recordio.unpack(record)
            for key in reader.keys:
                reader.read_idx(key)

    return [(folder / "rec").read_bytes()], read


def states(folder):
    net = mx.gluon.nn.Dense(2, in_units=3)
    net.initialize()

    def trainer():
        schedule = mx.lr_scheduler.FactorScheduler(2, 0.5)
        return mx.gluon.Trainer(net.collect_params(), "adam", {"lr_scheduler": schedule})

    with mx.autograd.record():
        net(sample(2, 3)).backward()
    (stepped := trainer()).step(1)
    stepped.save_states(folder / "states")
    return [(folder / "states").read_bytes()], lambda path: trainer().load_states(path)


def _overrun(*_):
    raise TimeoutError(f"over {SECONDS} s of processor time")


def fuzz(reader, rounds, seed):
    """How many files were "read" and "refused", and how many had each other outcome."""
    outcomes = collections.Counter()
    with tempfile.TemporaryDirectory() as scratch:
        valid, read = reader(Path(scratch))
        path = Path(scratch, "damaged")
        for number in range(seed, seed + rounds):
            rng = random.Random(number)
            path.write_bytes(damage_any(rng.choice(valid), rng))
            signal.setitimer(signal.ITIMER_PROF, SECONDS)
            try:
                read(path)
                outcomes["read"] += 1
            except Exception as error:
                clear = isinstance(error, mx.MXNetError) and not isinstance(error, MemoryError)
                place = traceback.extract_tb(error.__traceback__)[-1]
                outcome = "refused" if clear else f"{type(error).__name__} at {place.filename}:{place.lineno}"
                if not (clear or outcomes[outcome]):
                    print(
                        f"{reader.__name__}, seed {number}: {outcome}: {str(error)[:200]!a}", file=sys.stderr
                    )
                outcomes[outcome] += 1
            signal.setitimer(signal.ITIMER_PROF, 0)
    return outcomes


def main(rounds, seed=0):
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGPROF, _overrun)
    cap_memory(2 << 30)
    print(json.dumps({x.__name__: fuzz(x, rounds, seed) for x in (arrays, symbols, records, states)}))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
