"""Runs cells in one kernel, for as long as that lives."""

import asyncio
import signal
from collections.abc import Awaitable, Callable

from .process import KernelProcess, Message
from .sandbox import Env

Listener = Callable[[Message], Awaitable[None]]

# A kernel ignores the interrupt that comes just before a cell begins, and a cell may catch one.
INTERRUPT_EVERY = 3
INTERRUPTS = 10


class KernelDied(Exception):
    def __init__(self, code: int) -> None:
        how = f"ended with status {code}" if code >= 0 else f"got signal {-code}"
        if code == -signal.SIGKILL:
            how = "was killed, by a restart or for lack of memory"
        super().__init__(f"the kernel {how}; the next cell starts afresh")


class Connection:
    def __init__(self, process: KernelProcess) -> None:
        self._process = process
        self.exited = process.connect()
        self._heard: asyncio.Future[None] = asyncio.Future()
        self._request = ""
        self._listener: Listener | None = None
        self._idle: asyncio.Future[None] = asyncio.Future()
        self._reader = asyncio.create_task(self._read())
        # A kernel that cannot be understood would keep its callers waiting for ever.
        self._reader.add_done_callback(lambda _: process.signal(signal.SIGKILL))
        self.exited.add_done_callback(self._close)

    def _close(self, _: object) -> None:
        self._reader.cancel()
        self._process.close()

    async def _read(self) -> None:
        """Reads between cells too, or a thread that prints would hold up the kernel."""
        while True:
            message = await self._process.receive()
            if not self._heard.done():
                self._heard.set_result(None)
            if message["about"] == self._request and not self._idle.done():
                if message.get("execution_state") == "idle":
                    self._idle.set_result(None)
                elif self._listener:
                    await self._listener(message)
            await asyncio.sleep(0)  # a flood of output must not starve the other calls

    async def _wait(self, event: asyncio.Future[None], seconds: float | None) -> bool:
        either: list[asyncio.Future[None] | asyncio.Future[int]] = [event, self.exited]
        await asyncio.wait(either, timeout=seconds, return_when="FIRST_COMPLETED")
        if self.exited.done():
            raise KernelDied(self.exited.result())
        return event.done()

    async def ready(self) -> None:
        """Waits until what the kernel publishes arrives here."""
        while not await self._wait(self._heard, 0):
            await self._process.send("kernel_info_request", {}, {})
            await self._wait(self._heard, 1)

    async def execute(self, code: str, env: Env, listener: Listener | None) -> None:
        """Runs a cell to its end. One that has no listener is not counted."""
        content = {
            "code": code,
            "silent": False,
            "store_history": listener is not None,
            "allow_stdin": False,
            "stop_on_error": False,
        }
        self._request, self._listener, self._idle = "", listener, asyncio.Future()
        try:
            self._request = await self._process.send(
                "execute_request", content, {"env": env}
            )
            await self._wait(self._idle, None)
        finally:
            self._listener = None

    async def interrupt(self) -> bool:
        """Ends the cell that runs, if one does. It reports whether the kernel obeyed."""
        for _ in range(INTERRUPTS):
            if self._idle.done() or not self._request:
                return True
            self._process.signal(signal.SIGINT)
            await self._wait(self._idle, INTERRUPT_EVERY)
        return self._idle.done()

    async def kill(self) -> None:
        self._process.signal(signal.SIGKILL)
        await asyncio.shield(self.exited)
