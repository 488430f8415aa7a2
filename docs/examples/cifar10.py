"""CIFAR-10 input for training and evaluation: `python cifar10.py cifar-10-batches-bin`."""

import sys

import streamlib as ds
import streamlib.transforms as transforms
import streamlib.vision as vision
from streamlib import dtype as mstype


def create_dataset(folder, training, batch_size=32):
    dataset = ds.Cifar10Dataset(folder, usage="train" if training else "test", shuffle=training)
    operations = [vision.RandomCrop((32, 32), (4, 4, 4, 4)), vision.RandomHorizontalFlip(prob=0.5)] if training else []
    operations += [
        vision.Resize((64, 64)),
        vision.Rescale(1.0 / 255.0, 0.0),
        vision.Normalize([0.4914, 0.4822, 0.4465], [0.2023, 0.1994, 0.2010]),
        vision.HWC2CHW(),
    ]
    dataset = dataset.map(operations=transforms.TypeCast(mstype.int32), input_columns="label")
    dataset = dataset.map(operations=operations, input_columns="image")
    return dataset.batch(batch_size, drop_remainder=training)


if __name__ == "__main__":
    for training in (True, False):
        dataset = create_dataset(sys.argv[1], training)
        rows = sum(len(batch["label"]) for batch in dataset.create_dict_iterator(num_epochs=1))
        print(rows, "rows in", dataset.get_dataset_size(), "batches of", dataset.output_shapes())
