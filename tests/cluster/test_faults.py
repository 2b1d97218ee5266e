"""Pods that end or are cut off, and services that are down."""

import json
import secrets
import signal
import time
from pathlib import Path

import pytest
from cluster import Refused
from conftest import GRACE_S
from services import run, until


class Ticker:
    """A process in a sandbox that wakes all the time, as the host's kernel sees it."""

    def __init__(self, api, sandbox):
        self.mark = secrets.token_hex(8)
        loop = "while sleep 0.05; do :; done"
        api(
            "POST",
            f"/sandboxes/{sandbox}/exec",
            {"argv": ["sh", "-c", loop, self.mark], "detach": True},
        )
        until(self.moves)

    def wakings(self):
        counts = []
        for process in Path("/proc").glob("[0-9]*"):
            try:
                if (process / "cmdline").read_text().endswith(f"{self.mark}\0"):
                    counts.append((process / "schedstat").read_text())
            except (OSError, UnicodeError):
                pass
        return counts

    def moves(self):
        before = self.wakings()
        time.sleep(0.5)
        return self.wakings() != before


def test_a_gateway_is_killed(cluster, api, other):
    sandbox = api.create()["id"]
    command = {"command": "echo before; until [ -e go ]; do sleep 0.05; done; echo after"}
    stream = api.open("POST", f"/api/v1/sandboxes/{sandbox}/exec/stream", command)
    process = json.loads(stream.readline())["process"]
    gateway = cluster.of("gateway")[0]
    gateway.kill()
    other.sh(sandbox, "touch go")
    assert other.cli("logs", "--follow", sandbox, process) == "before\nafter\n"
    gateway.start().wait()
    assert api.sh(sandbox, "ls") == "go\n"


def test_a_drained_workers_sandboxes_go_on_elsewhere(cluster, api, other, tmp_path):
    pod = cluster.of("worker")[0]
    (tmp_path / "file").write_text("old\n")
    cluster.on(pod, "volume", "create", "carried")
    cluster.on(pod, "create", "--name=kept", "--template=tiny", "--volume=carried:/volume")
    api("PUT", "/policies/changing", {"policy": ""})
    cluster.on(pod, "create", "--name=paused", "--policy=changing")
    edited, passing = cluster.on(pod, "create", "--workspace", tmp_path), cluster.on(pod, "create")
    api.sh("kept", "echo own >/note; echo shared >/volume/note; ln /note /link; chown 7:8 /note")
    api.sh("paused", "echo held >note")
    api.sh(edited, "echo new >file")
    api.cli("diff", edited)
    api("POST", "/sandboxes/paused/pause")
    cluster.on(pod, "create", "--name=brief", "--retention=6s")
    busy = other.spawn("exec", "kept", "-c", "echo up; sleep 1; echo last >>/note")
    assert busy.stdout.readline() == "up\n"

    pod.delete()
    until(lambda: "draining" in pod.log())
    assert all(api.create()["worker"] != pod.worker for _ in range(3))
    assert (busy.wait(60), pod.process.wait(90)) == (0, 0)
    assert list(pod.data.glob("sandboxes/*")) == []
    cluster.remove(pod)

    assert api.get(passing)["failure"] == "its worker was drained"
    assert api.get(edited)["awaits_review"] and "recovered" not in api.get("kept")
    assert (
        other.sh("kept", "cat /link /volume/note; stat -c %u:%g /note")
        == "own\nlast\nshared\n7:8\n"
    )
    api("PUT", "/policies/changing", {"policy": '[[commands]]\nmatch = "rm *"\naction = "deny"\n'})
    assert api.tries("POST", "/sandboxes/paused/exec", {"command": "rm note"}) == "policy_denied"
    assert api.sh("paused", "cat note") == "held\n"
    other.cli("promote", edited, "--yes", "--to", tmp_path)
    assert (tmp_path / "file").read_text() == "new\n"
    # No worker has it, and its deadline holds all the same.
    until(lambda: api.tries("GET", "/sandboxes/brief") == "sandbox_not_found")


def test_a_workers_container_restarts(cluster, api):
    pod = cluster.of("worker")[0]
    cluster.on(pod, "create", "--name=kept")
    passing = cluster.on(pod, "create")
    api.sh("kept", "echo written >note; sync")
    pod.kill()
    with pytest.raises(Refused, match=f"worker {pod.worker} does not answer"):
        api.sh("kept", "true")
    pod.start().wait()
    assert api.sh("kept", "cat note") == "written\n"
    assert "recovered" not in api.get("kept") and api.get(passing)["state"] == "failed"


def test_a_worker_is_lost_and_another_is_cut_off_and_returns(cluster, api, other):
    killed, cut_off, survivor = cluster.of("worker")
    for name in ("plain", "stopped", "woken", "snapshotted"):
        cluster.on(killed, "create", f"--name={name}")
        api.sh(name, "echo saved >note")
    cluster.on(killed, "volume", "create", "lost")
    cluster.on(killed, "create", "--name=mounting", "--volume=lost:/volume")
    api.sh("mounting", "echo saved >/volume/note")
    cluster.on(cut_off, "create", "--name=twice")
    api.sh("twice", "echo saved >note")
    for name in ("stopped", "woken", "mounting"):
        api("POST", f"/sandboxes/{name}/stop")
    snapshots = {
        it: api("POST", f"/sandboxes/{it}/snapshots", {})["id"] for it in ("snapshotted", "twice")
    }
    for name in ("woken", "snapshotted", "twice"):
        api.sh(name, "echo later >note")
    api.sh("mounting", "echo later >/volume/note")
    ticker = Ticker(api, "twice")

    cluster.remove(killed)
    cut_off.set_connected(False)
    cut_off.set_ready(False)
    assert api.tries("POST", "/sandboxes/twice/exec", {"command": "true"}) == "unavailable"
    assert other.create()["worker"] == survivor.worker
    until(lambda: api.get("twice")["state"] == "stopped")
    assert ticker.wakings() and not ticker.moves()
    until(lambda: api.get("plain")["state"] == "failed")
    assert api.get("plain")["failure"] == "it was lost with its worker"

    # What it has gone back to stays for as long as it is needed.
    api("DELETE", f"/snapshots/{snapshots['snapshotted']}")
    for name in ("stopped", "woken", "snapshotted", "twice"):
        assert other.sh(name, "cat note") == "saved\n"
    assert (
        "recovered" not in api.get("stopped") and api.get("woken")["recovered"]["snapshot"] is None
    )
    assert {it: api.get(it)["recovered"]["snapshot"] for it in snapshots} == snapshots
    assert api.sh("mounting", "cat /volume/note") == "saved\n"
    assert "recovered" in next(it for it in api("GET", "/volumes")["items"] if it["name"] == "lost")
    assert "running (recovered)" in api.cli("ls") and "lost_volume" in api.cli("audit")

    frozen = ticker.wakings()
    cut_off.set_connected(True)
    cut_off.set_ready(True)
    while cut_off.process.poll() is None:
        assert 'is_fenced":false' not in cut_off.log() and len(ticker.wakings()) <= len(frozen)
        assert api.sh("twice", "cat note") == "saved\n"
    assert "has taken over from this worker" in cut_off.log() and not ticker.wakings()
    cut_off.start().wait()
    assert cluster.pod_of("twice") == survivor
    assert cluster.on(cut_off, "run", "--", "echo", "again") == "again"


def test_a_worker_that_is_back_in_time_loses_nothing(cluster, api):
    pod = cluster.of("worker")[0]
    sandbox = cluster.on(pod, "create")
    ticker = Ticker(api, sandbox)
    pod.set_connected(False)
    until(lambda: not ticker.moves())
    pod.set_connected(True)
    until(ticker.moves)
    assert until(lambda: api.tries("GET", f"/sandboxes/{sandbox}/processes") != "unavailable")
    assert "recovered" not in api.get(sandbox)


def test_the_database_crashes(cluster, api, other):
    sandbox = api.create(name="kept")["id"]
    ticker, pod = Ticker(api, sandbox), cluster.pod_of(sandbox)
    ending = other.spawn("exec", sandbox, "-c", "echo up; sleep 2; echo during")
    assert ending.stdout.readline() == "up\n"
    last = api.create(idle_s=2)["id"]
    cluster.database.crash()
    try:
        for request in [
            ("POST", "/sandboxes", {}),
            ("GET", "/sandboxes"),
            ("DELETE", "/sandboxes/kept"),
        ]:
            with pytest.raises(Refused, match="database cannot be used") as refusal:
                api(*request)
            assert (refusal.value.status, refusal.value.code) == (503, "unavailable")
        assert ending.communicate()[0] == "during\n"
        time.sleep(GRACE_S / 2)
        assert ticker.moves() and pod.probe("/healthz")
    finally:
        cluster.database.start()
        cluster.database.wait()
    until(lambda: api.tries("GET", "/sandboxes") != "unavailable")
    for it in (sandbox, last):
        assert until(
            lambda it=it: other.tries("GET", f"/sandboxes/{it}/processes") != "unavailable"
        )
    until(lambda: "exit 0" in api.cli("audit", "--sandbox=kept", "--kind=exec"))


def test_a_worker_that_alone_lacks_the_database_gets_no_creates(cluster, api):
    pod = cluster.of("worker")[0]
    rule = [*pod.enter, "ip", "rule"]
    run(*rule, "add", "ipproto", "tcp", "dport", "5432", "prohibit")
    try:
        cluster.database.query(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
            f"WHERE client_addr = '{pod.address}'"
        )
        until(lambda: all(api.tries("POST", "/sandboxes", {}) != "unavailable" for _ in range(4)))
    finally:
        run(*rule, "delete", "ipproto", "tcp", "dport", "5432", "prohibit")
    cluster.until_in_use()


def test_the_storage_is_down(cluster, api):
    api.create(name="kept")
    api.sh("kept", "echo written >note")
    sandbox = api.get("kept")["id"]
    cluster.storage.end()
    try:
        for path in ("snapshots", "stop"):
            with pytest.raises(Refused, match="storage cannot be used") as refusal:
                api("POST", f"/sandboxes/kept/{path}", {})
            assert refusal.value.code == "unavailable"
        assert api.get("kept")["state"] == "stopped"
        assert api.cli("run", "--", "echo", "no storage") == "no storage\n"
    finally:
        cluster.storage.start()
        cluster.storage.wait()
    until(lambda: cluster.storage.names(f"sandboxes/{sandbox}"))
    assert api.sh("kept", "cat note") == "written\n"


def test_kubernetes_is_down(cluster, api):
    sandbox = api.create()["id"]
    ticker, server = Ticker(api, sandbox), cluster.kubernetes.server.process
    server.send_signal(signal.SIGSTOP)
    try:
        time.sleep(GRACE_S / 2 + 1)
        assert ticker.moves() and api.sh(api.create()["id"], "echo still") == "still\n"
    finally:
        server.send_signal(signal.SIGCONT)
