//! The changes to a host that let an ordinary user run sandboxes. They need root.

use std::io::{self, Write};
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use sha2::{Digest, Sha256};
use stockade_jail::Context;
use stockade_jail::users::{IDS, subordinate};

use super::diagnosis::{APPARMOR_SWITCH, sysctl_is};

/// Gives `uid` subordinate ids and this program an AppArmor profile, where they are lacking. Says what it did.
pub fn mend(uid: Option<u32>) -> io::Result<Vec<String>> {
    let mut done = Vec::new();
    for table in ["/etc/subuid", "/etc/subgid"] {
        if let Some(uid) = uid.filter(|&uid| uid != 0 && subordinate::first_id(table, uid).is_none()) {
            done.push(add_range(table, uid).context(format_args!("add to {table}"))?);
        }
    }
    if sysctl_is(APPARMOR_SWITCH, "1") {
        done.push(install_profile(&env::current_exe()?)?);
    }
    Ok(done)
}

fn add_range(table: &str, uid: u32) -> io::Result<String> {
    let mut file = fs::File::options().read(true).append(true).create(true).open(table)?;
    file.lock()?;
    let text = io::read_to_string(&file)?;
    let entry = format!("{uid}:{}:{IDS}", subordinate::next_free(&text));
    writeln!(file, "{}{entry}", if text.is_empty() || text.ends_with('\n') { "" } else { "\n" })?;
    Ok(format!("added {entry} to {table}"))
}

fn install_profile(program: &Path) -> io::Result<String> {
    let (name, text) = profile(program)?;
    let path = Path::new("/etc/apparmor.d").join(name);
    fs::write(&path, text).context(format_args!("write {}", path.display()))?;
    let loaded = Command::new("apparmor_parser").arg("--replace").arg(&path).output().context("run apparmor_parser");
    match loaded {
        Ok(output) if output.status.success() => Ok(format!("installed {} for {}", path.display(), program.display())),
        failed => {
            // A profile that does not load would fail the AppArmor service at the next boot.
            fs::remove_file(&path)?;
            Err(io::Error::other(format!(
                "apparmor_parser failed: {}",
                String::from_utf8_lossy(&failed?.stderr).trim()
            )))
        }
    }
}

/// A profile that changes nothing but allows user namespaces. Each copy of the program has its own.
fn profile(program: &Path) -> io::Result<(String, String)> {
    let is_literal = |path: &&str| path.chars().all(|c| c.is_alphanumeric() || "/._-+ ".contains(c));
    let path = program.to_str().filter(is_literal).ok_or_else(|| {
        io::Error::other(format!("AppArmor would read {} as a pattern; move the program", program.display()))
    })?;
    let name = format!("stockade-{}", hex::encode(&Sha256::digest(path)[..4]));
    let text = format!("abi <abi/4.0>,\n\nprofile {name} \"{path}\" flags=(unconfined) {{\n  userns,\n}}\n");
    Ok((name, text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_profile_names_exactly_one_program() {
        let (name, text) = profile(Path::new("/opt/my tools/stockade")).unwrap();
        assert!(text.contains(&format!("profile {name} \"/opt/my tools/stockade\" flags=(unconfined)")));
        for path in ["/opt/*/stockade", "/opt/{a,b}", "/a\" {\n}"] {
            assert!(profile(Path::new(path)).is_err());
        }
    }
}
