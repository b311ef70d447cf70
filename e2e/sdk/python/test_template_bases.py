"""Builds from E2B's default base, and from an image. The Go test serves PRIVATE_IMAGE."""

import os
from pathlib import Path

import pytest
from e2b import (
    AsyncTemplate,
    BuildException,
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
    await AsyncTemplate.build(template, "private", memory_mb=256)
    with new_sandbox(template="private") as sandbox:
        assert (
            sandbox.files.read("home")
            == sh(sandbox, "echo /home/$USER") + "\n"
            == "/home/user\n"
        )
        assert sandbox.get_info().memory_mb == 256
