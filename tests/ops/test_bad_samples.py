import random
import warnings

import pytest
from resuming import check_resume
from support import debug_mode, numbers, until_fault, values

import streamlib as ds

SKIP, REPLACE = ds.ErrorSamplesMode.SKIP, ds.ErrorSamplesMode.REPLACE
BAD = {0, 1, 7, 8, 150, 299}

pytestmark = pytest.mark.filterwarnings("ignore::streamlib.PipelineWarning")


def fragile(x):
    draw = random.random()
    if int(x) in BAD:
        raise ValueError("unreadable")
    return x + draw


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        (SKIP, [x for x in range(300) if x not in BAD]),
        (REPLACE, [{0: 2, 1: 2, 7: 6, 8: 6, 150: 149, 299: 298}.get(x, x) for x in range(300)]),
    ],
)
def test_bad_rows_are_skipped_or_replaced_alike_for_any_worker_count(mode, expected):
    ds.config.set_seed(0)
    ds.config.set_error_samples_mode(mode)
    with debug_mode():
        oracle = values(numbers(300).map(fragile).batch(8))
    assert [int(x) for batch in oracle for x in batch] == expected
    for workers in (1, 2, 4):
        dataset = numbers(300).map(fragile, num_parallel_workers=workers).batch(8)
        assert dataset.get_dataset_size() == 38
        with warnings.catch_warnings(record=True) as caught, dataset.create_tuple_iterator(num_epochs=2) as iterator:
            warnings.simplefilter("always", ds.PipelineWarning)
            assert [batch.tolist() for (batch,) in iterator] == oracle
            assert iterator.bad_samples == len(BAD)
            list(iterator)
        messages = [str(each.message) for each in caught if each.category is ds.PipelineWarning]
        assert iterator.bad_samples == len(messages) == 2 * len(BAD)
        assert "map(fragile) failed at row 7 (source index 7): ValueError: unreadable" in messages[2]


def test_the_count_does_not_include_an_epoch_that_workers_have_begun():
    ds.config.set_error_samples_mode(SKIP)
    with numbers(9).map(fragile).shuffle(2).map(abs).create_tuple_iterator(num_epochs=3) as iterator:
        assert [(len(list(iterator)), iterator.bad_samples) for _ in range(3)] == [(5, 4), (5, 8), (5, 12)]


def test_under_skip_take_counts_good_rows():
    ds.config.set_error_samples_mode(SKIP)
    assert list(map(int, values(numbers(99).map(fragile).skip(1).take(5)))) == [3, 4, 5, 6, 9]


@pytest.mark.parametrize(("mode", "expected"), [(SKIP, [1, 4]), (REPLACE, [1, 1, 1, 4])])
def test_bad_lines_of_a_file_are_bad_samples_too(tmp_path, mode, expected):
    ds.config.set_error_samples_mode(mode)
    (path := tmp_path / "a.csv").write_text("a,b\n1,1\ntwo,2\n3\n4,4\n")
    with pytest.warns(ds.PipelineWarning, match=r"a\.csv', line [34]"):
        assert values(ds.CSVDataset(path, column_defaults=[0, 0], shuffle=False)) == expected


def test_warnings_are_capped_but_the_count_is_not():
    ds.config.set_error_samples_mode(SKIP)
    iterator = iter(numbers(250).map(lambda x: None))
    with pytest.warns(ds.PipelineWarning) as caught:
        assert list(iterator) == []
    assert (iterator.bad_samples, sum(each.category is ds.PipelineWarning for each in caught)) == (250, 101)


def test_replace_needs_one_good_row():
    ds.config.set_error_samples_mode(REPLACE)
    assert "2 rows are all bad" in str(until_fault(numbers(2).map(fragile))[1])


@pytest.mark.slow_except("2")
@pytest.mark.parametrize("mode", [SKIP, REPLACE])
def test_resume_is_exact_around_bad_rows(mode):
    ds.config.set_error_samples_mode(mode)

    def make(workers):
        dataset = numbers(14).map(fragile, num_parallel_workers=workers).filter(lambda x: int(x) != 9).map(fragile)
        return dataset.shuffle(3).create_tuple_iterator(num_epochs=2)

    check_resume(make, every_step=True)


@pytest.mark.slow
def test_replace_gives_up_on_an_endless_stream_of_bad_rows():
    ds.config.set_error_samples_mode(REPLACE)
    assert "first 10000 rows are all bad" in str(until_fault(ds.GeneratorDataset([None] * 1000, "x").repeat())[1])


@pytest.mark.slow_except("1-expected1")
@pytest.mark.parametrize(("mode", "expected"), [(SKIP, [2, 3, 4, 5, 6]), (REPLACE, [2, 2, 2, 3, 4, 5, 6, 6])])
def test_the_branches_of_a_zip_stay_paired(mode, expected):
    ds.config.set_error_samples_mode(mode)
    images, labels = numbers(8).map(fragile), numbers(8).rename("x", "y")
    assert [(int(x), y) for x, y in images.zip(labels)] == [(x, x) for x in expected]
    assert "would pair the wrong rows" in str(until_fault(images.batch(2).zip(labels.batch(2)))[1])
    check_resume(lambda _: labels.zip(images).create_tuple_iterator(num_epochs=2), every_step=True)
