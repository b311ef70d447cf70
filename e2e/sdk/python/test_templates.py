"""A template is built, used, built again from the cache, and kept through a failure."""

import traceback
import uuid
from pathlib import Path

import pytest
from e2b import (
    BuildException,
    LogEntry,
    Template,
    TemplateBuildStatus,
    TemplateNotFoundException,
    wait_for_file,
)
from e2b.template.main import TemplateBuilder
from support import api, new_sandbox, sh

SERVICE = "mkfifo ask tell; touch up; while read < ask; do cat note > tell; done"


def steps(context: Path, name: str) -> TemplateBuilder:
    """The name keeps another run's steps and files from being cache hits."""
    return (
        Template(file_context_path=context)
        .from_template("slim")
        .set_envs({"GREETING": "it's $HOME", "NAME": name})
        .set_workdir("/srv/app")
        .copy("service.sh", "bin/", mode=0o755)
        .run_cmd('echo "$GREETING" | tee note')
    )


def test_a_templates_life(tmp_path: Path) -> None:
    name = f"py-{uuid.uuid4().hex}"
    (tmp_path / "service.sh").write_text(f"#!/bin/bash\n# {name}\n{SERVICE}\n")
    template = steps(tmp_path, name).set_start_cmd(
        "bin/service.sh", wait_for_file("up")
    )
    assert (Template.exists(name), Template.exists("slim")) == (False, True)

    log: list[LogEntry] = []
    built = Template.build(
        template, name, tags=["default", "v1"], on_build_logs=log.append
    )
    lines = [entry.message for entry in log]
    assert {"Uploaded 'service.sh'", "it's /home/user"} <= set(lines)
    assert sum("(run)" in line for line in lines) == 4
    assert (built.tags, Template.exists(f"{name}:v1")) == (["default", "v1"], True)

    # This build shares the first four steps.
    log.clear()
    broken = steps(tmp_path, name).run_cmd("echo the cause; exit 3")
    with pytest.raises(
        BuildException, match=r"step 5 \(RUN echo.*status 3\nthe cause"
    ) as failure:
        Template.build(broken, name, on_build_logs=log.append)
    assert "broken = " in "".join(traceback.format_tb(failure.value.__traceback__))
    lines = [entry.message for entry in log]
    assert "Skipping upload of 'service.sh', already cached" in lines
    assert sum("(cached)" in line for line in lines) == 4

    with new_sandbox(template=name) as sandbox:
        assert sh(sandbox, "echo > ask; cat tell") == "it's /home/user"
        assert sh(sandbox, "stat -c '%U %a' bin/service.sh") == "user 755"

    info = Template.get_info(name)
    assert (info.build_count, info.default_build.build_id) == (2, built.build_id)
    pages = Template.list_builds(name, limit=1)
    [failed], [ready] = pages.next_items(), pages.next_items()
    assert (failed.status, ready.tags, pages.has_next) == (
        TemplateBuildStatus.ERROR,
        built.tags,
        False,
    )
    assert Template.list_builds(name, tags=["v1"]).next_items() == [ready]
    assert Template.get_build_status(built).status == TemplateBuildStatus.READY
    assert {name, "slim"} <= {t.template_id for t in Template.list().next_items()}

    assert (
        Template.assign_tags(f"{name}:{built.build_id}", "prod").build_id
        == built.build_id
    )
    Template.remove_tags(name, ["v1", "default"])
    assert [tag.tag for tag in Template.get_tags(name)] == ["prod"]
    assert [Template.delete(name), Template.delete(name)] == [True, False]
    with pytest.raises(TemplateNotFoundException):
        Template.get_info(name)


def test_an_upload_needs_its_signed_url() -> None:
    assert api("PUT", "/templates/uploads", content=b"files").status_code == 401
