"""Fits the interpreter's driver to an isolate, which has no processes, threads or sockets.

The host leaves `ask` and the driver's text in `sys`, and calls `sys.run` for each call.
"""

import builtins
import errno
import gc
import os
import sys
from collections.abc import Callable
from io import BytesIO
from json import dumps, loads
from types import ModuleType
from typing import Any, NoReturn

ADVICE = (
    "The isolate tier has only Python's standard library, without processes, threads or sockets. "
    "Use the `container` tier for this."
)
# Imported once, for all calls.
COMMON = ("collections", "datetime", "decimal", "itertools", "math", "random", "re", "time")
OF_MACHINES = {
    "os": "execv execvp fork forkpty getuid kill pipe popen system",
    "signal": "SIGALRM alarm setitimer",
    "hashlib": "pbkdf2_hmac scrypt",
}

ask_host: Callable[[bytes], bytes] = vars(sys).pop("ask")


def ask(verb: str, text: str = "", data: bytes = b"") -> bytes:
    answer = ask_host(f"{verb}\0{text}\0".encode() + data)
    if answer[0]:
        raise ConnectionError(answer[1:].decode())
    return answer[1:]


def load_driver() -> Any:
    driver, fcntl = ModuleType("driver"), ModuleType("fcntl")
    vars(fcntl).update(F_DUPFD_CLOEXEC=0, fcntl=lambda fd, *_: fd)
    sys.modules["fcntl"] = fcntl
    exec(vars(sys).pop("driver"), vars(driver))
    del sys.modules["fcntl"]
    return driver


driver = load_driver()
describe_plainly = driver.describe


def send(_fd: int, message: dict[str, Any]) -> None:
    if message["type"] in ("result", "exception"):
        ask("report", dumps({message["type"]: message}))


def needs_machine(error: BaseException) -> bool:
    if isinstance(error, AttributeError):
        return error.name in OF_MACHINES.get(getattr(error.obj, "__name__", ""), "").split()
    if isinstance(error, OSError):
        return error.errno in (errno.ENOTSUP, errno.ENOSYS)
    is_thread = isinstance(error, RuntimeError) and "start new thread" in str(error)
    is_zone = type(error).__name__ == "ZoneInfoNotFoundError"
    return is_thread or is_zone or isinstance(error, ModuleNotFoundError)


def describe(error: BaseException) -> dict[str, str]:
    details: dict[str, str] = describe_plainly(error)
    if needs_machine(error):
        details["message"] = f"{details['message'].rstrip('.')}. {ADVICE}"
        details["traceback"] += f"{ADVICE}\n"
    return details


def no_sockets(*_: Any, **__: Any) -> NoReturn:
    raise OSError(errno.ENOTSUP, "There are no sockets here, but urllib and http.client work")


class Exchange:
    """Stands in for a socket: the server makes the request once its response is wanted."""

    def __init__(self, host: str, port: int, tls: bool) -> None:
        self.head = dumps({"fetch": {"host": host, "port": port, "tls": tls}})
        self.request = bytearray()

    def sendall(self, data: bytes) -> None:
        self.request.extend(data)

    def makefile(self, *_: Any) -> BytesIO:
        request, self.request = bytes(self.request), bytearray()
        return BytesIO(ask("fetch", self.head, request))

    def close(self) -> None:
        self.request.clear()


def adapt_http(module: Any) -> None:
    def connect(self: Any) -> None:
        self.sock = Exchange(self.host, self.port, self.default_port == module.HTTPS_PORT)

    def without_context(self: Any, *args: Any, context: Any = None, **options: Any) -> None:
        module.HTTPConnection.__init__(self, *args, **options)

    module.HTTPConnection.connect = connect
    members = {"default_port": module.HTTPS_PORT, "__init__": without_context}
    module.HTTPSConnection = type("HTTPSConnection", (module.HTTPConnection,), members)
    module._create_https_context = lambda *_: None


def adapt(module: Any) -> None:
    if module.__name__ == "http.client":
        adapt_http(module)
    elif module.__name__ == "socket":
        module.socket.__init__ = module.getaddrinfo = module.gethostbyname = no_sockets
    elif module.__name__ == "asyncio":
        # Only threads and signals need to wake the loop.
        for name in ("_make_self_pipe", "_close_self_pipe", "_write_to_self"):
            setattr(module.selector_events.BaseSelectorEventLoop, name, lambda _: None)


def run() -> None:
    driver.State.count = 0
    sys.modules["random"].seed()
    driver.serve({"id": "0", **loads(ask("call"))})


vars(driver).update(send=send, describe=describe, adapt=adapt)
driver.ADAPTED = ("asyncio", "http.client", "socket")
vars(os)["_exit"] = lambda status: ask("exit", str(status & 0xFF))
os.environ.clear()
for name in COMMON:
    builtins.__import__(name)
sys.path.insert(0, "")
driver.make_room()
vars(sys)["run"] = run
# The collector would otherwise write to every page, and each copy would need its own.
gc.freeze()
