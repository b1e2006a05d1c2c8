"""How jobs start and end."""

import os

import pytest

from mxgluon._core.distributed.job import _share_of_threads
from tests.support.mpi import launch

TRAINING = """
import os, signal, sys, time
import mxgluon as mx

odd = os.environ.get("PMI_RANK") == "1"
{before}
net = mx.gluon.nn.Dense(1)
net.initialize()
trainer = mx.gluon.Trainer(net.collect_params(), "sgd", kvstore="mpi")
for step in range(4):
    with mx.autograd.record():
        loss = net(mx.nd.ones((1, 2)))
    loss.backward()
    trainer.step(2)
    if step == 1:
        {during}
print("finished", flush=True)
"""


def train(before="", during="pass", ranks=2, **options):
    return launch(ranks, "-c", TRAINING.format(before=before, during=during), **options)


@pytest.mark.parametrize("when", ["before", "during"])
@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("raise ValueError('no ' + 'data')", "rank 1 failed with ValueError: no data, while rank 0 waits"),
        ("sys.exit()", "rank 1 has exited, while rank 0 waits for it in Trainer"),
    ],
)
def test_a_rank_that_ends_early_ends_the_job_with_its_message(when, ending, message):
    done = train(**{when: f"if odd: {ending}"})
    assert done.returncode != 0 and message in done.stdout and "finished" not in done.stdout


def test_a_killed_rank_ends_the_job():
    done = train(during="if odd: os.kill(os.getpid(), signal.SIGKILL)")
    assert done.returncode != 0 and "finished" not in done.stdout


def test_a_failure_ends_the_job_although_the_others_never_come():
    done = train("mx._core.distributed.job.GRACE_SECONDS = 1", "1 / 0 if odd else time.sleep(1000)")
    assert done.returncode != 0 and "ZeroDivisionError" in done.stdout


def test_a_failure_lets_the_others_finish_their_checkpoint(tmp_path):
    done = train(during="1 / 0 if odd else time.sleep(0.3) or trainer.save_states('states')", cwd=tmp_path)
    assert done.returncode != 0 and os.listdir(tmp_path) == ["states"]


def test_without_a_launcher_there_is_one_rank():
    done = train("store = mx.kv.create('mpi'); print((store.rank, store.num_workers))", ranks=None)
    assert done.returncode == 0 and "(0, 1)" in done.stdout and "finished" in done.stdout


def test_ranks_that_mpi_does_not_see_are_refused():
    done = train(ranks=None, DMLC_NUM_WORKER="4")
    assert done.returncode != 0 and "expected the 4 ranks that were launched" in done.stdout


def test_a_child_of_a_rank_is_no_rank():
    child = "import subprocess; subprocess.run([sys.executable, '-c', 'import mxgluon'], check=True)"
    done = train(child)
    assert done.returncode == 0 and done.stdout.count("finished") == 2, done.stdout


def test_independent_ranks_never_start_mpi():
    program = """
import atexit, sys
atexit.register(lambda: print("started:" + str("mpi4py" in sys.modules)))
import mxgluon as mx
assert len(mx.gluon.data.ShardSampler(10)) == 10
"""
    done = launch(2, "-c", program, MXGLUON_INDEPENDENT_RANKS="1")
    assert done.returncode == 0 and done.stdout.count("started:False") == 2, done.stdout


def test_a_failure_leaves_ranks_that_never_use_mpi_to_finish():
    program = """
import os, time
import mxgluon as mx
mx._core.distributed.job.GRACE_SECONDS = 1
1 / 0 if os.environ["PMI_RANK"] == "1" else time.sleep(2)
print("finished", flush=True)
"""
    done = launch(2, "-c", program)
    assert done.returncode != 0 and "ZeroDivisionError" in done.stdout and "finished" in done.stdout


def test_a_program_with_its_own_mpi_may_import_mxgluon_on_some_ranks_only():
    program = """
from mpi4py import MPI
if MPI.COMM_WORLD.rank:
    import mxgluon as mx
    mx._core.distributed.job.GRACE_SECONDS = 0.1
MPI.COMM_WORLD.barrier()
"""
    done = launch(2, "-c", program)
    assert done.returncode == 0 and "Traceback" not in done.stdout, done.stdout


def test_ranks_without_mpi4py_end_quietly():
    done = launch(2, "-c", "import sys; sys.modules['mpi4py'] = None; import mxgluon")
    assert (done.returncode, done.stdout) == (0, "")


def test_under_another_launcher_an_import_never_starts_mpi():
    program = """
import atexit, os, sys
os.setpgrp()
atexit.register(lambda: print("mpi4py" in sys.modules))
import mxgluon
"""
    done = launch(None, "-c", program, PMI_SIZE="2", OMPI_COMM_WORLD_SIZE="2")
    assert (done.returncode, done.stdout) == (0, "False\n")


@pytest.mark.parametrize(
    ("variable", "call", "expected"),
    [(None, "", "max(1, alone // 2)"), ("3", "", "3"), (None, "mx.set_num_threads(alone)", "alone")],
)
def test_ranks_divide_the_threads_unless_they_are_chosen(variable, call, expected):
    before = f"alone = mx.get_num_threads(); {call}"
    done = train(before, f"assert mx.get_num_threads() == {expected}", OMP_NUM_THREADS=variable)
    assert done.returncode == 0, done.stdout


def test_the_share_of_threads_follows_bindings_and_quotas():
    everything, low, high = set(range(16)), set(range(8)), set(range(8, 16))
    assert _share_of_threads(everything, [everything] * 3, 16) == 5
    assert _share_of_threads(low, [low, high], 8) == 8
    assert _share_of_threads(low, [low, high, low, high], 8) == 4
    assert _share_of_threads(everything, [everything] * 2, 6) == 3
    assert _share_of_threads({0}, [{0}] * 4, 1) == 1


def test_tasks_of_slurm_that_cannot_see_each_other_are_an_error():
    program = """
import os, pytest, mxgluon as mx
norm = mx.gluon.nn.SyncBatchNorm()
norm.initialize()
uses = lambda: mx.kv.create("dist_sync"), lambda: mx.gluon.data.ShardSampler(8)
for use in *uses, lambda: norm(mx.nd.ones((2, 1))):
    with pytest.raises(mx.MXNetError, match="SLURM_STEP_NUM_TASKS=4.*alone"), mx.autograd.record():
        use()
os.environ["MXGLUON_INDEPENDENT_RANKS"] = "1"
assert mx.kv.create("dist_sync").num_workers == 1
"""
    done = launch(None, "-c", program, SLURM_STEP_NUM_TASKS="4", SLURM_PROCID="0")
    assert done.returncode == 0, done.stdout


def test_a_sampler_that_took_the_job_for_one_rank_is_an_error_once_it_joins():
    before = "import mxgluon._core.distributed.job as job; job._SIZE_VARIABLES = job._RANK_VARIABLES = ()"
    done = train(f"{before}; mx.gluon.data.ShardSampler(8)")
    assert done.returncode != 0 and "as if there were one" in done.stdout
