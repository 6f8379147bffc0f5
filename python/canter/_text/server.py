"""`canter serve`: OpenAI's API, on Starlette and uvicorn."""

import asyncio
import functools
import hmac
import json
import socket
import sys
import time
from collections.abc import AsyncIterator, Coroutine
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from canter._text import protocol
from canter._text.engine import Answer
from canter._text.errors import GenerateError, TooLongError
from canter._text.protocol import Reply, RequestError
from canter._text.session import Session

LARGEST_BODY = 4 << 20
SHUTDOWN_SECONDS = 2  # For the answers that are under way.


def _event(data: object) -> str:
    return f"data: {json.dumps(data)}\n\n"


def _error_response(_request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        error = RequestError(error.status_code, error.detail)
    elif isinstance(error, ClientDisconnect):
        error = RequestError(400, "the body is cut short")
    elif isinstance(error, GenerateError):
        code = "context_length_exceeded" if isinstance(error, TooLongError) else None
        error = RequestError(400, str(error), code=code)
    elif not isinstance(error, RequestError):
        error = RequestError(500, f"this is a bug in Canter: {error!r}")
    return JSONResponse(error.body, error.status)


async def _read_body(request: Request) -> bytes:
    too_large = RequestError(413, f"the body is larger than {LARGEST_BODY} bytes")
    if int(request.headers.get("content-length", 0)) > LARGEST_BODY:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > LARGEST_BODY:
            raise too_large
    return bytes(body)


class Server:
    def __init__(self, session: Session, api_key: str | None, queue: int) -> None:
        self._session, self._api_key, self._queue = session, api_key, queue
        self._started = int(time.time())
        self._open: dict[Answer, asyncio.Event] = {}  # Each event says that there is news of its answer.
        self._is_stepping = False
        self._tasks: set[asyncio.Task[None]] = set()

    def application(self) -> Starlette:
        routes = [
            Route("/v1/chat/completions", functools.partial(self._complete, protocol.ChatRequest), methods=["POST"]),
            Route("/v1/completions", functools.partial(self._complete, protocol.CompletionRequest), methods=["POST"]),
            Route("/v1/models", self._list_models),
            Route("/v1/models/{name:path}", self._describe_model),
        ]
        errors = HTTPException, ClientDisconnect, RequestError, GenerateError, Exception
        return Starlette(routes=routes, exception_handlers=dict.fromkeys(errors, _error_response))

    def _authorise(self, request: Request) -> None:
        scheme, _, key = request.headers.get("authorization", "").encode("latin-1").partition(b" ")
        if self._api_key and not (scheme.lower() == b"bearer" and hmac.compare_digest(key, self._api_key.encode())):
            raise RequestError(401, "the API key is missing or wrong", code="invalid_api_key")

    def _model(self) -> protocol.Json:
        return {"id": self._session.description.name, "object": "model", "created": self._started, "owned_by": "canter"}

    async def _list_models(self, request: Request) -> Response:
        self._authorise(request)
        return JSONResponse({"object": "list", "data": [self._model()]})

    async def _describe_model(self, request: Request) -> Response:
        self._authorise(request)
        if request.path_params["name"] != self._session.description.name:
            raise RequestError(404, f"the only model is {self._session.description.name}", code="model_not_found")
        return JSONResponse(self._model())

    def _check_room(self) -> None:
        if sum(not answer.ending for answer in self._open) >= self._session.description.slots + self._queue:
            raise RequestError(429, f"the queue of {self._queue} requests is full; try again", code="queue_full")

    async def _complete(self, kind: type[protocol.Request], request: Request) -> Response:
        self._authorise(request)
        self._check_room()
        asked = protocol.parse(kind, await _read_body(request))
        settings = self._session.settings(asked.changes(), max_tokens=None)
        prompt = await asyncio.to_thread(asked.tokens, self._session)
        self._check_room()
        answer = self._session.engine.submit(prompt, settings, continues=kind is protocol.CompletionRequest)
        news = self._open[answer] = asyncio.Event()
        self._start(self._cancel_on_leaving(request, answer))
        if not self._is_stepping:
            self._is_stepping = True
            self._start(self._step_while_busy())

        reply = Reply(asked, answer, self._session.description.name)
        if asked.stream:
            events = self._events(asked, answer, news, reply)
            return StreamingResponse(events, media_type="text/event-stream", headers={"Cache-Control": "no-cache"})
        while not answer.ending:
            await news.wait()
            news.clear()
        if answer.error:
            raise RequestError(500, str(answer.error))
        return JSONResponse(reply.usage() | reply.with_text(answer.take_text(), is_last=True))

    @staticmethod
    async def _events(asked: protocol.Request, answer: Answer, news: asyncio.Event, reply: Reply) -> AsyncIterator[str]:
        while not answer.ending:
            await news.wait()
            news.clear()
            if text := answer.take_text():
                yield _event(reply.with_text(text, is_last=False))
        if answer.error:
            yield _event(RequestError(500, str(answer.error)).body)
            return
        yield _event(reply.with_text(answer.take_text(), is_last=True))
        if asked.stream_options and asked.stream_options.include_usage:
            yield _event(reply.usage())
        yield "data: [DONE]\n\n"

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)  # The loop itself keeps no task alive.
        task.add_done_callback(self._tasks.discard)

    async def _cancel_on_leaving(self, request: Request, answer: Answer) -> None:
        """This message also comes once the response is complete."""
        while (await request.receive())["type"] != "http.disconnect":
            pass
        answer.cancel()
        self._open.pop(answer).set()

    async def _step_while_busy(self) -> None:
        while self._session.engine.has_work:
            try:
                await asyncio.to_thread(self._session.step)
            except Exception as error:  # Whatever it was, nobody may be left waiting.
                for answer in self._open:
                    if not answer.ending:
                        answer.fail(error)
            for answer, news in self._open.items():
                if answer.pieces or answer.ending:
                    news.set()
        self._is_stepping = False


def serve(session: Session, host: str, port: int, api_key: str | None, queue: int) -> None:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise GenerateError(f"cannot listen on port {port} of {host}: {error}") from None
    application = Server(session, api_key, queue).application()
    config = uvicorn.Config(application, log_level="warning", timeout_graceful_shutdown=SHUTDOWN_SECONDS)
    address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/v1"
    print(f"Serving {session.description.name} at {address}, {session.description.slots} at a time", file=sys.stderr)
    with listener:
        uvicorn.Server(config).run([listener])
