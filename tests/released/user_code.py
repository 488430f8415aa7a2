"""A user's functions and classes. Cache keys hold their bytecode, so add to this file but change nothing in it."""

import random

import numpy as np

import streamlib as ds
from streamlib import slots
from streamlib.transforms.arrays import ArrayTransform, fraction
from streamlib.transforms.base import Transform
from streamlib.vision.base import StackTransform


def noise(x):
    return x + np.random.randint(1000) + 1000 * random.randrange(1000)


def double(x):
    return x * 2


def adder(amount):
    def add(x, times=2):
        return x + amount * times

    return add


def uneven(x):
    return x % 3 > 0


def coin(x):
    return random.random() < 0.6


def fragile(x):
    if x % 7 == 3:
        raise ValueError("a bad row")
    return x + np.random.randint(1000)


def length(x):
    return len(x) + 1


def batch_size(info):
    return info.get_batch_num() % 3 + info.get_epoch_num() + 2


def batch_noise(xs, info):
    return ([x + np.random.randint(1000) + info.get_batch_num() for x in xs],)


def few(x):
    return ds.NumpySlicesDataset({"n": np.arange(int(x) % 4 + 1) + 10 * int(x)}, shuffle=True)


def counted():
    for n in range(40):
        yield (np.arange(n % 7 + 1) + np.random.randint(1000),)


class Indexable:
    def __len__(self):
        return 40

    def __getitem__(self, n):
        return (np.array(1000 * n + np.random.randint(1000)),)


class Iterable:
    def __iter__(self):
        return ((np.array(1000 * n + random.randrange(1000)),) for n in range(40))


class Rewinding:
    def __iter__(self):
        self.n = 0
        return self

    def __next__(self):
        self.n += 1
        if self.n > 40:
            raise StopIteration
        return (np.array(self.n),)


class Reading:
    def __init__(self, dataset):
        self.dataset = dataset

    def __call__(self):
        yield from self.dataset.create_tuple_iterator(num_epochs=1, output_numpy=True)


class OwnSampler(ds.Sampler):
    def __iter__(self):
        return iter(np.random.permutation(30).tolist())


class Words(slots.MultiSlotDataGenerator):
    def generate_sample(self, line):
        def samples():
            n = int(line.split()[1])
            for _ in range(n % 3):
                yield [("n", [n]), ("ids", [random.randrange(1000)] * (n % 4 + 1))]

        return samples


class StringWords(slots.MultiSlotStringDataGenerator):
    def generate_sample(self, line):
        def samples():
            yield [("n", line.split()[1:2]), ("ids", line.split()[3:])]

        return samples


class RandomNegate(Transform):
    _random = True

    def __init__(self, prob=0.5):
        self.prob = fraction("prob", prob)

    def _row(self, draws, value):
        return -value if draws.uniform() < self.prob else value


class RandomShift(Transform):
    _random = True

    def _row(self, draws, value):
        return value + 1000 * np.int64(draws.below(50))

    def _column(self, draws, column):
        return column + 1000 * np.asarray(draws.below(50), np.int64)


class Square(ArrayTransform):
    def _stack(self, rows):
        return rows * rows


class Halve(StackTransform):
    def _stack(self, draws, pixels):
        pixels.cast(np.float32)
        pixels.compute(np.multiply, (0.5,))


class RandomDarken(StackTransform):
    _random = True

    def _stack(self, draws, pixels):
        pixels.replace(pixels.settle() >> np.asarray(draws.below(4), np.uint8).reshape(-1, 1, 1, 1))


def stacked(*images):
    return np.stack(images)
