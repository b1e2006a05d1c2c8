import re
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "docs" / "examples" / "digits.py"


def test_the_demo_trains_plans_and_exports(tmp_path):
    command = [sys.executable, SCRIPT, "--seed", "1", "--output", tmp_path]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert float(re.search(r"held-out digits: ([\d.]+)%", run.stdout)[1]) >= 98
    for part in "eager", "hybridized", "arena", "ONNX Runtime agrees":
        assert part in run.stdout
    assert (tmp_path / "digits.onnx").exists()
