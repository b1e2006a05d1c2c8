import runpy
from pathlib import Path


def test_the_list_of_operators_is_current():
    script = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "list_operators.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"](), "run python docs/list_operators.py"
