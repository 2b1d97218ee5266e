//! Reading and writing files over REST.

use std::io::Write;
use std::process::Stdio;

use crate::harness::*;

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
    for (method, query, status, code) in [
        ("GET", "path=missing", 404, "path_not_found"),
        ("GET", "path=/tmp", 400, "not_a_file"),
        ("GET", "path=fifo", 400, "not_a_file"),
        ("GET", "path=/dev/zero", 400, "not_a_file"),
        ("GET", "path=locked", 403, "permission_denied"),
        ("PUT", "path=locked", 403, "permission_denied"),
        ("PUT", "path=/sys/new", 403, "permission_denied"),
        ("PUT", "path=fifo", 400, "not_a_file"),
        ("PUT", "path=folder/", 400, "not_a_file"),
        ("GET", "path=a&user=ghost", 400, "unknown_user"),
        ("GET", "path=a%00b", 400, "invalid_request"),
        ("GET", "path=%ff", 400, "invalid_request"),
        ("GET", "", 400, "invalid_request"),
    ] {
        stockade.request(method, &format!("/sandboxes/{id}/files?{query}"), "").error(status, code);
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
