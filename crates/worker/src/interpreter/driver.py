"""Runs the calls of one Python context: requests on stdin, framed messages on stdout and stderr.

This text is passed to exec(). It needs Python 3.8 and nothing outside the standard library.
"""

from __future__ import annotations

import sys

# A json.py in the current folder must not replace a module that the driver uses.
STARTUP_PATH = sys.path[:]
sys.path[:] = LIBRARY_PATH = [entry for entry in sys.path if entry]

import __future__

import ast
import builtins
import linecache
import os
import signal
import unicodedata  # noqa: F401 (traceback would import it late, through the user's path)
from binascii import b2a_base64
from contextlib import suppress
from fcntl import F_DUPFD_CLOEXEC, fcntl
from functools import wraps
from importlib import import_module, invalidate_caches
from io import BytesIO, IOBase
from json import dumps, loads
from os import write
from select import select
from threading import RLock, Timer, current_thread, main_thread
from traceback import format_exception
from types import FrameType, ModuleType, TracebackType
from typing import Any, Callable

sys.path[:] = STARTUP_PATH

ATOMIC_WRITE = 4096
MAX_TEXT = 1 << 20
MAX_FORMATS = (16 << 20) - 1024  # The remainder is for the rest of the message.
CO_COROUTINE = 0x80
ADAPTED = ("matplotlib", "matplotlib.pyplot", "multiprocessing")
REPRS = {
    "text/html": "_repr_html_",
    "text/markdown": "_repr_markdown_",
    "text/latex": "_repr_latex_",
    "image/svg+xml": "_repr_svg_",
    "image/png": "_repr_png_",
    "image/jpeg": "_repr_jpeg_",
    "application/pdf": "_repr_pdf_",
    "application/json": "_repr_json_",
}

# Private copies, so that the code may close or redirect descriptors 0 to 2.
REQUESTS, OUT, ERR = (fcntl(fd, F_DUPFD_CLOEXEC, 10) for fd in range(3))
PID = os.getpid()
DRIVER_MODULE = sys.modules["__main__"]  # Kept alive after USER takes its place.
USER = ModuleType("__main__")
SENDING = RLock()


class State:
    call = ""  # The id of the running call.
    count = 0
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    pending = False  # SIGINT came at a point where it could not be raised.
    interrupted = False
    loop: Any = None
    task: Any = None


def send(fd: int, message: dict[str, Any]) -> None:
    data = dumps(message, separators=(",", ":")).encode()
    with SENDING:
        if not State.call:
            return
        head = b"\x1b_" + State.call.encode()
        room = ATOMIC_WRITE - len(head) - 3
        for start in range(0, len(data), room):
            mark = b"+" if start + room < len(data) else b"."
            while True:
                try:
                    write(fd, head + mark + data[start : start + room] + b"\x1b\\")
                    break
                except BlockingIOError:  # A subprocess can make the shared pipe non-blocking.
                    select([], [fd], [])


def warn(text: str) -> None:
    with suppress(OSError):
        write(2, text.encode(errors="replace") + b"\n")


def flush() -> None:
    for name in ("stdout", "stderr", "__stdout__", "__stderr__"):
        with suppress(Exception):
            getattr(sys, name).flush()


def flush_files() -> None:
    """A script's end would flush those that the code has left open."""
    for value in list(vars(USER).values()):
        if issubclass(type(value), IOBase):
            with suppress(Exception):
                value.flush()


def clean(text: str, limit: int = sys.maxsize) -> str:
    """Returns valid Unicode, cut to about `limit` bytes."""
    data = text[:limit].encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()
    cut = len(text) > limit or len(data) > limit
    return data[:limit].decode(errors="ignore") + ("... [truncated]" if cut else "")


def on_sigint(_number: int, frame: FrameType | None) -> None:
    # The stack says whether it is safe to raise. A flag would be wrong for a moment after the
    # code has ended, and a second signal could use that moment.
    State.pending = True
    in_event_loop = True
    while frame and frame.f_code not in (send.__code__, on_unraisable.__code__):
        if frame.f_code is interruptible.__code__:
            raise_pending()
        if frame.f_code is settle.__code__ and in_event_loop and State.task:
            # An exception in the loop's own bookkeeping would damage it for later calls.
            State.loop.call_soon_threadsafe(State.task.cancel)
            return
        in_event_loop &= is_asyncio(frame) or frame.f_globals is globals()
        frame = frame.f_back


def on_unraisable(lost: Any) -> None:
    """Python drops an exception that a finalizer raises, so an interrupt there is sent again."""
    if lost.exc_type is not KeyboardInterrupt or not State.interrupted:
        sys.__unraisablehook__(lost)
        return
    call = State.call

    def repeat() -> None:
        with SENDING:
            if State.call == call:
                os.kill(PID, signal.SIGINT)

    Timer(0.01, repeat).start()


def is_asyncio(frame: FrameType) -> bool:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return package in ("asyncio", "selectors", "_weakrefset")


def raise_pending(origin: TracebackType | None = None) -> None:
    if State.pending and current_thread() is main_thread():
        State.pending, State.interrupted = False, True
        raise KeyboardInterrupt().with_traceback(origin) from None


def interruptible(action: Callable[..., Any], *args: Any) -> Any:
    """SIGINT raises KeyboardInterrupt only beneath this function."""
    raise_pending()
    return action(*args)


def attempt(action: Callable[..., Any], *args: Any) -> tuple[Any, BaseException | None]:
    value, failure = None, None
    try:
        value = interruptible(action, *args)
    except BaseException as error:
        failure = error
    if os.getpid() != PID:
        end_child(failure)
    return value, failure


def end_child(error: BaseException | None) -> None:
    """Ends a forked child that has reached the end of the code, as a script would end."""
    status = 1
    try:
        if error is None:
            status = 0
        elif not isinstance(error, SystemExit):
            warn(describe(error)["traceback"])
        elif error.code is None or isinstance(error.code, int):
            status = (error.code or 0) & 0xFF
        else:
            warn(str(error.code))
        flush()
    finally:
        os._exit(status)


def settle(coroutine: Any) -> Any:
    """Runs a top-level await. The loop runs only meanwhile, so other calls can use asyncio.run."""
    path, sys.path = sys.path, LIBRARY_PATH[:]
    try:
        asyncio = import_module("asyncio")  # Late, as it would double the time to start.
    finally:
        sys.path = path
    if State.loop is None or State.loop.is_closed():
        State.loop = asyncio.new_event_loop()
    loop = State.loop
    asyncio.set_event_loop(loop)
    task = State.task = loop.create_task(coroutine)
    task.add_done_callback(lambda _: loop.stop())
    try:
        while not task.done():
            loop.run_forever()
        value = task.result()
    except asyncio.CancelledError as error:
        raise_pending(error.__traceback__)
        raise
    finally:
        # An interrupt or exit in another task leaves this one waiting.
        task.cancel()
        while not task.done():
            loop.run_forever()
        State.task = None
        if not task.cancelled():
            task.exception()  # Otherwise asyncio logs it as never retrieved.
    raise_pending()
    return value


def run_shell(text: str) -> None:
    import subprocess

    flush()
    subprocess.run(text, shell=True, check=False)


def with_shell_lines(source: str) -> str:
    """Rewrites each line that Python refuses and a notebook would give to a shell."""
    lines = source.encode().splitlines()
    while b"!" in source.encode() or b"%pip" in source.encode():
        try:
            compile(source, "", "exec", ast.PyCF_ONLY_AST | State.flags, dont_inherit=True)
            break
        except SyntaxError as error:
            index = min(max((error.lineno or 1) - 1, 0), len(lines) - 1)
        text = lines[index].lstrip()
        if not text.startswith((b"!", b"%pip ")):
            break
        indent = lines[index][: -len(text)]
        lines[index] = indent + f"__shell__({text[1:].decode()!r})".encode()
        source = b"\n".join(lines).decode()
        vars(builtins)["__shell__"] = run_shell
    return source


def evaluate(source: str) -> Any:
    State.count += 1
    source = with_shell_lines(source)
    name = f"<call-{State.count}>"
    lines = source.encode().splitlines()  # Unlike str, bytes break only where the parser does.
    linecache.cache[name] = (len(source), None, [line.decode() + "\n" for line in lines], name)

    def build(tree: Any, mode: str, flags: int = 0) -> Any:
        return compile(tree, name, mode, State.flags | flags, dont_inherit=True)

    try:
        tree = build(source, "exec", ast.PyCF_ONLY_AST)
        last = tree.body[-1] if tree.body else None
        shown = None
        if isinstance(last, ast.Expr):
            rest = lines[(last.end_lineno or 0) - 1][last.end_col_offset :]
            if not rest.lstrip().startswith(b";"):
                shown = ast.Expression(tree.body.pop().value)
        parts = [build(tree, "exec")]
        State.flags |= parts[0].co_flags & __future__.annotations.compiler_flag
        if shown:
            parts.append(build(shown, "eval"))
    except SyntaxError as error:
        # Errors found after parsing come without their line.
        error.text = error.text or linecache.getline(name, error.lineno or 0) or None
        raise
    value = None
    for part in parts:
        value = eval(part, vars(USER))
        if part.co_flags & CO_COROUTINE:
            value = settle(value)
    return value


def encode(mime: str, data: Any) -> str:
    if mime.endswith(("/json", "+json")):
        with suppress(TypeError, ValueError):
            data = loads(data)  # It may be JSON text already.
        return clean(dumps(data, allow_nan=False, ensure_ascii=False))
    if isinstance(data, (bytes, bytearray, memoryview)):
        if not mime.startswith("text/") and not mime.endswith("+xml"):
            return b2a_base64(data, newline=False).decode()
        data = bytes(data).decode(errors="replace")
    return clean(data, MAX_TEXT) if mime == "text/plain" else clean(data)


def render(value: Any) -> dict[str, str]:
    formats: dict[str, str] = {}

    def ask(method: str, **options: None) -> Any:
        # Looking at the type passes over classes, and objects that claim every attribute.
        if hasattr(type(value), method):
            with suppress(Exception):
                data = getattr(value, method)(**options)
                return data[0] if isinstance(data, tuple) and data else data  # (data, metadata)
        return None

    def add(mime: str, data: Any) -> None:
        if data is not None:
            with suppress(Exception):
                formats[clean(mime)] = encode(mime, data)

    bundle = ask("_repr_mimebundle_", include=None, exclude=None) or ask("_repr_mimebundle_")
    for mime, data in bundle.items() if isinstance(bundle, dict) else ():
        add(mime, data)
    for mime, method in REPRS.items():
        if mime not in formats:
            add(mime, ask(method))
    if isinstance(value, getattr(sys.modules.get("matplotlib.figure"), "Figure", ())):
        add("image/png", draw(value))
    if "text/plain" not in formats:
        try:
            add("text/plain", repr(value))
        except Exception as error:
            add("text/plain", f"<{type(value).__name__}: repr() raised {type(error).__name__}>")
    sizes = {mime: len(dumps({mime: data})) for mime, data in formats.items()}
    while sum(sizes.values()) > MAX_FORMATS:
        largest = max(sizes.keys() - {"text/plain"}, key=sizes.__getitem__)
        del sizes[largest], formats[largest]
    return formats


def show(value: Any, main: bool) -> None:
    formats = render(value)
    if State.call and os.getpid() == PID:
        flush()
        send(OUT, {"type": "result", "main": main, "formats": formats})
        raise_pending()
    else:  # There is no call to report to, or our pieces could mix with the parent's.
        print(formats["text/plain"])


def display(*values: Any) -> None:
    """Adds each value to the results of the running call."""
    for value in values:
        show(value, main=False)


def pyplot() -> Any:
    module = sys.modules.get("matplotlib.pyplot")
    return module if hasattr(module, "close") else None


def draw(figure: Any) -> bytes | None:
    """Also closes the figure, so that the end of the call does not give it again."""
    try:
        image = BytesIO()
        figure.savefig(image, format="png", bbox_inches="tight")
        return image.getvalue()
    except Exception as error:
        warn(f"The figure could not be drawn: {type(error).__name__}: {error}")
        return None
    finally:
        if pyplot():
            pyplot().close(figure)


def show_figures() -> None:
    for number in pyplot().get_fignums() if pyplot() else ():
        display(pyplot().figure(number))


def adapt(module: Any) -> None:
    if module.__name__ == "matplotlib":
        if not os.environ.get("MPLBACKEND"):
            module.use("agg")
    elif module.__name__ == "matplotlib.pyplot":
        # A backend of our own would be lost to the common matplotlib.use("Agg").
        module.show = wraps(module.show)(lambda *_, **__: show_figures())
        module.Figure.show = lambda figure, *_, **__: display(figure)
    elif module.__name__ == "multiprocessing":
        # Only forked workers know the context's functions; Python 3.14 has another default.
        module.context._default_context._default_context = module.get_context("fork")


class Adapter:
    """An import hook that calls adapt(), so that only code that uses a library pays to load it."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name not in ADAPTED:
            return None
        others = (f for f in sys.meta_path if f is not self and hasattr(f, "find_spec"))
        spec: Any = next(filter(None, (f.find_spec(name, path, target) for f in others)), None)
        if spec and hasattr(spec.loader, "exec_module"):
            load = spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                load(module)
                with suppress(AttributeError):  # It may be the user's own file of that name.
                    adapt(module)

            spec.loader.exec_module = exec_module
        return spec


def hide_driver(error: BaseException) -> None:
    """Removes the frames of the driver and its event loop, from related exceptions too."""
    todo: list[Any] = [error]
    seen = set()
    while todo:
        item = todo.pop()
        if not isinstance(item, BaseException) or id(item) in seen:
            continue
        seen.add(id(item))
        todo += [item.__cause__, item.__context__]
        if isinstance(item, getattr(builtins, "BaseExceptionGroup", ())):
            todo += getattr(item, "exceptions", ())
        kept: list[TracebackType] = []
        entry = item.__traceback__
        while entry:
            frame = entry.tb_frame
            if frame.f_globals is not globals() and (kept or not is_asyncio(frame)):
                kept.append(entry)
            entry = entry.tb_next
        for old in reversed(kept):
            entry = TracebackType(entry, old.tb_frame, old.tb_lasti, old.tb_lineno or 0)
        BaseException.with_traceback(item, entry)


def describe(error: BaseException) -> dict[str, str]:
    hide_driver(error)
    text = "".join(format_exception(type(error), error, error.__traceback__))
    message = "<str() failed>"
    with suppress(Exception):
        message = str(error)
    return {"message": clean(message, MAX_TEXT), "traceback": clean(text, MAX_TEXT)}


def execute(request: dict[str, Any], saved: dict[str, str | None]) -> None:
    for key, text in request["env"].items():
        before = os.environ.get(key)
        saved[key] = before
        os.environ[key] = text
    if request.get("cwd"):
        os.chdir(os.path.expanduser(request["cwd"]))
    if getattr(getattr(sys, "stdin", None), "closed", False):  # exit() and quit() close it.
        sys.stdin = open(os.devnull)  # noqa: SIM115
    invalidate_caches()  # Modules may have been written since the last call.
    value = evaluate(request["code"])
    if value is not None and os.getpid() == PID:
        show(value, main=True)


def serve(request: dict[str, Any]) -> None:
    State.pending = State.interrupted = False
    State.call = request["id"]
    for fd in (OUT, ERR):
        send(fd, {"type": "begin"})
    saved: dict[str, str | None] = {}
    _, error = attempt(execute, request, saved)
    signal.signal(signal.SIGINT, on_sigint)  # The code may have replaced it.
    if pyplot():
        if not State.interrupted:
            _, late = attempt(show_figures)
            error = late if late is not None else error
        with suppress(Exception):
            pyplot().close("all")
    if request.get("collects"):
        attempt(flush_files)
    flush()
    if error is not None:
        State.pending = False  # The call is ending anyway.
        name = clean(type(error).__name__, 1024)
        details = attempt(describe, error)[0] or {"message": "", "traceback": name}
        send(OUT, {"type": "exception", "name": name, **details})
    for key, before in saved.items():
        with suppress(ValueError):
            if os.environ.get(key) == request["env"][key]:
                if before is None:
                    del os.environ[key]
                else:
                    os.environ[key] = before
    with SENDING:
        for fd in (OUT, ERR):
            send(fd, {"type": "end", "interrupted": State.interrupted})
        State.call = ""


def parse(line: bytes) -> dict[str, Any] | None:
    with suppress(ValueError, TypeError, KeyError, AttributeError, RecursionError):
        request = loads(line)
        if request["id"].isalnum() and isinstance(request["code"], str):
            return {**request, "env": dict(request.get("env") or {})}
    return None


def make_room() -> None:
    """Gives the code a `__main__` of its own."""
    vars(builtins)["display"] = display
    vars(USER)["__builtins__"] = builtins
    sys.modules["__main__"] = USER
    sys.argv = [""]
    sys.unraisablehook = on_unraisable
    sys.meta_path.insert(0, Adapter())


def main() -> None:
    signal.signal(signal.SIGINT, on_sigint)
    empty = os.open(os.devnull, os.O_RDONLY)
    os.dup2(empty, 0)
    os.close(empty)
    make_room()
    with open(REQUESTS, "rb") as requests:
        for request in filter(None, map(parse, requests)):
            serve(request)
    # A normal exit flushes the code's files, but would wait for its threads without limit.
    deadline = Timer(1, os._exit, [0])
    deadline.daemon = True
    deadline.start()


if __name__ == "__main__":  # An isolate calls serve() itself.
    main()
