"""The agents that learn a distribution of returns for each action: QR-DQN and Rainbow."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from fluidrl import layers
from fluidrl.agents.dqn import DQNAgent, QSettings
from fluidrl.agents.settings import setting
from fluidrl.algorithms.distributional import C51
from fluidrl.algorithms.dqn import DQN
from fluidrl.algorithms.quantiles import QRDQN
from fluidrl.errors import SettingsError
from fluidrl.models.attributes import find
from fluidrl.models.networks import QNetwork


@dataclass(frozen=True, kw_only=True)
class QRDQNSettings(QSettings):
    double: bool = True
    quantiles: int = setting(32, least=1, most=1_024)
    kappa: float = setting(1.0, least=0)


@dataclass(frozen=True, kw_only=True)
class RainbowSettings(QSettings):
    double: bool = True
    dueling: bool = True
    prioritized: bool = True
    priority_alpha: float = setting(0.5, least=0, most=1)
    n_step: int = setting(3, least=1)
    noisy: bool = True
    noise_sigma: float = setting(0.5, above=0)
    distributional: bool = True
    atoms: int = setting(51, least=2, most=1_024)
    value_min: float = -10.0
    value_max: float = 10.0
    # This brings the returns of any task to the scale of the atoms.
    normalize_rewards: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.value_min < self.value_max:
            raise SettingsError("Setting 'value_min' must be below 'value_max'.")


class QRDQNAgent(DQNAgent):
    settings_type = QRDQNSettings

    def make_model(self) -> QNetwork:
        settings = self.settings
        return QNetwork(self.architecture, self.decoder.size, settings.dueling, settings.quantiles)

    def make_algorithm(self, model: Any) -> QRDQN:
        settings = self.settings
        return QRDQN(model, self.make_optimizer(), kappa=settings.kappa, double=settings.double)


class RainbowAgent(DQNAgent):
    """Hessel et al. 2018. A model of your own that has no noisy layer explores by ε."""

    settings_type = RainbowSettings

    def make_model(self) -> QNetwork:
        settings = self.settings
        architecture = replace(self.architecture, noise=settings.noise_sigma * settings.noisy)
        atoms = settings.atoms if settings.distributional else None
        return QNetwork(architecture, self.decoder.size, settings.dueling, atoms)

    def make_algorithm(self, model: Any) -> DQN:
        settings, optimizer = self.settings, self.make_optimizer()
        if not settings.distributional:
            return DQN(model, optimizer, double=settings.double, huber=True)
        low, high = settings.value_min, settings.value_max
        return C51(model, optimizer, low=low, high=high, double=settings.double)

    @property
    def explores_by_noise(self) -> bool:
        return self.settings.noisy and bool(find(self.alg.model, layers.noisy_fc))

    def exploration_range(self) -> tuple[str, float, float]:
        return ("epsilon", 0.0, 0.0) if self.explores_by_noise else super().exploration_range()
