import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from fluidrl.agents.world import (
    BinaryAutoencoder,
    BitPacker,
    PackedObservations,
    WorldModel,
    record_steps,
)
from fluidrl.envs.falling_block import FallingBlock
from fluidrl.errors import FeedError, SettingsError

SHAPES = st.lists(st.integers(1, 7), min_size=2, max_size=3).map(tuple)


@st.composite
def image_spaces(draw):
    shape, high = draw(SHAPES), draw(st.integers(1, 255))
    dtype = draw(st.sampled_from([np.uint8, np.int32, np.int64]))
    ranged = spaces.Box(draw(st.integers(0, high)), high, shape, dtype)
    return draw(st.sampled_from([ranged, spaces.Box(0, 1, shape, bool), spaces.MultiBinary(shape)]))


@settings(max_examples=15)
@given(image_spaces(), st.integers(0, 99))
def test_packing_round_trips(space, seed):
    space.seed(seed)
    frames = np.array([space.sample() for _ in range(3)])
    packer = BitPacker(space, backend="paddle")
    codes = packer.pack(frames)
    bits = frames[0].size * int(np.max(getattr(space, "high", 1))).bit_length()
    assert codes.shape == (3, -(-bits // 8)) and codes[0] in packer.code_space
    np.testing.assert_array_equal(packer.unpack(codes), frames, strict=True)


def test_the_wrapper_packs_as_numpy_does(backend):
    plain, packed = FallingBlock(), PackedObservations(FallingBlock())
    pairs = [(plain.reset(seed=3)[0], packed.reset(seed=3)[0])]
    pairs += [(plain.step(1)[0], packed.step(1)[0]) for _ in range(4)]
    for frame, code in pairs:
        assert code in packed.observation_space
        assert code.tolist() == np.packbits(frame, bitorder="little").tolist()
        np.testing.assert_array_equal(packed.unpack(code), frame, strict=True)


def test_what_would_not_come_back_is_refused():
    packer = BitPacker(spaces.Box(0, 5, (2, 2), np.int64), backend="paddle")
    for value in (6, -1, 0.5, 256, np.nan):
        with pytest.raises(FeedError, match="from 0 to 5"):
            packer.pack(np.full((1, 2, 2), value))
    assert packer.unpack([[255, 255]]).tolist() == [[[5, 5], [5, 5]]]
    with pytest.raises(SettingsError, match="The codec is for"):
        PackedObservations(FallingBlock(), packer)


@pytest.mark.slow
def test_the_autoencoder_learns_a_code_that_a_world_model_accepts():
    env = FallingBlock()
    frames = record_steps(env, 300).observations
    codec = BinaryAutoencoder(env.observation_space, depth=1, filters=16, seed=0)

    def exact():
        return (codec.unpack(codec.pack(frames)) == frames).all(axis=(1, 2)).mean()

    assert exact() < 0.1
    codec.fit(frames, 250, batch_size=16, learning_rate=1e-2)
    assert exact() > 0.9
    packed = PackedObservations(env, codec)
    assert packed.observation_space == spaces.Box(0, 255, (3, 3, 1), np.uint8)
    np.testing.assert_array_equal(packed.unpack(packed.reset()[0]), frames[0])
    assert WorldModel(packed.observation_space, env.action_space).frames.plane_shape == (3, 3, 8)
