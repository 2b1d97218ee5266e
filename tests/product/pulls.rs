//! Pulls from a real registry on loopback, to which `skopeo` has pushed.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use serde_json::json;

use crate::harness::*;
use crate::need;

/// `me`, with the password `hunter2`.
const ACCOUNT: &str = "me:$2y$04$PHrmOzjY4/UyrCQ.XQcAIOSiOID1WDKkVfHzgJV8lJL1NBFguA566";
const CONFIG: &str = "{version: 0.1, storage: {filesystem: {rootdirectory: registry}}, http: {addr: '127.0.0.1:5000'}, auth: {htpasswd: {realm: r, path: accounts}}}";

/// The registry on port 5000, which wants Basic credentials, and the ports of `front.js`.
struct Registry([Child; 2]);

impl Registry {
    fn start(stockade: &Stockade) -> Self {
        std::fs::write(stockade.path("accounts"), ACCOUNT)
            .and(std::fs::write(stockade.path("registry.yml"), CONFIG))
            .unwrap();
        let start = |program: &str, arguments: [&str; 2]| {
            stockade.program(program).args(arguments).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap()
        };
        let mut registry = Self([
            start("sh", ["-c", "exec docker-registry serve registry.yml >/dev/null"]),
            start("/usr/bin/node", ["-e", include_str!("harness/front.js")]),
        ]);
        assert_eq!(BufReader::new(registry.0[1].stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap(), 1);
        wait_for("the registry listens", || std::net::TcpStream::connect("127.0.0.1:5000").is_ok());
        registry
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        self.0.iter_mut().for_each(|child| drop(child.kill().and_then(|()| child.wait())));
    }
}

fn push(stockade: &Stockade, layout: &str, name: &str, options: &str) {
    let login = "--dest-tls-verify=false --dest-creds me:hunter2 --authfile none.json";
    stockade.on_host(&format!(
        "skopeo --insecure-policy copy -q --all {login} {options} oci:{layout}:1 docker://127.0.0.1:5000/{name}"
    ));
}

/// The port takes its login from a credential helper.
fn log_in(stockade: &Stockade, port: u16) {
    let config = json!({ "auths": { "127.0.0.1:5000": { "auth": "bWU6aHVudGVyMg==" } }, "credHelpers": { format!("127.0.0.1:{port}"): "test" } });
    stockade.on_host(&format!(
        r#"mkdir -p .docker bin; echo '{config}' > .docker/config.json
           printf '#!/bin/sh\nread host; echo %s' "'"'{{"Username": "me", "Secret": "hunter2"}}'"'" > bin/docker-credential-test; chmod +x bin/*"#
    ));
}

fn start_server(stockade: &Stockade, config: &str) {
    stockade.configure(&format!("pool = 0\n{config}"));
    let path = format!("{}:{}", stockade.path("bin").display(), std::env::var("PATH").unwrap());
    success(stockade.command(&["ls"]).env("PATH", path).env_remove("DOCKER_CONFIG").output().unwrap());
}

fn blobs(stockade: &Stockade) -> Vec<String> {
    stockade.on_host("touch blobs.log; cat blobs.log; rm blobs.log").lines().map(String::from).collect()
}

#[test]
fn an_image_is_pulled_on_first_use_with_either_kind_of_login() {
    in_own_namespaces(|| {
        let stockade = Stockade::new();
        let _registry = Registry::start(&stockade);
        stockade.make_images("image('list', busybox(), architectures=['mips', OWN]); image('more', busybox(), [entry('f', 'more')]); image('other', [entry('a')], architectures=['mips', 's390x'])");
        for (layout, name, options) in [
            ("list", "list:1", ""),
            ("list", "docker:1", "--format v2s2"),
            ("more", "zstd:1", "--dest-compress-format zstd"),
            ("other", "other:1", ""),
        ] {
            push(&stockade, layout, name, options);
        }
        start_server(&stockade, "");
        for port in [5000, 5001] {
            assert!(
                stockade
                    .refused(&["run", "--template", &format!("127.0.0.1:{port}/list:1"), "true"])
                    .contains("docker login")
            );
        }
        log_in(&stockade, 5001);
        let run =
            |image: &str| stockade.ok(&["run", "--template", image, "-c", "cat /f 2>/dev/null; test $ARCH != mips"]);
        let images = ["127.0.0.1:5001/list:1", "127.0.0.1:5001/list:1", "127.0.0.1:5001/docker:1"];
        std::thread::scope(|scope| drop(images.map(|image| scope.spawn(move || run(image)))));
        assert_eq!(blobs(&stockade).len(), 3, "each image's configuration, and their one layer");
        assert_eq!((run("127.0.0.1:5001/zstd:1"), blobs(&stockade).len()), ("more".into(), 2));
        run("127.0.0.1:5000/docker:1");
        assert_eq!(stockade.stored_images(), [2, 2, 0]);

        let digest = stockade.ok(&["template", "pull", "named", "127.0.0.1:5000/list:1"]);
        assert!(stockade.on_host("cat list/index.json").contains(digest.trim()));
        assert_eq!(stockade.ok(&["template", "pull", &format!("127.0.0.1:5000/list@{}", digest.trim())]), digest);
        for (image, cause) in [
            ("127.0.0.1:5000/other:1", "linux/s390x"),
            ("127.0.0.1:5000/list:2", "the tag"),
            ("127.0.0.1:5009/a:1", "network"),
            ("Not/Valid:1", "not the name"),
        ] {
            let error = stockade.refused(&["run", "--template", image, "true"]);
            assert!(error.contains(cause), "{error}");
        }
        assert!(!stockade.on_host("cat data/server.log").contains("hunter2"));
    });
}

#[test]
fn a_mirror_that_fails_and_cuts_is_retried_and_one_that_lies_is_caught() {
    in_own_namespaces(|| {
        let stockade = Stockade::new();
        let _registry = Registry::start(&stockade);
        stockade.make_images("image('a', busybox()); image('b', [entry('f', os.urandom(300000))])");
        push(&stockade, "a", "library/small:1", "");
        push(&stockade, "b", "changed:1", "");
        start_server(
            &stockade,
            "[images.mirrors]\ndefault = ['http://127.0.0.1:5002']\n'127.0.0.1:5000' = ['http://127.0.0.1:5002']",
        );
        assert_eq!(stockade.ok(&["run", "--template", "small:1", "--ttl", "5", "echo", "hi"]), "hi\n");
        assert!(blobs(&stockade).iter().any(|line| line.contains("bytes=")));
        assert!(stockade.refused(&["template", "pull", "127.0.0.1:5002/changed:1"]).contains("digest"));
        assert_eq!(stockade.stored_images(), [1, 1, 0]);
        push(&stockade, "b", "lacking:1", "");
        log_in(&stockade, 5001);
        stockade.ok(&["template", "pull", "127.0.0.1:5000/lacking:1"]);
    });
}

#[test]
fn a_key_pulls_only_what_its_ceiling_lists_and_must_download_it_itself() {
    in_own_namespaces(|| {
        let stockade = Stockade::new();
        let _registry = Registry::start(&stockade);
        stockade.make_images("image('a', busybox())");
        push(&stockade, "a", "team/a:1", "");
        log_in(&stockade, 5001);
        start_server(&stockade, "");
        stockade.ok(&["template", "pull", "127.0.0.1:5001/team/a:1"]);
        blobs(&stockade);
        stockade.on_host("echo \"templates = ['127.0.0.1:5001/team/*', '*/a:2']\" > ceiling.toml");
        let (plain, listed) = (
            stockade.key_header(&["--project", "p"]),
            stockade.key_header(&["--project", "q", "--ceiling", "ceiling.toml"]),
        );
        let run = |key: &str, image: &str| {
            stockade.request_with(key, "POST", "/run", &json!({ "template": image, "command": "true" }).to_string())
        };
        run(&plain, "127.0.0.1:5001/team/a:1").error(403, "forbidden");
        run(&listed, "127.0.0.1:5000/team/a:1").error(403, "policy_denied");
        run(&listed, "127.0.0.1:5001/other/a:2").error(403, "forbidden");
        run(&listed, "127.0.0.1:5001/team/a:1").expect(200);
        assert_eq!((blobs(&stockade).len(), stockade.stored_images()), (2, [1, 1, 0]));
    });
}

#[test]
fn past_the_cache_limit_the_oldest_unused_image_goes() {
    in_own_namespaces(|| {
        let stockade = Stockade::new();
        let _registry = Registry::start(&stockade);
        stockade.make_images("for n in range(5): image(str(n), [entry('f', bytes([n]) * (1 << 20))])");
        (0..5).for_each(|n| push(&stockade, &n.to_string(), &format!("i:{n}"), ""));
        log_in(&stockade, 5001);
        start_server(&stockade, "[images]\ncache = '4608k'");
        let create = |n: u8| stockade.create(&["--template", &format!("127.0.0.1:5000/i:{n}")]);
        let names = || stockade.query("SELECT substr(name, -1) FROM templates ORDER BY 1").concat();
        stockade.ok(&["template", "pull", "named0", "127.0.0.1:5000/i:0"]);
        create(1);
        [2, 3, 2].into_iter().for_each(|n| drop(stockade.ok(&["rm", &create(n)])));
        stockade.ok(&["rm", &create(4)]);
        assert_eq!((names(), stockade.stored_images()), ("0124".into(), [4, 4, 0]));
        stockade.ok(&["template", "prune"]);
        assert_eq!(names(), "01");
    });
}

#[test]
fn an_image_reaches_allowed_hosts_and_trusts_the_proxy() {
    in_own_namespaces(|| {
        let (stockade, _site) = Site::with_server("");
        stockade.make_images(
            "own = [entry('etc/ssl/own.pem', 'OWN ROOTS'), link('etc/ssl/certs/ca-certificates.crt', '../own.pem'), link('etc/resolv.conf', '/run/none')]
             image('a', busybox(), own)",
        );
        stockade.ok(&["template", "import", "a", "a"]);
        let script = "wget -qO- http://a.test/page; head -1 $SSL_CERT_FILE; grep -c BEGIN /etc/ssl/own.pem; ! wget -q http://b.test";
        assert_eq!(
            stockade.ok(&["run", "--template", "a", "--allow", "a.test", "-c", script]),
            "hello\nOWN ROOTS\n2\n"
        );
    });
}

#[test]
fn a_policy_can_demand_a_cosign_signature_in_either_form() {
    let cosign = std::env::var("STOCKADE_TEST_COSIGN").unwrap_or_default();
    need!(!cosign.is_empty(), "scripts/test installs cosign 3 where there is micromamba, for the first user only");
    in_own_namespaces(|| {
        let stockade = Stockade::new();
        let registry = Registry::start(&stockade);
        stockade.make_images("image('a', busybox()); image('b', busybox(), architectures=['mips', OWN])");
        [("a", "old:1"), ("b", "new:1"), ("a", "attested:1")]
            .into_iter()
            .for_each(|(it, name)| push(&stockade, it, name, ""));
        log_in(&stockade, 5001);
        start_server(&stockade, "");
        let cosign = |arguments: &str| stockade.on_host(&format!("COSIGN_PASSWORD= '{cosign}' {arguments}"));
        for name in ["ours", "theirs"] {
            cosign(&format!("generate-key-pair --output-key-prefix {name}"));
            stockade.on_host(&format!(r#"echo "signed_by = '''$(cat {name}.pub)'''" > {name}.toml"#));
        }
        let is_allowed = |policy: &str, template: &str| {
            let output = stockade.output(&["run", "--policy-file", policy, "--template", template, "true"]);
            assert!(
                output.status.success() || text(&output.stderr).contains("`signed_by`"),
                "{}",
                text(&output.stderr)
            );
            output.status.success()
        };
        let offline = "--yes --key ours.key --use-signing-config=false --tlog-upload=false";
        for (image, form) in [("127.0.0.1:5000/old:1", "--new-bundle-format=false"), ("127.0.0.1:5000/new:1", "")] {
            assert!(!is_allowed("ours.toml", image));
            cosign(&format!("sign {offline} {form} {image}"));
            assert!(is_allowed("ours.toml", image) && !is_allowed("theirs.toml", image));
        }
        stockade.on_host("echo {} > claim.json");
        cosign(&format!("attest {offline} --predicate claim.json 127.0.0.1:5000/attested:1"));
        stockade.ok(&["template", "import", "imported", "a"]);
        assert!(["127.0.0.1:5000/attested:1", "imported", "host"].iter().all(|it| !is_allowed("ours.toml", it)));
        push(&stockade, "b", "old:1", "");
        stockade.ok(&["template", "pull", "127.0.0.1:5000/old:1"]);
        assert!(!is_allowed("ours.toml", "127.0.0.1:5000/old:1"));
        drop(registry);
        assert!(is_allowed("ours.toml", "127.0.0.1:5000/new:1"));
    });
}
