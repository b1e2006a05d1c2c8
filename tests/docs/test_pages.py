"""The code of the README and the manual runs. Each page gets a process, since some change global state."""

import os
import re
import sysconfig

import pytest

from tests.support.mpi import launch
from tests.support.pages import HUB_IS_UNREACHABLE, PAGES, ROOT, blocks

# What a page's text says that its code prints or writes. Its other claims are assertions in the page.
PRINTS = {"profiling.md": ["By block", "_backward_Convolution", "in net[4] (Dense): the kernel matmul"]}
WRITES = {
    "README.md": ["net.onnx"],
    "extensions.md": ["libshrink.so", "net.onnx"],
    "profiling.md": ["trace.json", "profile.json"],
    "visualizing.md": ["plan.png"],
}


def run(page, folder):
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    return launch(None, "-m", "tests.support.pages", page, cwd=folder, PATH=path, MPLBACKEND="Agg")


@pytest.mark.parametrize("page", [x for x in PAGES if blocks(x)], ids=lambda page: page.name)
def test_every_block_runs(page, tmp_path):
    done = run(page, tmp_path)
    if done.returncode == HUB_IS_UNREACHABLE:
        pytest.skip("its weights are not cached, and Hugging Face cannot be reached")
    assert done.returncode == 0, done.stdout
    assert [text for text in PRINTS.get(page.name, []) if text not in done.stdout] == []
    assert [name for name in WRITES.get(page.name, []) if not (tmp_path / name).exists()] == []


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ("```python\nassert x == 2\n```", 'page.md", line 8'),
        ("- A list:\n  ```python\n  assert x == 2\n  ```", 'page.md", line 9'),
        ("```sh\nfalse\ntrue\n```", "exit status 1"),
        ("```py\nx\n```", "nothing runs py blocks"),
    ],
)
def test_a_wrong_block_fails_its_page(block, message, tmp_path):
    (tmp_path / "page.md").write_text(f"# Title\n\n```python\nx = 1\n```\n\n{block}\n")
    done = run(tmp_path / "page.md", tmp_path)
    assert done.returncode == 1 and message in done.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_targets_extras_and_files_that_a_page_names_exist(page):
    text = page.read_text(encoding="utf-8")
    assert text.count("```") == 2 * len(blocks(page))
    code = "\n".join([x.code for x in blocks(page) if x.language == "sh"] + re.findall(r"`([^`\n]+)`", text))
    targets = re.findall(r"(?m)^([\w-]+):", (ROOT / "Makefile").read_text())
    assert set(re.findall(r"(?m)^make ([\w-]+)", code)) <= set(targets)
    extras = re.findall(r"(?m)^(\w+) = \[", (ROOT / "pyproject.toml").read_text())
    assert {x for names in re.findall(r'pip install "\.\[(.*?)\]', code) for x in names.split(",")} <= set(
        extras
    )
    modules = re.findall(r"python -m ((?:benchmarks|tests)[\w.]*)", code)
    paths = re.findall(r"(?<![\w/])(?:benchmarks|csrc|docs|mxgluon|tests)/[\w./]*(?![\w./-])", code)
    assert [x for x in paths if not (ROOT / x).exists() and x != "mxgluon/_libs"] == []  # only wheels have it
    assert [x for x in modules if not any(ROOT.glob(x.replace(".", "/") + "*"))] == []
