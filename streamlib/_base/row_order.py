"""The constants that decide the order of rows, their random draws, or what a seek means.

Users have stored states and caches that rest on these values, so none of them is there to be tuned. A change makes a
resumed run lose or repeat rows. `tests/released/` pins them, and with them the arithmetic that uses them:
`randomness.py`, `user_draws.py`, `_graph/tasks.py`, `_plan/rewrite.py`, and `interleave.py` and `pieces.py` in
`_sources/files/`.
"""

# User code is seeded for each task. Tasks grow with their position, by powers of two.
LARGEST_TASK_BITS = 6
TASK_GROWTH_BITS = 6  # a task is 1/64 to 1/32 of its position

GLOBAL_BUFFER = 10000  # the rows that `Shuffle.GLOBAL` holds of a source that cannot be indexed

CHUNK_BYTES = 1 << 20  # about how much of a file one chunk of records holds
PIECE_BYTES = 256 << 10  # likewise of a `pipe_command`'s output
FILE_BITS = 21  # of a row's origin, which caches hold. They number its file

# `Shuffle.ROWS`
TABLE_ROWS = 4096  # up to here the permutation is a table, as a cipher on so few values is not uniform
FEISTEL_ROUNDS = 8  # an even number

# `Shuffle.BLOCKS`
WINDOW_BYTES = 64 << 20  # the last window of a bundle may be half as large again
ROW_BYTES = 16  # what a row costs beside its columns: its origin, and its entry in the permutation
MOST_OPEN = 128  # files that are read side by side
STRATA = 64  # so many neighbouring pieces come evenly from all parts of the data

# Parquet. Under `Shuffle.BLOCKS`, windows end where the parts that are read do.
UNIT_BYTES = 1 << 20  # smaller row groups are read together with their neighbours
STREAM_BYTES = 1 << 19  # of a part, where many row groups are read side by side
STREAM_COLUMN_BYTES = 1 << 14  # at least, for each column of such a part
PART_ROWS = 1 << 16  # at most, in a part
FIRST_ROWS = 16  # in the first part, from which the size of a row is learnt
PAGE_BYTES, PAGE_VALUES = 1 << 20, 1024  # writers end a page at this size, but look only after this many values
