//! The package groups, with the real tools and with mirrors that each test builds.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::*;
use crate::need;

/// Is in every tool's settings on the server's side, and must stay there.
const PASSWORD: &str = "hunter2";

const WHEELS: &str = r#"
    for name in one two; do
        info=$name-1.dist-info; mkdir -p $info simple/$name; echo "print('$name')" > $name.py; touch $info/RECORD
        printf 'Metadata-Version: 2.1\nName: %s\nVersion: 1\n' $name > $info/METADATA
        printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' > $info/WHEEL
        /usr/bin/python3 -m zipfile -c $name-1-py3-none-any.whl $name.py $info
        echo "<!DOCTYPE html><a href='/$name-1-py3-none-any.whl'>$name</a>" > simple/$name/index.html
    done
    mkdir extra; mv simple/two extra"#;

const TARBALLS: &str = r#"
    publish() {
        mkdir -p package "$(dirname $1/$2)"; echo "console.log('$2')" > package/index.js
        fields="\"name\": \"$2\", \"version\": \"1.0.0\""; echo "{$fields}" > package/package.json; tar czf $1/$2.tgz package
        echo "{\"name\": \"$2\", \"dist-tags\": {\"latest\": \"1.0.0\"},
               \"versions\": {\"1.0.0\": {$fields, \"dist\": {\"tarball\": \"$3/$1/$2.tgz\"}}}}" > $1/$2
    }
    publish main one https://a.test; publish scoped @acme/two https://six.test:8443
    printf '%s\n' registry=https://a.test/main/ @acme:registry=https://six.test:8443/scoped/ //a.test/main/:_authToken=$0 > .npmrc"#;

/// One signed repository over HTTP in a one-line list, and one over HTTPS in a stanza.
const DEBS: &str = r#"
    export GNUPGHOME=$PWD/g; mkdir -m 700 g; trap 'gpgconf --kill gpg-agent' EXIT
    mkdir -p etc-apt/keyrings etc-apt/sources.list.d
    gpg -q --batch --passphrase '' --quick-gen-key mirror@a.test ed25519; gpg --export > etc-apt/keyrings/mirror.gpg
    publish() {
        mkdir -p $1 $1.d/DEBIAN $1.d/usr/bin; printf '#!/bin/sh\necho %s\n' $1 > $1.d/usr/bin/$1; chmod 755 $1.d/usr/bin/$1
        printf 'Package: %s\nVersion: 1\nArchitecture: all\nMaintainer: m\nDescription: d\nDepends: %s\n' $1 $2 > $1.d/DEBIAN/control
        dpkg-deb --root-owner-group --build $1.d $1/p.deb
        (cd $1; size() { wc -c < $1; }; sum() { sha256sum $1 | cut -c-64; }
         { cat ../$1.d/DEBIAN/control; printf 'Filename: p.deb\nSize: %s\nSHA256: %s\n' $(size p.deb) $(sum p.deb); } > Packages
         printf 'Date: %s\nSHA256:\n %s %s Packages\n' "$(date -Ru)" $(sum Packages) $(size Packages) | gpg --clearsign > InRelease)
    }
    publish tiny-one tiny-two; publish tiny-two libc6
    key=/etc/apt/keyrings/mirror.gpg
    echo "deb [signed-by=$key] http://me:$0@a.test/tiny-one ./" > etc-apt/sources.list
    printf 'Types: deb\nURIs: https://me:%s@six.test/tiny-two\nSuites: ./\nSigned-By: %s\n' $0 $key > etc-apt/sources.list.d/two.sources
    mount --bind etc-apt /etc/apt"#;

/// The index and the crates are on different hosts.
const CRATES: &str = r#"
    mkdir -p .cargo index/ti/ny tiny-1.0.0/src; echo 'pub const NAME: &str = "tiny";' > tiny-1.0.0/src/lib.rs
    printf '[package]\nname = "tiny"\nversion = "1.0.0"\n' > tiny-1.0.0/Cargo.toml; tar czf tiny.crate tiny-1.0.0
    echo '{"dl": "https://six.test/{crate}.crate", "api": "https://a.test"}' > index/config.json
    printf '{"name": "tiny", "vers": "1.0.0", "deps": [], "features": {}, "cksum": "%s"}\n' $(sha256sum tiny.crate | cut -c-64) > index/ti/ny/tiny
    printf '%s\n' "source.crates-io.replace-with = 'own'" "registries.own.index = 'sparse+https://me:$0@a.test/index/'" "registries.own.token = '$0'" > .cargo/config.toml"#;

const PIP_INSTALL: &str = "/usr/bin/python3 -m pip install -q --retries 0 --no-cache-dir --upgrade --target .";

/// Runs `script` in the site's folder, with the password as `$0`, and then starts the server.
fn mirror(config: &str, script: &str) -> (Stockade, Site) {
    let stockade = Stockade::new();
    let site = Site::start(&stockade);
    success(stockade.program("sh").args(["-ec", &format!("umask 022; {script}"), PASSWORD]).output().unwrap());
    stockade.configure(&format!("{config}linger = '1h'"));
    start_server(&stockade);
    (stockade, site)
}

/// Its tools read the test's settings, and not the machine's.
fn start_server(stockade: &Stockade) {
    let mut start = stockade.command(&["ls"]);
    start.env("PATH", "/usr/bin:/bin").env_remove("APT_CONFIG").env("CARGO_HOME", stockade.path(".cargo"));
    start.env("NPM_CONFIG_GLOBALCONFIG", "/dev/null").env("PIP_CONFIG_FILE", "/dev/null");
    start.env("PIP_INDEX_URL", format!("https://me:{PASSWORD}@a.test/simple/"));
    start.env("PIP_EXTRA_INDEX_URL", "https://six.test:8443/extra/");
    success(start.output().unwrap());
}

/// Also that no credential of the server's is in the sandbox, in its description, or in what the site has had.
#[track_caller]
fn assert_downloads_only(stockade: &Stockade, site: &Site, id: &str, origin: &str) {
    let attempts = format!(
        "try() {{ curl -s -o /dev/null -w '%{{http_code}} ' \"$@\"; }}; try -I {origin}/page
         for method in POST PUT DELETE GET; do try -X $method -d data {origin}/echo; done
         echo data | try -X GET -T - {origin}/echo; try --http1.1 -X GET -H Transfer-Encoding:chunked -d data {origin}/echo
         try -H X-HTTP-Method-Override:PUT {origin}/echo; try https://b.test/echo; try https://a.test:8443/echo; true"
    );
    assert_eq!(stockade.stdout(id, &attempts), format!("200 {}000 000 ", "403 ".repeat(7)));
    for request in site.requests() {
        let is_download = ["GET", "HEAD"].map(Value::from).contains(&request["method"]) && request["body"] == "";
        assert!(is_download && request["url"] != "/echo" && request["headers"]["authorization"].is_null(), "{request}");
    }
    let inside = stockade.stdout(id, &format!("env; grep -rs {PASSWORD} /etc /.cargo ~; true"));
    assert!(!format!("{inside}{}", stockade.inspect(id)).contains(PASSWORD));
}

#[track_caller]
fn assert_refused(result: &Value, method: &str) {
    let is_named = result["denied"].as_array().is_some_and(|all| all.iter().any(|it| it["method"] == method));
    assert!(result["exit_code"] != 0 && is_named, "{result}");
}

#[test]
fn pip_installs_once_a_live_sandbox_has_the_group_and_after_a_restart() {
    in_own_namespaces(|| {
        let (stockade, site) = mirror(SITE_CONFIG, WHEELS);
        let id = stockade.create(&[]);
        assert_eq!(stockade.sh(&id, "curl -s https://a.test/page")["denied"][0]["host"], "a.test");
        stockade.ok(&["policy", "apply", &id, "--allow", "@pip"]);
        assert_eq!(stockade.stdout(&id, &format!("{PIP_INSTALL} one && python3 -m one")), "one\n");
        stockade.end_server(Signal::KILL);
        start_server(&stockade);
        assert_eq!(stockade.stdout(&id, &format!("{PIP_INSTALL} two && python3 -m two")), "two\n");
        assert_downloads_only(&stockade, &site, &id, "https://a.test");
    });
}

#[test]
fn a_mirror_at_a_shut_address_opens_only_for_its_group() {
    in_own_namespaces(|| {
        let hosts = format!("{WHEELS}; echo 127.0.0.1 a.test six.test > hosts; mount --bind hosts /etc/hosts");
        let (stockade, site) = mirror("pool = 0\nupstream_ca = '../ca.pem'\n", &hosts);
        let run = |allow: &[&str], command: &str| {
            stockade.request("POST", "/run", &json!({ "allow": allow, "command": command }).to_string()).expect(200)
        };
        let plain = run(&["a.test"], "curl -s https://a.test/page");
        assert!(plain["denied"][0]["reason"].as_str().unwrap().contains("127.0.0.1"), "{plain}");
        assert!(site.lines().is_empty());
        assert_eq!(run(&["@pip"], &format!("{PIP_INSTALL} one && python3 -m one"))["stdout"], "one\n");
        site.requests();
        let both = run(&["a.test", "@pip"], "curl -s https://a.test/page --next -fs -d data https://a.test/echo");
        assert!(both["stdout"] == "hello\n" && site.lines() == ["GET /page"], "{both}");
    });
}

#[test]
fn a_ceiling_of_a_group_lets_no_wider_rule_upload() {
    in_own_namespaces(|| {
        let (stockade, site) = mirror(SITE_CONFIG, "printf '[[network]]\\nhost = \"@pip\"' > ceiling.toml");
        let key = stockade.ok(&["key", "create", "--allow-host-template", "--ceiling", "ceiling.toml"]);
        let command = "curl -s https://a.test/page; curl -fs -d data https://a.test/echo";
        let request = json!({ "allow": ["a.test"], "command": command }).to_string();
        let header = format!("Authorization: Bearer {}", key.trim());
        let result = stockade.request_with(&header, "POST", "/run", &request).expect(200);
        assert_refused(&result, "POST");
        assert_eq!(site.lines(), ["GET /page"]);
        stockade.request("POST", "/run", &request).expect(200);
        assert_eq!(site.lines(), ["GET /page", "POST /echo"]);
    });
}

#[test]
fn npm_installs_from_its_registry_and_a_scopes_and_cannot_publish() {
    in_own_namespaces(|| {
        let (stockade, site) = mirror(SITE_CONFIG, TARBALLS);
        let id = stockade.create(&["--allow", "@npm"]);
        let install = r#"echo '{"name": "mine", "version": "1.0.0"}' > package.json
                         npm install --silent one @acme/two && node -r one -r @acme/two -e 0"#;
        let result = stockade.sh(&id, install);
        assert!(result["stdout"] == "one\n@acme/two\n" && result["denied"].is_null(), "{result}");
        assert_refused(&stockade.sh(&id, "npm publish --//a.test/main/:_authToken=own --force"), "PUT");
        assert_downloads_only(&stockade, &site, &id, "https://a.test");
    });
}

#[test]
fn the_settings_that_npm_and_pip_keep_under_usr_are_empty_in_a_sandbox() {
    in_own_namespaces(|| {
        let settings =
            "mkdir -p layer/etc layer/local; echo $0 | tee layer/etc/npmrc layer/pip.conf layer/local/pip.conf
                        echo shown > layer/other; mount -t overlay -o lowerdir=layer:/usr overlay /usr";
        let (stockade, _site) = mirror(SITE_CONFIG, settings);
        let read = "cd /usr; cat etc/npmrc pip.conf local/pip.conf other";
        assert_eq!(stockade.ok(&["run", "--", "sh", "-c", read]), "shown\n");
    });
}

#[test]
fn apt_downloads_from_signed_repositories_and_installs_under_a_root_server() {
    need!(fs::exists("/usr/bin/apt-get").unwrap(), "the host has no apt");
    in_own_namespaces(|| {
        let (stockade, site) = mirror(SITE_CONFIG, DEBS);
        let id = stockade.create(&["--allow", "@apt"]);
        // Without root, the files in /usr cannot be changed.
        let script = match is_root() {
            true => {
                "sudo apt-get update --error-on=any >&2 && sudo apt-get install -y tiny-one >&2 && tiny-one && tiny-two"
            }
            false => {
                "apt-get update --error-on=any >&2 && apt-get download tiny-one tiny-two >&2
                 for deb in *.deb; do dpkg-deb -x $deb .; done; usr/bin/tiny-one && usr/bin/tiny-two"
            }
        };
        assert_eq!(stockade.stdout(&id, script), "tiny-one\ntiny-two\n");
        assert!(!fs::exists("/usr/bin/tiny-one").unwrap());
        assert_downloads_only(&stockade, &site, &id, "http://a.test");
    });
}

#[test]
fn cargo_builds_with_a_crate_from_the_replacing_index_and_cannot_yank() {
    need!(std::env::var_os("STOCKADE_TEST_TOOLCHAIN").is_some(), "scripts/test says where the toolchain is");
    in_own_namespaces(|| {
        // A sandbox sees only /usr, and no mount below it.
        let show = r#"[ "$STOCKADE_TEST_TOOLCHAIN" -ef /usr ] || mount -t overlay -o "lowerdir=$STOCKADE_TEST_TOOLCHAIN:/usr" overlay /usr"#;
        let (stockade, site) = mirror(SITE_CONFIG, &format!("{CRATES}\n{show}"));
        let id = stockade.create(&["--allow", "@cargo"]);
        let build = r#"cargo new -q --vcs none app && cd app && echo 'tiny = "1"' >> Cargo.toml
                       echo 'fn main() { println!("{}", tiny::NAME) }' > src/main.rs && cargo run -q"#;
        assert_eq!(stockade.stdout(&id, build), "tiny\n");
        assert_downloads_only(&stockade, &site, &id, "https://a.test");
        assert_refused(&stockade.sh(&id, "cargo yank --registry own --token own tiny@1.0.0"), "DELETE");
        assert!(site.lines().iter().all(|line| line.starts_with("GET ")));
    });
}
