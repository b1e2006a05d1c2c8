import json
import subprocess
import sys
import time

import pytest

import mxgluon as mx
from mxgluon import profiler
from tests.support.engine import hybridized


@pytest.fixture(autouse=True)
def trace(tmp_path):
    profiler.set_config(filename=tmp_path / "profile.json", profile_all=True, aggregate_stats=True)
    yield tmp_path / "profile.json"
    profiler.dump()
    profiler.dumps(reset=True)
    profiler.set_config()


def times(**options):
    return json.loads(profiler.dumps(format="json", **options))["Time"]


def operators_in(path):
    return [e["name"] for e in json.loads(path.read_text())["traceEvents"] if e.get("cat") == "operator"]


def test_only_what_runs_between_start_and_stop_and_unpaused_counts(trace):
    x = mx.nd.ones(4)
    profiler.resume(), x.exp()
    profiler.set_state("run"), x.sqrt()
    profiler.pause(), x.exp()
    profiler.resume(), x.sqrt(), x.log()
    profiler.set_state("stop"), x.exp()
    assert {name: line["Count"] for name, line in times()["operator"].items()} == {"sqrt": 2, "log": 1}
    profiler.dump()
    assert operators_in(trace) == ["sqrt", "sqrt", "log"]


def test_an_unfinished_dump_goes_on_and_a_finished_one_starts_afresh(trace):
    x = mx.nd.ones(4)
    profiler.start(), x.sqrt(), profiler.dump(finished=False), x.log(), profiler.dump(), x.exp()
    profiler.dump()
    assert operators_in(trace) == ["sqrt", "log"]
    profiler.start(), x.exp(), profiler.dump()
    assert operators_in(trace) == ["exp"]


def test_totals_have_mxnets_form_and_can_be_sorted_and_reset():
    x = mx.nd.ones(1000)
    x.attach_grad()
    profiler.start()
    with mx.autograd.record():
        y = x.sqrt().exp().exp()
    y.backward()
    found = json.loads(profiler.dumps(format="json"))
    assert list(found["Time"]["operator"]["_backward_exp"]) == ["Count", "Total", "Min", "Max", "Avg"]
    assert found["Memory"]["Device Storage"]["Memory: cpu/0"]["Max"] >= 16
    assert found["Unit"] == {"Time": "ms", "Memory": "kB"}
    for key in "Total", "Avg", "Min", "Max", "Count":
        for ascending in False, True:
            column = [x[key] for x in times(sort_by=key.lower(), ascending=ascending)["operator"].values()]
            assert column == sorted(column, reverse=not ascending)
    text = profiler.dumps(reset=True)
    assert all(part in text for part in ("_backward_sqrt", "By block", "By kernel", "GFLOP/s"))
    assert times() == {}


@pytest.mark.parametrize(("off", "left"), [("profile_imperative", "exp"), ("profile_symbolic", "sqrt")])
def test_eager_and_compiled_work_can_each_be_left_out(trace, off, left):
    net, x = hybridized(mx.nd.exp), mx.nd.ones(4)
    profiler.set_config(
        filename=trace, profile_memory=False, gpu_memory_profile_filename_prefix="gpu", **{off: False}
    )
    profiler.start(), net(x), x.sqrt()
    assert list(times()["operator"]) == [left]
    assert json.loads(profiler.dumps(format="json"))["Memory"] == {}


def test_a_programs_own_events_stand_under_their_domain():
    domain = profiler.Domain("data")
    counter, task = domain.new_counter("queue", 1000), domain.new_task("load")
    profiler.start()
    for span in task, task, domain.new_frame("batch"), profiler.Event("once"):
        span.start(), time.sleep(0.002), span.stop()
    counter += 3000
    counter.decrement(2000)
    found = times()
    assert found["data"]["load"]["Count"] == 2 and found["data"]["load"]["Min"] >= 2
    assert found["data"]["queue"] == {"Count": 2, "Total": 6, "Min": 2, "Max": 4, "Avg": 3}
    assert list(found["data,frame"]) == ["batch"] and list(found["event"]) == ["once"]


def test_a_custom_operator_has_its_name_before_what_it_calls():
    class Root(mx.operator.CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            self.assign(out_data[0], req[0], in_data[0].sqrt())

    @mx.operator.register("root")
    class Properties(mx.operator.CustomOpProp):
        def create_operator(self, *types):
            return Root()

    profiler.start()
    mx.nd.Custom(mx.nd.ones(3), op_type="root")
    assert {"root::pure_python", "root::sqrt"} <= times()["Custom Operator"].keys()


def test_a_continuous_dump_writes_while_it_runs(trace):
    x = mx.nd.ones(4)
    profiler.set_config(filename=trace, continuous_dump=True, dump_period=0.01)
    profiler.start(), x.sqrt()
    while not (trace.exists() and operators_in(trace)):
        time.sleep(0.01)
    x.exp(), profiler.stop()
    assert operators_in(trace) == ["sqrt", "exp"]


def test_autostart_profiles_a_whole_process_and_dumps_at_exit(tmp_path, monkeypatch):
    monkeypatch.setenv("MXNET_PROFILER_AUTOSTART", "1")
    program = "import os, mxgluon as mx; x = mx.nd.array([1]).sqrt(); os.chdir(os.sys.argv[1])"
    run = subprocess.run([sys.executable, "-c", program, tmp_path], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")
    assert "sqrt" in operators_in(tmp_path / "profile.json")


def test_a_failed_dump_loses_nothing(trace):
    x = mx.nd.ones(4)
    profiler.set_config(filename=trace.parent / "missing" / "profile.json")
    profiler.start(), x.sqrt()
    with pytest.raises(FileNotFoundError, match="missing"):
        profiler.dump()
    profiler.set_config(filename=trace)
    profiler.dump()
    assert operators_in(trace) == ["sqrt"]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: profiler.set_state("go"), ValueError, "`state` to be one of 'run', 'stop', but got 'go'"),
        (lambda: profiler.set_config(file="x"), TypeError, "file"),
        (lambda: profiler.set_config(filename=3), TypeError, "expected a path"),
        (lambda: profiler.set_config(dump_period=0), ValueError, "positive"),
        (lambda: profiler.pause("server"), mx.MXNetError, "no parameter servers"),
        (lambda: profiler.dumps(format="xml"), ValueError, "'table', 'json'"),
        (lambda: profiler.dumps(sort_by="name"), ValueError, "'total'"),
        (lambda: profiler.Task("domain", "name"), TypeError, "expected a Domain"),
        (lambda: profiler.Event("e").stop(), mx.MXNetError, "before it was started"),
        (lambda: profiler.Domain("d").new_marker("m").mark("all"), ValueError, "'global'"),
        (lambda: profiler.Domain("d").new_counter("c", "1"), TypeError, "expected a number"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
