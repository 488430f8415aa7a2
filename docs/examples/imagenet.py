"""ImageNet-style input, one shard for each rank: `python imagenet.py train-folder RANKS RANK`."""

import sys

import streamlib as ds
import streamlib.transforms as transforms
import streamlib.vision as vision
from streamlib import dtype as mstype

MEAN = [0.485 * 255, 0.456 * 255, 0.406 * 255]
STD = [0.229 * 255, 0.224 * 255, 0.225 * 255]


def create_dataset(folder, training, rank_size=1, rank_id=0, batch_size=4):
    dataset = ds.ImageFolderDataset(folder, shuffle=training, num_shards=rank_size, shard_id=rank_id)
    if training:
        operations = [
            vision.RandomCropDecodeResize(224, scale=(0.08, 1.0), ratio=(0.75, 1.333)),
            vision.RandomHorizontalFlip(prob=0.5),
            vision.RandomColorAdjust(brightness=0.4, contrast=0.4, saturation=0.4),
        ]
    else:
        operations = [vision.Decode(), vision.Resize(256), vision.CenterCrop(224)]
    operations += [vision.Normalize(mean=MEAN, std=STD), vision.HWC2CHW()]
    dataset = dataset.map(operations=operations, input_columns="image", num_parallel_workers=2)
    dataset = dataset.map(operations=transforms.TypeCast(mstype.int32), input_columns="label")
    return dataset.batch(batch_size, drop_remainder=True)


if __name__ == "__main__":
    dataset = create_dataset(sys.argv[1], True, int(sys.argv[2]), int(sys.argv[3]))
    iterator = dataset.create_tuple_iterator(num_epochs=2)
    for epoch in range(2):
        print("epoch", epoch, [images.shape for images, labels in iterator])
