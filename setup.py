from setuptools import find_packages, setup

EXTRAS = {
    "atari": ["ale-py>=0.11", "opencv-python-headless>=4.8"],
    "box2d": ["gymnasium[box2d]"],
    "compiler": ["ziglang>=0.15"],
    "minatar": ["minatar>=1.0.15"],
    "mujoco": ["gymnasium[mujoco]", "imageio>=2.30"],
    "multiagent": ["pettingzoo>=1.25", "mpe2"],
    "numba": ["numba>=0.61"],
    "offline": ["minari[hdf5]>=0.5"],
    # paddle2onnx has no build for Python 3.13, where ONNX exports can be loaded but not written.
    "onnx": ["onnx", "onnxruntime>=1.20", "paddle2onnx>=2.1,<2.2; python_version < '3.13'"],
    "ray": ["pathspec>=0.12", "ray>=2.61,<3"],
    "serve": ["fastapi>=0.115", "uvicorn>=0.30"],
    "tune": ["optuna>=4"],
    "video": ["imageio[ffmpeg]>=2.30", "gymnasium[classic-control]"],
}
EXTRAS["all"] = sorted({name for names in EXTRAS.values() for name in names})
EXTRAS["dev"] = [
    "httpx2>=2.0",
    "hypothesis>=6.100",
    "import-linter>=2.0",
    "mkdocs>=1.6,<2",
    "mkdocs-material>=9.5",
    "mypy>=1.10",
    "pytest>=8",
    "pytest-xdist>=3.5",
    "ruff>=0.6",
    "safetensors>=0.4",
    "scipy>=1.15",
    "tensorboard>=2.16",
    "types-psutil",
    "types-tqdm",
]

setup(
    name="fluidrl",
    version="0.1.0",
    description="Static-graph reinforcement learning on Paddle 3, compiled to native code",
    # Paddle has no build for Python 3.14.
    python_requires=">=3.11,<3.14",
    packages=find_packages(include=["fluidrl", "fluidrl.*"]),
    package_data={"fluidrl": ["py.typed", "**/*.pyi", "**/*.c", "**/*.h", "**/*.toml"]},
    install_requires=[
        # The runtime calls private parts of Paddle, so each minor release is checked first.
        "paddlepaddle>=3.3,<3.4",
        "beautifulsoup4>=4.12",
        "filelock>=4.7",
        "google-crc32c>=1.5",
        "gymnasium>=1.1,<2",
        "lazy-loader>=0.4",
        "leather>=0.4",
        "matplotlib>=3.8",
        "numpy>=1.26",
        "pillow>=10",
        "platformdirs>=4",
        "psutil>=5.9",
        # Paddle imports setuptools without declaring it.
        "setuptools",
        "tomli-w>=1.0",
        "tqdm>=4.66",
    ],
    extras_require=EXTRAS,
    entry_points={"console_scripts": ["fluidrl = fluidrl.cli:main"]},
)
