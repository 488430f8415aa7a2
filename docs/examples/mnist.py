"""MNIST input for LeNet: `python mnist.py folder-of-unpacked-files`."""

import sys

import streamlib as ds
import streamlib.transforms as transforms
import streamlib.vision as vision
from streamlib import dtype as mstype
from streamlib.vision import Inter


def create_dataset(folder, training, batch_size=32):
    dataset = ds.MnistDataset(folder, usage="train" if training else "test", shuffle=False)
    dataset = dataset.map(operations=transforms.TypeCast(mstype.int32), input_columns="label")
    dataset = dataset.map(operations=vision.Resize((32, 32), interpolation=Inter.LINEAR), input_columns="image")
    dataset = dataset.map(operations=vision.Rescale(1.0 / 255.0, 0.0), input_columns="image")
    dataset = dataset.map(operations=vision.Rescale(1 / 0.3081, -0.1307 / 0.3081), input_columns="image")
    dataset = dataset.map(operations=vision.HWC2CHW(), input_columns="image")
    if training:
        dataset = dataset.shuffle(buffer_size=10000)
    return dataset.batch(batch_size, drop_remainder=True)


if __name__ == "__main__":
    dataset = create_dataset(sys.argv[1], True)
    print([images.shape for images, labels in dataset.create_tuple_iterator(num_epochs=1)])
