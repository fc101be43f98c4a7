"""Learned world models: the model, an environment that runs it, and frames packed as bytes."""

from fluidrl.agents.world.model import WorldModel
from fluidrl.agents.world.packing import BinaryAutoencoder, BitPacker, PackedObservations
from fluidrl.agents.world.simulation import SimulatedEnv, WorldEnv
from fluidrl.agents.world.steps import Steps, frame_accuracy, record_steps

__all__ = [
    "WorldModel", "WorldEnv", "SimulatedEnv",
    "Steps", "record_steps", "frame_accuracy",
    "BitPacker", "BinaryAutoencoder", "PackedObservations",
]  # fmt: skip
