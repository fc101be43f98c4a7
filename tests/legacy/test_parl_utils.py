"""What `parl.utils` does differently from PARL. programs/gym_traces.py covers what is the same."""

import socket

import numpy as np
import pytest

from fluidrl.errors import StorageError
from fluidrl.legacy.parl import utils
from fluidrl.legacy.parl.utils import logger, machine_info, summary, tensorboard


def test_the_logger_deletes_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / logger.auto_set_dir()
    (folder / "model.ckpt").write_text("kept")
    logger.info("first %d", 1)
    logger.set_dir(folder), logger.auto_set_dir(action="d")
    logger.warning("second")
    first, second = (folder / "log.log").read_text().splitlines()
    assert "@test_parl_utils.py:" in first and first.endswith("] first 1")
    assert second.endswith("] WRN second")
    assert (folder / "model.ckpt").read_text() == "kept"


def test_tensorboard_reads_the_events(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    logger.set_dir(tmp_path)
    summary.add_scalar("loss", np.array([0.5], "float32"), np.int64(3))
    summary.close()
    tensorboard.add_scalar(tag="loss", value=2, step=4)
    summary.add_histogram("weights", np.array([[1.0, 2.0], [2.5, 5.0]]), 7, bins=2)
    with pytest.raises(ValueError, match="one number"):
        summary.add_scalar("loss", [1, 2], 5)
    events = EventAccumulator(str(tmp_path)).Reload()
    summary.close()
    assert [(event.step, event.value) for event in events.Scalars("loss")] == [(3, 0.5), (4, 2)]
    found = events.Histograms("weights")[0].histogram_value
    assert (found.min, found.sum, found.bucket_limit, found.bucket) == (1, 10.5, [3, 5], [3, 1])


def test_machine_info_opens_no_socket(monkeypatch):
    monkeypatch.setattr(socket, "socket", None)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert (machine_info.get_ip_address(), utils.get_gpu_count()) == ("127.0.0.1", 0)


def test_action_mapping_forgives_only_rounding():
    mapped = utils.action_mapping(np.array([-1, 0.5, 1.0000001], "float32"), -2.0, 6.0)
    np.testing.assert_array_equal(mapped, np.array([-2, 4, 6], "float32"), strict=True)
    for action, high in ((1.1, 1), (np.nan, 1), (0, -1)):
        with pytest.raises(AssertionError):
            utils.action_mapping(np.array([action]), -1, high)


def test_a_replay_memory_round_trips_or_is_refused(tmp_path):
    memory, larger, wider = (utils.ReplayMemory(*x, 0) for x in ((3, 2), (5, 2), (3, 4)))
    for step in range(4):
        memory.append([step, step], np.array([step]), np.array([0.5]), [0, 0], False)
    memory.save(tmp_path / "memory")
    larger.load(tmp_path / "memory.npz")
    larger.append([9, 9], 9, 0, [0, 0], True)
    assert larger.action[: len(larger)].tolist() == [3, 1, 2, 9]
    with pytest.raises(StorageError, match=r"obs as \(3, 2\)"):
        wider.load(tmp_path / "memory.npz")
    assert not wider.size()


def test_csv_columns_are_fixed_by_the_first_row(tmp_path):
    table = utils.CSVLogger(tmp_path / "rows.csv")
    table.log_dict({"a": 1, "b": 2}), table.log_dict({"b": 4, "a": 3})
    with pytest.raises(AssertionError, match="columns"):
        table.log_dict({"a": 1})
    table.close()
    assert (tmp_path / "rows.csv").read_text().split() == ["a,b", "1,2", "3,4"]
