import configparser
from pathlib import Path

from support import output_of

ROOT = Path(__file__).parents[1]


def test_a_pipeline_in_plain_python_loads_nothing_heavy(tmp_path):
    program = """
        list(ds.GeneratorDataset([1, 2], "x").map(abs).batch(2))
        print(sorted({"pyarrow", "numba", "cv2", "PIL", "torch", "tokenizers", "pandas"} & set(sys.modules)))
    """
    assert output_of(tmp_path, program) == "[]"


def test_every_package_is_in_the_wheel():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    inner = [f"streamlib.{path.parent.name}" for path in (ROOT / "streamlib").glob("*/__init__.py")]
    assert sorted(setup["options"]["packages"].split()) == sorted(["streamlib", *inner])
