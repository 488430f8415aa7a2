import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_the_committed_files_are_what_the_tool_writes(tmp_path):
    subprocess.run([sys.executable, ROOT / "tools/make_testdata.py", tmp_path], check=True)
    assert contents(tmp_path) == contents(ROOT / "testdata")
