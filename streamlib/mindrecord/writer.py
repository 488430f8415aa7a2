"""`FileWriter`: the checks of its calls, and their order. `_io/mindrecord/writing.py` does the writing."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Self

from streamlib._base import checks
from streamlib._io.mindrecord.database import MOST_INDEXED, indexable
from streamlib._io.mindrecord.header import LARGEST_HEADER, LARGEST_PAGE, read_header
from streamlib._io.mindrecord.reading import MindFiles
from streamlib._io.mindrecord.schema import MindSchema
from streamlib._io.mindrecord.writing import SetPlan, SetWriter, forked_error


class FileWriter:
    """Writes a set of MindRecord files, each with the `.db` that MindSpore needs.

    Nothing appears under the files' names until `commit`. In a `with` block, the end of the block commits, and an
    exception discards what was written. A writer works only in the process that made it.

    Args:
        file_name: The path of the file. Several files get their numbers after it: `x0` to `x3`, or `x00` to `x11`.
        shard_num: The number of files, up to 1000.
        overwrite: Replace files of those names, at the commit. Otherwise they are an error, at the first write.

    Example:
        >>> writer = ds.mindrecord.FileWriter("a.mindrecord")
        >>> writer.add_schema({"ids": {"type": "int64", "shape": [-1]}, "label": {"type": "int32"}})
        >>> writer.write_raw_data([{"ids": np.array([7, 8]), "label": 1}])
        >>> writer.commit()
        >>> [(ids.tolist(), int(label)) for ids, label in ds.MindDataset("a.mindrecord")]
        [([7, 8], 1)]
    """

    def __init__(self, file_name: str | os.PathLike[str], shard_num: int = 1, overwrite: bool = False) -> None:
        self._plan = SetPlan.of(file_name, "shard_num", shard_num, overwrite)
        self._writer: SetWriter | None = None
        self._process, self._committed = os.getpid(), False

    @classmethod
    def open_for_append(cls, file_name: str | os.PathLike[str]) -> Self:
        """Return a writer that adds rows to a set. It copies the set first, so that a failure cannot harm it.

        If another writer changes the set meanwhile, `commit` raises `RuntimeError`.

        Args:
            file_name: Any one of the set's data files.
        """
        if isinstance(file_name, list | tuple):
            raise TypeError(f"file_name must be the path of one file of the set, got {file_name!r:.80}.")
        files = MindFiles.named("file_name", file_name)
        headers = [read_header(path).header for path in files.paths]
        writer = cls(files.paths[0])
        writer._plan = SetPlan(
            files.paths[0],
            list(map(os.path.basename, files.paths)),
            overwrite=True,
            schema=files.schema,
            desc=headers[0].schema[0].desc,
            index=[entry.index_field for entry in headers[0].index_fields or []],
            header_size=max(header.header_size for header in headers),
            page_size=max(header.page_size for header in headers),
        )
        writer._started().copy(files.paths)
        return writer

    def add_schema(self, content: Mapping[str, Mapping[str, Any]], desc: str | None = None) -> None:
        """Declare the fields. Call it once, before the first write.

        Args:
            content: `{name: {"type": type}}`, where a type is `"int32"`, `"int64"`, `"float32"`, `"float64"`,
                `"string"` or `"bytes"`. An array of numbers also has a `"shape"`, in which one size may be -1.
            desc: A description, which is kept in the header.
        """
        if self._plan.schema:
            raise RuntimeError("This writer has a schema already, and a set can have only one.")
        if not isinstance(desc, str | None):
            raise TypeError(f"desc must be a string, got {desc!r:.80}.")
        schema = MindSchema.of(content)
        if empty := [field.name for field in schema.blob_fields if field.shape == ()]:
            raise ValueError(f"Field {empty[0]!r} has the shape [], which MindSpore misreads. Leave the shape out.")
        self._plan.schema, self._plan.desc = schema, (desc or "").encode(errors="backslashreplace").decode()

    def add_index(self, index_fields: Sequence[str]) -> None:
        """Choose the fields that are copied into the `.db`, where only MindSpore looks. The default is all that can be.

        A field with a value that MindSpore would misread from there, such as NaN, is left out.

        Args:
            index_fields: Names of fields that are numbers or strings, and no arrays.
        """
        self._check_unstarted("add_index")
        names = list(dict.fromkeys([*(self._plan.index or []), *checks.names("index_fields", index_fields)]))
        fit = indexable(self._schema(), names)
        if unfit := [name for name in names if name not in fit]:
            raise ValueError(
                f"{unfit[0]!r} cannot be an index field. Up to {MOST_INDEXED} of the schema's single numbers and "
                "strings can, unless the name begins with a digit, is 'inc', or differs from another only in case."
            )
        self._plan.index = names

    def set_header_size(self, header_size: int) -> None:
        """Set the room for each file's header, before the first write. A page takes about 200 bytes of it.

        Args:
            header_size: A multiple of 4, from 16 KiB to 128 MiB. The default is 16 MiB.
        """
        self._plan.header_size = self._size("header_size", header_size, 16 << 10, LARGEST_HEADER)

    def set_page_size(self, page_size: int) -> None:
        """Set the size of a page, which no row can exceed, before the first write.

        Args:
            page_size: A multiple of 4, from 32 KiB to 256 MiB. The default is 32 MiB.
        """
        self._plan.page_size = self._size("page_size", page_size, 32 << 10, LARGEST_PAGE)

    def open_and_set_header(self) -> None:
        """Has no effect, as the first write opens the files. Programs for MindSpore 1 call it."""

    def write_raw_data(self, raw_data: Sequence[Mapping[str, Any]], parallel_writer: bool = False) -> None:
        """Write rows. Each file gets an even, consecutive run of them.

        A row that does not fit the schema raises `ValueError`. No row of that call is then written, and the writer can
        go on.

        Args:
            raw_data: A list of dicts, with a value for each field; other keys are ignored. A value is a Python `int`,
                `float`, `str` or `bytes`, or a NumPy scalar or array of exactly the field's type. An array is reshaped.
            parallel_writer: Has no effect, as the caller writes the rows, and the files always make one set.
        """
        if not isinstance(raw_data, list | tuple):
            raise TypeError(f"raw_data must be a list of dicts, got {raw_data!r:.80}.")
        checks.flag("parallel_writer", parallel_writer)
        self._started().write(raw_data)

    def commit(self) -> None:
        """Finish the files, and put them in place, all or none. A second call does nothing."""
        if not self._committed:
            self._started().commit()
            self._committed = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, *_: Any) -> None:
        if kind is None:
            self.commit()
        elif self._writer:
            self._writer.discard()

    def _schema(self) -> MindSchema:
        if not self._plan.schema:
            raise RuntimeError("This writer has no schema yet. Call add_schema first.")
        return self._plan.schema

    def _started(self) -> SetWriter:
        if os.getpid() != self._process:
            raise forked_error(self._plan)
        self._writer = self._writer or SetWriter(self._plan, self._schema())
        return self._writer

    def _check_unstarted(self, call: str) -> None:
        if self._writer:
            raise RuntimeError(f"{call} must come before the first write, and cannot change a set that is appended to.")

    def _size(self, name: str, value: Any, least: int, most: int) -> int:
        self._check_unstarted(f"set_{name}")
        if checks.integer(name, value, least, most) % 4:
            raise ValueError(f"{name} must be a multiple of 4, got {value}.")
        return int(value)
