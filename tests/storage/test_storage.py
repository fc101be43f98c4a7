import resource
import signal
import tracemalloc
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from safetensors.numpy import load_file

from fluidrl.errors import StorageError
from fluidrl.storage import (
    atomic_folder,
    read_archive,
    read_document,
    write_archive,
    write_document,
)

SAMPLES = Path(__file__).parents[1] / "samples"
TREE = {"w": np.arange(6, dtype="float32").reshape(2, 3), "n": [2**100, float("-inf"), None, "é"]}

arrays = hnp.arrays(
    hnp.boolean_dtypes()
    | hnp.integer_dtypes()
    | hnp.unsigned_integer_dtypes()
    | hnp.floating_dtypes(),
    hnp.array_shapes(min_dims=0, min_side=0, max_side=3),
)
keys = st.sampled_from(["$array", "$float", "$", "a/b", "a", "b", "", "__metadata__"]) | st.text()
trees = st.recursive(
    arrays
    | arrays.map(np.transpose)
    | st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | keys,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(keys, inner, max_size=4),
    max_leaves=12,
)


def describe(tree):
    if isinstance(tree, np.ndarray):
        return tree.dtype.name, tree.shape, repr(tree.tolist())
    if isinstance(tree, dict):
        return "dict", [(key, describe(value)) for key, value in tree.items()]
    return [describe(item) for item in tree] if isinstance(tree, list) else repr(tree)


@contextmanager
def disk_full_after(size):
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@given(st.lists(trees, min_size=3, max_size=5))
def test_a_tree_comes_back_and_writes_the_same_bytes(tmp_path, tree):
    write_archive(tmp_path / "new" / "a", tree, "test", 1)
    loaded = read_archive(tmp_path / "new" / "a", "test", 1)
    assert describe(loaded) == describe(tree)
    write_archive(tmp_path / "b", loaded, "test", 1)
    assert (tmp_path / "b").read_bytes() == (tmp_path / "new" / "a").read_bytes()


def test_stock_safetensors_reads_it_and_arrays_are_writable(tmp_path):
    write_archive(tmp_path / "a", TREE, "test", 1)
    np.testing.assert_array_equal(load_file(tmp_path / "a")["tree/w"], TREE["w"])
    read_archive(tmp_path / "a", "test", 1)["w"][0] = 1


def test_the_stored_sample_still_opens():
    assert describe(read_archive(SAMPLES / "archive-v1.safetensors", "test", 1)) == describe(TREE)


def test_every_changed_byte_and_every_truncation_is_refused(tmp_path):
    path = tmp_path / "a"
    write_archive(path, TREE, "test", 1)
    whole = path.read_bytes()
    for index in range(len(whole)):
        flipped = whole[:index] + bytes([whole[index] ^ 1]) + whole[index + 1 :]
        for damaged in (whole[:index], flipped):
            path.write_bytes(damaged)
            with pytest.raises(StorageError, match="damaged"):
                read_archive(path, "test", 1)


@pytest.mark.parametrize(
    ("write", "read"), [(write_archive, read_archive), (write_document, read_document)]
)
def test_kind_version_and_presence_are_checked(tmp_path, write, read):
    write(tmp_path / "a", {"x": 1}, "test", 2)
    assert read(tmp_path / "a", "test", 3) == {"x": 1}
    with pytest.raises(StorageError, match="version 2"):
        read(tmp_path / "a", "test", 1)
    with pytest.raises(StorageError, match="'test', not 'other'"):
        read(tmp_path / "a", "other", 2)
    with pytest.raises(StorageError, match="No such file"):
        read(tmp_path / "b", "test", 2)


@pytest.mark.parametrize("leaf", [object(), np.array([None]), {1: 2}, b"bytes"])
def test_what_would_need_pickle_is_refused(tmp_path, leaf):
    with pytest.raises(StorageError, match="tree/x/0"):
        write_archive(tmp_path / "a", {"x": [leaf]}, "test", 1)
    assert not list(tmp_path.iterdir())


def test_a_full_disk_leaves_the_previous_file_and_nothing_else(tmp_path):
    write_archive(tmp_path / "a", TREE, "test", 1)
    with disk_full_after(4096), pytest.raises(StorageError, match="Cannot write"):
        write_archive(tmp_path / "a", np.zeros(10_000), "test", 1)
    assert describe(read_archive(tmp_path / "a", "test", 1)) == describe(TREE)
    assert [path.name for path in tmp_path.iterdir()] == ["a"]


def test_saving_does_not_copy_large_arrays(tmp_path):
    frames = np.zeros(20_000_000, "uint8")
    tracemalloc.start()
    write_archive(tmp_path / "a", {"frames": frames}, "test", 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1_000_000


def test_a_folder_appears_whole_and_replaces_only_when_told(tmp_path):
    out = tmp_path / "out"
    with pytest.raises(KeyError), atomic_folder(out) as folder:
        (folder / "a").touch()
        raise KeyError
    assert not list(tmp_path.iterdir())
    with atomic_folder(out) as folder:
        (folder / "a").touch()
    with pytest.raises(StorageError, match="not empty"), atomic_folder(out) as folder:
        (folder / "b").touch()
    assert sorted(tmp_path.rglob("*")) == [out, out / "a"]
    with atomic_folder(out, replace=True) as folder:
        (folder / "b").touch()
    assert sorted(tmp_path.rglob("*")) == [out, out / "b"]
