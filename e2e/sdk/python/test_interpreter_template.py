"""A template that is built on the interpreter's image, with a start command of its own."""

from e2b import Template, wait_for_port
from e2b_code_interpreter import Sandbox
from support import PATIENCE, sh


def test_the_interpreter_runs_beside_the_start_command() -> None:
    template = (
        Template()
        .from_image("e2bdev/code-interpreter:latest")
        .set_start_cmd("python3 -m http.server -d /etc", wait_for_port(8000))
    )
    Template.build(template, "notebook")
    with Sandbox.create("notebook", request_timeout=PATIENCE) as box:
        assert box.run_code("6 * 7").text == "42"
        assert sh(box, "curl -s localhost:8000/hostname") == box.sandbox_id
