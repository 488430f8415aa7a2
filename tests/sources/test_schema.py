import json

import numpy as np
import pytest

from streamlib import dtype
from streamlib._sources.schema import Schema, as_schema


def described(schema):
    return [(field.name, field.dtype, field.shape) for field in schema._columns]


def test_added_columns_keep_their_order_through_a_file(tmp_path):
    schema = Schema()
    schema.add_column("z", dtype.int16, [-1, 2])
    schema.add_column("a", "string", [])
    schema.add_column("m", np.float32)
    (tmp_path / "s.json").write_text(schema.to_json())
    expected = [("z", np.int16, (-1, 2)), ("a", np.dtype(str), ()), ("m", np.float32, None)]
    assert described(schema) == described(as_schema(tmp_path / "s.json")) == expected


def test_columns_keyed_by_name_are_sorted_and_replace_the_others():
    schema = Schema()
    schema.add_column("old", "int8")
    schema.parse_columns({"b": {"type": "uint8", "shape": [3], "t_impl": "cvmat"}, "a": {"type": "int64", "rank": 0}})
    assert described(schema) == [("a", np.int64, None), ("b", np.uint8, (3,))]


def test_json_comes_back_as_it_went_in():
    whole = {"datasetType": "TF", "numRows": 7, "columns": [{"name": "a", "type": "int64", "rank": 0}]}
    schema = Schema()
    schema.from_json(whole)
    assert (json.loads(schema.to_json()), schema._num_rows) == (whole, 7)
    schema.from_json(whole | {"numRows": 0})
    assert schema._num_rows is None


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("{", "Expecting property name"),
        ("[]", "must be a dict"),
        ('{"numRows": 3}', "with the key 'columns'"),
        ('{"numRows": -1, "columns": []}', "numRows must be a count"),
        ('{"num_rows": 1, "columns": []}', "unknown key 'num_rows'"),
        ('{"columns": [{"type": "int8"}]}', "column 0 must be an object with the key 'name'"),
        ('{"columns": {"a": {"rank": 1}}}', "with the key 'type'"),
        ('{"columns": {"a": {"type": "whole"}}}', "type of column 'a'"),
        ('{"columns": {"a": {"type": "int8", "rank": -1}}}', "rank of column 'a'"),
        ('{"columns": {"a": {"type": "int8", "shap": [2]}}}', "unknown key 'shap'"),
        ('{"columns": {"a": {"type": "int8", "shape": [-1, -1]}}}', "may hold one -1"),
    ],
)
def test_a_bad_file_is_refused_with_its_name(tmp_path, text, phrase):
    (tmp_path / "s.json").write_text(text)
    with pytest.raises(RuntimeError, match=rf"schema file '.*s\.json': .*{phrase}"):
        Schema(tmp_path / "s.json")


@pytest.mark.parametrize(
    ("arguments", "kind"),
    [
        (("a", "int8"), ValueError),
        (("", "int8"), ValueError),
        ((1, "int8"), TypeError),
        (("b", "whole"), TypeError),
        (("b", "int8", 3), TypeError),
        (("b", "int8", [1.0]), TypeError),
        (("b", "int8", [-2]), ValueError),
        (("b", "int8", [-1, 0]), ValueError),
    ],
)
def test_a_bad_column_is_refused_and_changes_nothing(arguments, kind):
    schema = Schema()
    schema.add_column("a", "int8")
    with pytest.raises(kind):
        schema.add_column(*arguments)
    assert described(schema) == [("a", np.int8, None)]


def test_a_schema_argument_is_a_schema_or_a_file(tmp_path):
    with pytest.raises(ValueError, match="does not exist"):
        as_schema(tmp_path / "none.json")
    with pytest.raises(TypeError, match="must be a Schema or the path"):
        as_schema({"columns": []})
