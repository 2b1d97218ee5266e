import base64
import json

import pytest
from harness import tar_of
from stockade import ConflictError, InvalidRequestError, NotFoundError, Sandbox
from stockade.types import BuildStep, Expiring


def test_a_sandbox_is_paused_stopped_restored_and_pruned(client, sandbox):
    sandbox.files.write("a", "before")
    snapshot = sandbox.snapshot("ready")
    sandbox.files.write("a", "after")
    assert sandbox.restore(snapshot).memory_carried is False
    assert (sandbox.pause().state, sandbox.resume().state) == ("paused", "running")
    assert sandbox.stop().state == "stopped"
    result = sandbox.run("cat a")
    assert (result.stdout, result.restarted) == ("before", True)
    assert client.snapshots.list() == [snapshot]
    client.snapshots.delete("ready")
    assert client.snapshots.list() == []
    sandbox.stop()
    assert [it.id for it in client.sandboxes.prune(ids=[sandbox.id])] == [sandbox.id]


def test_forks_and_imports_have_its_files(client, sandbox):
    sandbox.files.write("a", "kept")
    (fork,) = sandbox.fork(labels={"a": "b"})
    with fork:
        assert (fork.files.read_text("a"), fork.info().parent) == ("kept", sandbox.id)
    imported = client.sandboxes.import_(sandbox.export(), name="imported")
    assert (imported.name, imported.files.read_text("a")) == ("imported", "kept")
    imported.delete()
    imported.delete()


def test_a_volume_outlives_its_sandbox(client):
    client.volumes.create("cache")
    mounts = [{"name": "cache", "path": "/data"}]
    with Sandbox(volumes=mounts) as sandbox:
        sandbox.files.write("/data/a", "kept")
        assert client.volumes.list()[0].sandboxes == [sandbox.id]
        with pytest.raises(ConflictError):
            client.volumes.delete("cache")
    assert client.run("cat /data/a", volumes=mounts).stdout == "kept"
    client.volumes.delete("cache")


def test_only_the_reviewed_changes_are_promoted(client, tmp_path):
    for name, content in {".gitignore": "*.log\n", "a.log": "", "b.log": ""}.items():
        (tmp_path / name).write_text(content)
    sandbox = Sandbox(workspace=client.upload(tmp_path, include=["a.log"]))
    assert sandbox.run("echo *.log; echo 1 >-new; echo 2 >other; echo 3 >.env").stdout == "a.log\n"
    review = sandbox.diff()
    assert {it.path: it.held for it in review.changes} == {
        "-new": None,
        ".env": "secret",
        "other": None,
    }
    sandbox.files.write("-new", "unreviewed")
    assert sandbox.review().outdated
    assert b"+1\n" in sandbox.patch(review)
    for mistake in ({"paths": []}, {"to": 5}):
        with pytest.raises(InvalidRequestError):
            sandbox.promote(review, **mistake)
    promotion = sandbox.promote(review, paths=["-new", ".env"])
    assert (promotion.paths, promotion.held_back) == (["-new"], [".env"])
    assert (tmp_path / "-new").read_text() == "1\n"
    assert not (tmp_path / "other").exists()
    sandbox.delete()


def test_a_port_is_dialled_and_linked_to(sandbox):
    serve = (
        "import socket; c = socket.create_server(('', 7000)).accept()[0]; c.send(c.recv(9).upper())"
    )
    sandbox.start(["python3", "-S", "-c", serve])
    with sandbox.dial(7000) as tunnel:
        tunnel.write(b"hi")
        assert (tunnel.read(), tunnel.read()) == (b"HI", b"")
    assert f"7000-{sandbox.id}" in sandbox.url(7000).url


def test_an_identity_token_names_the_sandbox(sandbox):
    identity = sandbox.identity("tests")
    claims = json.loads(base64.urlsafe_b64decode(identity.token.split(".")[1] + "=="))
    assert (claims["sandbox"], claims["aud"]) == (sandbox.id, "tests")
    assert identity.token not in repr(identity)


def test_an_expiry_is_announced(client):
    with client.sandboxes.create(ttl_s=1) as sandbox:
        notice = next(it for it in client.events() if isinstance(it, Expiring))
        assert notice.sandbox.id == sandbox.id


def test_templates_are_imported_built_changed_and_deleted(client):
    imported = client.templates.import_("acme/root", tar_of({"a": b"imported"}))
    assert client.templates.pull("acme/root").digest == imported.digest
    events = []
    context = client.upload_archive(tar_of({"b": b"copied"}))
    dockerfile = "FROM acme/root\nCOPY b /b\n"
    client.templates.build("app", dockerfile, context=context, progress=events.append)
    assert BuildStep(line=2, text="COPY b /b", cached=False) in events
    with Sandbox(template="app") as sandbox:
        assert sandbox.files.read("/a") + sandbox.files.read("/b") == b"importedcopied"
    assert client.templates.set("app", ready_timeout_s=5).settings == {"ready_timeout_s": 5}
    with pytest.raises(InvalidRequestError, match="ONBUILD"):
        client.templates.build("bad", "FROM scratch\nONBUILD RUN true\n")
    for template in client.templates.list():
        client.templates.delete(template.name)
    assert client.templates.prune().removed == []


def test_a_reference_cannot_reach_another_route(client, sandbox):
    with pytest.raises(NotFoundError, match="there is no sandbox"):
        client.sandboxes.connect(f"{sandbox.id}/processes")
