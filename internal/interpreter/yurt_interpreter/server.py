"""The HTTP routes. They check no token: the host has, and a process in the guest needs none."""

import asyncio
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from tornado.iostream import StreamClosedError
from tornado.web import Application, RequestHandler

from .connection import KernelDied
from .contexts import Contexts, Refusal
from .events import Event, error_event
from .process import KernelProcess
from .sandbox import Env

PORT = 49999
MAX_REQUEST_BYTES = 32 << 20
KEEPALIVE_SECONDS = 5


class Handler(RequestHandler):  # type: ignore[misc]
    def initialize(self, contexts: Contexts, warm: asyncio.Event) -> None:
        self.contexts, self.warm = contexts, warm

    def body(self, *texts: str) -> dict[str, Any]:
        """Returns the request's object, in which the named fields are strings or null."""
        try:
            body = json.loads(self.request.body or "{}")
        except (ValueError, RecursionError) as error:
            raise Refusal(400, f"the body is not JSON: {error}") from None
        if not isinstance(body, dict):
            raise Refusal(400, "the body must be a JSON object")
        for name in texts:
            if not isinstance(body.setdefault(name, None), str | None):
                raise Refusal(400, f"{name} must be a string")
        return body

    def reply(self, value: object) -> None:
        self.set_header("Content-Type", "application/json")
        self.finish(json.dumps(value))

    def log_exception(self, kind: object, error: object, trace: object) -> None:
        if not isinstance(error, Refusal):
            super().log_exception(kind, error, trace)

    def write_error(self, status_code: int, **details: Any) -> None:
        error = details["exc_info"][1]
        if isinstance(error, Refusal):
            self.set_status(error.status)
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        self.finish(str(error))


class Health(Handler):
    async def get(self) -> None:
        await self.warm.wait()
        self.reply("OK")


class AllContexts(Handler):
    def get(self) -> None:
        self.reply([context.describe() for context in self.contexts.all()])

    async def post(self) -> None:
        body = self.body("language", "cwd")
        context = self.contexts.create(body["language"], body["cwd"])
        try:
            await context.ready()
        except KernelDied:
            await self.contexts.remove(context)
            raise
        self.reply(context.describe())


class OneContext(Handler):
    async def delete(self, context_id: str) -> None:
        await self.contexts.remove(self.contexts.find(context_id))


class Restart(Handler):
    async def post(self, context_id: str) -> None:
        await self.contexts.find(context_id).restart()


def checked_env(env: object) -> Env:
    if not isinstance(env, dict | None):
        raise Refusal(400, "env_vars must be an object")
    for name, value in (env or {}).items():
        if not isinstance(value, str):
            raise Refusal(400, f"variable {name!r} must be a string")
        if not name or "=" in name or "\0" in name + value:
            raise Refusal(
                400, f"variable {name!r} needs a name without '=', and no NUL"
            )
    return env or {}


class Execute(Handler):
    cell: asyncio.Task[None] | None = None

    async def post(self) -> None:
        body = self.body("code", "context_id", "language")
        env = checked_env(body.get("env_vars"))
        if body["code"] is None:
            raise Refusal(400, "the request has no code")
        if body["context_id"] and body["language"]:
            raise Refusal(400, "give a context_id or a language, and not both")
        if body["context_id"]:
            context = self.contexts.find(body["context_id"])
        else:
            context = self.contexts.default(body["language"])

        self.set_header("Content-Type", "application/x-ndjson")
        self.sending = asyncio.Lock()
        self.cell = asyncio.create_task(context.execute(body["code"], env, self.emit))
        # The JavaScript SDK starts a cell's clock when the reply begins.
        while not self.cell.done():
            await self.emit({"type": "keepalive"})
            await asyncio.wait([self.cell], timeout=KEEPALIVE_SECONDS)
        if self.cell.cancelled():
            return
        # It is too late for a status, and a reply that just ended would look like success.
        if error := self.cell.exception():
            await self.emit(error_event(type(error).__name__, str(error)))
        await self.emit({"type": "end_of_execution"})

    async def emit(self, event: Event) -> None:
        """Waits until the client has taken the line."""
        # Tornado keeps track of one flush at a time.
        async with self.sending:
            if self.request.connection.stream.closed():
                return self.on_connection_close()
            # ASCII, since the Python SDK also splits lines at Unicode's separators.
            self.write(json.dumps(event) + "\n")
            with suppress(StreamClosedError):
                await self.flush()

    def on_connection_close(self) -> None:
        if self.cell and not self.cell.cancelling():
            self.cell.cancel()


async def serve(processes: list[KernelProcess], sockets: Path) -> None:
    contexts, warm = Contexts(processes, sockets), asyncio.Event()
    routes = {
        "/health": Health,
        "/execute": Execute,
        "/contexts": AllContexts,
        "/contexts/([^/]+)": OneContext,
        "/contexts/([^/]+)/restart": Restart,
    }
    shared = {"contexts": contexts, "warm": warm}
    app = Application(
        [(path, handler, shared) for path, handler in routes.items()],
        log_function=lambda _: None,
    )
    app.listen(PORT, "127.0.0.1", max_body_size=MAX_REQUEST_BYTES)
    await asyncio.gather(*(context.warm_up() for context in contexts.all()))
    warm.set()
    await asyncio.Future()
