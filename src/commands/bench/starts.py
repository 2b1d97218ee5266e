"""For each number on standard input, runs `true` in that many new sandboxes at once.

It prints how many failed. A 0 shows that it has started.
"""

import sys
from concurrent.futures import ThreadPoolExecutor

from e2b import Sandbox


def fails(_: int) -> bool:
    try:
        return bool(Sandbox.create("host").commands.run("true").exit_code != 0)
    except Exception as error:
        print(error, file=sys.stderr)
        return True


with ThreadPoolExecutor(1000) as pool:
    for line in sys.stdin:
        count = int(line)
        print(int(fails(0)) if count == 1 else sum(pool.map(fails, range(count))), flush=True)
