"""Run with only E2B_DOMAIN, the key and a private CA."""

import os

import httpx
from e2b import Sandbox
from support import PATIENCE
from websockets.sync.client import connect


def test_the_sdk_uses_the_domain(sandbox: Sandbox) -> None:
    domain = os.environ["E2B_DOMAIN"]
    assert sandbox.connection_config.api_url == f"https://api.{domain}"
    assert sandbox.envd_api_url == f"https://49983-{sandbox.sandbox_id}.{domain}"
    assert (
        httpx.get(f"{sandbox.envd_api_url}/envs", timeout=PATIENCE).status_code == 401
    )


def test_ports(sandbox: Sandbox, port: int) -> None:
    host = sandbox.get_host(port)
    for http2, version in [(False, "HTTP/1.1"), (True, "HTTP/2")]:
        with httpx.Client(http2=http2, timeout=PATIENCE) as client:
            reply = client.get(f"https://{host}/")
        assert reply.http_version == version
        assert (reply.json()["host"], reply.json()["x-forwarded-proto"]) == (
            host,
            "https",
        )
    with connect(f"wss://{host}/", open_timeout=PATIENCE) as ws:
        ws.send("text")
        assert ws.recv(PATIENCE) == "text"
