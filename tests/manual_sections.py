"""For a recipe whose sections each need another environment."""

import re
import subprocess
import sys
from pathlib import Path


def run_section(recipe, heading, folder):
    page = (Path(__file__).parents[1] / "docs" / "recipes" / recipe).read_text()
    section = page.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    blocks = re.findall(r"^```python\n(.*?)^```", section, re.DOTALL | re.MULTILINE)
    (folder / "page.py").write_text("\n".join(blocks))
    done = subprocess.run([sys.executable, "page.py"], cwd=folder, capture_output=True, text=True)
    assert blocks and done.returncode == 0, done.stderr
