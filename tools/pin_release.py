"""Write fixtures for whatever in tests/released has none yet, with the streamlib that Python imports.

    python tools/pin_release.py LABEL [KIND...]

Each kind (rows, recipes, keys, names, pickles) goes to a new file, tests/released/fixtures/LABEL.KIND.json. No file is
ever overwritten, and nothing is pinned twice. Cache keys are written for one version of Python and of NumPy at a time.
"""

import json
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from released import inputs, pickles, pins
from released.cases import CASES, Case

KINDS = ("rows", "recipes", "keys", "names", "pickles")


def rows_of(case: Case) -> dict:
    """States are saved twice within the first epoch, on either side of its end, and within the second."""
    rows, _ = pins.run(case)
    saver = case._replace(build=case.saved_by or case.build)
    count = (pins.run(saver)[0] if case.saved_by else rows).index(pins.END)
    stops = [count // 3, count * 4 // 5, count, count + 1, min(count + 1 + count // 2, len(rows) - 1)]
    chosen = stops[:1] if case.coarse or case.epochs == 1 else [stops[1], stops[4]] if case.large else stops
    resumes = pins.run(saver, stops=chosen)[1]
    for resume in resumes:
        rest, _ = pins.run(case, resume)
        if not case.saved_by and rest != rows[resume["at"] :]:
            raise RuntimeError(f"The state saved after {resume['at']} rows does not give the rest.")
        resume["rest"] = None if case.coarse else pins.digest(rest)
    return {"rows": rows if case.coarse else pins.digest(rows), "resumes": resumes}


def key_of(case: Case, folder: str, peek: bool) -> tuple[str, list[str]]:
    with pins.running(folder):
        dataset = pins.before_cache(case, peek)
        list(dataset.create_tuple_iterator(num_epochs=1))
        [file] = Path("outer").glob("*.arrow")
        return file.stem, dataset.get_col_names()


def entries(kind: str, folder: str) -> dict:
    if kind == "names":
        return pins.surface()
    if kind == "pickles":
        with pins.running(folder):
            return pickles.written()
    found = {}
    for name, case in CASES.items():
        if name in pins.pinned(kind) or (kind != "rows" and (case.large or not (case.keyed or kind == "recipes"))):
            continue
        try:
            if kind == "rows":
                with pins.running(folder):
                    found[name] = rows_of(case)
            elif kind == "recipes":
                keys = {pins.PLATFORM: key_of(case, folder, False)} if case.keyed else {}
                with pins.running(folder):
                    found[name] = {"state": pins.recipes(case), "keys": keys}
            else:
                (fresh, columns), (peeked, _) = key_of(case, folder, False), key_of(case, folder, True)
                found[name] = {"columns": columns, "fresh": fresh, "after output_shapes": peeked}
        except Exception as error:
            print(f"Not pinned: {kind} of {name!r}: {error!r}", file=sys.stderr)
    return found


def main(label: str, *kinds: str) -> None:
    kinds = tuple(pins.PLATFORM if kind == "keys" else kind for kind in kinds or KINDS)
    paths = {kind: pins.FIXTURES / f"{label}.{kind}.json" for kind in kinds}
    for path in paths.values():
        if path.exists():
            sys.exit(f"{path} exists, and a fixture is never rewritten. Choose a new label.")
    with tempfile.TemporaryDirectory() as folder:
        inputs.write(folder, inputs.small())
        if "rows" in kinds and any(case.large and name not in pins.pinned("rows") for name, case in CASES.items()):
            inputs.write(folder, inputs.large())
        for kind, path in paths.items():
            new = {name: entry for name, entry in entries(kind, folder).items() if name not in pins.pinned(kind)}
            lines = [f"{json.dumps(name)}:{json.dumps(entry, separators=(',', ':'))}" for name, entry in new.items()]
            if lines:
                with path.open("x") as file:
                    file.write("{\n" + ",\n".join(lines) + "\n}\n")
            print(f"{len(lines)} new in {path.name}")


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)
