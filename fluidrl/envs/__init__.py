"""The environments that fluidrl ships. Importing this package registers their Gymnasium ids.

`fluidrl.envs:Name-v0` imports it first, so that form works wherever an id does. An environment's
own module loads only when the environment is made. `fluidrl.registration` has the `fluidrl/` ids.
"""

import gymnasium as gym

gym.register(
    "CartPoleNoVelocity-v0", "fluidrl.envs.memory:CartPoleNoVelocity", max_episode_steps=500
)
gym.register("CueRecall-v0", "fluidrl.envs.memory:CueRecall")
# The task never ends. Episodes are cut after half a simulated hour, so that they can be scored.
gym.register(
    "ChannelAllocation-v0",
    "fluidrl.envs.channels.environment:ChannelAllocation",
    max_episode_steps=10_000,
)
gym.register("FallingBlock-v0", "fluidrl.envs.falling_block:FallingBlock")
gym.register("BitFlip-v0", "fluidrl.envs.bit_flip:BitFlip")
