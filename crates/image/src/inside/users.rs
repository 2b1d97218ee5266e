//! Who owns an image's files.

use std::fs::Metadata;
use std::io::{self, Read};
use std::path::Path;

use serde::{Deserialize, Serialize};

const USER: u32 = 1000;
const NOBODY: u32 = 65534;
const MAX_TABLE: u64 = 16 << 20;

/// How an image's ids are stored, which depends on the ids that the server has to give.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Owners {
    /// As they are.
    Exact,
    /// Among a user's subordinate ids, where 0 is that user, whom a sandbox sees as 1000.
    Shifted,
    /// All files are the server's user's.
    #[default]
    Flat,
}

impl Owners {
    /// Gives the id that a sandbox sees for a stored one.
    pub fn as_seen(self) -> fn(&Metadata, u32) -> u32 {
        match self {
            Self::Exact => |_, id| id,
            Self::Shifted => |_, id| if id == 0 { USER } else { id - u32::from(id <= USER) },
            Self::Flat => |_, _| 0,
        }
    }

    /// A sandbox has 65,536 ids, so a higher one becomes nobody's.
    pub(super) fn give(self, path: &Path, uid: u64, gid: u64) -> io::Result<()> {
        let [uid, gid] = [uid, gid].map(|id| match (self, u16::try_from(id).map_or(NOBODY, u32::from)) {
            (Self::Flat, _) | (Self::Shifted, USER) => 0,
            (Self::Shifted, id) if id < USER => id + 1,
            (_, id) => id,
        });
        if self == Self::Flat { Ok(()) } else { std::os::unix::fs::lchown(path, Some(uid), Some(gid)) }
    }
}

/// The ids of `NAME-OR-UID[:NAME-OR-GID]`, as a command would get them. As in Docker, a uid that is not
/// listed has the group 0.
pub fn find(user: &str) -> Option<(u32, u32)> {
    let (user, group) = user.split_once(':').map_or((user, None), |(user, group)| (user, Some(group)));
    let number = |name: &str| if name == "root" { Some(0) } else { name.parse().ok() };
    let listed = row("/etc/passwd", user).and_then(|row| row.get(2)?.parse().ok().zip(row.get(3)?.parse().ok()));
    let (uid, gid) = listed.or_else(|| number(user).map(|id| (id, 0)))?;
    let of_group = |group| row("/etc/group", group).and_then(|row| row.get(2)?.parse().ok()).or_else(|| number(group));
    Some((uid, group.map_or(Some(gid), of_group)?))
}

fn row(table: &str, key: &str) -> Option<Vec<String>> {
    let mut bytes = Vec::new();
    Path::new(table)
        .is_file()
        .then(|| std::fs::File::open(table))?
        .ok()?
        .take(MAX_TABLE)
        .read_to_end(&mut bytes)
        .ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let mut rows = text.lines().map(|line| line.split(':').map(String::from).collect::<Vec<_>>());
    rows.find(|row| [0, 2].iter().any(|column| row.get(*column).is_some_and(|it| it == key)))
}
