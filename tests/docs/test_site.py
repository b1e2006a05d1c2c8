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
        ("gluon", "HybridBlock.hybridize", "<strong>static_alloc:</strong>"),
        ("gluon", "Block.save_parameters", "<strong>filename:</strong>"),
        ("gluon/nn", "Conv2D", "<strong>kernel_size:</strong>"),
        ("gluon/rnn", "LSTM.begin_state", "before the first step"),
        ("ndarray", "Convolution", "<strong>num_filter:</strong>"),
        ("ndarray", "NDArray.asnumpy", "NumPy"),
        ("numpy_extension", "attention", "<strong>causal:</strong>"),
        ("numpy/linalg", "svd", "svd"),
        ("symbol", "Symbol.infer_shape", "shape"),
        ("contrib/quantization", "quantize_net", "calib_mode"),
    ],
)
def test_the_reference_describes_and_finds_classes_methods_and_operators(site, page, anchor, text):
    html = (site / "api/mxgluon" / f"{page}.html").read_text(encoding="utf-8")
    assert (
        text
        in re.search(
            rf'id="{anchor}"(.*?)(class="classattr"|</section>)',
            html.replace(f'id="{anchor}" class="classattr"', f'id="{anchor}"'),
            re.DOTALL,
        )[1]
    )
    assert f"mxgluon.{page.replace('/', '.')}.{anchor}" in (site / "api/search.js").read_text(
        encoding="utf-8"
    )


def test_the_links_into_the_reference_lead_to_its_pages(site):
    links = re.findall(r'href="(api/[^"]+)"', (site / "reference.html").read_text(encoding="utf-8"))
    assert len(links) > 5 and [x for x in links if not (site / x).exists()] == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [x.name for x in PAGES[1:] if f"]({x.relative_to(ROOT).as_posix()})" not in readme] == []
