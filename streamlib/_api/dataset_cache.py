"""MindSpore's `cache=`: a `cache()` that keeps the rows, but not their shuffled order."""

from streamlib._base import checks, settings
from streamlib._base.randomness import Draw
from streamlib._graph.contract import Op, Rows
from streamlib._graph.node import Node
from streamlib._ops.cache.shuffle import CachedShuffle
from streamlib._ops.cache.step import Cache
from streamlib._ops.map import Map
from streamlib._ops.user_sampler import UserSampler

_EVERY_ROW = 2**62  # as the size of a shuffle's buffer
_FIXED_SAMPLERS = ("sequential_sampler", "subset_sampler")
_DRAWING_SAMPLERS = ("weighted_random_sampler", "pk_sampler")


class DatasetCache:
    """Pass it as `cache=` to a source or to `map`, and the rows up to there are made only once.

    They are kept as by `Dataset.cache()`, in a file without a name in `TMPDIR`, and no server is needed. Rows that were
    shuffled are all read before the first is given, and are fully shuffled for each epoch. A rank keeps the shard that
    it had in the first. What your own functions draw is kept too.

    Refused before it are a random transform, and whatever would give other rows in each epoch, such as a weighted
    sampler, or `num_samples` or `batch` after a shuffle.

    Args:
        session_id: Has no effect, as each dataset has its own file. To keep rows between runs, call `cache(path)`.
        size: Has no effect, as the rows are on disk.
        spilling: Has no effect, for the same reason.
        hostname: Has no effect, as there is no server.
        port: Has no effect, for the same reason.
        num_connections: Has no effect, for the same reason.
        prefetch_size: Has no effect, for the same reason.

    Example:
        >>> dataset = ds.NumpySlicesDataset([1, 2, 3]).map(lambda x: x * 10, cache=ds.DatasetCache(session_id=1))
        >>> sorted(int(x) for (x,) in dataset)
        [10, 20, 30]
    """

    def __init__(
        self,
        session_id: int,
        size: int = 0,
        spilling: bool = False,
        hostname: str | None = None,
        port: int | None = None,
        num_connections: int | None = None,
        prefetch_size: int | None = None,
    ) -> None:
        self.session_id = checks.integer("session_id", session_id, 0)
        self.size = checks.integer("size", size, 0)
        self.spilling = checks.flag("spilling", spilling)
        self.hostname, self.port = hostname, port
        self.num_connections, self.prefetch_size = num_connections, prefetch_size


def with_cache(node: Node, cache: DatasetCache | None) -> Node:
    """The graph of a source or a map that was given `cache=`."""
    if cache is None:
        return node
    if not isinstance(cache, DatasetCache):
        raise ValueError(f"cache must be streamlib's DatasetCache, got {cache!r}. Any dataset also has .cache().")
    if node.endless:
        raise ValueError("An endless dataset cannot be cached. Pass cache= before repeat().")
    shuffled, step = _is_shuffled(node), Cache(node, None, settings.current.seed or 0)
    cached = Node(step, (node,))
    shuffle = CachedShuffle(_EVERY_ROW, step).replace(label="the shuffle of cache=")
    return Node(shuffle, (cached,)) if shuffled else cached


def _is_shuffled(node: Node) -> bool:
    """Whether its passes differ in their order. It raises if they differ in more."""
    op = node.op
    if op.seed is not None:
        return False
    after_shuffle = any([_is_shuffled(each) for each in node.inputs])
    if isinstance(op, Map) and op.has_random_transform:
        raise RuntimeError(f"cache= would keep what {op.label} draws for ever. Put random transforms after the cache.")
    shuffled = after_shuffle or _shuffles(op)
    if shuffled and (_chooses_rows(op) or (after_shuffle and _is_subset(op))):
        raise RuntimeError(
            f"cache= keeps one epoch's rows, but {op.label} gives others in each epoch. Cache the rows with "
            "shuffle=False and no sampler, and then shuffle them or call use_sampler()."
        )
    return shuffled


def _shuffles(op: Op) -> bool:
    if isinstance(op, UserSampler):
        return op.has_history
    if op.draws is not Draw.SOURCE_ORDER:
        return op.draws is Draw.SHUFFLE
    recipe = op.recipe()
    fixed = recipe.kind in _FIXED_SAMPLERS or not recipe.settings.get("shuffle", True)
    return recipe.kind in _DRAWING_SAMPLERS or not fixed


def _is_subset(op: Op) -> bool:
    """Whether it is a sampler that takes the same places of its child's order in each pass."""
    if op.draws is not Draw.SOURCE_ORDER:
        return False
    recipe = op.recipe()
    return recipe.kind.startswith("subset") or "start_index" in recipe.given


def _chooses_rows(op: Op) -> bool:
    """Whether its rows, and not only their order, depend on a shuffle. A shard's are let pass."""
    if op.draws is not Draw.SOURCE_ORDER:
        return not (op.is_step or op.rows is Rows.ONE or op.shard)
    recipe = op.recipe()
    drawn = recipe.kind in _DRAWING_SAMPLERS or {"replacement", "num_samples"} & recipe.given.keys()
    return bool(drawn) or isinstance(op, UserSampler)
