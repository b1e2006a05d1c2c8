"""Installs the last commit in each way that a user can, and uses it: `make test-install`. It needs an index.

MXGLUON_TEST_PYTHONS lists further interpreters to build for, as PATH does. With ccache the builds share their
objects; without it each takes some minutes.
"""

import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.timeout(0)

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
PYTHONS = [sys.executable, *filter(None, os.environ.get("MXGLUON_TEST_PYTHONS", "").split(os.pathsep))]
WITH_ONEDNN = (sys.platform, os.uname().machine) == ("linux", "x86_64")
# The tests that lean most on NumPy and on the interpreter.
SAMPLE = """tests/ndarray tests/sparse tests/numpy tests/core/formats tests/optimizer tests/gluon/data
    tests/released tests/core/engine/state
    tests/test_autograd.py tests/test_compat.py tests/test_initializer.py tests/test_io.py
    tests/test_metric.py tests/test_random.py tests/test_recordio.py tests/test_public_api.py""".split()


def run(*command, cwd, **variables):
    inherited = {key: x for key, x in os.environ.items() if key not in ("PYTHONPATH", "MXGLUON_ONEDNN")}
    if shutil.which("ccache"):
        (links := Path(tempfile.gettempdir(), f"mxgluon-links-{os.getuid()}")).mkdir(0o700, exist_ok=True)
        variables.update(CMAKE_CXX_COMPILER_LAUNCHER=HERE / "cached_compiler.sh", MXGLUON_LINKS=links)
    done = subprocess.run(command, cwd=cwd, env=inherited | variables, capture_output=True, text=True)
    assert done.returncode == 0, f"{command}\n{done.stdout[-8000:]}\n{done.stderr[-4000:]}"
    return done.stdout


def clone(folder):
    run("git", "clone", "-q", ROOT, folder / "clone", cwd=folder)
    return folder / "clone"


def committed(*paths):
    return set(run("git", "ls-tree", "-r", "--name-only", "HEAD", *paths, cwd=ROOT).splitlines())


class Environment:
    """A new virtual environment, and an empty folder to work in."""

    def __init__(self, folder, python=sys.executable):
        run(python, "-m", "venv", "environment", cwd=folder)
        self.python, self.folder = folder / "environment/bin/python", folder / "work"
        self.folder.mkdir()

    def run(self, *arguments, **variables):
        return run(self.python, *arguments, cwd=self.folder, **variables)

    def install(self, *requirements, **variables):
        self.run("-m", "pip", "install", "-q", "--no-compile", *requirements, **variables)

    def do_the_main_job(self, with_onednn=WITH_ONEDNN):
        assert f"oneDNN: {with_onednn}" in self.run(shutil.copy(HERE / "main_job.py", self.folder))

    def copy_tests(self):
        source = clone(self.folder.parent)
        for name in "tests", "benchmarks", "docs":
            shutil.copytree(source / name, self.folder / name)
        shutil.copy(source / "pyproject.toml", self.folder)
        shutil.rmtree(source)

    def test(self, *paths):
        self.copy_tests()
        self.run("-m", "pytest", "-q", "--tb=short", *paths)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """`built("wheel")` or `built("sdist")`: the file, once its source and build folders are gone."""
    files = {}

    def build(kind, python=sys.executable):
        if (kind, python) not in files:
            source = clone(folder := tmp_path_factory.mktemp(kind))
            # As in a checkout that has been worked in.
            for stray in "mxgluon/_native.stale.so", "mxgluon/__pycache__/a.pyc", "build/a.o", ".venv/a.py":
                (source / stray).parent.mkdir(exist_ok=True)
                (source / stray).touch()
            builder = Environment(folder, python)
            builder.install("build")
            builder.run("-m", "build", f"--{kind}", "--outdir", ".", source)
            shutil.rmtree(source)
            (files[kind, python],) = builder.folder.iterdir()
        return files[kind, python]

    return build


def test_the_wheel_holds_the_package_its_extension_and_the_licences_and_nothing_else(built):
    with zipfile.ZipFile(built("wheel")) as wheel:
        names = {name for name in wheel.namelist() if not name.endswith("/")}
        bundled = {name for name in names if name.startswith("mxgluon/_libs/")}
        notices = {name: wheel.read(name) for name in bundled if name.endswith("LICENSE")}
    expected = {"nanobind/LICENSE", "robin_map/LICENSE"}
    if WITH_ONEDNN:
        expected |= {"libdnnl.so.3", "onednn/LICENSE", "onednn/THIRD-PARTY-PROGRAMS"}
    assert bundled == {f"mxgluon/_libs/{name}" for name in expected}
    assert all(b"Copyright" in text for text in notices.values())
    metadata = {name for name in names if ".dist-info/" in name}
    assert {Path(name).name for name in metadata} == {"LICENSE", "METADATA", "RECORD", "WHEEL"}
    assert committed("mxgluon") <= names
    (extension,) = names - committed("mxgluon") - bundled - metadata
    assert extension.startswith("mxgluon/_native.cpython-")


def test_the_sdist_holds_the_committed_files_and_installs(built, tmp_path):
    with tarfile.open(built("sdist")) as sdist:
        names = {member.name.partition("/")[2] for member in sdist if member.isfile()}
    assert names == committed() | {"PKG-INFO"}
    environment = Environment(tmp_path)
    environment.install(f"{built('sdist')}[onnx]")
    environment.do_the_main_job()


BESIDE_PYTORCH = """
import {}, {}
import runpy, sys
from pathlib import Path

torch.set_num_threads(2), mxgluon.set_num_threads(3)
x = torch.rand(400, 400)
assert torch.allclose(torch.from_dlpack(mxgluon.nd.dot(*[mxgluon.nd.from_dlpack(x)] * 2)), x @ x)
runpy.run_path("main_job.py")
assert (torch.get_num_threads(), mxgluon.get_num_threads()) == (2, 3)
openmp = [word for word in Path("/proc/self/maps").read_text().split() if "libgomp" in word]
assert any("mxgluon.libs" in path for path in openmp), openmp
assert all(path.startswith(sys.prefix) for path in openmp), openmp
"""


@pytest.mark.skipif(sys.platform != "linux", reason="auditwheel is for Linux")
def test_the_repaired_wheel_runs_with_no_compiler_and_beside_pytorch(tmp_path):
    environment, source = Environment(tmp_path), clone(tmp_path)
    run("make", "wheel", f"PYTHON={sys.executable}", cwd=source)
    (wheel,) = source.glob("dist/*manylinux*.whl")
    no_compiler = {"PATH": str(environment.python.parent)}
    environment.install("--only-binary=:all:", f"{wheel}[onnx]", "torch", **no_compiler)
    shutil.rmtree(source)
    job = shutil.copy(HERE / "main_job.py", environment.folder)
    assert f"oneDNN: {WITH_ONEDNN}" in environment.run(job, "--no-compiler", **no_compiler)
    for order in ("mxgluon", "torch"), ("torch", "mxgluon"):
        environment.run("-c", BESIDE_PYTORCH.format(*order), "--no-compiler", **no_compiler)


def test_a_build_without_openmp_runs_on_one_thread_and_says_so(tmp_path):
    environment, source = Environment(tmp_path), clone(tmp_path)
    environment.install(f"{source}[onnx]", CMAKE_ARGS="-DCMAKE_DISABLE_FIND_PACKAGE_OpenMP=ON")
    shutil.rmtree(source)
    environment.do_the_main_job(with_onednn=False)
    assert "1, since this build has no OpenMP" in environment.run(
        "-m", "mxgluon", "info", OMP_NUM_THREADS="4"
    )
    ask = "import mxgluon as mx; mx.set_num_threads(2); print(mx.get_num_threads())"
    said = environment.run("-c", f"import sys; sys.stderr = sys.stdout; {ask}")
    assert "stays on one thread" in said and said.endswith("\n1\n")


def test_a_git_url_installs(tmp_path):
    environment, source = Environment(tmp_path), clone(tmp_path)
    environment.install(f"git+{source.as_uri()}", "onnx", "onnxruntime")
    shutil.rmtree(source)
    environment.do_the_main_job()


def test_the_wheel_needs_only_numpy_and_requests_and_the_advice_for_an_extra_works(built, tmp_path):
    environment = Environment(tmp_path)
    environment.install(built("wheel"))
    installed = {
        line.partition("=")[0] for line in environment.run("-m", "pip", "list", "--format=freeze").split()
    }
    with_requests = {"requests", "urllib3", "certifi", "charset-normalizer", "idna"}
    assert installed - {"pip", "setuptools"} == {"mxgluon", "numpy", *with_requests}
    environment.copy_tests()
    environment.run("-c", "from tests.support.public_api import public_modules; public_modules()")
    export = "import mxgluon as mx\ntry: mx.gluon.nn.Identity().export_onnx('a.onnx', mx.nd.ones(1))\n"
    advice = environment.run("-c", f"{export}except ImportError as error: print(error)")
    run("sh", "-c", advice.split("`")[1], cwd=tmp_path, PATH=f"{environment.python.parent}:{os.defpath}")
    environment.do_the_main_job()


def version_of(python):
    return int(run(python, "-c", "import sys; print(sys.version_info.minor)", cwd=ROOT))


def ends_of_the_range():
    """The oldest NumPy on the oldest Python, and the newest on the newest."""
    oldest, newest = min(PYTHONS, key=version_of), max(PYTHONS, key=version_of)
    # The first release of NumPy, of those that we claim, that each Python and ml_dtypes accept.
    first = {10: "1.23.0", 11: "1.23.3", 12: "1.26.0", 13: "2.1.0", 14: "2.3.2"}[version_of(oldest)]
    return [pytest.param(oldest, f"numpy=={first}", id="oldest"), pytest.param(newest, "numpy", id="newest")]


@pytest.mark.parametrize(("python", "numpy"), ends_of_the_range())
def test_the_wheel_works_at_each_end_of_the_versions_that_we_claim(built, tmp_path, python, numpy):
    environment = Environment(tmp_path, python)
    wheel = f"{built('wheel', python)}[demo,safetensors,image,scipy,bfloat16]"
    environment.install("--only-binary=:all:", wheel, numpy, "pytest", "pytest-timeout", "hypothesis")
    environment.do_the_main_job()
    environment.test(*SAMPLE)


def test_a_build_without_onednn_passes_the_tests_of_the_cpu(tmp_path):
    environment, source = Environment(tmp_path), clone(tmp_path)
    environment.install(
        f"{source}[onnx,bfloat16,safetensors,scipy]",
        "pytest",
        "pytest-timeout",
        "hypothesis",
        MXGLUON_ONEDNN="off",
    )
    shutil.rmtree(source)
    environment.do_the_main_job(with_onednn=False)
    environment.test("tests/core/backends/cpu", "tests/released")


def test_editors_and_type_checkers_know_the_installed_package(built, tmp_path):
    environment = Environment(tmp_path)
    environment.install(built("wheel"), "jedi", "mypy")
    environment.copy_tests()
    assert environment.run("-m", "tests.install.completions") == ""
    program = shutil.copy(HERE / "typed_program.py", environment.folder)
    environment.run(program)
    environment.run("-m", "mypy", "--strict", "--config-file=", program, "every_name.py")
