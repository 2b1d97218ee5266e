//! `promote`, and `run --review`.

use std::fs;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::harness::*;

fn awaits(stockade: &Stockade) -> bool {
    stockade.inspect("w")["awaits_review"].as_bool().unwrap()
}

#[test]
fn exactly_what_was_reviewed_is_promoted_all_or_by_path_and_again_later() {
    let stockade = Stockade::running();
    stockade.make_project("mkdir d; echo a > a; echo b > d/b; echo c > c; chmod 600 a");
    stockade.work(&[], "echo seen > a; rm -r d; mkdir e; echo e > e/f; chmod +x c");
    let before = stockade.picture("project");
    assert!(stockade.ok(&["ls"]).contains("awaits review") && stockade.ok(&["diff", "w"]).contains("4 changes"));
    stockade.stdout("w", "echo unseen | tee a > late");
    assert!(stockade.refused(&["promote", "w"]).contains("--yes"));
    assert!(stockade.refused(&["promote", "w", "--yes", "a", "late"]).contains("no change at `late`"));
    assert_eq!(stockade.picture("project"), before);

    let hash = stockade.json(&["promote", "w", "--yes", "./e/", "a"])["review"].as_str().unwrap().to_owned();
    assert_eq!(stockade.on_host("cd project; git status --short; cat a; stat -c %a a"), " M a\n?? e/\nseen\n600\n");
    stockade.ok(&["promote", "w", "--yes", "--review", &hash]);
    assert_eq!(stockade.on_host("cd project; ls -A | xargs; cat a; stat -c %a c"), ".git a c e\nseen\n755\n");
    assert!(awaits(&stockade));
    stockade.ok(&["promote", "w", "--yes"]);
    assert_eq!(stockade.on_host("cat project/a project/late"), "unseen\nunseen\n");
    stockade.ok(&["stop", "w"]);
    assert!(!awaits(&stockade));
    stockade.stdout("w", "echo more >> a");
    assert!(awaits(&stockade));
}

#[test]
fn a_conflict_or_a_symlink_on_the_host_stops_all_of_it() {
    let stockade = Stockade::running();
    stockade.make_project("mkdir d; for f in a b c d/e; do echo $f > $f; done");
    stockade.work(&[], "echo 1 >> a; echo 1 >> b; rm c; echo 1 > d/f; echo 1 > new");
    for (meanwhile, path) in [
        ("echo mine >> b", "b"),
        ("rm b", "b"),
        ("echo mine >> c", "c"),
        ("echo mine > new", "new"),
        ("mkdir new; touch new/mine", "new"),
        ("mv b ../outside; ln -s ../outside/b b", "b"),
        ("mv d/e ../outside; rmdir d; ln -s ../outside d", "d"),
    ] {
        stockade.on_host(&format!("rm -rf copy outside; mkdir outside; cp -a project copy; cd copy; {meanwhile}"));
        let before = ["copy", "outside"].map(|folder| stockade.picture(folder));
        let said = stockade.refused(&["promote", "w", "--yes", "--to", "copy"]);
        assert!(said.contains(&format!(": \"{path}\"\n")), "{meanwhile}: {said}");
        assert_eq!(["copy", "outside"].map(|folder| stockade.picture(folder)), before);
    }
    stockade.on_host("cd project; echo 1 >> a; chmod +x b; echo mine > d/e");
    stockade.ok(&["promote", "w", "--yes"]);
    assert_eq!(stockade.on_host("cd project; cat a b d/e | xargs; stat -c %a b"), "a 1 b 1 mine\n755\n");
}

#[test]
fn what_is_dangerous_is_held_back_until_it_is_released() {
    let stockade = Stockade::running();
    stockade.make_project("touch a");
    let script =
        "echo 1 > a; ln -s a inside; ln -s ../x outside; echo A=1 > .env; echo ghp_$(printf 'a1%.0s' {1..18}) > notes
        touch tool .envrc .git/hooks/pre-push; chmod 4755 tool; git config core.pager evil";
    stockade.work(&[], script);
    let held = [".env", ".envrc", ".git/config", ".git/hooks/pre-push", "notes", "outside", "tool"];
    let promoted = stockade.json(&["promote", "w", "--yes"]);
    assert_eq!((&promoted["paths"], &promoted["held_back"]), (&json!(["a", "inside"]), &json!(held)));
    assert_eq!(
        stockade.on_host("cd project; ls -A | xargs; ! grep evil .git/config; ! ls .git/hooks/pre-push"),
        ".git a inside\n"
    );
    assert!(awaits(&stockade));
    stockade.ok(&[
        vec!["promote", "w", "--yes"],
        [0, 1, 4, 5, 6].iter().flat_map(|at| ["--release", held[*at]]).collect(),
    ]
    .concat());
    assert_eq!(stockade.on_host("cd project; stat -c %a tool; cat .env; ! ls .git/hooks/pre-push"), "755\nA=1\n");
    assert!(!awaits(&stockade));
    stockade.stdout("w", "mkdir .stockade-promotion; touch .stockade-promotion/plan.json");
    assert!(stockade.refused(&["promote", "w", "--yes", "--release", "."]).contains("no promotion writes"));
}

#[test]
fn commits_come_to_a_branch_and_change_no_file() {
    let stockade = Stockade::running();
    stockade.make_project("echo a > a");
    stockade.work(&[], "echo 1 >> a");
    assert!(stockade.refused(&["promote", "w", "--yes", "--branch", "agent"]).contains("no new commit"));
    let commit = |script: &str| {
        let tip = stockade.stdout("w", &format!("{script}; git add .; {GIT} commit -qm more; git rev-parse HEAD"));
        assert!(stockade.ok(&["diff", "w"]).contains(&tip[..12]));
        tip
    };
    let (before, tip) = (stockade.picture("project"), commit("git checkout -qb work"));
    stockade.stdout("w", "git gc -q --prune=now; rm -r .git");
    stockade.ok(&["promote", "w", "--yes", "--branch", "agent"]);
    assert_eq!(stockade.on_host("cd project; git fsck --strict; git rev-parse agent"), tip);

    stockade.ok(&["rm", "w"]);
    stockade.work(&[], "git checkout -q agent");
    commit("echo A=1 > .env");
    let tip = commit("rm .env; git gc -q");
    assert!(stockade.refused(&["promote", "w", "--yes", "--branch", "agent"]).contains(".env"));
    for branch in ["main", "a..b"] {
        stockade.refused(&["promote", "w", "--yes", "--release", ".env", "--branch", branch]);
    }
    stockade.ok(&["promote", "w", "--yes", "--release", ".env", "--branch", "agent"]);
    assert_eq!(stockade.on_host("cd project; git rev-parse agent"), tip);
    assert!(stockade.picture("project") == before && !awaits(&stockade));

    // A commit whose tree has git's own folder in it.
    let forge = format!(
        "git update-ref HEAD $({GIT} commit-tree -p HEAD -m x $(printf '040000 tree %s\\t.git\\n' $(git rev-parse HEAD^{{tree}}) | git mktree))"
    );
    stockade.stdout("w", &forge);
    stockade.refused(&["promote", "w", "--yes", "--release", ".", "--branch", "agent"]);
    assert_eq!(stockade.on_host("cd project; git rev-parse agent"), tip);
}

#[test]
fn policy_can_require_a_check_in_a_fresh_sandbox_and_an_approval() {
    let stockade = Stockade::running();
    stockade.make_project("echo 'out/' > .gitignore; echo old > a");
    let check = "test ! -e ~/cheat && test ! -e out && grep -q good a || { echo wrong; exit 3; }";
    fs::write(stockade.path("policy.toml"), format!("[promotion]\napproval = true\ncheck = '{check}'")).unwrap();
    stockade.work(
        &["--policy-file", "policy.toml"],
        &format!("mkdir out; touch ~/cheat b; echo bad > a; {GIT} commit -qam bad; echo good > a"),
    );
    for options in [["b", "--json"], ["--branch", "agent"]] {
        let said = stockade.refused(&[&["promote", "w", "--yes"], &options[..]].concat());
        assert!(said.contains("exited with 3") && said.contains("| wrong"), "{said}");
    }
    stockade.ok(&["policy", "apply", "w"]);
    for (answer, expected) in [("deny", "old\n"), ("approve", "good\n")] {
        let mut promote =
            stockade.command(&["promote", "w", "--yes"]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let mut approval = Value::Null;
        wait_for("it asks", || (approval = stockade.json(&["approvals"])["items"][0].clone(), approval.is_object()).1);
        assert_eq!(approval["subject"]["paths"], json!(["a", "b"]));
        assert_eq!(stockade.on_host("cat project/a"), "old\n");
        stockade.ok(&[answer, approval["id"].as_str().unwrap()]);
        assert_eq!(promote.wait().unwrap().success(), answer == "approve");
        assert_eq!(stockade.on_host("cat project/a"), expected);
    }
    assert_eq!(stockade.ids().len(), 1);
    stockade.ok(&["diff", "w", "--path", "/workspace/out"]);
    stockade.request("POST", "/sandboxes/w/reviews/latest/promote", "{}").error(403, "policy_denied");
}

#[test]
fn run_with_review_does_the_whole_round_and_a_closed_terminal_loses_nothing() {
    let stockade = Stockade::running();
    stockade.make_project("echo a > a");
    let run = "$S run --workspace project --review --idle 2";
    let tmux = Tmux::start(&stockade);
    tmux.types(&format!("{run} -c 'echo one >> a; exit 3'; echo status $?"));
    tmux.shows("Promote?");
    tmux.types("d");
    wait_for("it asks again", || tmux.shows("+one").matches("Promote?").count() == 2);
    tmux.types("y");
    tmux.shows("status 3");
    assert!(stockade.on_host("cat project/a") == "a\none\n" && stockade.ids().is_empty());
    drop(tmux);

    let before = stockade.picture("project");
    for (command, shown) in [("echo two >> a", "Promote?"), ("echo two >> a; echo work$((1+1)); sleep 600", "work2")] {
        let tmux = Tmux::start(&stockade);
        tmux.types(&format!("{run} -c '{command}'"));
        tmux.shows(shown);
    }
    assert!(
        text(&stockade.output(&["run", "--workspace", "project", "--review", "-c", "echo two >> a"]).stderr)
            .contains("is kept")
    );
    stockade.ok(&["run", "--workspace", "project", "--review", "--", "git", "status"]);
    wait_for("all have stopped", || {
        stockade.ok(&["ls"]).lines().filter(|it| it.contains("stopped") && it.ends_with("awaits review")).count() == 3
    });
    assert!(stockade.picture("project") == before && stockade.ids().len() == 3);
    stockade.ok(&["promote", &stockade.ids()[1], "--yes"]);
    assert_eq!(stockade.on_host("cat project/a"), "a\none\ntwo\n");
}

#[test]
fn what_this_folder_would_obey_or_leak_is_held_back_too() {
    let stockade = Stockade::running();
    stockade.make_project("mkdir hooks; touch hooks/pre-push linked; ln -s .. up");
    stockade.on_host("cd project; git config core.hooksPath hooks; ln -s ../linked hooks/pre-commit");
    stockade.work(&[], "echo 1 | tee a linked > hooks/pre-push; ln -s up/f leak; ln -s . here; ln -s here/up far; mkdir sub; ln -s refs/heads/main sub/HEAD");
    let promoted = stockade.json(&["promote", "w", "--yes"]);
    assert_eq!(promoted["held_back"], json!(["far", "hooks/pre-push", "leak", "linked", "sub/HEAD"]));
    assert_eq!(stockade.on_host("cd project; git status --short | xargs"), "?? a ?? here ?? hooks/pre-commit\n");
    assert!(awaits(&stockade));
}

#[test]
fn a_sandbox_awaits_review_until_each_branch_and_the_stash_is_taken() {
    let stockade = Stockade::running();
    stockade.make_project("echo a > a");
    stockade.work(&[], &format!("git checkout -qb side; echo 1 > a; {GIT} commit -qam side; git checkout -q main; echo 2 > a; {GIT} stash; chmod +x a"));
    stockade.on_host("cp -a project trial");
    for options in [&["--to", "trial"][..], &[], &["--branch", "s", "--from", "stash"], &["--branch", "t"]] {
        assert!(awaits(&stockade));
        stockade.ok(&[&["promote", "w", "--yes"], options].concat());
    }
    assert!(!awaits(&stockade));
    assert_eq!(stockade.on_host("cd project; git show s:a t:a; stat -c %a a"), "2\n1\n755\n");
}
