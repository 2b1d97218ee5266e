import base64
import re

import pytest
from harness import Driver


@pytest.mark.parametrize(
    ("code", "value"),
    [
        ("'é'; 1 + 1", "2"),
        ("('é') ; # quiet", None),
        ("1 # loud;", "1"),
        ("None", None),
        ("x = 1", None),
        ("[name for name in globals() if name[0] != '_']", "[]"),
        ("def f(x: int): pass\nf.__annotations__", "{'x': <class 'int'>}"),
        ("import inspect\ndef f(): pass\ninspect.getsource(f)", r"'def f(): pass\n'"),
        ("import sys; {'matplotlib', 'asyncio'} & set(sys.modules)", "set()"),
    ],
)
def test_last_value(py, code, value):
    assert py.run(code).value == value


def test_traceback_has_only_the_users_frames(py):
    py.run("def f():\n    return 1 / 0")
    error = py.run("try:\n    f()\nexcept Exception as e:\n    raise KeyError(1) from e").error
    assert (error["name"], error["message"]) == ("KeyError", "1")
    files = re.findall(r'File "(.*)"', error["traceback"])
    assert files == ["<call-2>", "<call-1>", "<call-2>"]
    assert "return 1 / 0" in error["traceback"]


@pytest.mark.parametrize(
    ("code", "name"),
    [
        ("x = = 1", "SyntaxError"),
        ("return 1", "SyntaxError"),
        ("input()", "EOFError"),
        ("import sys; sys.exit(3)", "SystemExit"),
        ("exit()", "SystemExit"),
        ("import asyncio; await asyncio.sleep(0); exit()", "SystemExit"),
        ("import asyncio; await asyncio.sleep(0); 1 / 0", "ZeroDivisionError"),
        (r"raise ValueError('\ud800')", "ValueError"),
        ("raise type('Odd', (Exception,), {'__str__': None})()", "Odd"),
        ("f = lambda: f(); f()", "RecursionError"),
    ],
)
def test_exceptions_keep_the_context(py, code, name):
    py.run("kept = 1")
    reply = py.run(code)
    assert (reply.error["name"], reply.interrupted, reply.stderr) == (name, False, "")
    assert code in reply.error["traceback"]
    assert not re.search("<string>|/asyncio/", reply.error["traceback"])
    assert py.run("import sys; sys.stdin.read() or kept").value == "1"


def test_code_cannot_break_the_driver_by_accident(tmp_path):
    for name in ["json", "ast", "signal", "select", "asyncio", "unicodedata", "typing", "socket"]:
        (tmp_path / f"{name}.py").write_text("print('shadowed')")
    with Driver("py", tmp_path) as py:
        assert py.run("async def f(): return 1\nawait f()").value == "1"
        assert py.run("'é' + 1").stdout == ""
        py.run("import io, os, sys; sys.stdout = io.StringIO(); os.closerange(0, 3)")
        assert py.run("json = os = sys = len = repr = State = 7; json").value == "7"


def test_imports_come_from_the_current_folder(py, tmp_path):
    (tmp_path / "sub").mkdir()
    assert py.run("import mine", cwd="sub").error["name"] == "ModuleNotFoundError"
    (tmp_path / "sub/mine.py").write_text("x = 5")
    assert py.run("import mine; mine.x").value == "5"


def test_main_module(py):
    py.run("from __future__ import annotations; import dataclasses, multiprocessing, pickle")
    py.run("@dataclasses.dataclass\nclass P:\n    x: Later\ndef make(x): return P(x)")
    assert py.run("__name__, pickle.loads(pickle.dumps(P(1)))").value == "('__main__', P(x=1))"
    reply = py.run("with multiprocessing.Pool(2) as pool: made = pool.map(make, [1, 2])\nmade")
    assert reply.value == "[P(x=1), P(x=2)]"


@pytest.mark.parametrize(("ending", "status"), [("7", 0), ("exit(3)", 3), ("1 / 0", 1)])
def test_a_forked_child_ends_with_the_code(py, ending, status):
    reply = py.run(
        f"import os\nos.WEXITSTATUS(os.wait()[1]) if os.fork() else display(5) or {ending}"
    )
    assert (reply.value, reply.stdout, reply.displayed) == (str(status), "5\n", [])
    assert py.run("2").value == "2"


def test_await_and_asyncio_run(py):
    py.run(
        "import asyncio; await asyncio.sleep(0); task = asyncio.create_task(asyncio.sleep(0.01, 1))"
    )
    assert py.run("asyncio.run(asyncio.sleep(0, 2))").value == "2"
    assert py.run("await task").value == "1"


def test_reprs(py):
    reply = py.run(
        """class Rich:
    def _repr_html_(self): raise ValueError
    def _repr_markdown_(self): return '*a*'
    def _repr_latex_(self): return None
    def _repr_svg_(self): return b'<svg/>'
    def _repr_jpeg_(self): return b'abc', {'width': 1}
    def _repr_json_(self): return {'a': 1}
    def __repr__(self): raise ValueError
display(Rich); Rich()"""
    )
    assert reply.displayed == [{"text/plain": "<class '__main__.Rich'>"}]
    assert reply.main == {
        "text/plain": "<Rich: repr() raised ValueError>",
        "text/markdown": "*a*",
        "image/svg+xml": "<svg/>",
        "image/jpeg": "YWJj",
        "application/json": '{"a": 1}',
    }


def test_display_from_threads(py):
    reply = py.run(
        """from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor(4) as pool: pool.map(display, ['x' * 50000] * 40)"""
    )
    assert reply.displayed == [{"text/plain": repr("x" * 50000)}] * 40


def is_png(formats):
    return base64.b64decode(formats["image/png"]).startswith(b"\x89PNG")


def test_pandas_and_pillow(py):
    assert "<table" in py.run("import pandas; pandas.DataFrame({'a': [1]})").main["text/html"]
    assert is_png(py.run("from PIL import Image; Image.new('RGB', (2, 2))").main)
    assert [is_png(f) for f in py.run("pandas.Series([1, 2]).plot();").displayed] == [True]


@pytest.mark.parametrize("setup", ["", "import matplotlib; matplotlib.use('Agg')"])
def test_each_figure_is_given_once(py, setup):
    py.run(f"{setup}\nimport os, matplotlib.pyplot as plt")
    for code, count in [
        ("plt.plot([1]); plt.show(); plt.close()", 1),
        ("plt.plot([1]); plt.figure(); plt.plot([2]);", 2),
        ("plt.plot([1]); plt.gcf().show()", 1),
        ("plt.plot([1]); 1 / 0", 1),
        ("plt.plot([1]); plt.close()", 0),
    ]:
        reply = py.run(code)
        assert ([is_png(f) for f in reply.displayed], reply.stderr) == ([True] * count, "")
    reply = py.run("figure, _ = plt.subplots(); figure")
    assert is_png(reply.main) and not reply.displayed
    assert "could not be drawn" in py.run(r"plt.title(r'$\nope$');").stderr
    assert py.run("plt.get_fignums(), os.getenv('MPLBACKEND')").value == "([], None)"


@pytest.mark.parametrize(
    "code",
    [
        "print('ready')\nwhile True: pass",
        "print('ready')\nwhile True: time.sleep(0.01)",
        "subprocess.run('echo ready; exec sleep 600', shell=True)",
        "await forever()",
        "asyncio.run(forever())",
        "await asyncio.sleep(0); print('ready')\nwhile True: pass",
        "await asyncio.gather(spin(), asyncio.sleep(600))",
        "class T:\n    def __repr__(self): asyncio.run(spin())\nT()",
    ],
)
def test_interrupt(py, code):
    py.run(
        """import asyncio, signal, subprocess, time
async def forever():
    asyncio.get_running_loop().call_soon(print, 'ready')
    while True: await asyncio.sleep(0.01)
async def spin():
    print('ready')
    while True: pass
signal.signal(signal.SIGINT, signal.SIG_IGN)"""
    )
    for _ in range(2):
        reply = py.interrupt(code)
        assert (reply.error["name"], reply.interrupted) == ("KeyboardInterrupt", True)
        assert "<string>" not in reply.error["traceback"]
        assert py.run("await asyncio.sleep(0.001, 1)").value == "1"


def test_an_interrupt_that_lands_in_a_finalizer_still_ends_the_call(py):
    reply = py.run(
        """import os, signal, time
class Slow:
    def __del__(self): os.kill(os.getpid(), signal.SIGINT); time.sleep(5)
Slow()
while True: pass"""
    )
    assert (reply.error["name"], reply.interrupted, reply.stderr) == ("KeyboardInterrupt", True, "")


def test_an_interrupted_await_is_cancelled(py):
    reply = py.interrupt(
        """import asyncio
try: print('ready'); await asyncio.Event().wait()
finally: await asyncio.sleep(0); print('cleaned')"""
    )
    assert (reply.stdout, reply.error["name"]) == ("ready\ncleaned\n", "KeyboardInterrupt")
