"""A real pipeline over a CSV file: prints its plan, a batch and its speed."""

import time
from pathlib import Path

import numpy as np

import streamlib as ds

FLOWERS = Path(__file__).parents[1] / "testdata" / "flowers.csv"


def jitter(*sizes: np.ndarray) -> np.ndarray:
    return np.array(sizes) * np.random.uniform(0.95, 1.05, len(sizes)).astype(np.float32)


def main() -> None:
    ds.config.set_seed(1)
    flowers = ds.CSVDataset([FLOWERS] * 1000, column_defaults=[0.0, 0.0, 0.0, 0.0, 0], shuffle=False)
    dataset = flowers.map(jitter, flowers.get_col_names()[:4], "features").shuffle(1000).batch(256)
    print(dataset.explain(), end="\n\n")

    began, rows = time.perf_counter(), 0
    for features, labels in dataset:
        if not rows:
            print(f"The first batch has features of shape {features.shape}, beginning:\n{features[:4]}")
            print(f"and labels of shape {labels.shape}, beginning {labels[:4]}\n")
        rows += len(labels)
    seconds = time.perf_counter() - began
    print(f"{rows:,} rows in {seconds:.2f} s: {rows / seconds:,.0f} rows/s")


if __name__ == "__main__":
    main()
