"""What yurt lacks is refused in words that the SDK shows, with the status 400, which it does not retry."""

from collections.abc import Callable
from typing import Any

import pytest
from e2b import (
    BuildException,
    Sandbox,
    SandboxException,
    Secret,
    SecretException,
    Template,
    Volume,
    VolumeException,
)

REFUSAL = "400: not supported by yurt: "
TOKEN = {"audience": "example", "token_type": "JWT-SVID"}


@pytest.mark.parametrize(
    "options",
    [
        {"lifecycle": {"on_timeout": "pause", "paused_retention": 3600}},
        {"iam": {"tokens": {"name": TOKEN}}},
        {"volume_mounts": {"/data": "name"}},
        {"envs": {"KEY": Secret.fill("name")}},
        {"network": {"egress_proxy": {"address": "proxy.example:1080"}}},
        {"network": {"dns_servers": ["192.0.2.53"]}},
        {"network": {"expose_localhost_ports": False}},
    ],
    ids=str,
)
def test_options_of_create(options: dict[str, Any]) -> None:
    with pytest.raises(SandboxException, match=REFUSAL):
        Sandbox.create(**options)


BASE = Template().from_base_image()
ECR = Template().from_aws_registry("registry.example/app", "id", "key", "region")
CALLS: dict[str, tuple[type[Exception], Callable[[Sandbox], object]]] = {
    "set_paused_retention": (SandboxException, lambda s: s.set_paused_retention(3600)),
    "resize": (SandboxException, lambda s: s.connect(on_resume={"cpu_count": 7})),
    "max_size": (
        BuildException,
        lambda _: Template.build(BASE, "refused", max_cpu_count=4),
    ),
    "aws_registry": (BuildException, lambda _: Template.build(ECR, "refused")),
    "volume_create": (VolumeException, lambda _: Volume.create("name")),
    "volume_list": (VolumeException, lambda _: Volume.list()),
    "randomized": (
        SecretException,
        lambda _: Secret.create("a", "b", randomized_placeholder=True),
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_calls(sandbox: Sandbox, name: str) -> None:
    exception, call = CALLS[name]
    with pytest.raises(exception, match=REFUSAL):
        call(sandbox)
