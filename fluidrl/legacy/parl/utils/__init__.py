"""`parl.utils`: the union of versions 1.1 to 1.4."""

from fluidrl.legacy.parl.utils import logger, machine_info
from fluidrl.legacy.parl.utils.csv_logger import CSVLogger
from fluidrl.legacy.parl.utils.machine_info import (
    get_free_tcp_port,
    get_gpu_count,
    get_ip_address,
    is_gpu_available,
    is_port_available,
    is_xpu_available,
)
from fluidrl.legacy.parl.utils.np_utils import np_cross_entropy, np_softmax
from fluidrl.legacy.parl.utils.replay_memory import ReplayMemory
from fluidrl.legacy.parl.utils.rl_utils import calc_discount_sum_rewards, calc_gae
from fluidrl.legacy.parl.utils.scheduler import LinearDecayScheduler, PiecewiseScheduler
from fluidrl.legacy.parl.utils.utils import *  # noqa: F403
from fluidrl.legacy.parl.utils.utils import __all__ as _small_names
from fluidrl.legacy.unsupported import unsupported_names

__all__ = [
    "logger", "machine_info", "CSVLogger", "ReplayMemory",
    "get_free_tcp_port", "get_gpu_count", "get_ip_address",
    "is_gpu_available", "is_port_available", "is_xpu_available",
    "np_cross_entropy", "np_softmax", "calc_discount_sum_rewards", "calc_gae",
    "LinearDecayScheduler", "PiecewiseScheduler",
]  # fmt: skip
__all__ += _small_names
__getattr__ = unsupported_names(
    __name__, {"kill_process": "End the processes that you started by their ids."}
)
