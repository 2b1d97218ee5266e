//! `diff`.

use std::fs;

use serde_json::json;

use crate::harness::*;

/// Without the last line, which has the hash.
fn changes(stockade: &Stockade, options: &[&str]) -> Vec<String> {
    stockade
        .ok(&[&["diff", "w"], options].concat())
        .lines()
        .filter(|line| !line.starts_with("review "))
        .map(String::from)
        .collect()
}

#[test]
fn a_diff_has_what_git_would_see_and_wakes_nothing() {
    let stockade = Stockade::running();
    stockade.make_project("mkdir -p src/deep; for f in same mode src/deep/f kept.log; do echo $f > $f; done; git add kept.log; printf '*.log\\nout/\\n' > .gitignore");
    stockade.work(&[], "mkdir out empty; echo x | tee out/x new.log > kept.log; cp same copy; mv copy same; mkfifo fifo; git status; git gc -q");
    assert_eq!(changes(&stockade, &[]), ["M kept.log"]);
    let first = stockade.json(&["diff", "w"])["hash"].as_str().unwrap().to_owned();
    stockade
        .stdout("w", "chmod +x mode; mv src/deep lib; echo '!a.log' > lib/.gitignore; touch lib/{a,b}.log $'\\e[2J'");
    let expected =
        ["A \\u{1b}[2J", "M kept.log", "A lib/.gitignore", "A lib/a.log", "A lib/f", "M mode", "D src/deep/f"];
    for (action, state) in [("resume", "running"), ("pause", "paused"), ("stop", "stopped")] {
        stockade.ok(&[action, "w"]);
        assert_eq!(changes(&stockade, &[]), expected);
        assert_eq!(stockade.inspect("w")["state"], state);
    }
    assert_eq!(changes(&stockade, &["--path", "/workspace/out/"]), ["A x"]);
    let earlier = stockade.json(&["diff", "w", "--review", &first[..8]]);
    assert_eq!((earlier["changes"].as_array().unwrap().len(), &earlier["outdated"]), (1, &json!(true)));
    stockade.request("GET", "/sandboxes/w/reviews/0123456789", "").error(404, "review_not_found");
    let stranger = stockade.key_header(&["--project", "other"]);
    stockade.request_with(&stranger, "GET", "/sandboxes/w/reviews/latest/patch", "").error(404, "sandbox_not_found");
}

/// Renames, removals and replacements, of which overlayfs keeps only marks.
const SHUFFLE: &str = r#"import os, random, shutil, sys
random.seed(int(sys.argv[1]))
path = lambda: "/".join(random.choices("abc", k=random.randint(1, 3)))
steps = [lambda p: shutil.move(p, path()), lambda p: os.rename(p, path()), shutil.rmtree, os.remove, os.makedirs,
    lambda p: open(p, "a").write("more\n"), lambda p: open(p, "wb").write(b"\0" + random.randbytes(99)), lambda p: os.symlink("x", p)]
for _ in range(25):
    try: random.choice(steps)(path())
    except (OSError, shutil.Error): pass
os.system("find . -name .git -prune -o -name x -exec rm {} +; find . -name .git -prune -o -type d -print | sort -r | xargs rmdir 2>/dev/null")"#;

#[test]
fn the_patch_and_the_promotion_of_random_changes_both_give_the_sandboxs_files() {
    let stockade = Stockade::running();
    stockade.make_project("mkdir -p a/a a/b b/c; for f in a/a/a a/a/b a/b/c a/c b/a b/c/a c; do echo $f > $f; done");
    let snapshot = (stockade.work(&[], "true"), stockade.ok(&["snapshot", "create", "w"])).1;
    for seed in 0..8 {
        let id = stockade.create(&["--template", snapshot.trim()]);
        stockade.ok(&["exec", &id, "--", "python3", "-c", SHUFFLE, &seed.to_string()]);
        stockade.on_host("rm -rf real patched promoted; cp -a project patched; cp -a project promoted");
        stockade.ok(&["cp", &format!("{id}:/workspace"), "real"]);
        fs::write(stockade.path("patch"), stockade.output(&["diff", &id, "--patch"]).stdout).unwrap();
        stockade.on_host("cd patched; git apply --allow-empty ../patch");
        stockade.ok(&["promote", &id, "--to", "promoted", "--yes"]);
        assert_eq!(stockade.picture("patched"), stockade.picture("real"), "seed {seed}");
        assert_eq!(stockade.picture("promoted"), stockade.picture("real"), "seed {seed}");
    }
}

#[test]
fn any_folder_is_compared_with_the_template_but_none_that_is_hidden() {
    let stockade = Stockade::running();
    stockade.make_images(
        r#"image("layout", busybox(), [entry("app"), entry("app/old", "old"), entry("app/private/key", "key")])"#,
    );
    stockade.ok(&["template", "import", "box", "layout"]);
    stockade.create_under("[files]\nhidden = ['/app/private']", &["--template", "box", "--name", "w"]);
    stockade.ok(&["exec", "w", "-c", "cd /app; rm old; echo new > new; ln -s /etc link"]);
    assert!(stockade.refused(&["diff", "w"]).contains("--path"));
    assert_eq!(changes(&stockade, &["--path", "/app"])[1..], ["A new", "D old"]);
    assert!(stockade.refused(&["promote", "w", "--yes"]).contains("--to"));
    stockade.ok(&["promote", "w", "--yes", "--to", "out"]);
    assert_eq!(stockade.on_host("ls -A out"), "new\n");
    assert_eq!(changes(&stockade, &["--path", "/"])[1..], ["A app/new  (promoted)", "D app/old  (promoted)"]);
    for path in ["/app/private", "/app/link", "/app/new", "/none", "app", "/app/../etc"] {
        stockade.refused(&["diff", "w", "--path", path]);
    }
}

#[test]
fn a_workspace_that_cannot_be_compared_is_refused_and_kept() {
    let stockade = Stockade::running();
    stockade.make_project("touch a");
    stockade.work(&[], "truncate -s 1T sparse");
    stockade.request("POST", "/sandboxes/w/reviews", "{}").error(413, "too_large");
    stockade.stdout("w", "rm sparse; python3 -c 'import os\nfor _ in range(300): os.mkdir(\"d\"); os.chdir(\"d\")'");
    assert!(stockade.refused(&["diff", "w"]).contains("deep"));
    assert_eq!(stockade.inspect("w")["awaits_review"], true);
    stockade.stdout("w", "rm -r d");
    assert_eq!(stockade.inspect("w")["awaits_review"], false);
}
