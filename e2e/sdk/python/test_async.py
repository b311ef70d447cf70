"""The asynchronous SDK, which has transports of its own."""

import asyncio
import os

import httpx
import pytest
from e2b import (
    AsyncSandbox,
    AsyncSecret,
    AuthenticationException,
    CommandExitException,
    InvalidArgumentException,
    NotFoundException,
    PtySize,
    SandboxException,
    SandboxNotFoundException,
    SandboxNotRunningException,
    SandboxQuery,
    SecretNotFoundException,
    TimeoutException,
)
from support import PATIENCE

pytestmark = pytest.mark.anyio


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
        await box.update_network({"deny_out": ["192.0.2.0/24"]})
        assert (await box.get_info()).network["deny_out"] == ["192.0.2.0/24"]
        with pytest.raises(SandboxException, match="not supported by yurt"):
            await box.set_paused_retention(3600)
        running = await box.commands.run("sleep 600", background=True, timeout=0)
    with pytest.raises(SandboxNotRunningException):
        await running.wait()
    assert not await box.is_running() and not await box.kill()
    with pytest.raises(SandboxNotRunningException):
        await box.files.read("/etc/passwd")
    for call in [box.get_info, box.connect, box.get_metrics]:
        with pytest.raises(SandboxNotFoundException):
            await call()


async def test_failures(box: AsyncSandbox) -> None:
    with pytest.raises(AuthenticationException):
        await AsyncSandbox.create(api_key="e2b_" + "0" * 40)
    with pytest.raises(SandboxException, match="no-such-template"):
        await AsyncSandbox.create("no-such-template")
    with pytest.raises(InvalidArgumentException):
        await box.commands.run("true", cwd="/no/such")
    with pytest.raises(AuthenticationException):
        await box.commands.run("true", user="nobody-at-all")
    with pytest.raises(NotFoundException):
        await box.commands.connect(999_999)


async def test_streams_user_and_kill(box: AsyncSandbox) -> None:
    out: asyncio.Queue[str] = asyncio.Queue()
    handle = await box.commands.run(
        "echo $USER $PWD $A; sleep 600",
        background=True,
        user="root",
        cwd="/tmp",
        envs={"A": "b"},
        on_stdout=out.put_nowait,
        timeout=0,
    )
    assert await asyncio.wait_for(out.get(), PATIENCE) == "root /tmp b\n"
    assert await handle.kill()
    with pytest.raises(CommandExitException):
        await handle.wait()


async def test_many_commands_at_once(box: AsyncSandbox) -> None:
    results = await asyncio.gather(
        *(box.commands.run(f"echo {n}", timeout=PATIENCE) for n in range(8))
    )
    assert [int(result.stdout) for result in results] == list(range(8))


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
    pty, screen = box.pty, bytearray()
    first = await pty.create(PtySize(rows=24, cols=80), print, timeout=PATIENCE)
    await first.disconnect()
    terminal = await pty.connect(first.pid, screen.extend, timeout=PATIENCE)
    await pty.resize(terminal.pid, PtySize(rows=40, cols=120))
    await pty.send_stdin(terminal.pid, b"stty size; ")
    stream = pty.stream_input(terminal.pid)
    await stream.send(b"exit\n")
    await stream.close()
    await terminal.wait()
    assert b"40 120" in screen
    assert not await pty.kill(terminal.pid)


async def test_port(box: AsyncSandbox, port: int) -> None:
    async with httpx.AsyncClient(timeout=PATIENCE) as client:
        url = os.environ["E2B_API_URL"] + "/page"
        reply = await client.get(url, headers={"Host": box.get_host(port)})
    assert reply.json()["path"] == "/page"


async def test_secrets(run_id: str) -> None:
    name = (await AsyncSecret.create(f"{run_id}-async", "value")).name
    assert (await AsyncSecret.update(name, "new")).version == 2
    assert name in [secret.name for secret in await AsyncSecret.list().next_items()]
    assert await AsyncSecret.destroy(name) and not await AsyncSecret.exists(name)
    with pytest.raises(SecretNotFoundException):
        await AsyncSecret.get_info(name)
