"""What both slot datasets share: Paddle's ways to set them up, and a graph that follows the settings."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from streamlib._api.dataset import Dataset
from streamlib._api.sampling import resampled
from streamlib._base import checks
from streamlib._graph.contract import Code, Source, Where
from streamlib._graph.node import Node
from streamlib._ops.batch import Batch
from streamlib._ops.stacker import Stacker
from streamlib._sources.files.dataset import Parse
from streamlib._sources.files.scan import Scan
from streamlib._sources.text_file import TextFormat

from .check import check_slots
from .commands import Piped
from .generating import generated
from .generators import DataGenerator
from .layout import DTYPES, TEXT, SlotField
from .options import NO_HDFS, NO_SERVER, SlotOptions, file_list
from .text_format import SlotFormat

_SERVER_METHODS = """
    clear_sample_state dump_sample_neighbors dump_walk_path generate_local_tables_unlock get_epoch_finish get_pass_id
    get_pv_data_size postprocess_instance preprocess_instance set_current_phase set_date set_enable_pv_merge
    set_generate_unique_feasigns set_graph_config set_heter_ps set_merge_by_sid set_parse_logkey set_pass_id
    set_pv_batch_size set_rank_offset set_shuffle_by_uid set_so_parser_name set_trainer_num set_uid_slot
    tdm_sample"""


class NotReady(Source):
    """Stands for the graph of a dataset that cannot be read yet."""

    label = "a slot dataset that is not ready"
    where, code = Where.ANYWHERE, Code.BUILT_IN

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise RuntimeError(self._reason)

    columns = recipe = size = prepared = blocks = _refuse


class _RawLines(TextFormat):
    """A generator's input."""

    may_be_empty = True


def lacking(options: SlotOptions) -> str | None:
    """What must still be set before files can be read."""
    if not options.use_var:
        return "This dataset has no slots. Declare them with init(use_var=[...])."
    return "This dataset has no files. Name them with set_filelist([...])." if options.files is None else None


def instances(options: SlotOptions) -> Node:
    """The graph that reads the files into one column of records."""
    files, command, workers = list(options.files or ()), options.pipe_command, options.thread_num
    format = SlotFormat(files, options.layout, options.encoding)
    if isinstance(command, DataGenerator):
        lines = Scan(files, _RawLines(options.encoding), False, None, False)
        return generated(Node(lines), command, options.layout, workers)
    scan = Scan(files, format, False, None, False) if command == "cat" else Piped(files, format, command, workers)
    return Node(Parse("parse slots", files, format, workers), (Node(scan),))


def batched(node: Node, options: SlotOptions) -> Node:
    return Node(Batch(options.batch_size, False, options.thread_num, Stacker(loose=True)), (node,))


class SlotDataset(Dataset):
    """Setters change the dataset in place. Steps and iterators made from it earlier stay as they were."""

    def __init__(self) -> None:
        self._options = SlotOptions()
        self._samplers: list[tuple[Any, bool]] = []
        super().__init__(self._graph())

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name.lstrip("_") in _SERVER_METHODS.split():
                raise AttributeError(f"{name} is not supported: {NO_SERVER}.")
            if name.startswith("_set_") and hasattr(type(self), name[1:]):  # Paddle 2 made the setters private
                return getattr(self, name[1:])
            return super().__getattr__(name)

    def _graph(self) -> Node:
        raise NotImplementedError

    def _refresh(self) -> None:
        node = self._graph()
        for sampler, replacing in self._samplers:
            node = resampled(node, sampler, replace=replacing)
        self._become(node)

    def _adopt(self, options: SlotOptions) -> None:
        if options.encoding != "utf-8" and isinstance(options.pipe_command, str) and options.pipe_command != "cat":
            raise ValueError(
                "encoding cannot be set with a shell command, which gets the file's bytes. Add iconv to it."
            )
        options.layout  # noqa: B018  (names that clash fail here, at the call)
        self._options = options
        self._refresh()

    def init(self, **settings: Any) -> None:
        """Set the dataset up. `batch_size`, `thread_num` and `pipe_command` go back to their defaults unless named.

        The settings are:

        - `use_var`: every `Slot` of a line, in order. As in Paddle, to set it again appends.
        - `batch_size`: the instances of a batch, 1 by default.
        - `thread_num`: the number of worker processes, and of commands that run at once. By default it follows the
          CPUs.
        - `pipe_command`: a shell command that turns a file into slot lines, or an instance of a `DataGenerator`. The
          default, `"cat"`, reads the files as they are.
        - `encoding`: that of the files, `"utf-8"` by default. It cannot go with a shell command.
        - `drop_zeros`: drop id 0, and floats of magnitude below 1e-6, from sparse slots. If that empties a slot, it
          gets one 0. It is off by default.
        - `parse_ins_id` and `parse_content`: lines begin with `1 ID`, and then `1 CONTENT`. Each is one word, and
          becomes the text column `ins_id` or `content`. Both are off by default.
        - `merge_size`: above 0, `global_shuffle` merges that many lines of one id. The default is -1.
        - `fea_eval`: allow `slots_shuffle`. It is off by default.

        `queue_num`, `fleet_send_batch_size`, `fleet_send_sleep_seconds` and `candidate_size` have no effect. `fs_name`,
        `fs_ugi`, `download_cmd`, `input_type`, `use_ps_gpu` and `data_feed_type` are refused unless they have Paddle's
        default.

        Args:
            **settings: Any of the above. Another name is an error.
        """
        self.update_settings(**{"batch_size": 1, "thread_num": None, "pipe_command": "cat"} | settings)

    def update_settings(self, **settings: Any) -> None:
        """Change some settings, and keep the rest.

        Args:
            **settings: As in `init`.
        """
        self._adopt(self._options.updated(settings))

    def set_filelist(self, filelist: Sequence[str | os.PathLike[str]]) -> None:
        """Name the files to read.

        Args:
            filelist: Local paths, in order. They are not patterns or URLs.
        """
        self._adopt(replace(self._options, files=file_list(filelist)))

    def set_use_var(self, var_list: Sequence[Any]) -> None:
        """Change one setting, in Paddle's older spelling.

        Args:
            var_list: The setting `use_var` of `init`.
        """
        self.update_settings(use_var=var_list)

    def set_batch_size(self, batch_size: int) -> None:
        """Change one setting, in Paddle's older spelling.

        Args:
            batch_size: The setting `batch_size` of `init`.
        """
        self.update_settings(batch_size=batch_size)

    def set_thread(self, thread_num: int) -> None:
        """Change one setting, in Paddle's older spelling.

        Args:
            thread_num: The setting `thread_num` of `init`.
        """
        self.update_settings(thread_num=thread_num)

    def set_pipe_command(self, pipe_command: str | DataGenerator) -> None:
        """Change one setting, in Paddle's older spelling.

        Args:
            pipe_command: The setting `pipe_command` of `init`.
        """
        self.update_settings(pipe_command=pipe_command)

    def set_parse_ins_id(self, parse_ins_id: bool) -> None:
        """Change one setting, in Paddle's older spelling.

        Args:
            parse_ins_id: The setting `parse_ins_id` of `init`.
        """
        self.update_settings(parse_ins_id=parse_ins_id)

    def set_parse_content(self, parse_content: bool) -> None:
        """Change one setting, in Paddle's older spelling.

        Args:
            parse_content: The setting `parse_content` of `init`.
        """
        self.update_settings(parse_content=parse_content)

    def set_input_type(self, input_type: int) -> None:
        """Refuse anything but Paddle's default.

        Args:
            input_type: Must be Paddle's default, 0.
        """
        self.update_settings(input_type=input_type)

    def set_use_ps_gpu(self, use_ps_gpu: bool) -> None:
        """Refuse anything but Paddle's default.

        Args:
            use_ps_gpu: Must be False, or 0.
        """
        self.update_settings(use_ps_gpu=use_ps_gpu)

    def set_download_cmd(self, download_cmd: str) -> None:
        """Refuse anything but Paddle's default.

        Args:
            download_cmd: Must be Paddle's default, `"cat"`.
        """
        self.update_settings(download_cmd=download_cmd)

    def set_hdfs_config(self, fs_name: str, fs_ugi: str) -> None:
        """Refuse HDFS, which is not supported.

        Args:
            fs_name: Must be empty.
            fs_ugi: Must be empty.
        """
        checks.absent("set_hdfs_config", fs_name or fs_ugi or None, NO_HDFS)

    def add_sampler(self, new_sampler: Any) -> None:
        """Add a sampler of batches, which stays through later changes to the settings.

        Args:
            new_sampler: As in `Dataset.add_sampler`.
        """
        super().add_sampler(new_sampler)
        self._samplers.append((new_sampler, False))

    def use_sampler(self, new_sampler: Any) -> None:
        """Replace the sampler of batches. The new one stays through later changes to the settings.

        Args:
            new_sampler: As in `Dataset.add_sampler`.
        """
        super().use_sampler(new_sampler)
        self._samplers.append((new_sampler, True))

    def output_shapes(self, estimate: bool = False) -> list[list[int | None]]:
        """Return the shapes of a full batch, from the declared slots alone. A sparse slot's values are `[None]`.

        Args:
            estimate: Has no effect, as no row is read.
        """
        checks.flag("estimate", estimate)
        rows, fields = self._options.batch_size, self._fields()
        return [[rows] if kind == TEXT else [None] if shape is None else [rows, *shape] for _, kind, shape in fields]

    def output_types(self) -> list[np.dtype]:
        """Return the NumPy dtype of each column, from the declared slots alone."""
        return [np.dtype(str) if kind == TEXT else DTYPES[kind] for _, kind, _ in self._fields()]

    def _fields(self) -> list[SlotField]:
        self.get_col_names()  # refuses if the dataset is not ready
        return self._options.layout.fields

    def _check_use_var_with_data_generator(
        self, var_list: Iterable[Any], data_generator_class: DataGenerator, test_file: str | os.PathLike[str]
    ) -> None:
        """`check_slots`, under Paddle's names. `data_generator_class` is an instance, not a class."""
        check_slots(var_list, data_generator_class, test_file)
