"""The store on PostgreSQL, and a single server's move into it."""

import os

from cluster import Client
from services import run


def test_the_stores_own_tests_pass(cluster):
    env = {"STOCKADE_TEST_POSTGRES": cluster.database.url, **os.environ}
    env["STOCKADE_TEST_POSTGRES_CA"] = str(cluster.database.authority)
    said = run(os.environ["STOCKADE_TEST_STORE"], "--nocapture", env=env)
    assert "skipped" not in said and " 0 passed" not in said


def test_all_that_a_single_server_had_is_in_the_cluster(cluster, api, site):
    single = cluster.single
    assert single.moved.stdout == "moved: sandboxes 1, templates 1, snapshots 1, volumes 1\n"
    assert "storage cannot be used" in single.with_wrong_secret.stderr
    assert "in use already" in single.try_to_move().stderr

    old = Client(api.url, single.key)
    assert old.sh("old", "cat /note /shared/note") == "second\nours\n"
    assert old.cli("run", "--template=earlier", "-c", "cat /note") == "first\n"
    api.cli("run", "--secret=old", "-c", 'curl -fsH "Authorization: $OLD" https://site.test:8099')
    assert site == ["from before"]

    folder = cluster.folder
    (folder / "old.pem").write_text(single.audit_key)
    assert single.audit_key in api.cli("audit", "key")
    (folder / "receipt.json").write_text(api.cli("receipt", "old"))
    (folder / "keys.pem").write_text(api.cli("audit", "key"))
    api.cli("receipt", "verify", folder / "receipt.json", "--key", folder / "keys.pem")
    assert "echo second" in api.cli("audit", "--sandbox=old")
    assert api("GET", "/sandboxes/old/usage")["usage"]["commands"] == 3
    api("POST", "/sandboxes/old/stop")
