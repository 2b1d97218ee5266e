"""Runs `stockade bench` on a cluster, and measures what its shared parts spend on a sandbox."""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cluster import Cluster
from pods import BINARY

COUNT = 300
IDLE_S = 20


def cpu_ms(pid):
    """With its children's, such as a database's backends, whether they run or have ended."""
    try:
        threads = list(Path(f"/proc/{pid}/task").iterdir())
        children = [child for it in threads for child in (it / "children").read_text().split()]
        own = sum(int((it / "schedstat").read_text().split()[0]) for it in threads) / 1e6
        ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[13:15]
    except (FileNotFoundError, ProcessLookupError):
        return 0
    ended = sum(map(int, ticks)) * 1000 / os.sysconf("SC_CLK_TCK")
    return own + ended + sum(map(cpu_ms, children))


def costs(cluster):
    api, database = cluster.gateways[0], cluster.database

    def reading():
        log = float(database.query("SELECT pg_current_wal_lsn() - '0/0'")[0])
        # That query's backend is ending.
        time.sleep(0.2)
        return cpu_ms(database.process.pid), cpu_ms(cluster.of("gateway")[0].pid), log / 1024

    def measure(name, count, work):
        before, began = reading(), time.monotonic()
        result = work()
        seconds = time.monotonic() - began
        in_database, in_gateway, kib = ((new - old) / count for new, old in zip(reading(), before))
        print(f"{name}: database {in_database:.2f} ms of CPU and {kib:.1f} KiB of log,", end=" ")
        print(f"gateway {in_gateway:.2f} ms of CPU; {seconds:.1f} s in all")
        return result

    def in_threads(call, items):
        with ThreadPoolExecutor(8) as threads:
            return list(threads.map(call, items))

    measure("a second of three empty workers", IDLE_S, lambda: time.sleep(IDLE_S))
    ids = measure("a create", COUNT, lambda: in_threads(lambda _: api.create()["id"], range(COUNT)))
    measure("an exec", COUNT, lambda: in_threads(lambda it: api.sh(it, "true"), ids))
    time.sleep(IDLE_S)
    measure(f"a second of {COUNT} idle sandboxes", 60, lambda: time.sleep(60))
    measure(
        "a delete", COUNT, lambda: in_threads(lambda it: api("DELETE", f"/sandboxes/{it}"), ids)
    )


def main():
    folder = Path(tempfile.mkdtemp())
    folder.chmod(0o755)
    cluster = Cluster(folder)
    try:
        cluster.install()
        gateway, worker = cluster.gateways[0], cluster.of("worker")[0]
        key = gateway("POST", "/keys", {"allow_host_template": True})["key"]
        env = {**os.environ, "STOCKADE_API_KEY": key, "STOCKADE_DATA_DIR": str(folder / "single")}
        options = ["--only=cluster", f"--gateway={gateway.url}", f"--worker={worker.data}"]
        status = subprocess.run([BINARY, "bench", *options, *sys.argv[1:]], env=env).returncode
        costs(cluster)
    finally:
        cluster.end()
    sys.exit(status)


if __name__ == "__main__":
    main()
