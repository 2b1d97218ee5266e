//! The server that the command line starts on demand.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use crate::harness::*;
use crate::need;

#[test]
fn clients_that_start_together_share_one_server() {
    let stockade = Stockade::new();
    let clients = [(); 10].map(|()| stockade.command(&["create"]).stdout(Stdio::piped()).spawn().unwrap());
    let mut ids = clients.map(|client| success(client.wait_with_output().unwrap()).trim().to_owned()).to_vec();
    let mut listed = stockade.ids();
    ids.sort();
    listed.sort();
    assert_eq!(ids, listed);
    assert_eq!(fs::read_to_string(stockade.data().join("server.log")).unwrap().matches("\"listening\"").count(), 1);
}

#[test]
fn it_gives_way_to_a_server_started_by_hand() {
    let stockade = Stockade::running();
    let id = stockade.create(&[]);
    let mut serve = stockade.command(&["serve"]).stderr(Stdio::null()).spawn().unwrap();
    wait_for("it has taken over", || stockade.server_pid() == Some(serve.id()));
    assert_eq!(stockade.stdout(&id, "echo adopted"), "adopted\n");
    assert!(stockade.refused(&["serve"]).contains("another server"));
    stockade.end_server(rustix::process::Signal::TERM);
    assert!(serve.wait().unwrap().success());
}

#[test]
fn a_shared_folder_keeps_its_mode() {
    let stockade = Stockade::new();
    fs::set_permissions(stockade.data(), fs::Permissions::from_mode(0o1777)).unwrap();
    stockade.ok(&["ls"]);
    assert_eq!(fs::metadata(stockade.data()).unwrap().mode() & 0o7777, 0o1777);
}

#[test]
fn it_stays_while_a_sandbox_runs_and_then_ends() {
    let stockade = Stockade::new();
    stockade.configure("linger = 1");
    let id = stockade.create(&["--ttl", "4"]);
    wait_for("the server has ended", || stockade.server_pid().is_none());
    assert_eq!(stockade.query("SELECT sandbox FROM operations WHERE kind = 'ttl'"), [id]);
    assert!(stockade.instances().is_empty());
}

#[test]
fn its_socket_is_private() {
    let stockade = Stockade::running();
    for private in ["run", "sandboxes", "workspaces", "stockade.db"] {
        assert_eq!(fs::metadata(stockade.data().join(private)).unwrap().mode() & 0o077, 0, "{private}");
    }
    need!(is_root(), "only root can try it as another user");
    for opened in [".", "data", "data/run", "data/run/api.sock"] {
        fs::set_permissions(stockade.path(opened), fs::Permissions::from_mode(0o777)).unwrap();
    }
    let output = stockade.curl("GET", "/sandboxes").uid(65534).output().unwrap();
    assert!(!output.status.success() && output.stdout.is_empty());
    assert!(fs::read_to_string(stockade.data().join("server.log")).unwrap().contains("refused another user"));
}

#[test]
fn a_long_and_odd_data_directory_works() {
    let stockade = Stockade::new();
    let data = stockade.path(&format!("with space, comma:colon/{}", "long".repeat(40)));
    fs::create_dir_all(&data).unwrap();
    fs::write(data.join("config.toml"), "linger = 0").unwrap();
    let output = stockade.command(&["run", "--", "echo", "ok"]).env("STOCKADE_DATA_DIR", &data).output().unwrap();
    assert_eq!(success(output), "ok\n");
    wait_for("the server has ended", || fs::File::open(data.join("run/server.lock")).unwrap().try_lock().is_ok());
}

#[test]
fn a_server_that_cannot_start_says_why() {
    let stockade = Stockade::new();
    stockade.configure("pol = 1");
    assert!(stockade.refused(&["ls"]).contains("unknown field `pol`"));
    stockade.configure("");
    fs::create_dir_all(stockade.data().join("templates/someone-elses")).unwrap();
    assert!(stockade.refused(&["ls"]).contains("not Stockade's"));
    assert!(stockade.data().join("templates/someone-elses").exists());
}

#[test]
fn removing_the_data_directory_ends_its_server_and_sandboxes() {
    need!(is_root(), "without root, only the server may remove a sandbox's files");
    let stockade = Stockade::running();
    stockade.create(&[]);
    let (server, agent) = (stockade.server_pid().unwrap(), stockade.agent_pid());
    fs::remove_dir_all(stockade.data()).unwrap();
    wait_for("both have ended", || !is_alive(server) && !is_alive(agent));
}
