"""Compiles the standard library into /tmp. The bytecode is never checked against its source."""

import os
from importlib.util import cache_from_source
from py_compile import PycInvalidationMode
from py_compile import compile as compile_file

LIBRARY = os.path.dirname(os.__file__)

for folder, _, names in os.walk(LIBRARY):
    for path in (f"{folder}/{name}" for name in names if name.endswith(".py")):
        target = "/tmp" + cache_from_source(path).removeprefix(LIBRARY)
        compile_file(path, target, invalidation_mode=PycInvalidationMode.UNCHECKED_HASH)
