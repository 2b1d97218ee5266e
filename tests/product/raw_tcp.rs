//! A real client and server of a protocol that the proxy does not know.

use std::net::TcpListener;
use std::os::fd::OwnedFd;

use crate::harness::*;

/// Lets `guest` in with the key in `id`. It is Dropbear, since installing OpenSSH's server would start that for the
/// whole machine, and it runs as `guest`, so that it never has to change ids.
pub fn serve_ssh(stockade: &Stockade) {
    let script = r#"
        mkdir -m 700 guest guest/.ssh; ssh-keygen -q -t ed25519 -N '' -f id; install -m 600 id.pub guest/.ssh/authorized_keys
        dropbearkey -t ed25519 -f host.key | sed -n 's/^ssh-/* &/p' > known_hosts
        { cat /etc/passwd; echo "guest:*:4242:4242::$PWD/guest:/bin/sh"; } > passwd; mount --bind passwd /etc/passwd"#;
    success(stockade.program("sh").args(["-ec", script]).output().unwrap());
    let (listener, mut server) = (TcpListener::bind("127.0.0.1:22").unwrap(), stockade.program("unshare"));
    server.args(["--map-user=4242", "--map-group=4242", "/usr/sbin/dropbear", "-is", "-r", "host.key"]);
    std::thread::spawn(move || {
        for connection in listener.incoming().flatten() {
            server.stdin(OwnedFd::from(connection)).status().unwrap();
            // The command holds the connection open until it is given something else.
            server.stdin(std::process::Stdio::null());
        }
    });
}

#[test]
fn ssh_reaches_its_host_and_port_also_beside_a_secret_for_that_host() {
    in_own_namespaces(|| {
        let (stockade, site) = Site::with_server("");
        serve_ssh(&stockade);
        success(stockade.with_input(&["secret", "set", "token", "--host", "a.test", "--env", "TOKEN"], b"the-value"));
        let read = |name| std::fs::read_to_string(stockade.path(name)).unwrap();
        let keys = format!("umask 077; echo '{}' > id; echo '{}' > known_hosts", read("id"), read("known_hosts"));
        let ssh = "ssh -o BatchMode=yes -o UserKnownHostsFile=known_hosts -i id -l guest";
        for more in [&[][..], &["--secret", "token"]] {
            let id = stockade.create(&[&["--allow", "a.test:22"], more].concat());
            let echoed = stockade.stdout(&id, &format!("{keys}; seq 200000 | {ssh} a.test cat | tail -1"));
            assert_eq!(echoed, "200000\n", "{more:?}");
            assert_eq!(stockade.sh(&id, &format!("{ssh} b.test true"))["denied"][0]["host"], "b.test");
            if !more.is_empty() {
                stockade.stdout(&id, "curl -fsS -H \"Authorization: Bearer $TOKEN\" https://a.test/page");
                assert_eq!(site.requests()[0]["headers"]["authorization"], "Bearer the-value");
            }
        }
    });
}
