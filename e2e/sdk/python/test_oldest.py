"""A smoke test for the oldest SDK that yurt claims, which calls the old routes."""

import httpx
import pytest
from e2b import (
    CommandExitException,
    NotFoundException,
    Sandbox,
    SandboxQuery,
    TimeoutException,
)
from support import PATIENCE, api, eventually, new_sandbox, routes, sh


def test_smoke(run_id: str) -> None:
    metadata = {"run": run_id, "a b": "c&d"}
    with new_sandbox(secure=False, metadata=metadata, envs={"A": "b"}) as created:
        assert sh(created, "echo $A") == "b"
        assert api("GET", "/envs", headers=routes(created, 49983)[1]).status_code == 401

        sandbox = Sandbox.connect(created.sandbox_id)  # which sends the token and no id
        sandbox.set_timeout(900)
        assert sandbox.is_running()
        assert sandbox.get_info().metadata == metadata
        assert eventually(sandbox.get_metrics)[-1].mem_total > 0
        [listed] = Sandbox.list(SandboxQuery(metadata=metadata)).next_items()
        assert listed.sandbox_id == sandbox.sandbox_id

        watch = sandbox.files.watch_dir("/home/user")
        sandbox.files.write("a file", "text")
        assert eventually(watch.get_new_events)[0].name == "a file"
        assert sandbox.files.read("a file") == "text"
        assert "a file" in [entry.name for entry in sandbox.files.list(".")]
        assert (
            httpx.get(sandbox.download_url("a file"), timeout=PATIENCE).text == "text"
        )
        with pytest.raises(NotFoundException):
            sandbox.files.read("missing")

        with pytest.raises(CommandExitException) as failed:
            sh(sandbox, "echo err >&2; exit 7")
        assert (failed.value.exit_code, failed.value.stderr) == (7, "err\n")
        sleeper = sandbox.commands.run("sleep 600", background=True)
        assert sleeper.kill()
        with pytest.raises(CommandExitException):
            sleeper.wait()

        sandbox.pause(request_timeout=PATIENCE)
        assert not sandbox.is_running()
        resumed = Sandbox.connect(sandbox.sandbox_id, request_timeout=PATIENCE)
        assert resumed.files.read("a file") == "text"

    assert not sandbox.is_running()
    with pytest.raises(TimeoutException):
        sh(sandbox, "true")
    with pytest.raises(NotFoundException):
        sandbox.get_info()
