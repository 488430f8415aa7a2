"""The compiled form of `Pixels`. Only the compiler imports this."""

import numpy as np
from numpy import uint64  # for an index, so that numba does not test its sign

from streamlib._base import simd
from streamlib._base.compiling import kernel, read_only

AHEAD = 4096  # how many values before their turn the result's memory, which lies in the ring, is fetched into the cache

_SIGNATURE = (
    f"void({read_only('uint8', 4, 'A')}, int32[:, ::1], int32[:, ::1], uint8[::1], "
    "{0}[:, ::1], {0}[:, :, :, :], int64[:, ::1])"
)


@kernel(*map(_SIGNATURE.format, ["uint8", "uint16", "uint32", "uint64"]))
def gather(
    images: np.ndarray,
    ys: np.ndarray,
    xs: np.ndarray,
    fill: np.ndarray,
    tables: np.ndarray,
    result: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """`result[n, y, x, c] = tables[c, images[n, ys[n, y], xs[n, x], c]]`, where an index of -1 finds `fill[c]`.

    `scratch` has two lines as long as those of `xs`. They keep the strides and the test for -1 out of the inner loop.
    """
    count, height, width, channels = result.shape
    origins, borders, step = scratch[0], scratch[1], result.strides[2] // result.itemsize
    for n in range(count):
        outside = 0
        for x in range(width):
            origins[x] = max(xs[n, x], 0) * images.strides[2]
            if xs[n, x] < 0:
                borders[outside] = x * step
                outside += 1
        for c in range(channels):
            table, border = tables[c], tables[c, fill[c]]
            for y in range(height):
                made, ahead = simd.pointer(result[n, y, :, c]), ((n * channels + c) * height + y) * width + AHEAD
                for x in range(0, width, simd.WORDS):
                    simd.prefetch(result, ahead + x)
                if ys[n, y] < 0:
                    for x in range(width):
                        made[x * step] = border
                    continue
                line = simd.pointer(images[n, ys[n, y], :, c])
                if step == 1:  # the usual case, which the compiler unrolls better by itself
                    for x in range(width):
                        made[x] = table[line[origins[uint64(x)]]]
                else:
                    for x in range(width):
                        made[x * step] = table[line[origins[uint64(x)]]]
                for x in range(outside):
                    made[borders[uint64(x)]] = border
