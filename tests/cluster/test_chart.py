"""The chart, as the real API server takes it, and who may talk to whom."""

import http.client
import json
import ssl
from pathlib import Path

import pytest
from services import certificate


def test_the_service_accounts_may_only_list_and_watch_their_namespaces_pods(cluster):
    kubernetes = cluster.kubernetes
    for role in ("gateway", "worker"):
        token, own = kubernetes.token_of(f"stockade-{role}"), "/api/v1/namespaces/default"
        assert kubernetes.call("GET", f"{own}/pods", token=token)[0] == 200
        for method, path in [
            ("GET", "/api/v1/pods"),
            ("GET", f"{own}/secrets"),
            ("GET", f"{own}/secrets/given"),
            ("GET", "/api/v1/nodes"),
            ("DELETE", f"{own}/pods/{cluster.pods[0].name}"),
            ("POST", f"{own}/pods"),
        ]:
            assert kubernetes.call(method, path, {} if method == "POST" else None, token)[0] == 403


def test_every_option_is_accepted_and_an_upgrade_keeps_the_certificates(cluster):
    kubernetes = cluster.kubernetes
    kubernetes("POST", "/api/v1/namespaces", {"metadata": {"name": "full"}})
    worker = {"tiers": ["gvisor"], "autoscaling": {"enabled": True}, "env": {"AWS_REGION": "x"}}
    worker["dataVolume"] = {"hostPath": {"path": "/disk"}}
    values = {"worker": worker, "gateway": {"tlsSecret": "public"}, "configIsSecret": True}
    secret = "/api/v1/namespaces/full/secrets/all-stockade-worker-certificate"
    cluster.helm("install", "all", "--namespace=full", domain="https://p.example.com", **values)
    before = kubernetes("GET", secret)["data"]
    cluster.helm("upgrade", "all", "--namespace=full", grace="1m", **values)
    assert kubernetes("GET", secret)["data"] == before

    scaler = kubernetes("GET", "/apis/autoscaling/v2/namespaces/full/horizontalpodautoscalers")
    metric = scaler["items"][0]["spec"]["metrics"][0]["pods"]["metric"]["name"]
    assert f"\n{metric} 0." in cluster.of("worker")[0].probe("/metrics")
    budgets = kubernetes("GET", "/apis/policy/v1/namespaces/full/poddisruptionbudgets")["items"]
    assert [it["spec"]["maxUnavailable"] for it in budgets] == [1, 1]
    with pytest.raises(AssertionError, match="give `storage`"):
        cluster.helm("template", "none", storage="")


def test_a_gateway_meets_the_restricted_standard_and_has_no_secret_but_its_certificate(cluster):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    metadata = {"name": "strict", "labels": labels}
    cluster.kubernetes("POST", "/api/v1/namespaces", {"metadata": metadata})
    gateway, worker = cluster.of("gateway")[0], cluster.of("worker")[0]
    for pod, status in [(gateway, 201), (worker, 403)]:
        account = {"metadata": {"name": f"stockade-{pod.role}"}}
        cluster.kubernetes("POST", "/api/v1/namespaces/strict/serviceaccounts", account)
        copy = {"metadata": {"name": pod.role}, "spec": pod.object["spec"]}
        assert cluster.kubernetes.call("POST", "/api/v1/namespaces/strict/pods", copy)[0] == status
    assert "given" not in json.dumps(gateway.object["spec"])


def test_a_worker_outlasts_its_sandboxes_and_can_limit_their_disks(cluster, api):
    sandbox = api.create()
    pod = next(it for it in cluster.of("worker") if it.worker == sandbox["worker"])
    own = int(Path(f"/proc/{pod.pid}/oom_score_adj").read_text())
    assert own < int(api.sh(sandbox["id"], "cat /proc/self/oom_score_adj"))
    assert "filling the host's disk" not in pod.log()
    api("DELETE", f"/sandboxes/{sandbox['id']}")


def test_a_worker_takes_only_members_and_only_workers_without_a_key(cluster, api, tmp_path):
    gateway, worker = cluster.of("gateway")[0], cluster.of("worker")[0]

    def ask(pair, path, **headers):
        tls = ssl.create_default_context(cafile=worker.folder / "certificates/ca.crt")
        tls.check_hostname, tls.verify_flags = False, ssl.VERIFY_DEFAULT
        if pair:
            tls.load_cert_chain(*pair)
        connection = http.client.HTTPSConnection(worker.address, 7701, context=tls, timeout=30)
        method, body = ("POST", '"counts"') if path.startswith("/cluster") else ("GET", None)
        connection.request(method, path, body, headers)
        return connection.getresponse().status

    for stranger in (None, certificate(tmp_path, "stranger", "DNS:worker.stockade")):
        with pytest.raises(OSError):
            ask(stranger, "/cluster/status")
    as_owner = {"stockade-cluster-sender": "owner"}
    for pod, statuses in [(gateway, [200, 403, 401]), (worker, [200, 200, 200])]:
        pair = [pod.folder / f"certificates/tls.{ending}" for ending in ("crt", "key")]
        found = [ask(pair, "/cluster/status"), ask(pair, "/cluster/errand")]
        assert [*found, ask(pair, "/api/v1/keys", **as_owner)] == statuses
    assert api.open("GET", "/api/v1/keys", None, {"Authorization": "", **as_owner}).status == 401
    assert api.open("POST", "/cluster/errand", '"counts"').status == 404


def test_a_worker_with_another_encryption_key_or_a_gateways_certificate_does_not_start(cluster):
    pod, gateway = cluster.add("worker"), cluster.of("gateway")[0]
    (pod.folder / "secret/sealing.key").write_text("0" * 64)
    assert pod.start().process.wait(60) == 125
    assert "not the cluster's encryption key" in pod.log()
    for name in ("tls.crt", "tls.key"):
        (pod.folder / "certificates" / name).write_text(
            (gateway.folder / "certificates" / name).read_text()
        )
    assert pod.start().process.wait(60) == 125
    assert "is not a worker's certificate" in pod.log()
    cluster.remove(pod)
