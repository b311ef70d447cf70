"""Builds from a slim Debian. The Go test serves DEBIAN_IMAGE, and sets the pool's policy for each test."""

import os

from e2b import Template, wait_for_port
from e2b.template.main import TemplateBuilder, TemplateFinal
from support import new_sandbox, sh

IMAGE = os.environ["DEBIAN_IMAGE"]


def build(template: TemplateBuilder | TemplateFinal) -> str:
    log: list[str] = []
    try:
        Template.build(
            template,
            "debian",
            memory_mb=320,
            on_build_logs=lambda entry: log.append(entry.message),
        )
    finally:
        print("\n".join(log))
    return "\n".join(log)


def test_with_no_mirror() -> None:
    template = Template().from_image(IMAGE).run_cmd("touch made")
    for mark in ["run", "cached"]:
        log = build(template)
        assert "must allow the image's package mirror" in log
        assert "The build goes on without step 2" in log
        assert f"Step 3/4 ({mark}): RUN touch made" in log


def test_with_a_mirror() -> None:
    template = (
        Template()
        .from_image(IMAGE)
        .run_cmd("sudo mkdir by-root /usr/local/lib/by-root")
        .set_start_cmd(
            "socat TCP-LISTEN:3000,fork,reuseaddr 'EXEC:echo hello'",
            wait_for_port(3000),
        )
    )
    assert "goes on without" not in build(template)
    with new_sandbox(template="debian") as sandbox:
        script = """set -e
            socat -u TCP:localhost:3000 -; sudo id -un; stat -c %U . by-root .bashrc
            touch /code/a /usr/local/lib/by-root/a; type curl jq pgrep >/dev/null
            test ! -e /lib/systemd/systemd"""
        assert sh(sandbox, script).split() == ["hello", "root", "user", "user", "user"]
