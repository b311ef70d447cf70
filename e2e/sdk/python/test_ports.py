import os
import socket
from collections.abc import Iterator
from urllib.parse import urlsplit

import httpx
import pytest
from e2b import Sandbox
from support import PATIENCE, api, new_sandbox, routes, serve, sh
from websockets.sync.client import connect

AGENT, CONTROL = 49983, 49982


def test_requests_arrive_as_sent(sandbox: Sandbox, port: int) -> None:
    path, body = "/v1/a%2Fb//c?x=1;y=%20+", os.urandom(2 << 20)
    for route in routes(sandbox, port):
        seen = api("GET", path, headers={**route, "X-API-Key": "the app's"}).json()
        assert (seen["path"], seen["x-api-key"]) == (path, "the app's")
        assert api("POST", "/", headers=route, content=body).content == body


def test_replies_stream(sandbox: Sandbox, port: int) -> None:
    url = os.environ["E2B_API_URL"] + "/stream"
    for route in routes(sandbox, port):
        with httpx.stream("GET", url, headers=route, timeout=PATIENCE) as reply:
            lines = reply.iter_lines()
            assert next(lines) == "first"
            api("GET", "/release", headers=route)
            assert list(lines) == ["second"]


def test_websockets(sandbox: Sandbox, port: int) -> None:
    yurt = urlsplit(os.environ["E2B_API_URL"])
    for host, headers in [
        (sandbox.get_host(port), {}),
        (yurt.netloc, routes(sandbox, port)[1]),
    ]:
        tcp = socket.create_connection((yurt.hostname, yurt.port))
        with connect(
            f"ws://{host}/", sock=tcp, additional_headers=headers, open_timeout=PATIENCE
        ) as ws:
            for message in ["text", b"\x00\xff"]:
                ws.send(message)
                assert ws.recv(PATIENCE) == message


def test_closed_port(sandbox: Sandbox) -> None:
    for route in routes(sandbox, 8999):
        reply = api("GET", "/", headers=route)
        assert (
            reply.status_code == 502 and "port is not open" in reply.json()["message"]
        )


@pytest.fixture(scope="module")
def private() -> Iterator[Sandbox]:
    network = {
        "allow_public_traffic": False,
        "mask_request_host": "app:${PORT}",
        "https_ports": [8443],
    }
    with new_sandbox(network=network, secure=False) as private:
        key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout tls.pem"
        sh(
            private,
            f"openssl req -x509 {key} -subj /CN=app -out crt.pem && cat crt.pem >>tls.pem",
        )
        serve(private, 8443, "tls.pem")
        yield private


def test_private_port_needs_its_traffic_token(private: Sandbox) -> None:
    token = Sandbox.connect(private.sandbox_id).traffic_access_token
    assert token == private.traffic_access_token
    for route in routes(private, 8443):
        for wrong in [{}, {"E2B-Traffic-Access-Token": private._envd_access_token}]:
            assert api("GET", "/", headers={**route, **wrong}).status_code == 403
        tokens = {
            "E2B-Traffic-Access-Token": token,
            "X-Access-Token": private._envd_access_token,
        }
        seen = api("GET", "/", headers={**route, **tokens}).json()
        assert seen["host"] == "app:8443"
        assert not set(tokens.values()) & set(seen.values())


def test_only_its_own_token_reaches_an_agent(
    sandbox: Sandbox, private: Sandbox
) -> None:
    own = {"X-Access-Token": private._envd_access_token}
    for route in routes(private, AGENT):
        assert (
            api("GET", "/envs", headers={**route, **own}).json()["E2B_SANDBOX_ID"]
            == private.sandbox_id
        )
        for wrong in [
            {},
            {"X-Access-Token": sandbox._envd_access_token},
            {"X-Access-Token": private.traffic_access_token},
            {"E2B-Traffic-Access-Token": private.traffic_access_token},
        ]:
            for path in [
                "/health",
                "/envs",
                "/files?path=/etc/passwd",
                "/archive?path=/etc",
            ]:
                assert api("GET", path, headers={**route, **wrong}).status_code == 401
            assert (
                api(
                    "POST", "/process.Process/List", json={}, headers={**route, **wrong}
                ).status_code
                == 401
            )
        others = sandbox.download_url("/etc/passwd")
        assert httpx.get(others, headers=route, timeout=PATIENCE).status_code == 401
    for route in routes(sandbox, CONTROL):
        assert (
            api(
                "GET",
                "/",
                headers={**route, "X-Access-Token": sandbox._envd_access_token},
            ).status_code
            == 403
        )


def test_a_server_in_the_guest_cannot_relay_to_the_agent(sandbox: Sandbox) -> None:
    assert (
        sh(
            sandbox,
            f"curl -s -w '%{{http_code}}' http://127.0.0.1:{AGENT}/envs || true",
        )
        == "000"
    )
