"""E2B's network settings and secrets, judged by what the Go test's site received.

The site has two addresses: SITE_ADDR for one.e2b.example and sub.one.e2b.example, and another for
two.e2b.example. It notes the headers of a request for /note/ID, and gives them at /noted/ID.
"""

import os
import uuid
from collections.abc import Iterator
from typing import Any

import pytest
from e2b import (
    ALL_TRAFFIC,
    Sandbox,
    SandboxException,
    Secret,
    SecretException,
    SecretNotFoundException,
)
from support import new_sandbox, sh, web

ONE, SUB, TWO = "one.e2b.example", "sub.one.e2b.example", "two.e2b.example"
ADDR = os.environ["SITE_ADDR"]


def call(sandbox: Sandbox, origins: list[str], flags: str = "") -> list[Any]:
    """Has the guest call the site at each origin, and returns the headers that arrived, or None."""
    ids = {origin: uuid.uuid4().hex for origin in origins}
    urls = " ".join(f"{origin}/note/{id}" for origin, id in ids.items())
    sh(sandbox, f"curl -s {flags} {urls} || true")
    return [web.get(f"http://{ONE}/noted/{id}").json() for id in ids.values()]


def received(sandbox: Sandbox, host: str, scheme: str = "http", flags: str = "") -> Any:
    return call(sandbox, [f"{scheme}://{host}"], flags)[0]


def reachable(sandbox: Sandbox) -> set[str]:
    hosts = [ONE, SUB, TWO, ADDR]
    arrived = call(sandbox, [f"http://{host}" for host in hosts])
    return {host for host, headers in zip(hosts, arrived, strict=True) if headers}


def rule(**headers: str) -> list[Any]:
    return [{"transform": {"headers": headers}}]


@pytest.fixture(scope="module")
def box() -> Iterator[Sandbox]:
    with new_sandbox(allow_internet_access=False) as box:
        yield box


def test_no_internet_and_then_open(box: Sandbox) -> None:
    assert box.get_info().allow_internet_access is False
    assert reachable(box) == set()
    box.update_network({})
    assert reachable(box) == {ONE, SUB, TWO, ADDR}


@pytest.mark.parametrize(
    "network, expected",
    [
        ({"allow_out": [ONE], "deny_out": [ALL_TRAFFIC]}, {ONE}),
        ({"allow_out": [f"*.{ONE}", TWO], "deny_out": [ALL_TRAFFIC]}, {SUB, TWO}),
        ({"deny_out": [ADDR]}, {TWO}),
        ({"allow_out": [ADDR], "deny_out": [f"{ADDR}/16"]}, {ONE, SUB, ADDR}),
    ],
    ids=["name", "wildcard", "deny", "allow beats deny"],
)
def test_each_update_replaces_the_last(
    box: Sandbox, network: Any, expected: set[str]
) -> None:
    box.update_network(network)
    assert reachable(box) == expected
    assert box.get_info().network["deny_out"] == network["deny_out"]


def test_bad_settings(box: Sandbox) -> None:
    for network, cause in [
        ({"allow_out": [ONE]}, "0.0.0.0/0"),
        ({"deny_out": [ONE]}, "denyOut"),
        ({"rules": {"*": rule(A="b")}}, r"\*"),
        ({"rules": {ONE: rule(A="b\r\nHost: c")}}, "printable"),
        ({"rules": {ONE: rule(A="${e2b.identity.tokens.a}")}}, "not supported by yurt"),
    ]:
        with pytest.raises(SandboxException, match=cause):
            box.update_network(network)


def test_secrets(run_id: str) -> None:
    first = Secret.create(f"{run_id}-A", "value", {"team": "x"})
    second = Secret.create(f"{run_id}-b", "value")
    assert (first.name, first.version) == (f"{run_id}-a", 1)
    with pytest.raises(SecretException):
        Secret.create(first.name, "again")
    assert Secret.update(first.secret_id, "new").version == 2
    assert Secret.get_info(first.name).metadata == {"team": "x"}
    names, pages = [], Secret.list(limit=1)
    while pages.has_next:
        [secret] = pages.next_items()
        names.append(secret.name)
    assert [name for name in names if run_id in name] == [first.name, second.name]
    assert Secret.destroy(first.name) and Secret.destroy(second.secret_id)
    assert not Secret.exists(first.name) and not Secret.destroy(first.name)
    with pytest.raises(SecretNotFoundException):
        Secret.update(first.name, "value")


def test_header_rules(run_id: str) -> None:
    literal, old, new = (
        f"{os.environ['CANARY']}-{n}" for n in ["literal", "old", "new"]
    )
    secret = Secret.create(run_id, old)
    rules = {
        ONE: rule(Authorization=f"Bearer {Secret.fill(secret)}", Literal=literal),
        "*.e2b.example": rule(Wild="card"),
    }
    network = {"allow_out": [ONE, SUB], "deny_out": [ALL_TRAFFIC], "rules": rules}
    with new_sandbox(network=network) as box:
        seen = received(box, ONE, "https", "-H 'Literal: forged'")
        assert (seen["Authorization"], seen["Literal"]) == (
            [f"Bearer {old}"],
            [literal],
        )
        assert "Wild" not in seen  # an exact name beats a wildcard
        assert received(box, SUB, "https")["Wild"] == ["card"]
        assert received(box, TWO, "https", "-k") is None  # a rule grants no access
        assert "Authorization" not in (received(box, ONE, "http") or {})

        Secret.update(run_id, new)
        assert received(box, ONE, "https")["Authorization"] == [f"Bearer {new}"]
        echoed = sh(box, f"curl -sS https://{ONE}/echo")
        assert "Authorization" in echoed and os.environ["CANARY"] not in echoed
        shown = str(box.get_info().network["rules"])
        assert "Literal" in shown and literal not in shown

        Secret.destroy(run_id)
        assert received(box, ONE, "https") is None  # rather than sent bare
        box.update_network({})
        assert "Authorization" not in received(box, ONE, "https", "-k")


def test_a_secret_serves_only_the_key_that_made_it(box: Sandbox, run_id: str) -> None:
    neighbour = {"api_key": os.environ["NEIGHBOUR_API_KEY"]}
    secret = Secret.create(f"{run_id}-theirs", os.environ["CANARY"], **neighbour)
    assert not Secret.exists(secret.name)
    network = {"rules": {ONE: rule(Stolen=Secret.fill(secret))}}
    try:
        box.update_network(network)
    except SandboxException as refusal:
        assert secret.name in str(refusal)
    else:
        assert received(box, ONE, "https") is None
    Sandbox.update_network(box.sandbox_id, network, **neighbour)
    assert received(box, ONE, "https")["Stolen"] == [os.environ["CANARY"]]
    Secret.destroy(secret.name, **neighbour)
