"""An export as an HTTP service. It needs the `serve` extra."""

from fluidrl.errors import import_extra

import_extra("fastapi", "serve")
import_extra("uvicorn", "serve")

from fluidrl.deploy.serving.app import create_app  # noqa: E402
from fluidrl.deploy.serving.server import serve  # noqa: E402

__all__ = ["create_app", "serve"]
