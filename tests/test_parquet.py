"""A small Parquet file that unpacks to a great deal is refused before it is unpacked."""

import numpy as np
import pyarrow as pa
import pytest
from pyarrow.parquet import write_table

from easyfirst.data.tables import formats
from easyfirst.data.tables.features import FeatureTable
from easyfirst.data.tables.parquet import unpacked_size
from easyfirst.errors import UserError

ROWS, LIMIT = 200, 10**6
NAMES = [f"{number}.png" for number in range(ROWS)]
LONG = ["a" * 10**5] * ROWS
DELTA = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}
PACKED = {
    "one text for all": (LONG, {}),
    "large texts": (pa.array(LONG, pa.large_string()), {}),
    "views": (pa.array(LONG, pa.string_view()), {}),
    "JSON": (pa.array(LONG, pa.json_()), {}),
    "compressed": (LONG, {"use_dictionary": False}),
    "differences": (LONG, DELTA),
    "fixed": (pa.array(LONG, pa.binary(10**5)), {}),
    "numbers in a list": ([np.zeros(2 * 10**6)] + [np.zeros(1)] * (ROWS - 1), {}),
    "texts in a list": ([[{"a": LONG}]] + [None] * (ROWS - 1), {}),
    "a map": (pa.array([[("a", each)] for each in LONG], pa.map_(pa.string(), pa.string())), {}),
}


@pytest.mark.parametrize("kind", PACKED)
def test_it_is_refused_as_labels_and_as_features(tmp_path, monkeypatch, kind):
    (cells, options), file = PACKED[kind], tmp_path / "a.parquet"
    write_table(pa.table({"image": NAMES, "a": cells}), file, compression="zstd", **options)
    monkeypatch.setattr(formats, "MAX_BYTES", LIMIT)
    usual, pool = pa.default_memory_pool(), pa.proxy_memory_pool(pa.default_memory_pool())
    pa.set_memory_pool(pool)
    try:
        with pytest.raises(UserError, match=r"a\.parquet unpacks past the limit of 1 MB"):
            formats.readings(file, None)
        with pytest.raises(ValueError, match="unpacks past the limit of 1 MB"):
            FeatureTable(file)
    finally:
        pa.set_memory_pool(usual)
    assert pool.max_memory() < 5 * LIMIT  # whole, each is 16 MB or more


@pytest.mark.parametrize("options", [{}, {"use_dictionary": False}, DELTA])
def test_the_size_of_a_usual_table_is_near_arrows_own(tmp_path, options):
    table = pa.table({"image": NAMES, "label": ["not cancer at all", None] * (ROWS // 2)})
    write_table(table, tmp_path / "a.parquet", row_group_size=70, **options)
    assert 0.5 < unpacked_size(tmp_path / "a.parquet", LIMIT) / table.nbytes < 2


def test_features_may_pass_the_limit_if_the_file_is_as_large(tmp_path, monkeypatch):
    values = np.random.default_rng(0).random((ROWS, 1000), np.float32)
    write_table(pa.table({"image": NAMES, "a": list(values)}), tmp_path / "a.parquet")
    monkeypatch.setattr(formats, "MAX_BYTES", 1000)
    found = FeatureTable(tmp_path / "a.parquet").vectors(NAMES, None)
    np.testing.assert_array_equal(list(found), values)
