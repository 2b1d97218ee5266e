//! Folders in and out: `stockade cp` and tar archives.

use std::fs;

use crate::harness::*;

const MAKE_TREE: &str = r#"mkdir -p tree/{empty,'a b',locked} && cd tree
    for name in $'new\nline' $'\xff\xfe' '-rf' '~' '%41+&=?#' '漢字' 'a:b' "$(printf 'x%.0s' {1..255})"; do echo "$name" > "a b/$name"; done
    head -c 3000000 /dev/urandom > big; ln big hard; echo > locked/file; chmod 751 big; chmod 400 locked/file; chmod 555 locked
    ln -s 'a b//./../big' link; ln -s /nowhere dangling; ln -s "$(printf 'y/%.0s' {1..150})" long; chmod 1777 empty
    find . ! -type l -exec touch -d @1500000000 {} +"#;
const DESCRIBE: &str = r"export LC_ALL=C; find . \( -type l -printf '%p %l\n' -o -type d -printf '%p %m %T@\n' \
    -o -printf '%p %m %T@ %n ' -exec cksum {} \; \) | sort | od -c | cksum";

fn bash(stockade: &Stockade, script: &str) -> String {
    success(stockade.program("bash").args(["-eo", "pipefail", "-c", script]).arg(binary()).output().unwrap())
}

#[test]
fn modes_links_times_and_any_name_survive_both_ways() {
    let stockade = Stockade::running();
    let id = stockade.create(&[]);
    let original = bash(&stockade, &format!("{MAKE_TREE}; {DESCRIBE}"));
    stockade.ok(&["cp", "tree", &format!("{id}:")]);
    assert_eq!(stockade.stdout(&id, &format!("cd tree; {DESCRIBE}")), original);
    stockade.ok(&["cp", &format!("{id}:tree"), "back"]);
    assert_eq!(bash(&stockade, &format!("cd back; {DESCRIBE}")), original);
    // Our archives are ones that GNU tar reads, and the other way round.
    assert_eq!(
        bash(&stockade, &format!("mkdir gnu; $0 cp {id}:tree - | tar -xp -C gnu; cd gnu; {DESCRIBE}")),
        original
    );
    for format in ["gnu", "pax"] {
        bash(&stockade, &format!("tar -c --format {format} -C tree . | $0 cp - {id}:{format}"));
        assert_eq!(stockade.stdout(&id, &format!("cd {format}; {DESCRIBE}")), original);
    }
    bash(&stockade, "chmod u+w */locked");
}

#[test]
fn a_copy_is_named_as_cp_would_name_it() {
    let stockade = Stockade::running();
    let id = stockade.create(&[]);
    let script = r#"mkdir d; echo 1 > d/f; chmod 750 d/f; ln -s f d/l; echo 2 > $'\xff'
        for pair in 'd/f renamed' 'd/f new/' 'd new' 'd/. new' 'd/l link' $'\xff new'; do $0 cp ${pair% *} ID:${pair#* }; done
        mkdir out; for from in renamed link new/d $'new/\xff'; do $0 cp ID:$from out; done; $0 cp ID:new/d/. out/content
        export LC_ALL=C; cd out; find . -mindepth 1 -printf '%P %y %m\n' | sort | tr '\377\n' '?,'"#;
    let expected =
        "content d 755,content/f f 750,content/l l 777,d d 755,d/f f 750,d/l l 777,link l 777,renamed f 750,? f 644,";
    assert_eq!(bash(&stockade, &format!("umask 022; {}", script.replace("ID", &id))), expected);
    assert_eq!(stockade.stdout(&id, "ls new | tr '\\377\\n' '?,'"), "d,f,l,?,");
}

#[test]
fn a_download_writes_through_no_link_that_an_earlier_one_brought() {
    let stockade = Stockade::running();
    let (id, outside) = (stockade.create(&[]), stockade.path("outside"));
    fs::create_dir(&outside).and_then(|()| fs::write(outside.join("file"), "kept")).unwrap();
    let links = format!(
        "mkdir out; ln -s {0} out/folder; ln -s {0}/file out/file; cp /bin/true out/root; chmod 4755 out/root",
        outside.display()
    );
    stockade.stdout(&id, &links);
    stockade.ok(&["cp", &format!("{id}:out"), "."]);
    assert_eq!(bash(&stockade, "stat -c %a out/root"), "755\n");
    stockade.stdout(&id, "rm out/*; mkdir out/folder; echo new | tee out/file > out/folder/file");
    assert!(stockade.refused(&["cp", &format!("{id}:out"), "."]).contains("symlink"));
    assert!(stockade.refused(&["cp", &format!("{id}:out/folder"), "out"]).contains("symlink"));
    for from in ["out/folder/.", "out/file"] {
        assert!(stockade.refused(&["cp", &format!("{id}:{from}"), "out/folder"]).contains("symlink"));
    }
    assert_eq!(bash(&stockade, "cat outside/* out/file"), "keptnew\n");
    stockade.ok(&["cp", &format!("{id}:out/file"), "out/folder/"]);
    assert_eq!(bash(&stockade, "cat outside/*"), "new\n");
}

#[test]
fn what_cannot_be_copied_is_named_and_hangs_nothing() {
    let stockade = Stockade::running();
    let id = stockade.create(&[]);
    stockade.stdout(&id, "mkdir a b; mkfifo a/fifo; touch a/file b/secret; chmod 0 b/secret");
    stockade.ok(&["cp", &format!("{id}:a"), "."]);
    assert_eq!(bash(&stockade, "mkfifo fifo; ls a"), "file\n");
    for (from, to, cause) in [
        ("ID:a/fifo", ".", "not a file"),
        ("ID:/dev/zero", ".", "not a file"),
        ("ID:b", ".", "secret"),
        ("ID:missing", ".", "No such file"),
        ("fifo", "ID:", "not a file"),
        ("ID:a/file", "fifo", "in its place"),
        ("missing", "ID:", "No such file"),
        ("a", "ID:/sys", "Read-only"),
        ("a", "b", "exactly one side"),
    ] {
        let said = stockade.refused(&["cp", &from.replace("ID", &id), &to.replace("ID", &id)]);
        assert!(said.contains(cause), "{said}");
    }
    let archive = format!("/sandboxes/{id}/files/archive?path=in");
    let climbing = stockade.program("tar").args(["-cP", "a/../a/file"]).output().unwrap().stdout;
    for body in [&climbing[..], b"no archive", b"\x1f\x8b\x08"] {
        Response::of(&mut stockade.curl("PUT", &archive), body).error(400, "invalid_request");
    }
}
