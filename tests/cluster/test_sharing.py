"""What holds across workers and gateways."""

import json
import secrets
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from cluster import Client, Refused
from services import until


def at_once(count, call):
    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(call, range(count)))


def keyed(cluster, project, **more):
    request = {"project": project, "allow_host_template": True, **more}
    key = cluster.gateways[0]("POST", "/keys", request)["key"]
    return [Client(it.url, key) for it in cluster.gateways]


def test_creates_spread_and_a_refused_one_goes_elsewhere(cluster, api, other):
    made = at_once(30, lambda n: [api, other][n % 2].create())
    assert set(Counter(it["worker"] for it in made)) == {pod.worker for pod in cluster.of("worker")}
    assert all(it["disk_used_bytes"] for it in other("GET", "/sandboxes")["items"])

    # It is the emptiest by far, and finds only at a create that it lacks its own default tier.
    short = cluster.add("worker", 'default_tier = "gvisor"').start().wait()
    for _ in range(10):
        assert api.create()["worker"] != short.worker
        time.sleep(0.2)
    assert api.create(tier="container")["worker"] == short.worker
    assert cluster.pod_of(cluster.on(short, "create")) != short
    with pytest.raises(Refused, match="no `gvisor` tier"):
        api.create(tier="gvisor")
    short.delete()
    assert short.process.wait(60) == 0
    cluster.remove(short)


def test_quotas_names_and_budgets_hold_under_a_race(cluster, api):
    both = keyed(cluster, "raced", quotas={"sandboxes": 5})
    results = at_once(20, lambda n: both[n % 2].tries("POST", "/sandboxes", {}))
    made = [it["id"] for it in results if it != "quota_exceeded"]
    assert len(made) == 5

    def run(n):
        return both[n % 2].tries("POST", f"/sandboxes/{made[n % 5]}/exec", {"command": "true"})

    api("PUT", "/budgets/project/raced", {"commands": 7})
    assert at_once(20, run).count("budget_exceeded") == 13
    for sandbox in made:
        both[0]("DELETE", f"/sandboxes/{sandbox}")

    same = at_once(8, lambda n: cluster.gateways[n % 2].create(name="same", reuse=True))
    assert len({it["id"] for it in same}) == 1
    again = {"Idempotency-Key": "once"}
    same = at_once(8, lambda n: cluster.gateways[n % 2]("POST", "/sandboxes", {}, **again))
    assert len({it["id"] for it in same}) == 1


def test_templates_snapshots_and_workspaces_reach_every_worker(cluster, api, other, tmp_path):
    first, *rest = cluster.of("worker")
    (tmp_path / "Dockerfile").write_text("FROM tiny\nCOPY given /\nRUN cat /given >/built\n")
    mark = secrets.token_hex(16)
    (tmp_path / "given").write_text(mark)
    api.cli("template", "build", "built", tmp_path)
    sandbox = cluster.on(first, "create", "--template=built", "--workspace", tmp_path)
    other.sh(sandbox, "echo changed >given")
    snapshot = other("POST", f"/sandboxes/{sandbox}/snapshots", {})["id"]
    for pod in rest:
        assert cluster.on(pod, "run", "--template=built", "--", "cat", "/built") == mark
        copy = cluster.on(pod, "create", f"--template={snapshot}")
        assert (cluster.pod_of(copy), api.sh(copy, "cat given")) == (pod, "changed\n")
        assert "+changed" in other.cli("diff", copy, "--patch")
    assert all(it["awaits_review"] for it in api("GET", "/sandboxes")["items"] if it["workspace"])

    for name in cluster.storage.names("workspaces") + cluster.storage.names("snapshots"):
        assert mark.encode() not in cluster.storage.curl(f"bucket/stockade/{name}")
    api("DELETE", f"/snapshots/{snapshot}")
    assert cluster.storage.names(f"snapshots/{snapshot}") == []
    until(lambda: not any((pod.data / "snapshots" / snapshot).exists() for pod in rest))


def test_an_object_that_is_not_the_clusters_own_is_never_used(cluster, api):
    first, second, _ = cluster.of("worker")
    sandbox = cluster.on(first, "create")
    one, two = (api("POST", f"/sandboxes/{sandbox}/snapshots", {})["id"] for _ in range(2))
    copy = ["-X", "PUT", "-H", f"x-amz-copy-source: /bucket/stockade/snapshots/{one}"]
    assert cluster.storage.curl(f"bucket/stockade/snapshots/{two}", *copy)
    with pytest.raises(AssertionError, match="is not the cluster's own"):
        cluster.on(second, "create", f"--template={two}")
    assert not (second.data / "snapshots" / two).exists()


def test_sandboxes_that_share_a_volume_share_a_worker(cluster, api, other):
    for name in ("one", "two"):
        api("POST", "/volumes", {"name": name})
    until(lambda: len(cluster.storage.names("volumes")) >= len(api("GET", "/volumes")["items"]))
    mounts = [{"name": "one", "path": "/one"}]
    made = at_once(6, lambda n: [api, other][n % 2].create(volumes=mounts))
    assert len({it["worker"] for it in made}) == 1
    api.sh(made[0]["id"], "echo shared >/one/note")
    both = [{"name": "two", "path": "/two"}, *mounts]
    assert other.sh(other.create(volumes=both)["id"], "cat /one/note") == "shared\n"


def test_a_stopped_sandbox_follows_its_volume(cluster, api):
    first, second, _ = cluster.of("worker")
    api("POST", "/volumes", {"name": "moving"})
    until(
        lambda: cluster.database.query("SELECT 1 FROM volumes WHERE name = 'moving' AND is_stored")
    )
    mounts = [{"name": "moving", "path": "/volume"}]
    for name in ("forked", "reused"):
        cluster.on(first, "create", f"--name={name}", "--volume=moving:/volume")
        api.sh(name, f"echo {name} >>/volume/note")
        api("POST", f"/sandboxes/{name}/stop")
    cluster.on(second, "create", "--volume=moving:/volume")
    made = [api("POST", "/sandboxes/forked/fork", {})["items"][0]]
    made.append(api.create(name="reused", reuse=True, volumes=mounts))
    assert [it["worker"] for it in made] == [second.worker] * 2
    assert api.sh("reused", "cat /volume/note") == "forked\nreused\n"


def test_a_policy_a_secret_and_an_approval_reach_every_worker(cluster, api, other, site):
    allow = '[[network]]\nhost = "site.test"\nports = [8099]\nsecret = "token"\n'
    ask = '[[commands]]\nmatch = "date *"\naction = "ask"\n'
    api("PUT", "/secrets/token", {"value": "first-value", "hosts": ["site.test:8099"], "env": "T"})
    api("PUT", "/policies/web", {"policy": allow + ask})
    sandboxes = [cluster.on(pod, "create", "--policy=web") for pod in cluster.of("worker")]
    fetch = 'curl -fsH "Authorization: $T" https://site.test:8099'
    other("PUT", "/secrets/token", {"value": "second-value"})
    for sandbox in sandboxes:
        api.sh(sandbox, f"{fetch} # second-value")
    assert site == ["second-value"] * 3
    assert "second-value" not in api.cli("audit", "--json", "--kind=exec")

    events = api.open("GET", "/api/v1/events")
    for sandbox in sandboxes:
        asker = api.spawn("exec", sandbox, "--", "date", "+ran")
        approval = json.loads(events.readline())["data"]
        assert [it["id"] for it in other("GET", "/approvals")["items"]] == [approval["id"]]
        assert other("GET", f"/approvals/{approval['id']}")["sandbox"] == sandbox
        other.cli("approve", approval["id"])
        assert asker.communicate()[0] == "ran\n"

    other("PUT", "/policies/web", {"policy": ""})
    for sandbox in sandboxes:
        api.sh(sandbox, f"! {fetch}")
    assert len(site) == 3


def test_one_audit_log_has_every_worker_and_outlasts_new_keys(cluster, api, other, site, tmp_path):
    sandboxes = [cluster.on(pod, "create", "--task=all") for pod in cluster.of("worker")]
    at_once(12, lambda n: api.sh(sandboxes[n % 3], f"echo {n}"))
    api.cli("audit", "rotate")
    ended = max(cluster.storage.names("audit"))
    (tmp_path / "ended").write_bytes(cluster.storage.curl(f"bucket/stockade/{ended}"))

    with pytest.raises(Refused, match="which the server does not write"):
        api("POST", "/server-keys/encryption/rotate")
    cluster.sealing_key = secrets.token_hex(32)
    cluster.set_secret("PATCH", "secrets/given")
    for pod in cluster.of("worker"):
        assert api.tries("POST", "/server-keys/encryption/rotate") in (
            "invalid_request",
            "conflict",
        )
        pod.mount_volumes()
    for kind in ("encryption", "signing", "ca", "identity"):
        api("POST", f"/server-keys/{kind}/rotate")
    fetch = 'curl -fsH "Authorization: $OLD" https://site.test:8099'
    for pod in cluster.of("worker"):
        cluster.on(pod, "run", "--task=all", "--secret=old", "-c", fetch)
    assert site == ["from before"] * 3
    assert len({(pod.data / "egress-ca.pem").read_text() for pod in cluster.of("worker")}) == 1
    assert len({other.open("GET", "/.well-known/jwks.json").read() for _ in range(6)}) == 1

    key = ["--key", tmp_path / "key"]
    (tmp_path / "key").write_text(other.cli("audit", "key"))
    other.cli("audit", "export", tmp_path / "log")
    assert "from the log's start" in api.cli("audit", "verify", tmp_path / "log", *key)
    assert "records verify" in api.cli("audit", "verify", tmp_path / "ended", *key)
    (tmp_path / "receipt").write_text(other.cli("receipt", "all"))
    api.cli("receipt", "verify", tmp_path / "receipt", *key)
    assert len(api.cli("audit", "--json", "--task=all", "--kind=exec").splitlines()) == 2 * 15
    metrics = api.open("GET", "/metrics").read().decode()
    assert all(f'kind="exec",worker="{pod.worker}"' in metrics for pod in cluster.of("worker"))
    assert api.tries("POST", "/backup", {}) == "unsupported"


def test_stopped_sandboxes_are_stored_and_leave_nothing(cluster, api, other):
    sandboxes = [
        cluster.on(pod, "create", "--idle=1", "--on-idle=stop") for pod in cluster.of("worker")
    ]
    until(lambda: all(cluster.storage.names(f"sandboxes/{it}") for it in sandboxes))
    assert api.sh(sandboxes[0], "echo woken") == "woken\n"
    api("POST", f"/sandboxes/{sandboxes[0]}/stop")
    assert len(cluster.storage.names(f"sandboxes/{sandboxes[0]}")) == 1
    assert len(other("POST", "/prune", {"ids": sandboxes})["items"]) == 3
    assert not any(cluster.storage.names(f"sandboxes/{it}") for it in sandboxes)
