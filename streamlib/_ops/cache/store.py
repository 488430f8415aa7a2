"""Which file holds a pipeline's rows: the one with its key, which is a digest of the recipes upstream."""

import hashlib
import warnings
from pathlib import Path

from streamlib._base import settings
from streamlib._base.errors import PipelineError, PipelineWarning
from streamlib._graph import contents, migration
from streamlib._graph.node import Node
from streamlib._io.filesystem import stamp
from streamlib._io.urls import Url
from streamlib.workers import way_out

from .files import Named, Nameless, Scratch, sweep
from .format import CacheReader

KEY_DIGITS = 40


class CacheStore:
    """It looks at the user's code and objects once, and only with a folder. It looks at the files each time."""

    def __init__(self, upstream: Node, folder: str | None, seed: int) -> None:
        self.upstream, self.folder, self.seed = upstream, folder, seed
        self._scratch = Scratch(), Scratch()  # the second is for when a zip follows
        self.old_fingerprint = migration.cache_fingerprint(upstream) if folder else ""
        self._contents, unseen = contents.of_contents(upstream) if folder else ("", [])
        if unseen:
            warnings.warn(
                f"The cache in {folder!r} cannot notice a change to {' or '.join(unseen)}, which can be neither looked "
                "into nor pickled. After such a change, delete the folder or name another.",
                PipelineWarning,
                stacklevel=4,
            )

    def open(self, paired: bool, writer: object = None) -> tuple[Named | Nameless | None, CacheReader | None]:
        """The file, and its reader if it is whole. A temporary one is made only for a `writer`.

        Where a zip follows, a bad row is an error. So it must not find a file from which some were left out.
        """
        mode = settings.current.error_samples
        paired &= mode is not settings.ErrorSamplesMode.RETURN
        ops = self.upstream.ops()
        recipes = [op.recipe() for op in ops]
        files = [[(path, stamp(path)) for path in recipe.files] for recipe in recipes]
        steps = [(str(recipe), recipe.data, op.shard) for op, recipe in zip(ops, recipes, strict=True)]
        parts = [self.seed, mode.name, paired, self.upstream.columns, self._contents, steps, files]
        urls = [path for recipe in recipes for path in recipe.files if isinstance(path, Url)]
        parts += [(url.identity, url.version.unpacked) for url in urls]
        key = hashlib.sha256(ascii(parts).encode()).hexdigest()[:KEY_DIGITS]
        if not self.folder:
            if whole := self._scratch[paired].whole(key):
                return whole, reader_of(whole)
            return self._scratch[paired].fresh(key, writer) if writer else None, None
        file = Named(self.folder, key)
        if all(url.known_without_query for url in urls):  # as version 1 left the query out of its keys
            file.adopt(migration.cache_key(self.upstream, self.old_fingerprint, self.seed, mode.name, paired, files))
        if (reader := reader_of(file)) is not None and writer:
            sweep(Path(self.folder))
        return file, reader


def reader_of(file: Named | Nameless) -> CacheReader | None:
    try:
        return file.reader()
    except OSError as error:
        raise PipelineError(f"Cannot read {file}: {error}. {way_out(error, 'Give cache() another path.')}") from error
