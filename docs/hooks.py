"""MkDocs hooks that add the pages with no Markdown file: the README, the examples and the API reference."""

import re
import subprocess
import sys
from pathlib import Path

from mkdocs.structure.files import File

DOCS = Path(__file__).parent


def on_files(files, config):
    pages = {"index.md": (DOCS.parent / "README.md").read_text(encoding="utf-8").replace("](docs/", "](")}
    for script in DOCS.glob("examples/*.py"):
        source = script.read_text(encoding="utf-8")
        pages[f"examples/{script.stem}.md"] = f"# {script.name}\n\n```python\n{source}```\n"
    for path, content in pages.items():
        files.append(File.generated(config, path, content=content))


def on_page_markdown(markdown, **_):
    return re.sub(r"\]\((examples/\w+)\.py\)", r"](\1.md)", markdown)


def on_post_build(config):
    subprocess.run([sys.executable, DOCS / "reference.py", Path(config.site_dir, "api")], check=True)
