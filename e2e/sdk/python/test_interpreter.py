"""The code interpreter, through its own SDK. The tests share one sandbox."""

import base64
import json
import os
import time
from collections.abc import Iterator
from typing import Any

import pytest
from e2b import NotFoundException, SandboxException, TimeoutException
from e2b_code_interpreter import AsyncSandbox, Execution, Sandbox
from e2b_code_interpreter.charts import ChartType
from support import PATIENCE, api, eventually, routes, sh

SLOW = {"request_timeout": PATIENCE}
ODD = 'it\'s "$HOME" `id`\n\t日本!'
# A cell in each language that prints the variable V.
PRINT_V = {
    "python": "import os; print(os.environ.get('V', 'unset'))",
    "bash": 'echo "${V-unset}"',
    "javascript": "console.log(process.env.V ?? 'unset')",
}


@pytest.fixture(scope="module")
def box() -> Iterator[Sandbox]:
    """The Go test makes the sandbox, with the variable GIVEN."""
    yield Sandbox.connect(os.environ["INTERPRETER_ID"], **SLOW)


def run(box: Sandbox, code: str, language: str | None = None, **more: Any) -> Execution:
    execution = box.run_code(code, language=language, **more)
    assert execution.error is None, execution.error.traceback
    return execution


def printed(box: Sandbox, code: str, language: str | None = None, **more: Any) -> str:
    return "".join(run(box, code, language, **more).logs.stdout).removesuffix("\n")


def test_starts_warm_and_clean(box: Sandbox) -> None:
    assert box.get_info().memory_mb > 900
    first = run(box, "import sys; 'pandas' in sys.modules and 'pandas' not in dir()")
    assert (first.text, first.execution_count) == ("True", 1)
    for language in ("bash", "js"):
        assert run(box, "true", language).execution_count == 1


def test_state_and_values(box: Sandbox) -> None:
    assert run(box, "x = 41").results == []
    assert run(box, "x + 1").text == "42"
    assert run(box, "'a\u2028' and 'word'").text == "word"
    assert run(box, "{'a': [1, None]}").results[0].json == {"a": [1, None]}
    assert run(box, "[float('nan'), object]").results[0].json is None
    assert run(box, "import asyncio; await asyncio.sleep(0, 7)").text == "7"
    assert printed(box, "print('a\u2028b')") == "a\u2028b"
    assert printed(box, "print('\\ud800')") == "\ud800"
    assert printed(box, "!pwd").strip() == "/home/user"


@pytest.mark.parametrize(
    "language, code",
    [
        ("python", "print('a')\nwhile not __import__('os').path.exists('{}'): pass"),
        ("bash", "echo a; until [ -e {} ]; do sleep .1; done"),
        ("js", "console.log('a'); while (!require('fs').existsSync('{}'));"),
    ],
)
def test_output_streams(box: Sandbox, language: str, code: str) -> None:
    """The cell ends only once its client has answered what it printed."""
    path = f"/tmp/heard-{language}"
    heard = {"on_stdout": lambda _: box.files.write(path, "")}
    assert printed(box, code.format(path), language, **heard) == "a"


def test_rich_results(box: Sandbox) -> None:
    [plot] = run(
        box, "import matplotlib.pyplot as plt; plt.plot([1, 3]); plt.show()"
    ).results
    assert base64.b64decode(plot.png).startswith(b"\x89PNG") and not plot.is_main_result
    frame = (
        "pd.DataFrame({'n': [1.5, None], 'day': pd.to_datetime(['2020-01-02', None])})"
    )
    [table] = run(box, f"import pandas as pd; {frame}").results
    assert table.data == {"n": [1.5, None], "day": ["2020-01-02T00:00:00", None]}
    assert "<table" in table.html and table.is_main_result
    html, other = run(
        box,
        "from IPython.display import HTML\n"
        "display(HTML('<b>a</b>')); display({'x/y': 'z'}, raw=True)",
    ).results
    assert (html.html, other.extra) == ("<b>a</b>", {"x/y": "z"})


def chart_of(box: Sandbox, code: str) -> Any:
    execution = run(box, f"import matplotlib.pyplot as plt; {code}; plt.show()")
    [figure] = execution.results
    assert figure.png and not figure.extra and execution.logs.stderr == []
    return figure.chart


def test_charts(box: Sandbox) -> None:
    line = chart_of(box, "plt.plot([1, float('nan'), 3]); plt.xlabel('Time (s)')")
    assert (line.type, line.x_unit) == (ChartType.LINE, "s")
    assert line.elements[0].points == [(0, 1), (1, None), (2, 3)]
    both = "_, (a, b) = plt.subplots(2); a.bar(['x', 'y'], [1, 2]); b.pie([1, 3])"
    bars, pie = chart_of(box, both).elements
    assert [(bar.label, bar.value) for bar in bars.elements] == [("x", 1), ("y", 2)]
    assert [wedge.angle for wedge in pie.elements] == [90, 270]


def test_figures_that_have_only_a_picture(box: Sandbox) -> None:
    assert chart_of(box, "plt.plot(range(100_001))") is None
    # e2b-charts fails on an axis that has no ticks.
    assert chart_of(box, "plt.plot([1, 3]); plt.xticks([])") is None


def test_cjk_fonts(box: Sandbox) -> None:
    """Matplotlib warns of each glyph that it lacks."""
    title = "Sales 销售 売り上げ 매출"
    assert chart_of(box, f"plt.plot([1, 3]); plt.title('{title}')").title == title


def test_images(box: Sandbox) -> None:
    run(box, "import io, PIL.Image; image = PIL.Image.new('RGB', (4, 4), 'red')")
    [saved] = run(box, "image.save('red.png')").results
    assert base64.b64decode(saved.png).startswith(b"\x89PNG")
    assert run(box, "PIL.Image.open('red.png').size").text == "(4, 4)"
    assert [each.png for each in run(box, "image.show()").results] == [saved.png]
    assert run(box, "image.save(io.BytesIO(), 'png')").results == []
    failed = box.run_code("image.save('/nowhere/red.png')")
    assert (failed.error.name, failed.results) == ("FileNotFoundError", [])


@pytest.mark.parametrize(
    "language, code, name, value, trace",
    [
        ("python", "def f(): 1 / 0\nf()", "ZeroDivisionError", "by zero", "def f()"),
        ("python", "exit(3)", "SystemExit", "3", "3"),
        ("python", "1 +", "SyntaxError", "invalid syntax", "1 +"),
        ("python", "input()", "StdinNotImplementedError", "input", "input()"),
        ("bash", "cat; (exit 3)", "ExitStatus", "3", "3"),
        ("js", "1\nthrow new RangeError('far')", "RangeError", "far", ":2:"),
        ("js", "let let let", "SyntaxError", "", "SyntaxError"),
        ("ts", "type A = 1\n\nthrow new RangeError('far')", "RangeError", "far", ":3"),
        ("ts", "\nlet a: = 1", "SyntaxError", 'Unexpected "="', ":2:"),
    ],
)
def test_errors(
    box: Sandbox, language: str, code: str, name: str, value: str, trace: str
) -> None:
    error = box.run_code(code, language=language).error
    assert error and error.name == name and value in error.value
    assert trace in error.traceback and "\x1b" not in error.traceback


def test_bash(box: Sandbox) -> None:
    run(
        box,
        "cd /usr; greet() { echo \"hi $1!\"; }; declare -A m=([k]=v); PS1='> '",
        "bash",
    )
    logs = run(box, "greet $PWD${m[k]}; printf oops >&2", "bash").logs
    assert (logs.stdout, logs.stderr) == (["hi /usrv!\n"], ["oops"])
    assert "status 4" in box.run_code("exit 4", language="bash").error.value
    assert printed(box, "pwd", "bash") == "/home/user"


def test_javascript(box: Sandbox) -> None:
    run(
        box,
        "import { join } from 'node:path'\nconst { a, b: [c] } = { a: 1, b: [2] }",
        "js",
    )
    run(box, "const a = twice(5); function twice(n) { return 2 * n }; class K {}", "js")
    [result] = run(
        box, "({ sum: await (a + twice(c)), at: join(K.name, 'x') })", "js"
    ).results
    assert result.json == {"sum": 14, "at": "K/x"}
    run(
        box,
        "const crypto = require('crypto'); function four() { return twice(2) }",
        "js",
    )
    again = "function twice() { return typeof crypto.createHash }; four()"
    assert run(box, again, "js").text == "function"
    assert run(box, "console.error('oops')", "js").logs.stderr == ["oops\n"]


def test_typescript(box: Sandbox) -> None:
    declarations = """
        import { join } from 'node:path'
        export interface Point { x: number }
        enum Side { Left = 1, Right }
        export const twice = async <T extends Point>({ x }: T): Promise<number> => 2 * x
    """
    assert run(box, declarations, "ts").results == []
    use = "const p: Point = { x: Side.Right }; [await twice(p), join('a', Side[1])]"
    assert run(box, use, "typescript").results[0].json == [4, "a/Left"]
    assert printed(box, "const n: number = 'text'; console.log(n)", "ts") == "text"
    assert run(box, "typeof Side", "js").text == "undefined"


@pytest.mark.parametrize("language", PRINT_V)
def test_environment(box: Sandbox, language: str) -> None:
    def value(name: str, **more: Any) -> str:
        return printed(box, PRINT_V[language].replace("V", name), language, **more)

    assert value("GIVEN", envs={"GIVEN": ODD}) == ODD
    assert value("GIVEN") == "at create"
    assert (value("ONCE", envs={"ONCE": "1"}), value("ONCE")) == ("1", "unset")
    assert value("E2B_SANDBOX_ID") == box.sandbox_id


def test_https_with_a_credential(box: Sandbox) -> None:
    url = os.environ["PRIVATE_URL"]
    for language, code in {
        "python": f"import requests; print(requests.get('{url}').text)",
        "bash": f"curl -sS {url}",
        "js": f"console.log(await (await fetch('{url}')).text())",
    }.items():
        assert printed(box, code, language) == "authenticated"


@pytest.mark.parametrize(
    "language, keep, endless, read",
    [
        ("python", "kept = 7", "import time; time.sleep(1000)", "print(kept)"),
        ("python", "kept = 7", "while True: print('x' * 1000)", "print(kept)"),
        (
            "python",
            "kept = 7",
            "await __import__('asyncio').sleep(1000)",
            "print(kept)",
        ),
        ("bash", "kept=7", "f() { sleep 1000; }; while :; do f; done", "echo $kept"),
        ("js", "let kept = 7", "for (;;);", "console.log(kept)"),
        ("js", "let kept = 7", "await new Promise(() => {})", "console.log(kept)"),
    ],
)
def test_answers_after_a_timeout(
    box: Sandbox, language: str, keep: str, endless: str, read: str
) -> None:
    run(box, keep, language)
    with pytest.raises(TimeoutException):
        box.run_code(endless, language=language, timeout=2, envs={"V": "left"})
    assert printed(box, read, language) == "7"
    assert (
        printed(box, PRINT_V.get(language, PRINT_V["javascript"]), language) == "unset"
    )


def test_a_slow_client_loses_nothing(box: Sandbox) -> None:
    delays = iter([3])
    slowly = {"on_stdout": lambda _: time.sleep(next(delays, 0))}
    code = "for i in range(300): print(i, 'x' * 100_000, flush=True)"
    lines = printed(box, code, **slowly).splitlines()
    assert lines == [f"{i} {'x' * 100_000}" for i in range(300)]


def test_contexts(box: Sandbox) -> None:
    run(box, "mine = 1")
    context = box.create_code_context(cwd="/tmp", **SLOW)
    assert (context.language, context.cwd) == ("python", "/tmp")
    listed = {c.id: c.language for c in box.list_code_contexts()}
    assert context.id in listed and set(listed.values()) >= set(PRINT_V)
    probe = (
        "import os; print('mine' in dir(), os.getcwd(), os.environ['GIVEN']); mine = 2"
    )
    assert printed(box, probe, context=context) == "False /tmp at create"
    box.restart_code_context(context)
    assert printed(box, probe, context=context) == "False /tmp at create"

    death = box.run_code("os.kill(os.getpid(), 9)", context=context).error
    assert death.name == "KernelDied"
    assert printed(box, probe, context=context) == "False /tmp at create"

    deaf = "import signal, time; signal.signal(2, signal.SIG_IGN); time.sleep(1000)"
    with pytest.raises(TimeoutException):
        box.run_code(deaf, context=context, timeout=2)
    after = run(box, "'mine' in dir()", context=context)
    assert after.text == "False" and "state is lost" in after.logs.stderr[0]

    box.remove_code_context(context)
    with pytest.raises(NotFoundException):
        box.run_code("1", context=context)
    assert run(box, "mine").text == "1"


def test_a_context_in_roots_home(box: Sandbox) -> None:
    context = box.create_code_context(cwd="/root", **SLOW)
    assert context.cwd == "/root"
    probe = """
        import os
        open('/root/note', 'w').close()
        print(os.getcwd(), os.access('/root/note', os.R_OK), os.environ['HOME'])
    """
    assert printed(box, probe, context=context) == "/root True /home/user"
    assert sh(box, "sudo stat -c '%U %a' /root /root/note") == "root 700\nuser 644"

    with pytest.raises(TimeoutException):
        box.run_code("while True: pass", context=context, timeout=2)
    kernel = run(box, "os.getpid()", context=context).text
    box.remove_code_context(context)
    assert sh(box, f"test -e /proc/{kernel} || echo gone") == "gone"


@pytest.mark.parametrize("cwd", ["/srv/it's new/a", "/root/new"])
def test_a_context_in_a_new_directory(box: Sandbox, cwd: str) -> None:
    context = box.create_code_context(cwd=cwd, language="bash", **SLOW)
    assert printed(box, 'touch "$PWD/note"; pwd', context=context) == cwd
    box.remove_code_context(context)


def test_refusals(box: Sandbox) -> None:
    for call, cause in [
        (lambda: box.run_code("1", language="r"), "not supported by yurt"),
        (lambda: box.create_code_context(language="java"), "not supported by yurt"),
        (lambda: box.create_code_context(cwd="/etc/passwd"), "/etc/passwd"),
        (lambda: box.run_code("1", envs={"A=B": ""}), "A=B"),
    ]:
        with pytest.raises(SandboxException, match=cause):
            call()


def test_running_code_needs_the_token(box: Sandbox) -> None:
    for headers in routes(box, 49999):
        body = json.dumps({"code": "1"})
        assert api("POST", "/execute", headers=headers, content=body).status_code == 401


def test_contexts_need_a_token(box: Sandbox) -> None:
    context = box.create_code_context(**SLOW)
    for headers in routes(box, 49999):
        for call in [("GET", "/contexts"), ("DELETE", f"/contexts/{context.id}")]:
            assert api(*call, headers=headers).status_code == 401
    assert context.id in [known.id for known in box.list_code_contexts()]
    box.remove_code_context(context)


@pytest.mark.anyio
async def test_async(box: Sandbox) -> None:
    same = await AsyncSandbox.connect(box.sandbox_id, **SLOW)
    assert (await same.run_code("6 * 7")).text == "42"


def test_pause_resume_and_fork(box: Sandbox) -> None:
    draws = [
        ("python", "print(kept, random.random())"),
        ("python", "print(kept, numpy.random.random())"),
        ("bash", "echo $kept $RANDOM$RANDOM$RANDOM"),
        ("js", "console.log(kept, Math.random())"),
    ]
    run(box, "import numpy, random; kept = 8")
    run(box, "kept=8; : $RANDOM", "bash")
    run(box, "kept = 8; Math.random()", "js")
    assert box.pause(**SLOW)
    box.connect(timeout=1800, **SLOW)
    forks = box.fork(count=2, timeout=1800, **SLOW)
    try:
        for language, code in draws:
            seen = [printed(each, code, language).split() for each in (box, *forks)]
            assert [kept for kept, _ in seen] == ["8"] * 3
            assert len({number for _, number in seen}) == 3, code
        own_id = printed(forks[0], "echo $E2B_SANDBOX_ID", "bash")
        assert own_id == forks[0].sandbox_id
    finally:
        for fork in forks:
            fork.kill()


def test_clones_of_the_template_differ() -> None:
    def draw() -> list[str]:
        with Sandbox.create(**SLOW) as clone:
            code = "import numpy, random; print(random.random(), numpy.random.random())"
            return printed(clone, code).split()

    assert len({*draw(), *draw()}) == 4


# Each is true.
LIBRARIES = {
    "aiohttp": "aiohttp.BasicAuth('a', 'b').encode() == 'Basic YTpi'",
    "bokeh.plotting": "bokeh.plotting.figure().line([1], [2]).visible",
    "bs4": "bs4.BeautifulSoup('<p>a<b>b', 'lxml').b.text == 'b'",
    "cv2, numpy": "cv2.imencode('.png', numpy.zeros((2, 2), 'uint8'))[0]",
    "docx": "docx.Document().add_paragraph('a').text == 'a'",
    "gensim": "len(gensim.corpora.Dictionary([['a', 'b', 'a']])) == 2",
    "imageio.v3": "imageio.v3.imread(b'P5 1 1 255 a').item() == 97",
    "orjson": "orjson.dumps([1]) == b'[1]'",
    "plotly.express": "'Plotly' in plotly.express.bar(y=[1]).to_html()",
    "pytest": "pytest.approx(0.3) == 0.1 + 0.2",
    "pytz": "pytz.timezone('Asia/Tokyo').zone == 'Asia/Tokyo'",
    "skimage.measure, numpy": "skimage.measure.label(numpy.array([1, 0, 1])).max() == 2",
    "sklearn.svm": "sklearn.svm.SVC().fit([[0], [1]], [0, 1]).predict([[1]])[0] == 1",
    "soundfile": "'FLAC' in soundfile.available_formats()",
    "textblob": "textblob.TextBlob('good').polarity > 0",
    "xarray": "xarray.DataArray([1, 2]).sum().item() == 3",
    "xlrd": "xlrd.colname(27) == 'AB'",
}


def test_libraries(box: Sandbox) -> None:
    """It comes late, so that no other test pauses or forks all that it imports."""
    for modules, check in LIBRARIES.items():
        run(box, f"import {modules}; assert {check}")


def test_the_server_comes_back(box: Sandbox) -> None:
    before = {context.id for context in box.list_code_contexts()}
    sh(box, "pkill -x python3")

    def is_back() -> bool:
        try:
            return box.list_code_contexts()[0].id not in before
        except TimeoutException:  # the SDK's name for a closed port
            return False

    eventually(is_back)
    assert printed(box, "echo $GIVEN", "bash") == "at create"
