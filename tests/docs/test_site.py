"""The manual as MkDocs builds it."""

import re
import subprocess
import sys

import pytest

from tests.support.pages import PAGES, ROOT


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", folder]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder


def test_no_page_loads_anything_from_another_host(site):
    remote = r"""\s*["']?(?:https?:)?//"""
    loads = re.compile(rf"""(?:\bsrc(?:set)?=|<link[^>]*href=|url\(|@import){remote}[^"' )]*""")
    files = [*site.rglob("*.html"), *site.rglob("*.css")]
    assert len(files) > len(PAGES)
    assert [found for file in files for found in loads.findall(file.read_text(encoding="utf-8"))] == []


@pytest.mark.parametrize(
    ("page", "anchor", "text"),
    [
        ("mx.gluon", "HybridBlock.hybridize", "static_alloc"),
        ("mx.gluon", "Block.save_parameters", "filename"),
        ("mx.gluon.nn", "Conv2D", "kernel_size"),
        ("mx.ndarray", "Convolution", "num_filter"),
        ("mx.ndarray", "NDArray.asnumpy", "NumPy"),
        ("mx.numpy.linalg", "svd", "svd"),
        ("mx.symbol", "Symbol.infer_shape", "shape"),
        ("mx.contrib.quantization", "quantize_net", "calib_mode"),
    ],
)
def test_the_reference_describes_classes_methods_and_operators(site, page, anchor, text):
    html = (site / "api" / f"{page}.html").read_text(encoding="utf-8")
    assert text in re.search(rf'id="{anchor}">.*?</h\d>(.*?)(<h\d|$)', html, re.DOTALL)[1]


def test_an_operator_is_described_once_and_linked_from_symbols(site):
    pages = {x.stem: x.read_text(encoding="utf-8") for x in site.glob("api/*.html")}
    assert [name for name, html in pages.items() if 'id="Convolution"' in html] == ["mx.ndarray"]
    assert 'href="mx.ndarray.html#Convolution"' in pages["mx.symbol"]


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [x.name for x in PAGES[1:] if f"]({x.relative_to(ROOT).as_posix()})" not in readme] == []
