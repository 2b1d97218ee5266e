//! Uploading a folder.

use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::harness::*;
use crate::need;

/// Every entry's name, kind, mode and content or target.
const SURVEY: &str = r"find . -mindepth 1 -printf '%p %y %m %l\n' -type f -exec cksum {} \; | LC_ALL=C sort | od -c";

/// Runs shell text in the host's copy.
fn on_host(stockade: &Stockade, script: &str) -> String {
    let script = format!("mkdir -p project; cd project; {script}");
    success(stockade.program("bash").args(["-ec", &script]).output().unwrap())
}

fn inside(stockade: &Stockade, options: &[&str], script: &str) -> String {
    stockade.ok(&[&["run", "--workspace", "project"], options, &["--", "bash", "-ec", script]].concat())
}

#[test]
fn the_folder_arrives_whole_and_the_hosts_copy_never_changes() {
    let stockade = Stockade::running();
    let long = "n".repeat(200);
    on_host(
        &stockade,
        &format!(
            r"mkdir -p src/deep empty {long}; echo a > src/deep/a; echo b > {long}/{long}; touch $'odd \n\xff' .wh.x
          printf '#!/bin/sh\n' > run; chmod 751 run; ln -s ./src//deep/ link; ln -s /etc/{long} dangling"
        ),
    );
    let before = on_host(&stockade, SURVEY);
    assert_eq!(inside(&stockade, &[], SURVEY), before);
    let change = "pwd; stat -c %U . run; echo more >> src/deep/a; mv src moved; rm -r run link; touch empty/new; cat moved/deep/a";
    assert_eq!(inside(&stockade, &[], change), "/workspace\nuser\nuser\na\nmore\n");
    assert_eq!((on_host(&stockade, SURVEY), inside(&stockade, &[], SURVEY)), (before.clone(), before));
}

#[test]
fn ignored_files_and_credentials_stay_out_and_history_comes_along() {
    let stockade = Stockade::running();
    on_host(
        &stockade,
        r"git init -q; printf '.env\nbuild/\n*.log\nlogs\n' > .gitignore; mkdir build
        echo planted > .env; touch build/out a.log tracked.log; git add .gitignore; git add -f tracked.log
        git -c user.name=n -c user.email=n@example.test commit -qm first
        git remote add origin https://user:planted@example.test/repo.git
        git config http.extraHeader 'Authorization: Bearer planted'",
    );
    let script = "ls -A | LC_ALL=C sort | xargs; git log --format=%s; git status --short; git reflog | wc -l
                  git remote get-url origin; grep -rl planted . || true";
    assert_eq!(
        inside(&stockade, &[], script),
        ".git .gitignore tracked.log\nfirst\n1\nhttps://example.test/repo.git\n"
    );
    assert_eq!(inside(&stockade, &["--include", ".env", "--include", "build"], "cat .env; ls build"), "planted\nout\n");
    on_host(&stockade, "rm -rf .git");
    assert_eq!(inside(&stockade, &[], "ls -A"), ".gitignore\n");
}

#[test]
fn a_second_upload_sends_only_what_changed() {
    let stockade = Stockade::running();
    on_host(&stockade, "mkdir -p gone/sub was-folder; echo 1 | tee same edited gone/sub/file was-file was-folder/file");
    let changed_at = fs::metadata(stockade.path("project/same")).unwrap().ctime();
    wait_for("the files have settled", || std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64 > changed_at + 3);
    let (first, before) = (stockade.create(&["--workspace", "project"]), on_host(&stockade, SURVEY));
    // The edit keeps the size and the time of last write.
    on_host(
        &stockade,
        "echo 2 > new; touch -r edited new; cp -p new edited; rm -r gone was-*; mkdir was-file; touch was-folder",
    );
    let second = stockade.create(&["--workspace", "project"]);
    assert_eq!(
        (stockade.stdout(&first, SURVEY), stockade.stdout(&second, SURVEY)),
        (before, on_host(&stockade, SURVEY))
    );

    let layer =
        stockade.data().join("workspaces/default").join(stockade.inspect(&second)["workspace"].as_str().unwrap());
    assert_eq!(["same", "edited"].map(|name| fs::metadata(layer.join("files").join(name)).unwrap().nlink()), [2, 1]);
    stockade.ok(&["rm", &first, &second]);
    fs::remove_dir_all(layer).unwrap();
    assert_eq!(inside(&stockade, &[], SURVEY), on_host(&stockade, SURVEY));
}

#[test]
fn a_workspace_larger_than_the_disk_is_refused() {
    let stockade = Stockade::with_config("pool = 0\n[limits]\ndisk = \"16M\"");
    on_host(&stockade, "truncate -s 40M big");
    assert!(stockade.refused(&["run", "--workspace", "project", "--", "true"]).contains("16 MiB"));
    assert_eq!(success(stockade.program("find").args(["data/workspaces", "-mindepth", "2"]).output().unwrap()), "");
}

#[test]
fn bottles_tests_pass_as_they_do_outside() {
    let archive = std::env::var("STOCKADE_TEST_BOTTLE");
    need!(archive.is_ok(), "scripts/test downloads Bottle's source archive");
    in_own_namespaces(|| {
        let stockade = Stockade::running();
        on_host(
            &stockade,
            &format!("tar -xf {} --strip-components 1 --no-same-owner; cp -a . ../outside", archive.unwrap()),
        );
        let before = on_host(&stockade, SURVEY);
        let script =
            r#"python3 -m unittest discover -t . -s test 2>&1 | grep -E '^(Ran|OK|FAILED)' | sed 's/ in .*//'"#;
        let outside = on_host(&stockade, &format!("cd ../outside; export PATH=/usr/local/bin:/usr/bin:/bin; {script}"));
        assert!(outside.starts_with("Ran 3") && outside.contains("\nOK"), "{outside}");
        assert_eq!(inside(&stockade, &[], script), outside);
        assert_eq!(on_host(&stockade, SURVEY), before);
    });
}
