from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

import pytest
from e2b import (
    AuthenticationException,
    PtySize,
    Sandbox,
    SandboxException,
    SandboxNotFoundException,
    SandboxNotRunningException,
    SandboxQuery,
    SandboxState,
    ServiceBusyException,
)
from support import PATIENCE, control, eventually, new_sandbox, sh, start


def ids(paginator: Any) -> list[str]:
    return [info.sandbox_id for info in paginator.next_items()]


def end_of(sandbox: Sandbox) -> float:
    """Minutes until the sandbox's timeout."""
    return (sandbox.get_info().end_at - datetime.now(UTC)) / timedelta(minutes=1)


def test_info(sandbox: Sandbox, run_id: str) -> None:
    info = sandbox.get_info()
    assert (info.sandbox_id, info.template_id) == (sandbox.sandbox_id, "base")
    assert info.state == SandboxState.RUNNING
    assert info.metadata == {"run": run_id, "odd key": "a b&c=d%20é+"}
    assert info.started_at < datetime.now(UTC) < info.end_at
    assert str(info.cpu_count) == sh(sandbox, "nproc")
    assert sandbox.is_running()


def test_environment(sandbox: Sandbox) -> None:
    assert sh(sandbox, 'echo "$GREETING"') == 'it\'s "$HOME"\n日本'
    names = sh(sandbox, "echo $E2B_SANDBOX $E2B_SANDBOX_ID $E2B_TEMPLATE_ID")
    assert names == f"true {sandbox.sandbox_id} base"


def test_set_timeout_moves_both_ways_and_connect_only_extends(sandbox: Sandbox) -> None:
    sandbox.set_timeout(20 * 60)
    assert 15 < end_of(sandbox) <= 20
    connected = Sandbox.connect(sandbox.sandbox_id, timeout=60)
    assert 15 < end_of(sandbox) <= 20
    assert sh(connected, "echo $LAYER") == "sandbox"
    sandbox.connect(timeout=40 * 60)
    assert 35 < end_of(sandbox) <= 40


def test_metrics(sandbox: Sandbox) -> None:
    latest = eventually(sandbox.get_metrics)[-1]
    assert 0 < latest.mem_used < latest.mem_total <= sandbox.get_info().memory_mb << 20
    assert 0 < latest.disk_used < latest.disk_total
    assert latest.cpu_count >= 1 and 0 <= latest.cpu_used_pct <= 100
    assert sandbox.get_metrics(start=datetime.now(UTC) + timedelta(hours=1)) == []
    assert sandbox.get_metrics(end=datetime.now(UTC) - timedelta(hours=1)) == []
    many = control("GET", f"/sandboxes/metrics?sandbox_ids={sandbox.sandbox_id}").json()
    assert many["sandboxes"][sandbox.sandbox_id]["memTotal"] == latest.mem_total


def test_logs_by_both_routes(sandbox: Sandbox) -> None:
    path = f"/sandboxes/{sandbox.sandbox_id}/logs"
    entries = control("GET", path).json()["logEntries"]
    assert entries and all(entry["message"] for entry in entries)
    assert control("GET", f"/v2{path}?limit=1").json()["logs"] == entries[:1]
    assert control("GET", f"{path}?start=99999999999999").json()["logs"] == []


def test_bad_requests(sandbox: Sandbox) -> None:
    with pytest.raises(AuthenticationException):
        Sandbox.create(api_key="e2b_" + "0" * 40)
    with pytest.raises(SandboxException, match="no-such-template") as missing:
        Sandbox.create("no-such-template")
    assert missing.value.status_code == 404
    with pytest.raises(SandboxException, match="timeout"):
        sandbox.set_timeout(10**9)
    with pytest.raises(SandboxException, match="memory"):
        Sandbox.create(memory_mb=16)
    with pytest.raises(ServiceBusyException, match="no capacity"):
        Sandbox.create(cpu_count=32, memory_mb=256 << 10, retries=0)


class TestSecondSandbox:
    """One sandbox's life, in order."""

    @pytest.fixture(scope="class")
    def second(self, sandbox: Sandbox, run_id: str) -> Iterator[Sandbox]:
        with new_sandbox(metadata={"run": run_id}, idempotency_key=run_id) as second:
            yield second

    def test_idempotency_key(self, second: Sandbox, run_id: str) -> None:
        again = Sandbox.create(
            timeout=1800, metadata={"run": run_id}, idempotency_key=run_id
        )
        assert again.sandbox_id == second.sandbox_id

    def test_list(self, sandbox: Sandbox, second: Sandbox, run_id: str) -> None:
        old, new, mine = sandbox.sandbox_id, second.sandbox_id, {"run": run_id}
        between = sandbox.get_info().started_at + timedelta(milliseconds=1)
        for query, expected in [
            (SandboxQuery(mine), [new, old]),
            (SandboxQuery({**mine, "odd key": "a b&c=d%20é+"}), [old]),
            (
                SandboxQuery(mine, state=[SandboxState.RUNNING, SandboxState.PAUSED]),
                [new, old],
            ),
            (SandboxQuery(mine, state=[SandboxState.PAUSED]), []),
            (SandboxQuery(mine, template="base"), [new, old]),
            (SandboxQuery(mine, template="slim"), []),
            (SandboxQuery(mine, started_after=between), [new]),
        ]:
            assert ids(Sandbox.list(query)) == expected, query
        pages = Sandbox.list(SandboxQuery(mine), limit=1, order="asc")
        assert [ids(pages), ids(pages), pages.has_next] == [[old], [new], False]
        unpaged = control("GET", f"/sandboxes?metadata=run%3D{run_id}").json()
        assert [entry["sandboxID"] for entry in unpaged] == [new, old]

    def test_kill(self, second: Sandbox, run_id: str) -> None:
        running = start(second, "echo; sleep 600")
        watch = second.files.watch_dir("/tmp")
        assert second.kill() is True
        with pytest.raises(SandboxNotRunningException, match="was killed"):
            list(running.events)
        assert second.kill() is False
        assert second.is_running() is False
        assert second.sandbox_id not in ids(Sandbox.list(SandboxQuery({"run": run_id})))
        for call in [
            lambda: sh(second, "true"),
            lambda: second.files.read("/etc/passwd"),
            lambda: second.files.write("file", bytes(8 << 20)),
            lambda: second.files.exists("/etc/passwd"),
            lambda: second.pty.create(PtySize(rows=24, cols=80)),
            second.commands.list,
            running.kill,
            watch.get_new_events,
        ]:
            with pytest.raises(SandboxNotRunningException):
                call()
        for call in [second.get_info, second.connect, second.get_metrics]:
            with pytest.raises(SandboxNotFoundException):
                call()
        with pytest.raises(SandboxNotFoundException):
            second.set_timeout(60)


def test_default_timeout_and_expiry() -> None:
    with Sandbox.create(request_timeout=PATIENCE) as sandbox:
        info = sandbox.get_info()
        assert round((info.end_at - info.started_at) / timedelta(minutes=1)) == 5
        sandbox.set_timeout(1)
        eventually(lambda: not sandbox.is_running())
        with pytest.raises(SandboxNotFoundException):
            sandbox.get_info()
