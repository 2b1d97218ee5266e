"""What the oldest and the newest `e2b` must both do."""

import json
import time
import urllib.error
import urllib.request

import pytest
from e2b import (
    CommandExitException,
    FileType,
    PtySize,
    Sandbox,
    SandboxQuery,
    Template,
    TimeoutException,
    Volume,
    wait_for_file,
)

CURL = "curl -sS -m 20 -o /dev/null -w '%{http_code}' https://{}/page || true"


def status(url, data=None, **headers):
    try:
        return urllib.request.urlopen(urllib.request.Request(url, data, headers)).status
    except urllib.error.HTTPError as error:
        return error.code


def reaches(sandbox, host):
    return sandbox.commands.run(CURL.replace("{}", host)).stdout == "200"


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_commands_and_terminals(create):
    sandbox = create(envs={"A": "1", "B": "1"})
    result = sandbox.commands.run("echo $A$B $E2B_SANDBOX_ID; pwd >&2", envs={"B": "2"}, cwd="/tmp")
    assert (result.stdout, result.stderr) == (f"12 {sandbox.sandbox_id}\n", "/tmp\n")
    assert len(sandbox.commands.run("head -c 3000000 /dev/zero").stdout) == 3000000
    with pytest.raises(CommandExitException) as failure:
        sandbox.commands.run("exit 3")
    assert failure.value.exit_code == 3
    with pytest.raises(TimeoutException):
        sandbox.commands.run("sleep 600", timeout=0.5)
    until(lambda: sandbox.commands.list() == [])

    cat = sandbox.commands.run("head -1", background=True, stdin=True)
    cat.disconnect()
    assert [(it.pid, it.args[-1]) for it in sandbox.commands.list()] == [(cat.pid, "head -1")]
    again = sandbox.commands.connect(cat.pid)
    sandbox.commands.send_stdin(cat.pid, "typed\n")
    assert again.wait().stdout == "typed\n"

    terminal, shown = sandbox.pty.create(PtySize(rows=24, cols=80)), []
    sandbox.pty.resize(terminal.pid, PtySize(rows=30, cols=99))
    sandbox.pty.send_stdin(terminal.pid, b"stty size; exit\n")
    terminal.wait(on_pty=shown.append)
    assert b"30 99" in b"".join(shown)


def test_files_and_watches(create):
    files = create().files
    files.make_dir("d")
    watch = files.watch_dir("d", recursive=True)
    names = ['d/a "b"', "d/e/é%20"]
    files.write_files([{"path": name, "data": bytes(range(256)) * 9000} for name in names])
    assert files.read(names[1], format="bytes") == bytes(range(256)) * 9000
    listed = [(it.path, it.type, it.owner) for it in files.list("d", depth=2)]
    assert listed == [
        ('/home/user/d/a "b"', FileType.FILE, "user"),
        ("/home/user/d/e", FileType.DIR, "user"),
        ("/home/user/d/e/é%20", FileType.FILE, "user"),
    ]
    seen = set()
    until(lambda: seen.update(it.name for it in watch.get_new_events()) or "e/é%20" in seen)
    files.write("/app/x", "outside the home folder")
    assert files.rename("/app/x", "/app/y/z").owner == "user"
    files.remove("/app/y")
    assert not files.exists("/app/y/z")


def test_signed_urls_open_one_file_and_wrong_ones_are_limited(create):
    sandbox = create()
    upload = sandbox.upload_url("a", use_signature_expiration=600)
    assert status(upload, b"sent", **{"Content-Type": "application/octet-stream"}) == 200
    url = sandbox.download_url("a")
    assert urllib.request.urlopen(url).read() == b"sent"
    assert status(upload) == status(url, b"x") == status(url.replace("path=a", "path=b")) == 401
    until(lambda: status(url.replace("path=a", "path=b")) == 429)
    assert status(url) == 200


def test_a_token_opens_only_its_sandbox(create):
    own, other = create(), create()
    other.files.write("a", "x")

    def read(token):
        route = {"E2b-Sandbox-Id": other.sandbox_id, "E2b-Sandbox-Port": "49983"}
        return status(f"{other.envd_api_url}/files?path=a", **route, **{"X-Access-Token": token})

    assert read(other._envd_access_token) == 200
    assert read(own._envd_access_token) == read(other.traffic_access_token) == read("") == 401


def test_timeouts_pauses_and_ports(create, stockade):
    doomed = create(metadata={"a b": "c/d&e"})
    found = Sandbox.list(query=SandboxQuery(metadata={"a b": "c/d&e"})).next_items()
    assert [it.sandbox_id for it in found] == [doomed.sandbox_id]
    assert doomed.get_metrics()[0].mem_used > 0
    doomed.set_timeout(1)
    until(lambda: doomed.sandbox_id not in stockade("ls", "-q"))

    for wakes in (False, True):
        lifecycle = {"on_timeout": "pause", "auto_resume": wakes}
        sandbox = create(lifecycle=lifecycle, network={"allow_public_traffic": wakes})
        server = sandbox.commands.run("python3 -m http.server 8000", background=True, timeout=0)
        server.disconnect()
        url, host = sandbox.envd_api_url, {"Host": sandbox.get_host(8000)}
        token = {"E2B-Traffic-Access-Token": sandbox.traffic_access_token}
        until(lambda: status(url, **host, **token) == 200)  # noqa: B023
        assert status(url, **host) == (200 if wakes else 401)
        sandbox.set_timeout(0)
        until(lambda: sandbox.get_info().state == "paused")  # noqa: B023
        assert (status(url, **host, **token) == 200) == wakes
        assert [it.pid for it in sandbox.connect().commands.list()] == [server.pid]

    native = stockade("create").strip()
    assert not Sandbox.kill(native)
    stockade("rm", native)


def test_snapshots_and_volumes(create):
    volume = Volume.create("data")
    volume.make_dir("/d/e", force=True)
    assert volume.write_file("/d/f", "stored", mode=0o640).mode == 0o640
    sandbox = create(volume_mounts={"/data": volume})
    assert (
        sandbox.commands.run("cat /data/d/f; echo new > /data/d/g; echo own > a").stdout == "stored"
    )
    assert volume.read_file("/d/g") == "new\n"
    assert [it.path for it in volume.list("/d")] == ["/d/e", "/d/f", "/d/g"]
    sandbox.commands.run("ln -s /usr/bin/true /data/out")
    with pytest.raises(Exception, match="not found|No such"):
        volume.read_file("/out")
    snapshot = sandbox.create_snapshot().snapshot_id
    sandbox.kill()
    assert create(snapshot).files.read("a") == "own\n"
    assert Sandbox.delete_snapshot(snapshot) and Volume.destroy(volume.volume_id)


def test_the_network_is_the_keys_and_can_only_be_narrowed(create, stockade):
    sandbox = create(allow_internet_access=True, network={"allow_out": ["six.test"]})
    assert [reaches(sandbox, f"{it}.test") for it in ("a", "b", "six")] == [True, True, False]
    assert json.loads(stockade("inspect", sandbox.sandbox_id))["ceilings"]
    assert not reaches(create(allow_internet_access=False), "a.test")
    narrow = create(network={"deny_out": ["0.0.0.0/0"], "allow_out": ["b.test"]})
    assert [reaches(narrow, f"{it}.test") for it in "ab"] == [False, True]
    narrow.update_network({"deny_out": ["b.test"]})
    assert [reaches(narrow, f"{it}.test") for it in "ab"] == [True, False]


def test_a_template_is_built_and_tagged(create, tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/a b.txt").write_text("copied ")
    (tmp_path / "c").write_text("too ")
    recipe = (
        Template(file_context_path=tmp_path)
        .from_image("tiny")
        .set_workdir("/srv/$app")
        .copy("src", "in")
        .copy("c", "/c", mode=0o600)
        .set_envs({"A": 'x "y"\\', "LINES": "1\n2"})
        .run_cmd("cat in/* /c > made; whoami >> made")
        .run_cmd("touch /by-root", user="root")
        .set_start_cmd("touch /tmp/up; sleep 600", wait_for_file("/tmp/up"))
    )
    Template.build(recipe, "app", tags=["v1", "default"])
    assert Template.exists("app") and not Template.exists("other")
    script = 'cat made; pwd; echo "$A$LINES"; ls /by-root /tmp/up'
    expected = 'copied too user\n/srv/$app\nx "y"\\1\n2\n/by-root\n/tmp/up\n'
    assert create("app").commands.run(script).stdout == expected
    Template.assign_tags("app:v1", ["v2"])
    Template.remove_tags("app", ["v1"])
    assert sorted(it.tag for it in Template.get_tags("app")) == ["default", "v2"]
    assert create("app:v2").commands.run(script).stdout == expected
    with pytest.raises(Exception, match="not found"):
        create("app:v1")
    with pytest.raises(Exception, match="7"):
        Template.build(Template().from_template("app").run_cmd("exit 7"), "failing")
