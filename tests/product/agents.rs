//! Coding agents' kits.

use std::fs;
use std::io::Read;
use std::process::Stdio;

use rustix::process::Signal;

use crate::harness::*;
use crate::need;

#[test]
fn a_kit_is_installed_once_gets_its_key_brokered_and_ends_in_a_review() {
    in_own_namespaces(|| {
        let (stockade, site) = Site::with_server("");
        stockade.make_images("image('a', busybox())");
        stockade.ok(&["template", "import", "tiny", "a"]);
        stockade.make_project("echo old > a");
        let path = stockade.ok(&["agent", "mine", "--edit"]);
        assert!(fs::read_to_string(path.trim()).unwrap().contains("ANTHROPIC_API_KEY"));
        let kit = r#"version = 1
            command = 'echo "$0 $1 $A $TOKEN" > a; [ -f /installed ] || curl -fsS -H "Authorization: $TOKEN" https://a.test/page'
            env.A = "1"
            key = { env = "TOKEN", hosts = ["a.test"] }
            template.dockerfile = "FROM tiny\nRUN touch /installed""#;
        fs::write(path.trim(), kit).unwrap();
        let run = |key: &str, options: &[&str]| {
            let mut agent = stockade.command(&[&["agent", "mine"], options, &["--", "two words"]].concat());
            text(&agent.current_dir(stockade.path("project")).env("TOKEN", key).output().unwrap().stderr)
        };
        assert!(run("", &[]).contains("set TOKEN"));
        assert!(run("the-value", &["--name", "first"]).contains("RUN touch"));
        let again = run("", &[]);
        assert!(again.contains("M a") && !again.contains("RUN touch"), "{again}");
        assert!(stockade.ok(&["diff", "first", "--patch"]).contains("+mine two words 1 stockade_placeholder_"));
        assert_eq!(stockade.on_host("cat project/a"), "old\n");
        run("", &["--template", "host"]);
        assert_eq!(site.requests()[0]["headers"]["authorization"], "the-value");

        fs::write(path.trim(), kit.replace("command", "comand")).unwrap();
        assert!(run("", &[]).contains("line 2"));
    });
}

/// Root only prepares the namespaces. The rest runs as `nobody` with a uid range, and builds `base` too.
#[test]
fn the_real_agents_work_without_root_against_mock_models() {
    let [debian, agents] =
        ["DEBIAN", "AGENTS"].map(|name| std::env::var(format!("STOCKADE_TEST_{name}")).unwrap_or_default());
    need!(
        is_root() && !debian.is_empty() && !agents.is_empty(),
        "it takes minutes, so it needs STOCKADE_TEST_LONG=1 and root"
    );
    in_own_namespaces(|| {
        let stockade = Stockade::new();
        // For its CA.
        drop(Site::start(&stockade));
        let hosts = ["api.anthropic.com", "api.openai.com", "npm.test"];
        let names = hosts.map(|host| format!("DNS:{host}")).join(",");
        stockade.make_project("echo old > a");
        stockade.on_host(&format!(
            "ln -s '{debian}' debian; ln -s '{agents}' agents; cp debian/root.tar {:?} .; mkdir home
            openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=vendors -keyout vendors.key -out vendors.pem \
                -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName={names} 2>/dev/null
            echo nobody:1000000:65536 > ids; for table in /etc/subuid /etc/subgid; do mount --bind ids $table; done",
            binary()
        ));
        let pins = hosts.map(|host| format!("'{host}=127.0.0.1'")).join(", ");
        stockade.configure(&format!("upstream_ca = '../ca.pem'\nresolve = ['a.test=127.0.0.1', {pins}]"));
        stockade.on_host("chown -R nobody: .; chown root: ids");
        let mut node = stockade.program("/usr/bin/node");
        let mut vendors = node.args(["-e", include_str!("harness/vendors.js")]).stdout(Stdio::piped()).spawn().unwrap();
        vendors.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();

        let as_nobody = |script: &str| {
            let clean = r#"exec setpriv --reuid 65534 --regid 65534 --clear-groups env -i PATH="$PWD:/usr/bin:/bin" HOME="$PWD/home" \
                STOCKADE_DATA_DIR="$PWD/data" npm_config_registry=https://npm.test/ sh -ec "$0""#;
            stockade.program("sh").args(["-c", clean, script]).output().unwrap()
        };
        let base = include_str!("../../templates/base.Dockerfile").split_whitespace().nth(1).unwrap();
        as_nobody(&format!("stockade template import {base} root.tar"));
        let rounds = [("claude", "ANTHROPIC", "-p go"), ("codex", "OPENAI", "exec go")].map(|(kit, vendor, task)| {
            let ran = as_nobody(&format!(
                "cd project; {vendor}_API_KEY=made-up-{kit} timeout 900 stockade agent {kit} --name {kit} -- {task}; stockade diff {kit} --patch"
            ));
            (kit, vendor, ran)
        });
        as_nobody(
            "stockade rm claude codex; stockade template ls -q | xargs -n1 stockade template rm; stockade template prune",
        );
        stockade.end_server(Signal::TERM);
        vendors.kill().and_then(|()| vendors.wait()).unwrap();
        for (kit, vendor, ran) in rounds {
            let said = success(ran);
            assert!(
                said.contains("all done") && said.contains(&format!("+{vendor}_API_KEY=stockade_placeholder_")),
                "{said}"
            );
            assert!(
                !said.contains("made-up") && stockade.on_host("cat keys.log").contains(&format!("made-up-{kit}\n"))
            );
        }
    });
}
