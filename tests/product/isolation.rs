//! What a sandbox cannot see or do. Each test uses only files, processes and listeners that it makes.

use std::fs;

use serde_json::json;

use crate::harness::*;
use crate::need;

/// Shell text run as the most powerful user that the sandbox has.
fn as_strongest(stockade: &Stockade, id: &str, command: &str) -> String {
    let user = if stockade.has_root_user() { "root" } else { "user" };
    stockade.ok(&["exec", "--user", user, id, "--", "bash", "-c", command])
}

#[test]
fn host_files_are_out_of_sight() {
    let stockade = Stockade::running();
    fs::write(stockade.path("planted"), "secret").unwrap();
    let id = stockade.create(&[]);
    let (planted, data) = (stockade.path("planted"), stockade.data());
    let hidden =
        format!("{} {} /etc/ssh /etc/machine-id /etc/subuid /sys/class /sys/fs", planted.display(), data.display());
    assert_eq!(
        as_strongest(&stockade, &id, &format!("ls -d {hidden} 2>/dev/null; ls /home; ls -A /root /tmp /run/lock")),
        "user\n/root:\n\n/run/lock:\n\n/tmp:\n"
    );
    assert_eq!(stockade.stdout(&id, "cut -d: -f1 /etc/passwd | xargs"), "root user _apt nobody\n");
    assert_eq!(
        stockade.stdout(&id, "ls /dev | xargs"),
        "fd full null ptmx pts random shm stderr stdin stdout tty urandom zero\n"
    );
    assert!(!stockade.stdout(&id, "cat /proc/self/mountinfo /proc/self/cgroup").contains("stockade"));
    assert_eq!(
        as_strongest(
            &stockade,
            &id,
            "cat /proc/{cmdline,kallsyms,keys,partitions,diskstats} 2>/dev/null; ls /proc/fs; ls -A /usr/local/etc/ 2>/dev/null || true"
        ),
        ""
    );
}

#[test]
fn writes_never_reach_the_host_or_a_neighbour() {
    let stockade = Stockade::running();
    let (first, second, name) = (stockade.create(&[]), stockade.create(&[]), unique_sleep());
    let written = as_strongest(&stockade, &first, &format!("touch /{{usr,usr/bin,etc,tmp,dev/shm}}/{name}; ls /tmp"));
    assert_eq!(written.trim(), name);
    for folder in ["/usr", "/usr/bin", "/etc", "/tmp", "/dev/shm"] {
        assert!(!fs::exists(format!("{folder}/{name}")).unwrap());
        assert_ne!(stockade.sh(&second, &format!("test -e {folder}/{name}"))["exit_code"], 0);
    }
    let attempts = "for path in /proc/sys/kernel/hostname /sys/new /sys/devices/system/cpu/online; do
                      test -w $path && echo $path; done; touch -c /dev/null 2>/dev/null && echo null; true";
    assert_eq!(as_strongest(&stockade, &first, attempts), "");
}

#[test]
fn every_namespace_is_its_own() {
    let (stockade, nap) = (Stockade::running(), unique_sleep());
    let (first, second) = (stockade.create(&[]), stockade.create(&[]));
    for kind in ["user", "mnt", "pid", "ipc", "uts", "cgroup", "net"] {
        let path = format!("/proc/self/ns/{kind}");
        let [a, b] = [&first, &second].map(|id| stockade.stdout(id, &format!("readlink {path}")));
        assert!(a != b && a.trim() != fs::read_link(&path).unwrap().to_str().unwrap(), "{kind}");
    }
    stockade.stdout(&first, &format!("sleep {nap} &"));
    assert!(!stockade.stdout(&second, "cat /proc/[0-9]*/cmdline").contains(&nap));
}

#[test]
fn each_sandbox_has_a_uid_range_of_its_own() {
    need!(is_root(), "without root, sandboxes share the user's ids");
    let stockade = Stockade::running();
    let bases = [(); 2].map(|()| {
        let (id, nap) = (stockade.create(&[]), unique_sleep());
        assert_eq!(
            as_strongest(&stockade, &id, &format!("sleep {nap} & id -u; stat -c %U /usr/bin/env ~user")),
            "0\nroot\nuser\n"
        );
        wait_for("it sleeps", || processes_with(&nap).len() == 1);
        let proc = format!("/proc/{}", processes_with(&nap)[0]);
        let base = std::os::unix::fs::MetadataExt::uid(&fs::metadata(&proc).unwrap());
        // The kernel charges the namespace's owner, which NS_GET_OWNER_UID gives, for inotify and queued signals.
        let owner =
            "import fcntl, sys; print(int.from_bytes(fcntl.ioctl(open(sys.argv[1]), 0xb704, bytes(4)), 'little'))";
        let owner = stockade.program("/usr/bin/python3").args(["-c", owner, &format!("{proc}/ns/user")]).output();
        assert_eq!(success(owner.unwrap()).trim(), base.to_string());
        base
    });
    assert!(bases.iter().all(|base| *base > 1 << 30) && bases[0].abs_diff(bases[1]) >= 65536, "{bases:?}");
}

#[test]
fn sudo_gives_root_inside() {
    need!(is_root() && fs::exists("/usr/bin/sudo").unwrap(), "it takes root, and a host with sudo");
    let stockade = Stockade::running();
    let output = stockade.output(&["run", "--", "sudo", "sh", "-c", "touch /usr/bin/new && id -u"]);
    assert_eq!((text(&output.stdout).as_str(), text(&output.stderr).as_str()), ("0\n", ""));
}

#[test]
fn a_user_that_cannot_exist_is_refused() {
    let stockade = Stockade::running();
    assert!(stockade.refused(&["run", "--user", "70000", "--", "id"]).contains("do not exist"));
    let has_range = is_root() || !stockade.output(&["doctor"]).stdout.windows(17).any(|it| it == b"`--user root` is ");
    assert_eq!(stockade.has_root_user(), has_range);
}

#[test]
fn dangerous_system_calls_are_refused_even_to_root() {
    let stockade = Stockade::running();
    let script = r#"python3 - <<'END'
import ctypes, errno, platform, socket
libc = ctypes.CDLL(None, use_errno=True)
def attempt(name, result):
    print(name, errno.errorcode[ctypes.get_errno()] if result == -1 else "worked")
keyctl, bpf = {"x86_64": (250, 321), "aarch64": (219, 280)}[platform.machine()]
attempt("unshare", libc.unshare(0x10000000))
attempt("mount", libc.mount(b"x", b"/tmp", b"tmpfs", 0, None))
attempt("clone3", libc.syscall(435, None, 0, 0, 0))
attempt("io_uring", libc.syscall(425, 1, None))
attempt("keyctl", libc.syscall(keyctl, 0, -3, 0))
attempt("bpf", libc.syscall(bpf, 0, None, 0))
attempt("vsock", libc.socket(40, socket.SOCK_STREAM, 0))
attempt("packet", libc.socket(socket.AF_PACKET, socket.SOCK_RAW, 0))
attempt("netfilter", libc.socket(socket.AF_NETLINK, socket.SOCK_RAW, 12))
attempt("mknod", libc.mknod(b"/tmp/disk", 0o60600, ctypes.c_ulong(7 << 8)))
attempt("trace", libc.ptrace(16, 1, 0, 0))
attempt("ext4", libc.ioctl(libc.open(b"/home/user", 0), 0x660c))
END"#;
    let expected = "unshare EPERM\nmount EPERM\nclone3 ENOSYS\nio_uring EPERM\nkeyctl EPERM\nbpf EPERM\nvsock EAFNOSUPPORT\n\
                    packet EAFNOSUPPORT\nnetfilter EPROTONOSUPPORT\nmknod EPERM\ntrace EPERM\next4 ENOTTY\n";
    let id = stockade.create(&[]);
    assert_eq!(as_strongest(&stockade, &id, script), expected);
    let bounding =
        u64::from_str_radix(stockade.stdout(&id, "awk '/CapBnd/ {print $2}' /proc/self/status").trim(), 16).unwrap();
    // NET_ADMIN, NET_RAW, SYS_PTRACE and SYS_ADMIN.
    assert_eq!(bounding & (1 << 12 | 1 << 13 | 1 << 19 | 1 << 21), 0);
}

#[test]
fn the_agent_cannot_be_read_or_killed() {
    let stockade = Stockade::running();
    let id = stockade.create(&[]);
    let attempts = "for part in exe environ maps fd/3; do head -c1 /proc/1/$part && echo $part; done 2>/dev/null; true";
    assert_eq!(as_strongest(&stockade, &id, attempts), "");
    let user = if stockade.has_root_user() { "root" } else { "user" };
    stockade.exec(&id, json!({ "command": "kill -STOP 1; kill -KILL 1; kill -KILL -1", "user": user }));
    assert_eq!(stockade.stdout(&id, "echo alive"), "alive\n");
    // Nor does meddling with the keeper that waits for the next command.
    for signal in ["STOP", "KILL"] {
        let meddle = format!(
            "(until [ -s keeper ]; do sleep 0.05; done; sleep 1; kill -{signal} $(cat keeper); rm keeper) & # {id}"
        );
        stockade.exec(&id, json!({ "command": meddle, "user": user, "cwd": "/tmp" }));
        stockade.exec(&id, json!({ "command": "echo $PPID > /tmp/keeper", "user": user }));
        wait_for("the signal has been sent", || processes_with(&meddle).is_empty());
        assert_eq!(stockade.stdout(&id, "echo alive"), "alive\n");
    }
    let own_memory = stockade.request("GET", &format!("/sandboxes/{id}/files?path=/proc/self/mem&user={user}"), "");
    own_memory.error(403, "permission_denied");
}

#[test]
fn nothing_is_inherited() {
    let stockade = Stockade::new();
    // The client that starts the server has a secret, an open file and an ignored signal.
    let inner = "env; echo fds $(ls /proc/$$/fd); grep -E 'Sig(Ign|Blk)' /proc/self/status";
    let mut shell = stockade.program("sh");
    shell.args(["-c", r#"trap '' INT USR1; exec 7</dev/null; exec "$0" run -- sh -c "$1""#]).arg(binary()).arg(inner);
    let seen = success(shell.env("PLANTED", "secret").output().unwrap());
    assert!(!seen.contains("secret") && !seen.contains("STOCKADE_DATA_DIR"), "{seen}");
    assert!(seen.contains("SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000"), "{seen}");
    assert_eq!(stockade.ok(&["run", "--", "ls", "/proc/self/fd"]), "0\n1\n2\n3\n");
}

#[test]
fn the_network_is_loopback_and_not_the_hosts() {
    in_own_namespaces(|| {
        let (stockade, listener) = (Stockade::running(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
        let script = format!(
            "import socket\n\
             print([name for _, name in socket.if_nameindex() if name.startswith(('lo', 'e', 'v', 'w'))], len(open('/proc/net/route').readlines()[1:]))\n\
             print(socket.socket().connect_ex(('127.0.0.1', {})))\n\
             own = socket.create_server(('localhost', 80))\n\
             print(socket.socket().connect_ex(('localhost', 80)))",
            listener.local_addr().unwrap().port()
        );
        assert_eq!(stockade.ok(&["run", "--", "python3", "-c", &script]), "['lo'] 0\n111\n0\n");
    });
}
