"""A full disk or a kill during any save leaves the previous files whole, and fitting each other."""

import contextlib
import errno
import os
import resource
import signal

import pytest

import mxgluon as mx
from mxgluon._core.formats.onnx.exporter import model as onnx_model
from mxgluon.gluon.contrib import estimator
from tests.support.engine import sample
from tests.support.isolation import run_alone


class Run:
    """A model in training. Every file that it writes depends on `width`."""

    def __init__(self, width):
        self.x, self.net = sample(2, 64), mx.gluon.nn.Dense(width, in_units=64, prefix="layer_")
        self.net.initialize()
        self.net.hybridize()
        self.trainer = mx.gluon.Trainer(self.net.collect_params(), "adam")
        with mx.profiler.profile() as self.profile, mx.autograd.record():
            self.net(self.x).backward()
        self.trainer.step(1)
        self.symbol = self.net(mx.sym.var("data"))
        self.arrays = {name: x.data().as_nd_ndarray() for name, x in self.net.collect_params().items()}

    def module(self):
        module = mx.mod.Module(self.symbol, label_names=None)
        module.bind([("data", (2, 64))])
        module.set_params(self.arrays, {})
        module.init_optimizer()
        return module

    def store(self):
        store = mx.kv.create("local")
        store.set_optimizer(mx.optimizer.Adam())
        store.init(0, self.arrays["layer_weight"])
        store.push(0, self.arrays["layer_weight"])
        return store

    def onnx_with_external_data(self, path):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(onnx_model, "LARGEST_FILE", 0)
            self.net.export_onnx(path, self.x)

    def estimator_checkpoint(self, path):
        handler = estimator.CheckpointHandler(os.path.dirname(path))
        handler._save(self, "model")

    def profiler_dump(self, path):
        mx.profiler.set_config(filename=path, profile_all=True)
        mx.profiler.set_state("run")
        self.net(self.x)
        mx.profiler.set_state("stop")
        mx.profiler.dump()


# Each with the number of files that it writes.
SAVES = {
    "parameters": (1, lambda run, path: run.net.save_parameters(path)),
    "safetensors": (1, lambda run, path: run.net.save_parameters(path + ".safetensors")),
    "arrays": (1, lambda run, path: mx.nd.save(path, run.arrays)),
    "npz": (1, lambda run, path: mx.npx.savez(path, run.net.weight.data().as_np_ndarray())),
    "symbol": (1, lambda run, path: run.symbol.save(path)),
    "export": (2, lambda run, path: run.net.export(path)),
    "block": (2, lambda run, path: run.net.save(path)),
    "trainer": (1, lambda run, path: run.trainer.save_states(path)),
    "store": (1, lambda run, path: run.store().save_optimizer_states(path)),
    "checkpoint": (2, lambda run, path: mx.model.save_checkpoint(path, 1, run.symbol, run.arrays, {})),
    "module": (3, lambda run, path: run.module().save_checkpoint(path, 1, save_optimizer_states=True)),
    "estimator": (2, Run.estimator_checkpoint),
    "onnx": (1, lambda run, path: run.net.export_onnx(path, run.x)),
    "onnx with external data": (2, Run.onnx_with_external_data),
    "profile": (1, lambda run, path: run.profile.save(path)),
    "profiler dump": (1, Run.profiler_dump),
}


def contents(folder, hidden_too=True):
    names = [name for name in os.listdir(folder) if hidden_too or not name.startswith(".")]
    return {name: open(os.path.join(folder, name), "rb").read() for name in names}


@contextlib.contextmanager
def at_sync(count, action):
    """Acts when the `count`th file is about to reach the disk."""
    sync, left = os.fsync, iter(range(count - 1, -1, -1))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda file: sync(file) if next(left, 1) else action())
        yield


@contextlib.contextmanager
def files_up_to(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def no_space():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def every_save(root):
    """The old files are in place when each is yielded."""
    old, new = Run(40), Run(50)
    for name, (files, save) in SAVES.items():
        os.mkdir(folder := os.path.join(root, name))
        save(old, path := os.path.join(folder, "model"))
        before = contents(folder)
        assert len(before) == files, name
        yield folder, before, lambda save=save, path=path: save(new, path)
        save(new, path)
        assert contents(folder, hidden_too=False) != before, name


def fill_the_disk(root):
    for folder, before, save in every_save(root):
        faults = [files_up_to(20), *(at_sync(i + 1, no_space) for i in range(len(before)))]
        for fault in faults:
            with fault, pytest.raises(OSError, match=f"{folder}/model"):
                save()
            assert contents(folder) == before, folder


def test_a_full_disk_is_reported_and_changes_no_file(tmp_path):
    run_alone(fill_the_disk, str(tmp_path))


def kill_while_saving(root):
    for folder, before, save in every_save(root):
        for count in range(len(before) + 1):
            if (child := os.fork()) == 0:
                # The kernel kills a process that writes past its limit, in the middle of that write.
                signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                with (
                    at_sync(count, lambda: signal.raise_signal(signal.SIGKILL)) if count else files_up_to(20)
                ):
                    try:
                        save()
                    finally:
                        os._exit(0)
            assert os.WIFSIGNALED(os.waitpid(child, 0)[1]), folder
            assert contents(folder, hidden_too=False) == before, folder


def test_a_kill_changes_no_file(tmp_path):
    run_alone(kill_while_saving, str(tmp_path))


def test_ctrl_c_between_the_files_of_a_pair_still_gives_a_pair(tmp_path, monkeypatch):
    Run(4).net.export(tmp_path / "net")
    new, replace = Run(5), os.replace

    def interrupted(*paths):
        replace(*paths)
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        new.net.export(tmp_path / "net")
    net = mx.gluon.SymbolBlock.imports(tmp_path / "net-symbol.json", "data", tmp_path / "net-0000.params")
    assert net(new.x).shape == (2, 5)
