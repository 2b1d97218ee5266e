//! Users, from the sandbox's own `/etc/passwd` and `/etc/group`. A static program cannot use the C library's look-up.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::sync::LazyLock;

use rustix::buffer::spare_capacity;
use rustix::fs::{Mode, OFlags};
use rustix::process::{DumpableBehavior, Gid, Uid, getgid, getuid, set_dumpable_behavior};
use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};
use stockade_wire::{Failure, FailureKind};

static AGENTS_IDS: LazyLock<(Uid, Gid)> = LazyLock::new(|| (getuid(), getgid()));
const SMALL_TABLE: usize = 64 * 1024;

#[derive(Debug, PartialEq)]
pub struct User {
    pub name: String,
    pub home: String,
    pub shell: String,
    uid: u32,
    gid: u32,
    groups: Vec<Gid>,
    agents_ids: (Uid, Gid),
}

/// The two files, read by a process that must not wait.
pub struct Tables([String; 2]);

impl Tables {
    /// Nothing where the sandbox has made one large, or something that a read might wait for.
    pub fn read_at_once() -> Option<Self> {
        let read = |path| {
            let mut text = Vec::with_capacity(SMALL_TABLE);
            match rustix::fs::open(path, OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty()) {
                Err(rustix::io::Errno::NOENT) => 0,
                file => rustix::io::pread(file.ok()?, spare_capacity(&mut text), 0).ok()?,
            };
            (text.len() < SMALL_TABLE).then(|| String::from_utf8_lossy(&text).into_owned())
        };
        Some(Self([read("/etc/passwd")?, read("/etc/group")?]))
    }

    pub fn find(&self, wanted: &str) -> Option<User> {
        User::parse(wanted, &self.0[0], &self.0[1])
    }
}

impl User {
    /// `wanted` is a name or uid, with an optional `:` and group name or gid.
    pub fn find(wanted: &str) -> Result<Self, Failure> {
        let read = |path| String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned();
        Self::parse(wanted, &read("/etc/passwd"), &read("/etc/group"))
            .ok_or_else(|| Failure::new(FailureKind::UnknownUser, format_args!("the sandbox has no user `{wanted}`")))
    }

    fn parse(wanted: &str, passwd: &str, group: &str) -> Option<Self> {
        let (wanted, wanted_group) = wanted.split_once(':').map_or((wanted, None), |(user, group)| (user, Some(group)));
        let listed = rows(passwd).find_map(|row| match row[..] {
            [name, _, uid, gid, _, home, shell] if wanted == name || wanted == uid => {
                Some((name, uid, gid, home, shell))
            }
            _ => None,
        });
        let number = if wanted == "root" { "0" } else { wanted };
        let (name, uid, gid, home, shell) = listed.unwrap_or((wanted, number, number, "/", "/bin/sh"));
        let gid = match wanted_group {
            Some(name) => rows(group).find(|row| row[0] == name).map_or(Some(name), |row| row.get(2).copied())?,
            None => gid,
        };
        let (uid, gid) = (id(uid)?, id(gid)?);
        let memberships = rows(group).filter(|row| row.get(3).is_some_and(|all| all.split(',').any(|one| one == name)));
        let groups = [gid].into_iter().chain(memberships.filter_map(|row| id(row[2]))).map(Gid::from_raw).collect();
        Some(Self {
            name: name.into(),
            home: home.into(),
            shell: shell.into(),
            uid,
            gid,
            groups,
            agents_ids: *AGENTS_IDS,
        })
    }

    /// Resolves a leading `~`.
    pub fn expand(&self, path: &OsStr) -> PathBuf {
        match path.as_bytes() {
            [b'~', rest @ ..] if matches!(rest, [] | [b'/', ..]) => {
                OsString::from_vec([self.home.as_bytes(), rest].concat()).into()
            }
            _ => path.into(),
        }
    }

    /// Switches this process, and its standard streams so that `/dev/stdout` opens, to the user. Allocates nothing.
    pub fn become_it(&self) -> rustix::io::Result<()> {
        let (uid, gid) = (Uid::from_raw(self.uid), Gid::from_raw(self.gid));
        let is_own = (uid, gid) == self.agents_ids;
        if is_own && !uid.is_root() {
            return Ok(());
        }
        for stream in [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()] {
            rustix::fs::fchown(stream, Some(uid), Some(gid))?;
        }
        // A sandbox that has only root has no other groups either.
        set_thread_groups(&self.groups).or_else(|error| if is_own { Ok(()) } else { Err(error) })?;
        set_thread_res_gid(gid, gid, gid)?;
        set_thread_res_uid(uid, uid, uid)?;
        // A change of user resets this to the host's default, and this process still has the agent's memory.
        set_dumpable_behavior(DumpableBehavior::NotDumpable)
    }

    /// Why [`Self::become_it`] has failed.
    pub fn unmapped(&self) -> Failure {
        let why = format_args!("ids {}:{} of user `{}` do not exist in this sandbox", self.uid, self.gid, self.name);
        Failure::new(FailureKind::UnmappedUser, why)
    }
}

/// For a process that has kept its capabilities through a change of user: it is left root's rights over files, as far
/// as it had them.
pub fn keep_rights_over_files() -> rustix::io::Result<()> {
    let over_files = CapabilitySet::CHOWN | CapabilitySet::DAC_OVERRIDE | CapabilitySet::FOWNER;
    let kept = capabilities(None)?.permitted & over_files;
    set_capabilities(None, CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() })
}

/// The names of users and groups.
pub struct Names([String; 2]);

impl Names {
    pub fn read() -> Self {
        Self(
            ["/etc/passwd", "/etc/group"]
                .map(|path| String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into()),
        )
    }

    /// A number stands for one that has none.
    pub fn of(&self, uid: u32, gid: u32) -> (String, String) {
        let name = |table: &str, number: String| {
            rows(table).find(|row| row.get(2) == Some(&&*number)).map_or(number.clone(), |row| row[0].into())
        };
        (name(&self.0[0], uid.to_string()), name(&self.0[1], gid.to_string()))
    }
}

fn rows(table: &str) -> impl Iterator<Item = Vec<&str>> {
    table.lines().map(|line| line.split(':').collect())
}

/// The largest number is no id: the kernel reads it as "leave unchanged".
fn id(text: &str) -> Option<u32> {
    text.parse().ok().filter(|&id| id != u32::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PASSWD: &str = "broken\nuser:x:1000:100::/home/user:/bin/bash\n";
    const GROUP: &str = "staff:x:50:other,user\nshort\n";

    #[test]
    fn names_numbers_and_groups_resolve() {
        let ids = |wanted| {
            User::parse(wanted, PASSWD, GROUP)
                .map(|user| (user.uid, user.groups.iter().map(|it| it.as_raw()).collect()))
        };
        assert_eq!(ids("user"), Some((1000, vec![100, 50])));
        assert_eq!(ids("1000"), ids("user"));
        assert_eq!(ids("7:staff"), Some((7, vec![50])));
        assert_eq!(ids("root"), Some((0, vec![0])));
        for wanted in ["", "nobody", "broken", "user:short", "user:", "4294967295", "-1"] {
            assert_eq!(ids(wanted), None, "{wanted}");
        }
    }
}
