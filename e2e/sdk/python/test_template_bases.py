"""Builds from E2B's default base, and from an image. The Go test serves PRIVATE_IMAGE."""

import json
import os
from pathlib import Path

import pytest
from e2b import (
    AsyncTemplate,
    BuildException,
    Sandbox,
    SandboxException,
    Template,
    TemplateBuildStatus,
    wait_for_port,
)
from support import eventually, new_sandbox, sh

IMAGE = os.environ["PRIVATE_IMAGE"]


def test_a_dockerfile_on_the_default_base(tmp_path: Path) -> None:
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "index.html").write_text("hello")
    template = (
        Template(file_context_path=tmp_path)
        .from_dockerfile("FROM e2bdev/base\nCOPY site /srv/site\nRUN id -un > /srv/who")
        .set_start_cmd("python3 -m http.server -d /srv/site", wait_for_port(8000))
    )
    started = Template.build_in_background(template, "site")
    eventually(
        lambda: (
            Template.get_build_status(started).status != TemplateBuildStatus.BUILDING
        )
    )
    assert Template.get_build_status(started).reason is None
    with new_sandbox(template=f"site:{started.build_id}") as sandbox:
        assert (
            sh(sandbox, "curl -s localhost:8000; cat /srv/who; id -un")
            == "helloroot\nuser"
        )

    log: list[str] = []
    Template.build(
        template,
        "site",
        skip_cache=True,
        on_build_logs=lambda entry: log.append(entry.message),
    )
    assert "Step 4/6 (run): RUN id -un > /srv/who" in log


def test_a_ready_check_that_cannot_run_fails_at_once() -> None:
    template = (
        Template()
        .from_image(IMAGE, "reader", "open sesame")
        .set_start_cmd("sleep 600", wait_for_port(3000))
    )
    log: list[str] = []
    with pytest.raises(BuildException, match='the template has no program "ss"'):
        Template.build(
            template,
            "no-ss",
            memory_mb=256,
            on_build_logs=lambda entry: log.append(entry.message),
        )
    assert any("has no apt" in line for line in log)


def test_mcp_needs_only_a_template_with_the_gateway() -> None:
    servers = {"duckduckgo": {}}
    with pytest.raises(SandboxException, match="no template.*mcp-gateway"):
        Sandbox.create(mcp=servers)
    gateway = "/usr/local/bin/mcp-gateway"
    template = (
        Template()
        .from_template("slim")
        .run_cmd(f"echo 'echo $GATEWAY_ACCESS_TOKEN $2 > /tmp/got' > {gateway}")
        .run_cmd(f"chmod +x {gateway}")
    )
    Template.build(template, "mcp-gateway", memory_mb=256)
    with new_sandbox(template="mcp-gateway", mcp=servers) as sandbox:
        token, config = sh(sandbox, "cat /tmp/got").split(" ", 1)
        assert (token, json.loads(config)) == (sandbox.get_mcp_token(), servers)


@pytest.mark.anyio
async def test_a_private_image() -> None:
    with pytest.raises(BuildException, match="base could not be had") as refusal:
        await AsyncTemplate.build(
            Template().from_image(IMAGE, "reader", "hunter2"), "private"
        )
    assert "hunter2" not in str(refusal.value)
    assert not await AsyncTemplate.exists("private")

    template = (
        Template()
        .from_image(IMAGE, "reader", "open sesame")
        .run_cmd('echo "$HOME" > ~/home')
    )
    log: list[str] = []
    await AsyncTemplate.build(
        template,
        "private",
        memory_mb=256,
        on_build_logs=lambda entry: log.append(entry.message),
    )
    assert not any("goes on without" in line for line in log)
    with new_sandbox(template="private") as sandbox:
        assert (
            sandbox.files.read("home")
            == sh(sandbox, "echo /home/$USER") + "\n"
            == "/home/user\n"
        )
        assert sandbox.get_info().memory_mb == 256
