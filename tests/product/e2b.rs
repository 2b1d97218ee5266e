//! E2B's SDKs, unchanged, after `stockade env`.

use std::collections::BTreeMap;

use crate::harness::*;
use crate::need;

fn variables(stockade: &Stockade, options: &[&str]) -> BTreeMap<String, String> {
    serde_json::from_value(stockade.json(&[&["env"], options].concat())).unwrap()
}

fn with_python(packages: &str, files: &[&str]) {
    need!(clients().is_some(), NO_CLIENTS);
    in_own_namespaces(|| {
        let (stockade, _site) = Site::with_server(E2B_CONFIG);
        stockade.set_secret("bound", "the-value", &["--host", "b.test"]);
        stockade.make_images("image('a', busybox())");
        stockade.ok(&["template", "import", "plain", "a"]);
        let dockerfile = r#"FROM plain
            RUN printf '#!/bin/sh\nexec sh "$@"' > /bin/bash; chmod 755 /bin/bash; mkdir -p /tmp; chmod 1777 /tmp"#;
        success(stockade.with_input(&["template", "build", "tiny", ".", "-f", "-"], dockerfile.as_bytes()));
        stockade.pytest(
            packages,
            files,
            variables(&stockade, &["--project", "default", "--allow", "a.test", "--allow", "b.test"]),
        );
    });
}

#[test]
fn the_oldest_python_sdk() {
    with_python("oldest", &["test_e2b.py"]);
}

#[test]
fn the_newest_python_sdks_and_frameworks_on_them() {
    with_python("newest", &["test_e2b.py", "test_e2b_newest.py"]);
}

#[test]
fn the_javascript_sdks() {
    need!(clients().is_some(), NO_CLIENTS);
    let version =
        success(std::process::Command::new("node").args(["-p", "parseInt(process.versions.node)"]).output().unwrap());
    need!(version.trim().parse::<u32>().unwrap() >= 20, "those SDKs need Node 20");
    in_own_namespaces(|| {
        let stockade = Stockade::with_config(E2B_CONFIG);
        let mut node = stockade.program("node");
        node.arg(client_test("e2b.js")).env("NODE_PATH", clients().unwrap().join("node_modules"));
        assert_eq!(success(node.envs(variables(&stockade, &[])).output().unwrap()), "done\n");
    });
}

#[test]
fn env_issues_one_key_for_each_policy_and_it_is_not_the_administrators() {
    in_own_namespaces(|| {
        let stockade = Stockade::with_config(E2B_CONFIG);
        let key = |options| variables(&stockade, options)["E2B_API_KEY"].clone();
        assert!(key(&[]) == key(&[]) && key(&[]) != key(&["--allow", "a.test"]));
        let keys = stockade.json(&["key", "ls"])["items"].as_array().unwrap().clone();
        assert!(keys.len() == 2 && keys.iter().all(|key| key["project"] == "e2b"));
        assert_eq!(
            stockade.request_with(&format!("Authorization: Bearer {}", key(&[])), "GET", "/keys", "").status,
            403
        );

        let old = key(&[]);
        keys.iter().for_each(|key| drop(stockade.ok(&["key", "rm", key["id"].as_str().unwrap()])));
        let script = r#"eval "$("$0" env)"; for key in "$E2B_API_KEY" "$1" ''; do
            curl -s -o /dev/null -w '%{http_code} ' -H "X-API-Key: $key" "$E2B_API_URL/v2/sandboxes"; done"#;
        assert_eq!(
            success(stockade.program("sh").args(["-ec", script]).arg(binary()).arg(old).output().unwrap()),
            "200 401 404 "
        );
    });
}
