//! An ordinary user's subordinate ids, from `/etc/subuid` and `/etc/subgid`.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, io};

use rustix::process::{getegid, geteuid};

use super::IDS;
use crate::Context;

#[derive(Clone, Debug)]
pub struct Subordinate {
    uids: (PathBuf, u32),
    gids: (PathBuf, u32),
}

impl Subordinate {
    /// This user's ranges, if it has them and the programs that map them are installed.
    pub fn find() -> Option<Self> {
        let uid = geteuid().as_raw();
        let side = |program: &str, table: &str| {
            let mut places = ["/usr/bin", "/bin", "/usr/local/bin"].iter().map(|bin| Path::new(bin).join(program));
            Some((places.find(|path| path.exists())?, first_id(table, uid)?))
        };
        // In another's user namespace the tables describe ids that may not exist.
        let is_host = fs::read_to_string("/proc/self/uid_map").ok()?.split_whitespace().nth(2) == Some("4294967295");
        is_host.then_some(Self { uids: side("newuidmap", "/etc/subuid")?, gids: side("newgidmap", "/etc/subgid")? })
    }
}

/// Maps the new user namespace of `pid`: 0 is this user, and the rest are its subordinate ids, if it has any.
pub(crate) fn map(pid: u32, subordinate: Option<&Subordinate>) -> io::Result<()> {
    let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
    let Some(Subordinate { uids, gids }) = subordinate else {
        let write = |file, text: String| fs::write(format!("/proc/{pid}/{file}"), text).context("map a user namespace");
        write("setgroups", "deny".into())?;
        write("uid_map", format!("0 {uid} 1"))?;
        return write("gid_map", format!("0 {gid} 1"));
    };
    for ((program, first), own) in [(uids, uid), (gids, gid)] {
        let arguments = [pid, 0, own, 1, 1, *first, IDS - 1].map(|number| number.to_string());
        let output = Command::new(program).args(arguments).stdin(Stdio::null()).output()?;
        if !output.status.success() {
            let why = String::from_utf8_lossy(&output.stderr);
            return Err(io::Error::other(format!("cannot map a user namespace: {}", why.trim())));
        }
    }
    Ok(())
}

/// The start of a large enough range that the file `table` gives to `uid`.
pub fn first_id(table: &str, uid: u32) -> Option<u32> {
    let passwd = fs::read_to_string("/etc/passwd").unwrap_or_default();
    let uid = uid.to_string();
    let name = passwd.lines().find(|line| line.split(':').nth(2) == Some(&uid)).and_then(|line| line.split(':').next());
    let table = fs::read_to_string(table).ok()?;
    let mut owned = entries(&table).filter(|(owner, ..)| *owner == uid || Some(*owner) == name);
    owned.find(|(.., count)| *count >= IDS - 1).map(|(_, first, _)| first)
}

/// The first id above every range in the text of a table.
pub fn next_free(table: &str) -> u32 {
    entries(table).map(|(_, first, count)| first.saturating_add(count)).fold(100_000, u32::max)
}

fn entries(table: &str) -> impl Iterator<Item = (&str, u32, u32)> {
    table.lines().filter_map(|line| {
        let mut fields = line.trim().split(':');
        Some((fields.next()?, fields.next()?.parse().ok()?, fields.next()?.parse().ok()?))
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_new_range_starts_above_all_others() {
        assert_eq!(super::next_free(""), 100_000);
        assert_eq!(super::next_free("b:231072:65536\n# note\na:100000:65536\nbroken:1\n"), 296_608);
    }
}
