import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support import output_of

ROOT = Path(__file__).parents[1]


def test_a_pipeline_in_plain_python_loads_nothing_heavy(tmp_path):
    program = """
        list(ds.GeneratorDataset([1, 2], "x").map(abs).batch(2))
        print(sorted({"pyarrow", "llvmlite", "cv2", "PIL", "torch", "tokenizers", "pandas"} & set(sys.modules)))
    """
    assert output_of(tmp_path, program) == "[]"


@pytest.mark.slow
def test_the_wheel_holds_every_module_and_nothing_else(tmp_path):
    for folder in ("streamlib", "workers", "tests", "tools"):
        shutil.copytree(ROOT / folder, tmp_path / folder, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, tmp_path)
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=tmp_path, check=True)

    (wheel,) = tmp_path.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
    expected = {str(path.relative_to(ROOT)) for path in (ROOT / "streamlib").rglob("*.py")}
    expected |= {f"streamlib/{path.relative_to(ROOT)}" for path in (ROOT / "workers").rglob("*.py")}
    assert held == expected | {"streamlib/py.typed"}
