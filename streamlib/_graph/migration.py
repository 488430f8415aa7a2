"""All that version 1 needs: the states and the cache keys of the first release.

Its states name each step by a text, which `step_text` makes of a recipe. Its cache keys are digests of its objects,
down to their class names and private attributes, so stand-ins are built that look as those did. Every word and its
order here is therefore fixed. `tests/released/` fails if today's code no longer leads to them.
"""

# ruff: noqa: SLF001

import hashlib
import re
from abc import ABC
from collections.abc import Callable, Sequence
from functools import cache
from operator import attrgetter
from typing import Any

from streamlib._data.columns import Column, Nested, Pickled
from streamlib.workers import dumps

from .contract import Op
from .fingerprint import DEEPEST, Walk, digest_of
from .node import Node
from .recipe import digest


def state_keys(state: dict[str, Any]) -> dict[str, Any]:
    return {"consumed" if key == "dealt" else key: value for key, value in state.items()}


def step_text(op: Op) -> str:
    """An operator or a setting that version 1 lacked gets a text that none of its states holds."""
    return "".join(_texts(op))


def _texts(op: Op) -> tuple[str, str]:
    """The operator's label then, and what its text in a state had after that."""
    recipe = op.recipe()
    public_name = op.label.partition("(")[0]  # of a dataset's or a sampler's class, which may be the user's subclass
    if recipe.kind.endswith("_sampler") and not op.user_code:
        shown = [f"{name}={value}" for name, value in recipe.settings.items() if value is not None]
        return f"{public_name}({', '.join(shown)})", ""
    try:
        texts = _TEXTS[recipe.kind](**recipe.given)
    except (KeyError, TypeError):
        return str(recipe), ""
    label, rest = (texts, "") if isinstance(texts, str) else texts
    return label or public_name, rest


def _listed(names: Sequence[Any]) -> str:
    return ", ".join(names)


def _pads(pads: Sequence[Any]) -> str:
    return "".join(f", {name} to {shape} with {value!r}" for name, shape, value in pads)


def _batch(batch_size: Any, drop_remainder: bool = False, pads: Sequence[Any] = ()) -> tuple[str, str]:
    return f"{'padded_' * bool(pads)}batch({batch_size}{', drop_remainder=True' * drop_remainder})", _pads(pads)


def _bucket(boundaries: Any, sizes: Any, to_boundary: Any, pads: Any = (), drop_remainder: bool = False) -> Any:
    return f"bucket_batch_by_length({boundaries}, {sizes})", f"{_pads(pads)}, {to_boundary}, {drop_remainder}"


def _by_tokens(max_tokens: int, max_rows: int = 0, sort_window: int = 0, pads: Any = ()) -> tuple[str, str]:
    options = f", max_rows={max_rows}" * bool(max_rows) + f", sort_window={sort_window}" * bool(sort_window)
    return f"batch_by_tokens({max_tokens}{options})", _pads(pads)


def _mapping(label: str, inputs: Any, outputs: Any) -> tuple[str, str]:
    return label, f" from {_listed(inputs)} to {_listed(outputs)}"


def _iterated(name: str) -> Callable[..., tuple[str, str]]:
    return lambda source, limit=0: (f"{name}({source})", f" up to {limit} rows" * bool(limit))


def _listing(name: str) -> Callable[..., tuple[str, str]]:
    def texts(
        files: int, shuffle: str = "", tail: str = "", num_shards: int = 0, shard_id: int = 0, by_file: bool = False
    ) -> tuple[str, str]:
        words = [f"{files} file{'s' * (files > 1)}"]
        words += ["shuffled in blocks" if shuffle == "blocks" else "shuffled"] * bool(shuffle)
        words += [f"shard {shard_id} of {num_shards} by {'file' if by_file else 'row'}"] * bool(num_shards)
        return f"{name}({_listed(words)})", f", shard(tail={tail})" * bool(tail)

    return texts


def _with_settings(label: str, *values: Any) -> tuple[str, str]:
    return label, f" with settings {digest(list(values))}"


def _csv(
    columns: Any, field_delim: str, defaults: Any, encoding: str, skip_rows: int, decimal_point: str,
    quote_char: Any = None, column_names: Any = None,
) -> tuple[str, str]:  # fmt: skip
    settings = [field_delim, quote_char, defaults, column_names, encoding, skip_rows, decimal_point]
    return _with_settings("", columns, settings)


def _generating(method: str) -> Callable[..., tuple[str, str]]:
    return lambda generator, layout=None: (f"{generator}.{method}", f" with settings {digest(layout)}")


# By kind, from the settings of a recipe. An empty label stands for the public name.
_TEXTS: dict[str, Callable[..., Any]] = {
    "batch": _batch,
    "batch_by_tokens": _by_tokens,
    "bucket": _bucket,
    "cache": lambda seed: f"cache(seed {seed})",
    "cifar": lambda columns: ("", f" of {_listed(columns)}"),
    "clue": lambda columns, keys, encoding: _with_settings("", columns, [keys, encoding]),
    "concat": lambda: "concat",
    "csv": _csv,
    "filter": lambda function, inputs: (f"filter({function})", f" on {_listed(inputs)}"),
    "frozen": lambda seed: f"same order each pass(seed {seed})",
    "generate_batch": _generating("generate_batch"),
    "generate_sample": _generating("generate_sample"),
    "generator": _iterated("GeneratorDataset"),
    "getitem": lambda source, columns: (f"GeneratorDataset({source})", f" of {_listed(columns)}"),
    "held_instances": lambda order: order,
    "image_folder": lambda: ("ImageFolderDataset", " of image, label"),
    "instances": lambda: ("InMemoryDataset", " of instance"),
    "json_lines": lambda columns, keys, encoding: _with_settings("", columns, [keys, encoding]),
    "length": lambda function, of: f"length({function} of {_listed(of)})",
    "map": lambda functions, inputs, outputs: _mapping(f"map({_listed(functions)})", inputs, outputs),
    "mix": lambda gaps, on_exhausted: f"mix(gaps {' '.join(gaps)}, {on_exhausted})",
    "parquet": lambda columns, types, fills: _with_settings("ParquetDataset", columns, types, fills),
    "per_batch_map": lambda function, inputs, outputs: _mapping(f"per_batch_map({function})", inputs, outputs),
    "pipe_command": lambda command: f"pipe_command ({command})",
    "project": lambda columns: f"project({_listed(columns)})",
    "rename": lambda inputs, outputs: f"rename({_listed(inputs)} to {_listed(outputs)})",
    "repeat": lambda count: f"repeat({'' if count == -1 else count})",
    "round_robin": lambda num_shards, shard_id, padded=False: (
        f"deal(shard {shard_id} of {num_shards}{', padded' * padded})"
    ),
    "row_groups": _listing("row groups"),
    "sampler": _iterated("sampler"),
    "scan": _listing("scan"),
    "shard": lambda tail: f"shard(tail={tail})",
    "shuffle": lambda buffer_size: f"shuffle({buffer_size})",
    "skip": lambda count: f"skip({count})",
    "slices": lambda columns: ("", f" of {_listed(columns)}"),
    "slots": lambda columns, layout, encoding: _with_settings("parse slots", columns, [*layout, encoding]),
    "split": lambda start, stop, of, seed=None: f"split({start} to {stop} of {of}{', at random' * (seed is not None)})",
    "take": lambda count: f"take({count})",
    "text": lambda columns, encoding: _with_settings("", columns, [encoding]),
    "tfrecord": lambda columns, fields: _with_settings("", columns, fields),
    "unpack_slots": lambda layout, after="": f"split into slots {digest(layout)}" + f" after {after}" * bool(after),
    "varying_batch": lambda function, **others: _batch(function, **others),
    "webdataset": lambda columns, fields: _with_settings("", columns, fields),
    "zip": lambda: "zip",
}


def is_cache_key(text: str) -> bool:
    return bool(re.fullmatch("[0-9a-f]{32}", text))


def cache_fingerprint(upstream: Node) -> str:
    """It was taken when `cache` was called."""
    return digest_of(piece for op in upstream.ops() for piece in _ReleasedWalk().pieces(op, DEEPEST))


def cache_key(upstream: Node, fingerprint: str, seed: int, mode: str, paired: bool, files: list[Any]) -> str:
    parts = [1, seed, (mode, paired), upstream.columns, fingerprint]
    for op, stamps in zip(upstream.ops(), files, strict=True):
        parts.append((step_text(op), op.shard, op.recipe().data, stamps))
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


_LISTING = "_name _files _mode _share shard _by_row uneven label=.label"
_RANKS = "part=rank_shard? _identity=step_text?"
_ROUND_ROBIN = "shard _shards _shard _padded _dropped _seeks"
_SLICES = "label names _columns=slices _row_bytes=row_bytes"
_SLOT_GENERATOR = "label _generator _layout"

# By today's class: its name then, and its attributes then. After `=` stands today's attribute, or a key of `_DERIVED`.
# One with `?` was there only once it had been set. A class that is not listed has not changed.
_CLASSES = {
    "Batch": "Batch rows=batch_size batch_size label _drop_remainder _stacker=stacker",
    "BatchMap": "BatchMap label _function _layout _outputs",
    "Bucket": "Bucket _boundaries _sizes label _pads _to_boundary _drop_remainder",
    "BufferShuffle": "Shuffle _size label",
    "CSVFormat": "CSVFormat files dialect point defaults names encoding skip _header? _reader?",
    "Cache": "Cache seed label _names _folder=_store.folder _recipe=_store.old_fingerprint",
    "CachedShuffle": "CachedShuffle _size label _cache",
    "Catalog": "Catalog files _wanted leaves sizes layouts _model=first_with_rows file first units",
    "Choose": "Choose _start _stop _rows _seed label",
    "CifarRecords": "Records label names _files _width",
    "Concat": "Concat",
    "Fetch": "Fetch _layout _store _swap",
    "Filter": "Filter label _predicate _inputs _identity=step_text",
    "Frozen": "Frozen seed label",
    "GenerateBatch": f"GenerateBatch {_SLOT_GENERATOR}",
    "GenerateSample": f"GenerateSample {_SLOT_GENERATOR}",
    "GetItem": "GetItem label names _source _form _check",
    "ImageFiles": "ImageFiles _path _labels _data _decrypt classes user_code draws",
    "Indices": "Indices _sampler _source _labels label shard",
    "Iterated": "Iterated label _source _names=_form.keys _form _check _limit",
    "JSONLinesFormat": "JSONLinesFormat _files _wanted _types _fills encoding _keys? _decode?",
    "Key": "Key name path type fill",
    "Length": "Length measured label _function _inputs _most user_code draws",
    "Locate": "Locate _rows _checksum",
    "Map": "Map label operations inputs=_layout.inputs outputs=_layout.outputs _layout _form=map_form user_code "
    "_random draws",
    "MemberColumn": "Field",
    "Mix": "Mix rule may_stop_early _numbers=numbers _gaps label=.label",
    "Node": "Node op inputs salt=seed_words depth columns?",
    "OutputLayout": "Layout inputs=indices _order names _text",
    "Padding": "Pad",
    "Parse": "Parse label _format",
    "Piped": f"Piped {_LISTING} _format _command _at_once",
    "Project": "Project label _places=picks _names",
    "RaggedColumn": "Ragged offsets values",
    "RankShard": f"Part {_ROUND_ROBIN} label=.label part=rank_shard",
    "ReadRowGroups": "ReadGroups _catalog _mingles=_interleaves dense_rows _footers _fills",
    "Repeat": "Repeat count=repeats label",
    "RoundRobin": f"Deal {_ROUND_ROBIN} label",
    "RowGroups": f"Groups {_LISTING} _catalog {_RANKS}",
    "RowReader": "RowReader dialect point encoding names width defaults numeric groups as_text as_numbers",
    "Scan": f"Scan {_LISTING} _format {_RANKS}",
    "Skip": "Skip count label",
    "Slices": f"Slices {_SLICES}",
    "SlotField": "Field",
    "TFRecordFormat": "TFRecordFormat _files _declared _wanted _compression _use_kernels _fields? _decoder?",
    "Take": "Take count=limit label",
    "TextFormat": "TextFormat encoding",
    "TokenBatch": "Budget _tokens _rows _window draws label _stacker=stacker",
    "Unpack": "Unpack _layout",
    "VaryingBatch": "VaryingBatch label _size _drop_remainder _stacker=stacker",
    "WebDatasetFormat": "WebDatasetFormat _files _wanted _raw _fields?",
    "Zip": "Zip",
    "_Digits": f"_Digits {_SLICES}",
    "_RawLines": "_RawLines encoding",
}
_DATASET = (
    "source? _epoch=_epochs._next _loader_epoch=_epochs.after_loader _place=_epochs.followed _told=_epochs._told _node "
    "_counted=_epochs.counted _peeked"
)
_MAP_COMPLAINT = "the values returned should match the number of 'output_columns'"
_SOURCE_COMPLAINT = "the source should return same number of NumPy arrays as specified in column_names"


@cache
def _old_class(name: str, base: type = object) -> type:
    return type(name, (base,), {"__module__": __name__})


def _old(name: str, **attributes: Any) -> Any:
    vars(old := _old_class(name)()).update(attributes)
    return old


def _old_column(column: Column) -> Column:
    """Trees and objects were plain pickles."""
    return Pickled.of(list(map(dumps, column.cells()))) if isinstance(column, Nested | Pickled) else column


def _old_function(name: str) -> Callable[[], None]:
    """One of streamlib's own counted by its name alone."""

    def function() -> None: ...

    function.__qualname__ = name
    return function


_DERIVED: dict[str, Callable[[Any], Any]] = {
    "label": lambda op: _texts(op)[0],
    ".label": attrgetter("label"),
    "step_text": step_text,
    "map_form": lambda op: _old_class("RowForm", tuple)((len(op._layout.outputs), (tuple,), _MAP_COMPLAINT, ())),
    "stacker": lambda op: _old("Stacker", label=op.label, pads=op._stacker.pads, loose=op._stacker.loose),
    "slices": lambda op: [_old_column(column) for column in op._columns],
    "row_bytes": lambda op: sum(_old_column(column).nbytes for column in op._columns) // len(op),
    "first_with_rows": lambda catalog: catalog.files[min(catalog.file, default=0)],
    "may_stop_early": lambda op: not op.reads_all,
    "_decode": lambda _: _old_function("_decoder.<locals>.decode"),
    "_outputs": lambda op: len(op._layout.outputs),
    "_text": lambda layout: _mapping("", layout.inputs, layout.outputs)[1].lstrip(),
}


class _ReleasedWalk(Walk):
    def stand_in(self, value: Any) -> Any:
        name = type(value).__name__
        if type(value).__module__ == __name__:
            return value
        if name == "RowForm":
            return _old_class(name, tuple)((value.width, (tuple, list), _SOURCE_COMPLAINT, value.keys))
        described = f"{name} {_DATASET}" if hasattr(value, "_epochs") else _CLASSES.get(name)
        if described is None:
            return value
        name, *attributes = described.split()
        if isinstance(value, tuple):
            count = len(attributes) or len(value)  # a later field counts only once it is set
            return _old_class(name, tuple)((*value[:count], *filter(None, value[count:])))
        old = _old_class(name, ABC if name.endswith(("Format", "_RawLines")) else object)()  # keys hold the metaclass
        for attribute in attributes:
            then, _, now = attribute.rstrip("?").partition("=")
            now = now or then
            if not attribute.endswith("?") or ("rank_shard" if now == "step_text" else now) in vars(value):
                vars(old)[then] = (_DERIVED.get(now) or attrgetter(now))(value)
        return old
