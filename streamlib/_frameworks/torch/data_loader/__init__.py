"""`streamlib.DataLoader`: torch's loader, on streamlib's workers and rings.

It has no graph and no columns, as its samplers, samples and batches may be any objects. Read `loader.py`, then
`iterator.py` for one loop, `sampling.py` and `feeds.py` for the calling thread's part, and `replica.py` and
`worker.py` for a worker's.
"""
