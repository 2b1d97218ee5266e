//! Finds the commits that were made in a repository. Only its references are read; git checks the objects on the host.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::path::Path;

use stockade_api::Tip;

use crate::blobs::{Keeper, are_alike};
use crate::layers::{Folder, Node};
use crate::walk::{Visitor, walk};

const MAX_PACKED: u64 = 16 << 20;
const MAX_REFERENCES: usize = 20_000;
const MAX_TIPS: usize = 1000;

/// The commit of each name below `refs`.
#[derive(Default)]
struct References(BTreeMap<String, String>);

fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

fn commit(text: &str) -> Option<String> {
    Some(text.trim()).filter(|id| [40, 64].contains(&id.len()) && is_hex(id)).map(String::from)
}

impl Visitor for References {
    fn entry(&mut self, path: &Path, _: Option<&Node>, node: Option<&Node>) -> io::Result<bool> {
        if let Some(node) = node.filter(|node| node.metadata.is_file() && self.0.len() < MAX_REFERENCES) {
            let mut text = Vec::new();
            node.open()?.take(100).read_to_end(&mut text)?;
            self.0.extend(commit(&String::from_utf8_lossy(&text)).map(|id| (path.to_string_lossy().into(), id)));
        }
        Ok(self.0.len() < MAX_REFERENCES)
    }
}

impl References {
    /// With that of `HEAD`.
    fn of(git: &Folder) -> io::Result<Self> {
        let packed = git.read("packed-refs", MAX_PACKED)?.unwrap_or_default();
        let packed = packed.lines().filter_map(|line| line.split_once(' '));
        let mut all = Self(packed.filter_map(|(id, name)| Some((name.into(), commit(id)?))).collect());
        walk(None, git.enter("refs".as_ref())?.as_ref(), "refs".as_ref(), &mut all)?;
        let head = git.read("HEAD", 4096)?.unwrap_or_default();
        let head = head.strip_prefix("ref:").map_or_else(|| commit(&head), |name| all.0.get(name.trim()).cloned());
        all.0.extend(head.map(|id| ("HEAD".into(), id)));
        Ok(all)
    }
}

/// Those of `HEAD`, the branches and the stash that no reference had before. Both are `.git` folders.
pub fn new_tips(old: Option<&Folder>, new: &Folder) -> io::Result<Vec<Tip>> {
    if !new.has_upper() {
        return Ok(Vec::new());
    }
    let known: BTreeSet<_> = old.map(References::of).transpose()?.unwrap_or_default().0.into_values().collect();
    let mut tips: Vec<Tip> = Vec::new();
    for (name, id) in References::of(new)?.0.into_iter().filter(|(_, id)| !known.contains(id)).take(MAX_TIPS) {
        let own = ["HEAD", "refs/stash"].contains(&&*name).then(|| name.trim_start_matches("refs/"));
        let Some(name) = own.or(name.strip_prefix("refs/heads/")).map(|name| format!("{name:.255}")) else { continue };
        match tips.iter_mut().find(|tip| tip.id == id) {
            Some(tip) => tip.names.push(name),
            None => tips.push(Tip { id, names: vec![name] }),
        }
    }
    Ok(tips)
}

/// The SHA-256 of each new file of objects, by its path below `objects`.
pub fn keep_objects(old: Option<&Folder>, new: &Folder, keeper: &mut Keeper) -> io::Result<BTreeMap<String, String>> {
    struct Objects<'a>(&'a mut Keeper, BTreeMap<String, String>);
    impl Visitor for Objects<'_> {
        fn entry(&mut self, path: &Path, old: Option<&Node>, new: Option<&Node>) -> io::Result<bool> {
            let (Some(name), Some(node)) = (path.to_str(), new) else { return Ok(false) };
            let pack =
                name.strip_prefix("pack/pack-").and_then(|it| it.strip_suffix(".pack").or(it.strip_suffix(".idx")));
            let is_object = pack.map_or(name.split('/').all(is_hex) && name.find('/') == Some(2), is_hex);
            if is_object && node.metadata.is_file() && !are_alike(old, new)? {
                self.1.extend(self.0.add(node, true)?.map(|(version, _)| (name.into(), version.sha256)));
            }
            if self.1.len() > crate::MAX_CHANGES {
                return Err(crate::too_large("the commits have too many loose objects; run `git gc` in the sandbox"));
            }
            Ok(!name.contains('/'))
        }
    }
    let (old, mut objects) =
        (old.map(|git| git.enter("objects".as_ref())).transpose()?.flatten(), Objects(keeper, BTreeMap::new()));
    walk(old.as_ref(), new.enter("objects".as_ref())?.as_ref(), "".as_ref(), &mut objects).map(|()| objects.1)
}
