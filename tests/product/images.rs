//! Images that are imported, and what becomes of their layers.

use rustix::process::Signal;
use serde_json::json;

use crate::harness::*;

const LAYERS: &str = r#"
    lower = [entry("t"), *(entry(f"t/{name}", name) for name in "gone kept changed to-folder".split()), entry("t/opaque", mode=0o750),
        entry("t/opaque/old", "old"), entry("t/opaque/sub"), entry("t/opaque/sub/old", "old"), entry("t/tree"), entry("t/tree/a/b", "b"),
        entry("t/to-file"), entry("t/to-file/x", "x"), entry("t/real", uid=7, gid=8, mode=0o711), link("t/alias", "real"), entry("t/shared", "shared")]
    upper = [entry("t/.wh.gone", ""), entry("t/changed", "new"), entry("t/opaque/sub/new", "new"), entry("t/opaque/.wh..wh..opq", ""), entry("t/.wh.tree", ""),
        entry("t/to-folder"), entry("t/to-file", "file"), entry("t/alias/through", "through"), entry("t/one", "linked"), link("t/two", "t/one", tarfile.LNKTYPE),
        link("t/across", "t/shared", tarfile.LNKTYPE), entry("t/setuid", "x", mode=0o6755, uid=1000, gid=999), entry("t/sticky", mode=0o1777),
        entry("t/fifo", type=tarfile.FIFOTYPE), entry("t/" + "n" * 200 + "/" + "é" * 100, "long"), link("t/far", "x" * 300), entry("/t/../t/absolute", "a"),
        entry("t/marked", "m", pax_headers={"SCHILY.xattr.user.mark": "val\n\nue", "SCHILY.xattr.trusted.overlay.opaque": "y"})]
    image("layout", busybox(), lower, upper, [entry("t/tree"), entry("t/tree/again", "again")])"#;

fn run(stockade: &Stockade, template: &str, command: &str) -> String {
    stockade.ok(&["run", "--template", template, "-c", command])
}

#[test]
fn layers_unpack_as_umoci_unpacks_them() {
    let stockade = Stockade::running();
    stockade.make_images(LAYERS);
    stockade.ok(&["template", "import", "t", "layout"]);
    let list = |owners: &str| {
        format!(
            "cd t; find . | sort | xargs stat -c '%N %F %a {owners}'; find . -type f | sort | xargs stat -c '%n %h %Y'; find . -type f | sort | xargs cat"
        )
    };
    let (owners, rootless) = if is_root() { ("%u:%g", "") } else { ("", "--rootless") };
    std::fs::write(stockade.path("list"), list(owners)).unwrap();
    let expected = stockade.on_host(&format!(
        "umask 022; umoci unpack {rootless} --image layout:1 bundle >&2; cd bundle/rootfs; PATH=$PWD/bin LC_ALL=C sh ../../list"
    ));
    assert!(expected.contains("./real/through") && !expected.contains("gone"));
    assert_eq!(run(&stockade, "t", &list(owners)), expected);
    let owner = if stockade.has_root_user() { "1000:999 7:8\n" } else { "0:0 0:0\n" };
    assert_eq!(run(&stockade, "t", "echo $(stat -c %u:%g t/setuid t/real)"), owner);
    let marks = "import glob, os; [print(os.listxattr(path), os.getxattr(path, 'user.mark')) for path in glob.glob('data/images/layers/*/files/t/marked')]";
    assert_eq!(stockade.on_host(&format!("/usr/bin/python3 -c \"{marks}\"")), "['user.mark'] b'val\\n\\nue'\n");
}

#[test]
fn a_folder_a_tarball_docker_save_and_a_layout_all_import() {
    let stockade = Stockade::running();
    stockade.make_images("image('layout', busybox(), [entry('mark', 'here')]); open('root.tar', 'wb').write(tar(busybox() + [entry('mark', 'here')]))");
    stockade.on_host(
        "mkdir folder; tar -xf root.tar -C folder; gzip -k root.tar; zstd -q root.tar; tar -czf layout.tgz -C layout .
         skopeo --insecure-policy --tmpdir . copy -q oci:layout:1 docker-archive:saved.tar:a/b:1
         skopeo --insecure-policy copy -q --dest-compress-format zstd --dest-compress oci:layout:1 oci:zstd:1",
    );
    for path in ["layout", "layout.tgz", "saved.tar", "zstd"] {
        assert!(stockade.ok(&["template", "import", path, path]).starts_with("sha256:"));
        assert_eq!(run(&stockade, path, "cat /mark; id -u"), "here0\n");
    }
    assert_eq!(stockade.stored_images(), [2, 1, 0]);
    for path in ["folder", "root.tar", "root.tar.gz", "root.tar.zst"] {
        stockade.ok(&["template", "import", "my/root:1", path]);
        assert_eq!(run(&stockade, "my/root:1", "cat /mark; stat -c %u /mark"), "here0\n");
    }
    let piped = stockade
        .command(&["template", "import", "piped", "-"])
        .stdin(std::fs::File::open(stockade.path("root.tar")).unwrap())
        .output();
    assert_eq!(success(piped.unwrap())[7..71], stockade.on_host("sha256sum root.tar")[..64]);
    assert_eq!((stockade.stored_images(), stockade.ok(&["template", "ls"]).lines().count()), ([3, 2, 0], 7));
}

#[test]
fn an_images_settings_hold_in_commands_terminals_and_files_also_after_a_stop() {
    let stockade = Stockade::running();
    stockade.make_images(
        "tool = [entry('opt/bin/tool', '#!/bin/sh\\necho $(id -u):$(id -g) $PWD $A', mode=0o755), entry('srv/app', uid=1234)]
         image('layout', busybox(), tool, Env=['PATH=/opt/bin:/bin', 'A=b c'], User='app', WorkingDir='/srv/app')
         image('number', busybox(), User='1001'); image('bare', [entry('busybox', open('/bin/busybox', 'rb').read(), mode=0o755)])",
    );
    let digest = stockade.ok(&["template", "import", "t", "layout"]);
    let id = stockade.create(&["--template", "t", "--name", "n", "--idle", "2"]);
    assert_eq!(stockade.inspect(&id)["template_digest"], digest.trim());
    for round in 0..3 {
        for options in [&[][..], &["-t"], &["--shell-name", "s"]] {
            assert_eq!(stockade.ok(&[&["exec"], options, &[&id, "tool"]].concat()).trim(), "1234:4321 /srv/app b c");
        }
        stockade.request("PUT", &format!("/sandboxes/{id}/files?path=f{round}"), "x").expect(204);
        match round {
            0 => stockade.end_server(Signal::KILL),
            1 => wait_for("it has stopped", || stockade.inspect(&id)["state"] == "stopped"),
            _ => assert_eq!(stockade.sh(&id, "stat -c %u /srv/app/f? | xargs")["stdout"], "1234 1234 1234\n"),
        }
    }

    stockade.ok(&["template", "rm", "t"]);
    stockade.request("POST", "/sandboxes", r#"{"name": "n", "template": "t", "reuse": true}"#).expect(201);
    stockade.ok(&["template", "import", "t", "layout"]);
    stockade.ok(&["template", "import", "number", "number"]);
    assert_eq!(run(&stockade, "number", "echo $(id -u):$(id -g)"), "1001:0\n");
    stockade.ok(&["template", "import", "bare", "bare"]);
    assert_eq!(stockade.ok(&["run", "--template", "bare", "/busybox", "pwd"]), "/\n");
    let output = stockade.output(&["run", "--template", "bare", "-c", "true"]);
    assert!(output.status.code() == Some(127) && text(&output.stderr).contains("/bin/sh"));
    stockade.on_host("mkdir w; echo hi > w/f");
    assert_eq!(stockade.ok(&["run", "--template", "t", "--workspace", "w", "-c", "cat f; pwd"]), "hi\n/workspace\n");
}

#[test]
fn a_layer_writes_nothing_outside_and_a_sandbox_changes_no_layer() {
    let stockade = Stockade::running();
    stockade.on_host("mkdir outside; echo kept > outside/f");
    stockade.make_images(
        "out = os.path.abspath('outside')
         links = [link('out', out), link('up', '../' * 30 + out), link('etc/resolv.conf', out + '/f'), link('etc/gitconfig', out + '/f'), link('proc', out)]
         writes = [entry('out/.wh.f', ''), entry('out/a', 'a'), entry('up/b', 'b'), entry('../' * 30 + out + '/c', 'c')]
         image('one', busybox() + links + writes); image('two', busybox() + links, writes)
         image('hard', busybox(), [link('h', out + '/f', tarfile.LNKTYPE)])",
    );
    for name in ["one", "two"] {
        stockade.ok(&["template", "import", name, name]);
        let script = "cat out/a out/b out/c; mount -o remount,rw / 2>/dev/null || echo refused; echo changed > out/a; rm /bin/cat";
        assert_eq!([run(&stockade, name, script), run(&stockade, name, script)], ["abcrefused\n"; 2]);
    }
    assert!(stockade.refused(&["template", "import", "hard", "hard"]).contains("\"/h\""));
    assert_eq!(stockade.on_host("ls outside; cat outside/f"), "f\nkept\n");
}

#[test]
fn a_bad_image_gets_a_clear_error_and_leaves_nothing() {
    let stockade = Stockade::with_config("pool = 0\n[images]\nmax_size = '8M'\nmax_entries = 1000");
    stockade.make_images(
        "image('arm', [entry('a', 'a')], architectures=['mips']); image('large', [entry('a', bytes(5 << 20))], [entry('b', bytes(5 << 20))])
         image('many', [entry(str(n), '') for n in range(1001)]); image('deep', *([entry(str(n), '')] for n in range(257)))
         image('user', busybox(), User='absent'); image('junk', busybox(), b'junk' * 1000); image('changed', busybox(), [entry('a', 'a' * 999)])
         image('lacking', busybox()); open('cut.tar', 'wb').write(tar(busybox())[:99999]); open('cut.tgz', 'wb').write(gzip.compress(tar(busybox()))[:99999])
         size = lambda folder: sorted(Path(folder, 'blobs/sha256').iterdir(), key=lambda it: it.stat().st_size)
         size('lacking')[-1].unlink(); size('changed')[0].write_bytes(gzip.compress(tar([entry('a', 'b')])))
         open('long.tar', 'wb').write(tar([entry(str(n), 'a' * 99) for n in range(10100)])[:10050 * 1024 + 600]); open('empty', 'w'); open('empty.tar', 'wb').write(tar([])); open('text', 'w').write('FROM scratch')",
    );
    for (path, cause) in [
        ("arm", "linux/mips"),
        ("large", "8 MiB"),
        ("many", "1000 entries"),
        ("deep", "257 layers"),
        ("user", "`absent`"),
        ("junk", "cannot be used"),
        ("changed", "another digest"),
        ("lacking", "lacks"),
        ("cut.tar", "cut off"),
        ("long.tar", "cut off"),
        ("cut.tgz", "cannot be used"),
        ("empty", "cut off"),
        ("empty.tar", "no files"),
        ("text", "not a whole tar"),
        ("absent", "absent"),
    ] {
        let error = stockade.refused(&["template", "import", "t", path]);
        assert!(error.contains(cause), "{path}: {error}");
        assert_eq!(stockade.stored_images(), [0; 3], "{path}");
    }
    for name in ["host", "a@sha256:0", "../a", ""] {
        stockade.refused(&["template", "import", name, "arm"]);
    }
    assert_eq!(stockade.request("GET", "/templates", "").expect(200)["items"], json!([]));
}

#[test]
fn layers_are_shared_and_go_only_when_nothing_has_them() {
    let stockade = Stockade::running();
    stockade.make_images("image('a', busybox(), [entry('f', 'a')]); image('b', busybox(), [entry('f', 'b')]); image('deep', busybox(), *([entry(str(n), '')] for n in range(255)))");
    for name in ["a", "b"] {
        stockade.ok(&["template", "import", name, name]);
    }
    assert_eq!(stockade.stored_images(), [3, 2, 0]);
    let id = stockade.create(&["--template", "a", "--name", "n", "--idle", "1"]);
    wait_for("it has stopped", || stockade.inspect(&id)["state"] == "stopped");
    stockade.ok(&["template", "import", "a", "b"]);
    stockade.end_server(Signal::KILL);
    assert_eq!(run(&stockade, "a", "cat /f"), "b");
    stockade.ok(&["template", "rm", "a", "b"]);
    stockade.ok(&["template", "prune"]);
    assert_eq!((stockade.stored_images(), stockade.sh(&id, "cat /f")["stdout"].clone()), ([2, 1, 0], json!("a")));
    assert!(stockade.refused(&["run", "--template", "a", "true"]).contains("no template `a`"));
    stockade.ok(&["rm", &id]);
    assert!(stockade.ok(&["template", "prune"]).contains("MiB") && stockade.stored_images() == [0; 3]);
    stockade.ok(&["template", "import", "deep", "deep"]);
    assert_eq!(run(&stockade, "deep", "ls -d /[0-9]* | wc -l"), "255\n");
}

#[test]
fn templates_are_a_projects_own_and_a_policy_can_pin_them() {
    let stockade = Stockade::running();
    stockade.make_images("image('a', busybox()); image('b', busybox(), Env=['B=1'])");
    let digest = stockade.ok(&["template", "import", "--project", "p", "t", "a"]);
    let (own, other) =
        (stockade.key_header(&["--project", "p"]), stockade.key_header(&["--project", "q", "--allow-set-templates"]));
    let run = |key: &str, pattern: &str| {
        let request = json!({ "template": "t", "command": "true", "policy": format!("templates = ['{pattern}']") });
        stockade.request_with(key, "POST", "/run", &request.to_string())
    };
    let pin = format!("t@{}", digest.trim());
    run(&own, &pin).expect(200);
    run(&other, "t").error(400, "unknown_template");
    run(&own, "*@sha256:*").error(403, "policy_denied");
    stockade.request_with(&own, "DELETE", "/templates/t", "").error(403, "forbidden");
    stockade.request_with(&other, "DELETE", "/templates/t?project=p", "").error(403, "forbidden");
    stockade.ok(&["template", "import", "--project", "p", "t", "b"]);
    assert!(run(&own, &pin).error(403, "policy_denied").contains("digest"));
}
