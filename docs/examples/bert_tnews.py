"""BERT fine-tuning input from CLUE's TNEWS: `python bert_tnews.py train.json vocab.txt`."""

import sys

import numpy as np

import streamlib as ds
import streamlib.text as text
import streamlib.transforms as transforms
from streamlib import dtype as mstype

LABELS = [str(label) for label in range(100, 117) if label not in (105, 111)]


def create_dataset(path, vocab_file, training, length=16, batch_size=4):
    vocab = text.Vocab.from_file(vocab_file)
    dataset = ds.CLUEDataset(path, task="TNEWS", usage="train", shuffle=training)
    dataset = dataset.map(text.Lookup(text.Vocab.from_list(LABELS)), "label", "label_ids")

    dataset = dataset.map(text.BertTokenizer(vocab, lower_case=True), "sentence")
    dataset = dataset.map(transforms.Slice(slice(0, length - 2)), "sentence")
    dataset = dataset.map(transforms.Concatenate(prepend=np.array(["[CLS]"]), append=np.array(["[SEP]"])), "sentence")
    dataset = dataset.map(text.Lookup(vocab, unknown_token="[UNK]"), "sentence", "input_ids")
    dataset = dataset.map(transforms.PadEnd([length], 0), "input_ids")

    dataset = dataset.map(transforms.Duplicate(), "input_ids", ["input_ids", "input_mask"])
    dataset = dataset.map(transforms.Mask(transforms.Relational.NE, 0, mstype.int32), "input_mask")
    dataset = dataset.map(transforms.Duplicate(), "input_ids", ["input_ids", "segment_ids"])
    dataset = dataset.map(transforms.Fill(0), "segment_ids")
    return dataset.project(["input_ids", "input_mask", "segment_ids", "label_ids"]).batch(batch_size)


if __name__ == "__main__":
    dataset = create_dataset(sys.argv[1], sys.argv[2], True)
    print(next(dataset.create_dict_iterator(num_epochs=1, output_numpy=True)))
