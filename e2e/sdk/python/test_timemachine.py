"""Pause, connect, lifecycle, snapshots and forks. A process proves by its memory that it ran on."""

import os
from collections.abc import Iterator

import pytest
from e2b import (
    AsyncSandbox,
    Sandbox,
    SandboxException,
    SandboxNotFoundException,
    SandboxNotRunningException,
    SandboxQuery,
    SandboxState,
)
from support import PATIENCE, api, control, eventually, new_sandbox, routes, sh, start

# A shell that counts its callers in memory.
COUNTER = "mkfifo ask tell; echo; while read < ask; do echo $((++n)) > tell; done"
COUNT = "echo > ask; cat tell"
SLOW = {"request_timeout": PATIENCE}


@pytest.fixture(scope="module")
def counter(run_id: str) -> Iterator[Sandbox]:
    options = {"metadata": {"timemachine": run_id}, "envs": {"LAYER": "first"}}
    with new_sandbox(**options) as sandbox:
        start(sandbox, COUNTER).disconnect()
        yield sandbox


def count(sandbox: Sandbox) -> int:
    return int(sh(sandbox, COUNT))


def listed(run_id: str, *states: SandboxState) -> list[str]:
    query = SandboxQuery({"timemachine": run_id}, state=list(states) or None)
    return [info.sandbox_id for info in Sandbox.list(query).next_items()]


def test_pause_and_connect(counter: Sandbox, run_id: str) -> None:
    before, running = count(counter), counter.get_info()
    assert counter.pause(strict=True, **SLOW) is True
    assert counter.beta_pause(**SLOW) is False

    paused = counter.get_info()
    assert paused.state == SandboxState.PAUSED
    assert (paused.memory_mb, paused.metadata) == (running.memory_mb, running.metadata)
    assert listed(run_id) == listed(run_id, SandboxState.PAUSED) == [counter.sandbox_id]
    assert listed(run_id, SandboxState.RUNNING) == []
    assert counter.is_running() is False
    assert counter.get_metrics() == []
    with pytest.raises(SandboxNotRunningException):
        counter.files.read("/etc/hostname")
    with pytest.raises(SandboxNotFoundException):
        counter.set_timeout(60)

    again = Sandbox.connect(counter.sandbox_id, timeout=1800, **SLOW)
    assert listed(run_id, SandboxState.RUNNING) == [counter.sandbox_id]
    # The first handle still has a good token.
    assert [count(counter), count(again)] == [before + 1, before + 2]
    assert sh(again, "echo $LAYER $E2B_SANDBOX_ID") == f"first {counter.sandbox_id}"


def test_snapshots_outlive_their_sandbox(counter: Sandbox, run_id: str) -> None:
    before, name = count(counter), f"ready-{run_id}"
    unnamed = counter.create_snapshot(**SLOW)
    with new_sandbox(template=unnamed.snapshot_id, envs={"LAYER": "second"}) as second:
        assert count(second) == before + 1
        assert sh(second, "echo $LAYER") == "second"
        named = second.create_snapshot(name, **SLOW)
    assert (unnamed.names, named.names) == ([], [named.snapshot_id])
    assert named.snapshot_id.endswith(f"/{name}:default")
    assert counter.list_snapshots().next_items() == [unnamed]
    for spelling in (name, f"{name}:default", named.snapshot_id):
        assert Sandbox.list_snapshots(name=spelling).next_items() == [named]
    assert Sandbox.list_snapshots(name="no-such-name").next_items() == []
    pages, seen = Sandbox.list_snapshots(limit=1), []
    while pages.has_next:
        seen += pages.next_items()
    assert seen.index(named) < seen.index(unnamed)

    assert Sandbox.delete_snapshot(unnamed.snapshot_id) is True
    once = {"idempotency_key": name, "timeout": 1800, **SLOW}
    with new_sandbox(template=name, **once) as third:
        assert Sandbox.create(name, **once).sandbox_id == third.sandbox_id
        assert count(third) == before + 2
    assert Sandbox.delete_snapshot(named.snapshot_id) is True
    assert Sandbox.delete_snapshot(named.snapshot_id) is False
    with pytest.raises(SandboxException, match="^404"):
        Sandbox.create(name)
    assert count(counter) == before + 1


@pytest.mark.anyio
async def test_async_fork_and_pause(counter: Sandbox) -> None:
    async def ask(sandbox: AsyncSandbox, script: str) -> str:
        return (await sandbox.commands.run(script, timeout=PATIENCE)).stdout.strip()

    before, end = count(counter), counter.get_info().end_at
    source = await AsyncSandbox.connect(counter.sandbox_id, timeout=1, **SLOW)
    forks = await source.fork(count=2, timeout=1800, **SLOW)
    try:
        for fork in forks:
            assert isinstance(fork, AsyncSandbox), fork
            assert await ask(fork, COUNT) == str(before + 1)
            assert await ask(fork, "echo $E2B_SANDBOX_ID") == fork.sandbox_id
        assert (count(counter), counter.get_info().end_at) == (before + 1, end)
        first = forks[0]
        assert await first.pause() is True
        await first.connect(timeout=1800)
        assert await ask(first, COUNT) == str(before + 2)
        snapshot = await first.create_snapshot()
        assert await first.list_snapshots().next_items() == [snapshot]
        assert await AsyncSandbox.delete_snapshot(snapshot.snapshot_id) is True
    finally:
        for fork in forks:
            if isinstance(fork, AsyncSandbox):
                await fork.kill()


def test_a_resume_that_reboots() -> None:
    with new_sandbox() as sandbox:
        sh(sandbox, "touch ~/file /dev/shm/file")
        sandbox.pause(**SLOW)
        sandbox.connect(on_resume="reboot", timeout=1800, **SLOW)
        assert sh(sandbox, "ls ~ /dev/shm | grep file") == "file"


def test_a_pause_that_keeps_only_the_files() -> None:
    options = {"metadata": {"keeps": "files"}, "envs": {"LAYER": "first"}}
    lifecycle = {"on_timeout": {"action": "pause", "mode": "filesystem"}}
    network = {"deny_out": ["192.0.2.0/24"]}
    with new_sandbox(lifecycle=lifecycle, network=network, **options) as sandbox:
        # Nothing here syncs, so the file is only in the guest's page cache.
        sh(sandbox, "seq 50000 > ~/file; touch /dev/shm/file")
        assert sandbox.pause(mode="filesystem", **SLOW) is True
        assert sandbox.pause(mode="filesystem", **SLOW) is False
        with pytest.raises(SandboxNotRunningException):
            sandbox.files.read("file")

        sandbox.connect(timeout=1800, **SLOW)
        found = "seq 50000 | cmp - ~/file && echo $(ls /dev/shm) $LAYER $E2B_SANDBOX_ID"
        assert sh(sandbox, found) == f"first {sandbox.sandbox_id}"
        info = sandbox.get_info()
        assert info.metadata["keeps"] == "files"
        assert info.network["deny_out"] == network["deny_out"]

        # The lifecycle has come through the boot too.
        sandbox.set_timeout(1)
        eventually(lambda: sandbox.get_info().state == SandboxState.PAUSED)
        key = {"Authorization": "Bearer " + os.environ["E2B_API_KEY"]}
        paused = api("GET", f"/v1/sandboxes/{sandbox.sandbox_id}", headers=key).json()
        assert (paused["reason_code"], paused["disk_only"]) == ("timeout", True)


def test_lifecycle() -> None:
    lifecycle = {"on_timeout": "pause", "auto_resume": True}
    with new_sandbox(lifecycle=lifecycle) as sandbox:

        def times_out() -> None:
            sandbox.set_timeout(1)
            eventually(lambda: sandbox.get_info().state == SandboxState.PAUSED)

        assert sandbox.get_info().lifecycle == {**lifecycle, "paused_retention": None}
        start(sandbox, COUNTER).disconnect()
        assert count(sandbox) == 1
        waiting = start(sandbox, "echo; sleep 600")
        sandbox.set_timeout(1)
        # The pause breaks the stream, and the SDK sends a health probe to learn why.
        with pytest.raises(SandboxNotRunningException):
            waiting.wait()
        assert sandbox.is_running() is False
        # A request that lacks the token wakes nothing.
        assert api("GET", "/envs", headers=routes(sandbox, 49983)[1]).status_code == 401
        assert sandbox.get_info().state == SandboxState.PAUSED
        assert count(sandbox) == 2

        times_out()
        resume = f"/sandboxes/{sandbox.sandbox_id}/resume"
        statuses = [control("POST", resume, json={"timeout": 600}) for _ in range(2)]
        assert [reply.status_code for reply in statuses] == [201, 409]

        sandbox.set_timeout(0)
        eventually(lambda: sandbox.get_info().state == SandboxState.PAUSED)
        assert sandbox.kill() is True
        for call in (sandbox.connect, sandbox.pause, sandbox.fork):
            with pytest.raises(SandboxNotFoundException):
                call()
