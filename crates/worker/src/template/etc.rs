//! The `host` template's `/etc`: a few generated files, and copies of what the host's programs cannot do without.

use std::fs;
use std::path::Path;

use super::PATH;
use super::tree::Tree;

/// Copied if everyone on the host may read them. Nothing here holds accounts, keys, mirrors or proxies.
const COPIED: &[&str] = &[
    "alternatives",
    "ld.so.cache",
    "ld.so.conf",
    "ld.so.conf.d",
    "os-release",
    "debian_version",
    "localtime",
    "timezone",
    "locale.alias",
    "matplotlibrc",
    "mime.types",
    "protocols",
    "services",
    "inputrc",
    "terminfo",
    "fonts",
    "ssl/openssl.cnf",
    "ssl/certs/java",
    "ca-certificates/extracted",
    "pki/ca-trust/extracted",
    "pki/tls/openssl.cnf",
    "crypto-policies",
];
/// For each folder with such a prefix, such as `java-17-openjdk`, these parts of it.
const COPIED_BY_VERSION: &[(&str, &[&str])] =
    &[("java", &["jvm-amd64.cfg", "jvm-arm64.cfg", "logging.properties", "security"]), ("python3", &["debian_config"])];

const GENERATED: &[(&str, u32, &str)] = &[
    (
        "passwd",
        0o644,
        "root:x:0:0:root:/root:/bin/bash\nuser:x:1000:1000:user:/home/user:/bin/bash\n\
         _apt:x:42:65534::/nonexistent:/usr/sbin/nologin\n\
         nobody:x:65534:65534:nobody:/nonexistent:/usr/sbin/nologin\n",
    ),
    ("group", 0o644, "root:x:0:\nadm:x:4:\nuser:x:1000:\nnogroup:x:65534:\n"),
    ("shadow", 0o600, "root:*:::::::\nuser:*:::::::\n_apt:*:::::::\nnobody:*:::::::\n"),
    ("host.conf", 0o644, "multi on\n"),
    ("nsswitch.conf", 0o644, "passwd: files\ngroup: files\nshadow: files\nhosts: files dns\n"),
    ("bash.bashrc", 0o644, "[ -z \"$PS1\" ] || PS1='\\u@\\h:\\w\\$ '\n"),
    ("shells", 0o644, "/bin/sh\n/bin/bash\n"),
    (
        "sudoers",
        0o440,
        "Defaults !use_pty\n\
         Defaults env_keep += \"SSL_CERT_FILE REQUESTS_CA_BUNDLE NODE_OPTIONS NODE_EXTRA_CA_CERTS DENO_CERT\"\n\
         Defaults env_keep += \"PIP_* UV_* NPM_CONFIG_* DEBIAN_FRONTEND\"\n\
         root ALL=(ALL:ALL) ALL\nuser ALL=(ALL:ALL) NOPASSWD: ALL\n",
    ),
    (
        "pam.d/other",
        0o644,
        "auth sufficient pam_rootok.so\nauth required pam_deny.so\naccount required pam_permit.so\n\
         session required pam_permit.so\n",
    ),
    (
        "pam.d/sudo",
        0o644,
        "auth required pam_permit.so\naccount required pam_permit.so\nsession required pam_permit.so\n",
    ),
];

/// Every sandbox has these, whatever its template.
pub fn network_files() -> [(&'static str, String); 3] {
    [
        ("hostname", "sandbox\n".into()),
        ("hosts", "127.0.0.1 localhost\n127.0.1.1 sandbox\n::1 localhost ip6-localhost\n".into()),
        ("resolv.conf", format!("nameserver {}\n", stockade_runtime::GATEWAY.ip())),
    ]
}

pub fn fill(tree: &mut Tree, etc: &Path) {
    let host = Path::new("/etc");
    for name in COPIED {
        tree.copy(&host.join(name), &etc.join(name));
    }
    for entry in fs::read_dir(host).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let kinds =
            COPIED_BY_VERSION.iter().filter(|(prefix, _)| name.as_encoded_bytes().starts_with(prefix.as_bytes()));
        for part in kinds.flat_map(|(_, parts)| *parts) {
            tree.copy(&entry.path().join(part), &etc.join(&name).join(part));
        }
    }
    for (name, mode, text) in GENERATED {
        tree.file(etc.join(name), *mode, text.as_bytes().to_vec());
    }
    tree.file(etc.join("profile"), 0o644, format!("export PATH=\"${{PATH:-{PATH}}}\"\n").into());
    for (name, text) in network_files() {
        tree.file(etc.join(name), 0o644, text.into());
    }
    tree.link(etc.join("mtab"), "../proc/self/mounts");
}
