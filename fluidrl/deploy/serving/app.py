"""The routes: predict, health and metadata."""

from __future__ import annotations

import asyncio
import hmac
import json
import re
from dataclasses import asdict
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.requests import ClientDisconnect

from fluidrl.deploy.policy import Policy
from fluidrl.deploy.serving.messages import Limits, Predictor, Refusal
from fluidrl.deploy.serving.openapi import describe_predict
from fluidrl.errors import SettingsError

_JSON = "application/json"
# A smaller request is answered sooner than it could be handed to a thread.
_BYTES_WORTH_A_THREAD = 8192
_Credentials = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


def _guard(token: str) -> Any:
    if not isinstance(token, str) or not re.fullmatch(r"[!-~]+", token):
        raise SettingsError("The token must be one or more ASCII characters, with no spaces.")

    async def check(credentials: _Credentials) -> None:
        given = credentials.credentials if credentials else ""
        if not hmac.compare_digest(given.encode(), token.encode()):
            raise Refusal(401, "Authorization", "Send this header as `Bearer TOKEN`.")

    return Depends(check)


async def _read_body(request: Request, limits: Limits) -> bytes:
    def check(size: int) -> None:
        if size > limits.max_body_bytes:
            raise Refusal(413, "body", f"It may have at most {limits.max_body_bytes} bytes.")

    if (declared := request.headers.get("content-length", "")).isdecimal():
        check(int(declared))
    body = bytearray()
    try:
        async with asyncio.timeout(limits.body_seconds):
            async for chunk in request.stream():
                body += chunk
                check(len(body))
    except TimeoutError:
        raise Refusal(408, "body", f"It must arrive within {limits.body_seconds} s.") from None
    except ClientDisconnect:
        raise Refusal(400, "body", "The connection closed before its end.") from None
    return bytes(body)


def _refuse(refusal: Refusal) -> Response:
    headers = {401: {"WWW-Authenticate": "Bearer"}, 408: {"Connection": "close"}}
    content = json.dumps({"field": refusal.field, "detail": refusal.detail})
    return Response(content, refusal.status, headers.get(refusal.status), _JSON)


def create_app(policy: Policy, *, token: str | None = None, **limits: int) -> FastAPI:
    """An ASGI application. With `token`, predict and metadata need it as a bearer token."""
    chosen = Limits(**limits)
    predictor = Predictor(policy, chosen)
    guards = [] if token is None else [_guard(token)]
    app = FastAPI(title="fluidrl policy", version="1", redoc_url=None)

    @app.exception_handler(Refusal)
    async def refuse(request: Request, refusal: Refusal) -> Response:
        return _refuse(refusal)

    @app.post("/predict", dependencies=guards, openapi_extra=describe_predict(predictor))
    async def predict(request: Request) -> Response:
        """Run the policy on a batch."""
        body = await _read_body(request, chosen)
        if len(body) < _BYTES_WORTH_A_THREAD:
            return Response(predictor.answer(body), media_type=_JSON)
        return Response(await run_in_threadpool(predictor.answer, body), media_type=_JSON)

    @app.get("/health")
    async def health() -> dict[str, str]:
        """Answers while the server takes requests."""
        return {"status": "ok"}

    @app.get("/metadata", dependencies=guards)
    async def metadata() -> dict[str, Any]:
        """The export's manifest, and the limits on a request."""
        return {**policy.manifest, "limits": asdict(chosen)}

    return app
