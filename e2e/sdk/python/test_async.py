"""The asynchronous SDK, which has transports of its own and streams its watches."""

import asyncio
import os
from collections.abc import AsyncIterator
from typing import Any

import pytest
from e2b import (
    AsyncSandbox,
    CommandExitException,
    FileNotFoundException,
    FilesystemEventType,
    NotFoundException,
    PtySize,
    Sandbox,
    SandboxException,
    SandboxNotFoundException,
    SandboxNotRunningException,
    SandboxQuery,
    TimeoutException,
)
from support import ODD_NAMES, PATIENCE

pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module")
def anyio_backend() -> str:
    return "asyncio"


@pytest.fixture
async def box(sandbox: Sandbox) -> AsyncSandbox:
    return await AsyncSandbox.connect(sandbox.sandbox_id, request_timeout=PATIENCE)


async def test_life(run_id: str) -> None:
    metadata = {"async": run_id}
    box = await AsyncSandbox.create(
        metadata=metadata, envs={"A": "b"}, request_timeout=PATIENCE
    )
    async with box:
        assert (await box.commands.run("echo $A")).stdout == "b\n"
        await box.set_timeout(900)
        assert (await box.get_info()).metadata == metadata
        [listed] = await AsyncSandbox.list(SandboxQuery(metadata)).next_items()
        assert listed.sandbox_id == box.sandbox_id
        assert (await box.get_metrics())[-1].mem_total > 0
        assert await box.is_running()
        with pytest.raises(SandboxException, match="not supported by yurt"):
            await box.pause(mode="filesystem")
        running = await box.commands.run("sleep 600", background=True, timeout=0)
    with pytest.raises(SandboxNotRunningException):
        await running.wait()
    assert not await box.is_running() and not await box.kill()
    with pytest.raises(SandboxNotFoundException):
        await box.get_info()


async def test_many_commands_at_once(box: AsyncSandbox) -> None:
    results = await asyncio.gather(
        *(box.commands.run(f"echo {n}", timeout=PATIENCE) for n in range(12))
    )
    assert [int(result.stdout) for result in results] == list(range(12))


async def test_input_and_reconnect(box: AsyncSandbox) -> None:
    first = await box.commands.run(
        "cat; exit 3", background=True, stdin=True, timeout=0
    )
    await first.disconnect()
    assert first.pid in [process.pid for process in await box.commands.list()]
    second = await box.commands.connect(first.pid, timeout=PATIENCE)
    await second.send_stdin("one ")
    stream = box.commands.stream_input(first.pid)
    await stream.send("two")
    await stream.close()
    await box.commands.close_stdin(first.pid)
    with pytest.raises(CommandExitException) as ended:
        await second.wait()
    assert (ended.value.exit_code, ended.value.stdout) == (3, "one two")
    assert not await box.commands.kill(first.pid)
    with pytest.raises(NotFoundException):
        await box.commands.send_stdin(first.pid, "late")
    with pytest.raises(TimeoutException):
        await box.commands.run("sleep 600", timeout=1)


async def test_terminal(box: AsyncSandbox) -> None:
    screen = bytearray()
    terminal = await box.pty.create(
        PtySize(rows=24, cols=80), screen.extend, timeout=PATIENCE
    )
    await box.pty.resize(terminal.pid, PtySize(rows=40, cols=120))
    await box.pty.send_stdin(terminal.pid, b"stty size; exit\n")
    await terminal.wait()
    assert b"40 120" in screen


async def test_files(box: AsyncSandbox, home: str) -> None:
    files, blob = box.files, os.urandom(1 << 20)

    async def chunks() -> AsyncIterator[bytes]:
        yield blob
        yield blob

    await files.write(f"{home}/blob", chunks(), gzip=True)
    stream = await files.read(f"{home}/blob", format="stream")
    assert b"".join([chunk async for chunk in stream]) == blob * 2
    assert await files.make_dir(f"{home}/a")
    await files.write_files(
        [{"path": f"{home}/a/{name}", "data": name} for name in ODD_NAMES]
    )
    await files.rename(f"{home}/a", f"{home}/b")
    assert [
        await files.read(entry.path) for entry in await files.list(f"{home}/b")
    ] == sorted(ODD_NAMES)
    await files.remove(f"{home}/b")
    assert not await files.exists(f"{home}/b")
    with pytest.raises(FileNotFoundException):
        await files.get_info(f"{home}/b")


async def test_watch(box: AsyncSandbox, home: str) -> None:
    events: asyncio.Queue[Any] = asyncio.Queue()
    watch = await box.files.watch_dir(
        home, events.put_nowait, recursive=True, timeout=0
    )
    await box.commands.run("mkdir -p a/b && touch a/b/file", cwd=home)
    while (event := await asyncio.wait_for(events.get(), PATIENCE)).name != "a/b/file":
        pass
    assert event.type == FilesystemEventType.CREATE
    await watch.stop()
    with pytest.raises(FileNotFoundException):
        await box.files.watch_dir(f"{home}/missing", events.put_nowait)
