"""OTHER_API_KEY belongs to another tenant."""

import os

import pytest
from e2b import Sandbox, SandboxNotFoundException, Secret
from support import api


def test_a_key_sees_nothing_of_another_tenant(sandbox: Sandbox, run_id: str) -> None:
    other, id = {"api_key": os.environ["OTHER_API_KEY"]}, sandbox.sandbox_id
    assert Sandbox.list(**other).next_items() == []
    for call in [Sandbox.get_info, Sandbox.connect, Sandbox.get_metrics]:
        with pytest.raises(SandboxNotFoundException):
            call(id, **other)
    with pytest.raises(SandboxNotFoundException):
        Sandbox.set_timeout(id, 1, **other)
    with pytest.raises(SandboxNotFoundException):
        Sandbox.update_network(id, {}, **other)
    key = {"X-API-Key": other["api_key"]}
    assert api("GET", f"/sandboxes/{id}/logs", headers=key).status_code == 404
    assert api("GET", f"/sandboxes/metrics?sandbox_ids={id}", headers=key).json() == {
        "sandboxes": {}
    }
    assert Sandbox.kill(id, **other) is False
    assert sandbox.is_running()

    secret = Secret.create(run_id, "value")
    assert Secret.list(**other).next_items() == []
    assert not Secret.exists(secret.secret_id, **other) and not Secret.destroy(
        run_id, **other
    )
    assert Secret.destroy(run_id)
