//! Reading, writing, listing and watching files.

use std::io::Write;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::harness::*;
use crate::need;

#[test]
fn a_file_goes_in_and_comes_back_exactly() {
    let stockade = Stockade::running();
    let id = stockade.create(&[]);
    let mut content = vec![0; 5 << 20];
    fastrand::Rng::with_seed(1).fill(&mut content);
    let path = format!("/sandboxes/{id}/files?path=new/a%20b%26%C3%A9");
    Response::of(&mut stockade.curl("PUT", &path), &content).expect(204);
    let response = stockade.request("GET", &path, "");
    assert!(response.body == content);
    for header in
        ["content-disposition: attachment", "x-content-type-options: nosniff", "content-security-policy: sandbox"]
    {
        assert!(response.headers.contains(header));
    }
    assert_eq!(
        stockade.stdout(&id, "stat -c '%n %U %a' new new/*; chmod 750 new/*"),
        "new user 755\nnew/a b&é user 644\n"
    );
    stockade.request("PUT", &path, "").expect(204);
    assert_eq!(stockade.stdout(&id, "stat -c '%s %a' new/*"), "0 750\n");
}

#[test]
fn each_fault_has_its_code() {
    let stockade = Stockade::running();
    let id = stockade.create(&[]);
    stockade.stdout(&id, "mkfifo fifo; touch locked; chmod 0 locked");
    for (method, route, status, code) in [
        ("GET", "?path=missing", 404, "path_not_found"),
        ("GET", "?path=%ff", 404, "path_not_found"),
        ("GET", "?path=/tmp", 400, "not_a_file"),
        ("GET", "?path=fifo", 400, "not_a_file"),
        ("GET", "?path=/dev/zero&lines=1", 400, "not_a_file"),
        ("GET", "?path=locked", 403, "permission_denied"),
        ("GET", "?path=/proc/self/mem", 403, "permission_denied"),
        ("PUT", "?path=locked", 403, "permission_denied"),
        ("PUT", "?path=/sys/new", 403, "permission_denied"),
        ("PUT", "?path=fifo", 400, "not_a_file"),
        ("PUT", "?path=folder/", 400, "not_a_file"),
        ("PUT", "?path=a&mode=9", 400, "invalid_request"),
        ("GET", "?path=a&user=ghost", 400, "unknown_user"),
        ("GET", "?path=a&user=%ff", 400, "invalid_request"),
        ("GET", "?path=a%00b", 400, "invalid_request"),
        ("GET", "?path=a&line=0", 400, "invalid_request"),
        ("GET", "?path=a&line=1&offset=1", 400, "invalid_request"),
        ("GET", "", 400, "invalid_request"),
        ("DELETE", "?path=missing", 404, "path_not_found"),
        ("DELETE", "?path=/&recursive=true", 400, "invalid_request"),
        ("GET", "/stat?path=missing", 404, "path_not_found"),
        ("GET", "/list?path=fifo", 400, "not_a_folder"),
        ("GET", "/list?path=.&glob=%5B", 400, "invalid_request"),
        ("GET", "/search?path=fifo&pattern=a", 400, "not_a_file"),
        ("GET", "/search?path=.&pattern=(", 400, "invalid_request"),
        ("GET", "/watch?path=missing", 404, "path_not_found"),
        ("GET", "/archive?path=missing", 404, "path_not_found"),
        ("POST", "/mkdir?path=fifo", 409, "path_exists"),
        ("POST", "/move?path=missing&to=a", 404, "path_not_found"),
    ] {
        stockade.request(method, &format!("/sandboxes/{id}/files{route}"), "").error(status, code);
    }
}

#[test]
fn paths_and_symlinks_resolve_inside_the_sandbox() {
    let stockade = Stockade::running();
    let (id, planted) = (stockade.create(&[]), stockade.path("planted"));
    std::fs::write(&planted, "host").unwrap();
    stockade.stdout(&id, &format!("ln -s {} link", planted.display()));
    for path in ["link".into(), format!("../../../..{}", planted.display())] {
        let url = format!("/sandboxes/{id}/files?path={path}");
        stockade.request("GET", &url, "").error(404, "path_not_found");
        stockade.request("PUT", &url, "guest").expect(204);
        stockade.stdout(&id, &format!("test -L link && rm {}", planted.display()));
    }
    assert_eq!(std::fs::read_to_string(planted).unwrap(), "host");
}

#[test]
fn a_cut_off_upload_leaves_the_old_file() {
    let stockade = Stockade::running();
    let id = stockade.create(&[]);
    stockade.stdout(&id, "echo old > file");
    let mut curl = stockade.curl("PUT", &format!("/sandboxes/{id}/files?path=file"));
    let mut curl = curl.args(["--upload-file", "-"]).stdin(Stdio::piped()).spawn().unwrap();
    curl.stdin.as_mut().unwrap().write_all(&[0; 1 << 20]).unwrap();
    wait_for("the upload is under way", || stockade.stdout(&id, "ls -A") != "file\n");
    curl.kill().and_then(|()| curl.wait()).unwrap();
    wait_for("the draft is gone", || stockade.stdout(&id, "ls -A") == "file\n");
    assert_eq!(stockade.stdout(&id, "cat file"), "old\n");
}

#[test]
fn a_range_of_bytes_or_lines_is_read() {
    let stockade = Stockade::running();
    let id = stockade.create(&[]);
    success(stockade.with_input(&["file", "write", "--mode", "600", &id, "f"], b"one\ntwo\r\nthree"));
    for (range, expected) in [
        ("--offset 4 --length 3", "two"),
        ("--offset 9", "three"),
        ("--offset 18446744073709551615", ""),
        ("--line 2 --lines 1", "two\r\n"),
        ("--line 2", "two\r\nthree"),
        ("--lines 1", "one\n"),
        ("--line 9", ""),
    ] {
        assert_eq!(
            stockade.ok(&[vec!["file", "read", &id, "f"], range.split(' ').collect()].concat()),
            expected,
            "{range}"
        );
    }
    assert_eq!(stockade.stdout(&id, "stat -c %a f"), "600\n");
    assert!(stockade.ok(&["file", "read", &id, "/proc/self/status"]).starts_with("Name:"));
}

#[test]
fn an_edit_needs_exactly_one_match_and_edits_at_once_all_stay() {
    let stockade = Stockade::running();
    let id = stockade.create(&[]);
    stockade.stdout(&id, r"printf 'aaa\r\nb\xff\nb\n' > f; chmod 751 f; ln -s f link; seq 10 29 > many");
    let edit = |body: &str| stockade.request("POST", &format!("/sandboxes/{id}/files/edit?path=link"), body);
    assert!(edit(r#"{"old": "b", "new": "c"}"#).error(409, "ambiguous_match").contains("lines 2 and 3"));
    edit(r#"{"old": "aa", "new": "c"}"#).error(409, "ambiguous_match");
    assert!(edit(r#"{"old": "aaa\nb", "new": "c"}"#).error(409, "no_match").contains(r"\r\n"));
    edit(r#"{"old": "", "new": "c"}"#).error(400, "invalid_request");
    assert_eq!(edit(r#"{"old": "b", "new": "bb", "all": true}"#).expect(200), json!({ "replaced": 2 }));
    stockade.ok(&["file", "edit", &id, "link", "--old", "aaa", "--new", "-é"]);
    assert_eq!(stockade.output(&["file", "read", &id, "f"]).stdout, b"-\xc3\xa9\r\nbb\xff\nbb\n");
    assert_eq!(stockade.stdout(&id, "stat -c '%a %F' f link"), "751 regular file\n777 symbolic link\n");

    std::thread::scope(|scope| {
        for n in 10..30 {
            let (stockade, id) = (&stockade, &id);
            scope.spawn(move || stockade.ok(&["file", "edit", id, "many", "--old", &n.to_string(), "--new", "done"]));
        }
    });
    assert_eq!(stockade.stdout(&id, "cat many"), "done\n".repeat(20));
}

#[test]
fn listings_come_in_order_by_pages_and_name_any_file() {
    let stockade = Stockade::running();
    let id = stockade.create(&[]);
    stockade.stdout(
        &id,
        r"mkdir -p a/b a.x; echo hi > a/b/c.py; touch a/d.py .e.py '~'; echo odd > $'\xff+%41'; ln -s a link; mkfifo z",
    );
    let get = |route: &str| stockade.request("GET", &format!("/sandboxes/{id}/files{route}"), "");
    let paths = |query: &str| {
        let (mut paths, mut after) = (Vec::new(), Some(String::new()));
        while let Some(cursor) = after {
            let page = get(&format!("/list?limit=2&{query}{cursor}")).expect(200);
            paths.extend(page["items"].as_array().unwrap().iter().map(|it| it["path"].as_str().unwrap().to_owned()));
            after = page["next"].as_str().map(|next| format!("&after={next}"));
        }
        paths.join(" ")
    };
    assert_eq!(paths("path=.&depth=9"), ".e.py a a/b a/b/c.py a/d.py a.x link z ./~ \u{fffd}+%41");
    assert_eq!(paths("path=~/link"), "/home/user/link/b /home/user/link/d.py");
    assert_eq!(paths("path=.&glob=**/*.py"), ".e.py a/b/c.py a/d.py");
    assert_eq!(paths("path=/tmp&glob=/home/*/a/*.%7Bpy,rs%7D"), "/home/user/a/d.py");
    assert_eq!(
        ["missing/*", "~/a/*.py"].map(|glob| stockade.ok(&["file", "glob", &id, glob])),
        ["", "/home/user/a/d.py\n"]
    );

    let listed: Value = serde_json::from_str(&stockade.ok(&["file", "ls", "--json", &id])).unwrap();
    let odd = listed["items"].as_array().unwrap().last().unwrap()["raw_path"].as_str().unwrap();
    assert_eq!(get(&format!("?path={odd}")).body, b"odd\n");
    let facts = |path: &str| {
        let entry = get(&format!("/stat?path={path}")).expect(200);
        json!([entry["type"], entry["mode"], entry["size"], entry["target"]])
    };
    assert_eq!(facts("a/b/c.py"), json!(["file", "644", 3, null]));
    assert_eq!(facts("link"), json!(["symlink", "777", 1, "a"]));
    assert_eq!(facts("z"), json!(["other", "644", 0, null]));
}

#[test]
fn a_search_passes_over_what_is_ignored_binary_or_no_file() {
    let stockade = Stockade::running();
    let id = stockade.create(&[]);
    let tree = r"mkdir -p .git src/out src/pipes; printf 'out/\n*.log\n' > .gitignore; echo '!kept.log' > src/.gitignore
        printf 'one\r\nNeedle (é)\r\n' > src/a.py; printf 'needle\0' > binary; mkfifo fifo src/pipes/.gitignore; ln -s /dev/zero zero
        echo needle | tee .git/x src/out/x src/lost.log src/kept.log; printf 'é%.0s' {1..5000} > long; echo needle >> long";
    stockade.stdout(&id, tree);
    let search = |arguments: &[&str]| stockade.ok(&[&["file", "search", &id], arguments].concat());
    assert_eq!(search(&["-i", r"^ne+dle\b", "src"]), "src/a.py:2:Needle (é)\nsrc/kept.log:1:needle\n");
    assert_eq!(search(&["-F", "(é)", "--glob", "*.py"]), "src/a.py:2:Needle (é)\n");
    assert_eq!(search(&["--all", "^needle"]).lines().count(), 4);
    let long = search(&["needle", "long"]);
    assert!(long.starts_with("long:1:…éé") && long.ends_with("éneedle\n") && long.len() < 420);
    assert_eq!(stockade.output(&["file", "search", &id, "absent"]).status.code(), Some(1));
    let cut =
        stockade.request("GET", &format!("/sandboxes/{id}/files/search?path=.&pattern=needle&limit=1"), "").expect(200);
    assert!(cut["truncated"] == true && cut["items"].as_array().unwrap().len() == 1);
}

#[test]
fn moving_and_removing_lose_nothing_unasked() {
    let stockade = Stockade::running();
    std::fs::create_dir_all(stockade.path("project/lower"))
        .and_then(|()| std::fs::write(stockade.path("project/lower/f"), "1"))
        .unwrap();
    let id = stockade.create(&["--workspace", "project"]);
    stockade.stdout(&id, "ln -s f lower/l; chmod 710 lower/f; echo a > a; echo b > b");
    let post = |query: &str| stockade.request("POST", &format!("/sandboxes/{id}/files/move?{query}"), "");
    post("path=a&to=b").error(409, "path_exists");
    post("path=lower&to=lower/in/side").error(400, "invalid_request");
    post("path=a&to=folder/").error(400, "invalid_request");
    post("path=a&to=b&overwrite=true").expect(204);
    stockade.ok(&["file", "mv", &id, "lower", "renamed"]);
    stockade.ok(&["file", "mv", &id, "renamed", "/tmp/new/place"]);
    assert_eq!(
        stockade.stdout(&id, "ls -A; cat b; ln -s /tmp/new link; cd link/place; stat -c %a f; readlink l"),
        "b\na\n710\nf\n"
    );

    stockade.ok(&["file", "rm", "-r", &id, "link/"]);
    stockade.ok(&["file", "mkdir", &id, "/tmp/new/place/deep/er"]);
    stockade.request("DELETE", &format!("/sandboxes/{id}/files?path=/tmp/new"), "").error(409, "folder_not_empty");
    assert_eq!(stockade.stdout(&id, "ls /tmp/new/place"), "deep\nf\nl\n");
    stockade.ok(&["file", "rm", "-r", &id, "/tmp/new"]);
    assert_eq!(stockade.stdout(&id, "ls -A /tmp"), "");
}

#[test]
fn a_watch_reports_each_change_once_it_is_ready() {
    let stockade = Stockade::running();
    let id = stockade.create(&[]);
    stockade.stdout(&id, "mkdir -p w/old; touch single");
    let watch = |query: &str| {
        let mut changes = stockade.lines("GET", &format!("/sandboxes/{id}/files/watch?{query}"), "");
        assert_eq!(changes.next()["type"], "ready");
        move || {
            let change = changes.next();
            ["type", "from", "path"].map(|key| change[key].as_str()).into_iter().flatten().collect::<Vec<_>>().join(" ")
        }
    };
    let (mut next, mut next_single) = (watch("path=w&recursive=true"), watch("path=single"));
    for (command, changes) in [
        ("echo a > w/old/f", &["create w/old/f", "write w/old/f"][..]),
        ("mv w/old w/new", &["rename w/old w/new"]),
        ("chmod 600 w/new/f", &["attributes w/new/f"]),
        ("mkdir -p d/e; touch d/e/f; mv d w", &["create w/d", "create w/d/e", "create w/d/e/f"]),
        ("rm w/d/e/f", &["remove w/d/e/f"]),
        ("mv w/d gone", &["remove w/d"]),
        ("touch gone/x; rm -r w/new", &["remove w/new/f", "remove w/new"]),
    ] {
        stockade.stdout(&id, command);
        assert_eq!(changes.iter().map(|_| next()).collect::<Vec<_>>(), changes, "{command}");
    }
    for path in ["w/put", "other", "single", "single"] {
        stockade.request("PUT", &format!("/sandboxes/{id}/files?path={path}"), "x").expect(204);
    }
    assert_eq!(
        [next(), next(), next_single(), next_single()],
        ["create w/put", "write w/put", "write single", "write single"]
    );
    stockade.stdout(&id, "rm -r w");
    assert_eq!([next(), next()], ["remove w/put", "remove w"]);
    drop(next_single);
    wait_for("no watcher is left", || {
        stockade.stdout(&id, "ls -d /proc/[0-9]* | wc -l").trim().parse::<u32>().unwrap() <= 6
    });
}

#[test]
fn on_a_full_disk_each_kind_of_write_leaves_the_old_file() {
    let stockade = Stockade::running();
    need!(stockade.enforces("disk_mib"), "the disk limit needs root");
    let id = stockade.create(&["--disk", "32M"]);
    stockade.stdout(&id, "seq 300000 > file; cksum file > sum; cat /dev/zero > filler; true");
    std::fs::write(stockade.path("file"), vec![1; 4 << 20]).unwrap();
    let (files, content) = (format!("/sandboxes/{id}/files"), vec![1; 4 << 20]);
    Response::of(&mut stockade.curl("PUT", &format!("{files}?path=file")), &content).error(507, "disk_full");
    stockade
        .request("POST", &format!("{files}/edit?path=file"), r#"{"old": "300000", "new": "x"}"#)
        .error(507, "disk_full");
    assert!(stockade.refused(&["cp", "file", &format!("{id}:file")]).contains("No space left"));
    assert_eq!(stockade.stdout(&id, "cksum file | cmp - sum && ls -A"), "file\nfiller\nsum\n");
    // Output is kept outside that disk.
    let process = stockade.detach(&id, "seq 2000000");
    stockade.ok(&["wait", &id, &process]);
    assert_eq!(stockade.ok(&["logs", &id, &process]).lines().count(), 2_000_000);
}
