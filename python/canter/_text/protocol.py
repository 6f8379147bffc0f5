"""OpenAI's requests and replies."""

import time
import uuid
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from canter._text.engine import Answer
from canter._text.session import Session
from canter._text.settings import BOUNDS

Json = dict[str, Any]
Stop = Annotated[str, Field(min_length=1, max_length=256)]
Nothing = Annotated[list[Any], Field(max_length=0)]


class RequestError(Exception):
    def __init__(self, status: int, message: str, *, code: str | None = None, parameter: str | None = None) -> None:
        self.status = status
        kind = "server_error" if status >= 500 else "rate_limit_error" if status == 429 else "invalid_request_error"
        self.body = {"error": {"message": message, "type": kind, "param": parameter, "code": code}}


class _Strict(BaseModel):
    model_config = ConfigDict(strict=True)


class _StreamOptions(_Strict):
    include_usage: bool | None = None


class _TextFormat(_Strict):
    type: Literal["text"]


class _TextPart(_TextFormat):
    text: str


class _Message(_Strict):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[_TextPart]

    def plain(self) -> Json:
        text = self.content if isinstance(self.content, str) else "".join(part.text for part in self.content)
        return {"role": "system" if self.role == "developer" else self.role, "content": text}


class Request(_Strict):
    """Fields that are not listed, such as `model` and `user`, do not change the answer."""

    KINDS: ClassVar[tuple[str, str, str]]  # The start of an id, and the `object` of a whole reply and of a chunk.

    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    repetition_penalty: float | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    logit_bias: dict[int, Annotated[float, Field(ge=-100, le=100)]] | None = None
    stop: Stop | Annotated[list[Stop], Field(max_length=16)] | None = None
    seed: int | None = None

    # What is not built may only be turned off.
    n: Literal[1] | None = None
    best_of: Literal[1] | None = None
    logprobs: Literal[False] | None = None
    echo: Literal[False] | None = None
    suffix: Literal[""] | None = None
    tools: Nothing | None = None
    functions: Nothing | None = None
    response_format: _TextFormat | None = None

    def changes(self) -> Json:
        return self.model_dump(include={*BOUNDS, "stop", "logit_bias"}) | {
            "max_tokens": self.max_tokens if self.max_completion_tokens is None else self.max_completion_tokens,
            "seed": self.seed and self.seed % 2**64,
        }

    def tokens(self, session: Session) -> list[int]:
        raise NotImplementedError

    def choice(self, text: str, *, is_first: bool) -> Json:
        raise NotImplementedError


class ChatRequest(Request):
    KINDS = "chatcmpl", "chat.completion", "chat.completion.chunk"

    messages: Annotated[list[_Message], Field(min_length=1)]

    def tokens(self, session: Session) -> list[int]:
        return session.tokenizer.encode_chat([message.plain() for message in self.messages])

    def choice(self, text: str, *, is_first: bool) -> Json:
        return {"delta" if self.stream else "message": ({"role": "assistant"} if is_first else {}) | {"content": text}}


class CompletionRequest(Request):
    KINDS = "cmpl", "text_completion", "text_completion"

    prompt: str | tuple[str] | Annotated[list[int], Field(min_length=1)]

    def tokens(self, session: Session) -> list[int]:
        if isinstance(self.prompt, list):
            return self.prompt
        return session.tokenizer.encode(self.prompt if isinstance(self.prompt, str) else self.prompt[0])

    def choice(self, text: str, *, is_first: bool) -> Json:
        return {"text": text}


def parse(kind: type[Request], body: bytes) -> Request:
    try:
        return kind.model_validate_json(body)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        place = ".".join(str(part) for part in first["loc"] if isinstance(part, int) or part in _ALL_FIELDS)
        raise RequestError(400, f"{place or 'the body'}: {first['msg']}", parameter=place or None) from None


_ALL_FIELDS = {name for it in (ChatRequest, CompletionRequest, _Message, _StreamOptions) for name in it.model_fields}


class Reply:
    """The objects that tell a client about one answer."""

    def __init__(self, request: Request, answer: Answer, model: str) -> None:
        self._request, self._answer, self._is_first = request, answer, True
        prefix, whole, chunk = request.KINDS
        self._heading = {
            "id": f"{prefix}-{uuid.uuid4().hex}",
            "object": chunk if request.stream else whole,
            "created": int(time.time()),
            "model": model,
        }

    def with_text(self, text: str, *, is_last: bool) -> Json:
        reason = None if not is_last else "stop" if self._answer.ending == "stop" else "length"
        choice = {"index": 0, "logprobs": None, "finish_reason": reason}
        choice |= self._request.choice(text, is_first=self._is_first)
        self._is_first = False
        return self._heading | {"choices": [choice]}

    def usage(self) -> Json:
        answer = self._answer
        counts = {
            "prompt_tokens": answer.prompt_length,
            "completion_tokens": answer.length,
            "total_tokens": len(answer.tokens),
            "prompt_tokens_details": {"cached_tokens": answer.reused},
        }
        return self._heading | {"choices": [], "usage": counts}
