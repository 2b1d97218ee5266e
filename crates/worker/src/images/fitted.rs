//! An image with the top layer that makes it a sandbox: mount points, the way to DNS, and the certificates to trust.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;

use stockade_api::{Code, Error, Result};
use stockade_image::inside::{Fitting, Task};
use stockade_image::{DEFAULT_PATH, Digest};
use stockade_runtime::Overlay;

use super::{Hold, Images, failed, read};
use crate::template::{etc, trust};

const IDS: &str = "user.json";

pub struct Fitted {
    /// Topmost first.
    pub layers: Vec<PathBuf>,
    pub env: BTreeMap<String, String>,
    pub user: String,
    /// The uid and gid of that.
    pub ids: (u32, u32),
    pub workdir: Option<String>,
    /// Only an image for a build's `RUN` has these.
    pub caches: Option<Vec<Overlay>>,
    _hold: Hold,
}

impl Images {
    /// The layer is kept with the image, and made anew if what it would hold has changed.
    pub fn fitted(&self, id: &Digest) -> Result<Fitted> {
        let (_hold, record) = (self.hold(id), self.record(id)?);
        let user = record.settings.user.unwrap_or_else(|| "root".into());
        let targets = record.caches.iter().flatten().map(|cache| &cache.mount.target);
        let folders: Vec<&String> = record.settings.workdir.iter().chain(targets).collect();
        let trusted_pem = self.trusted_pem.lock().clone();
        let name = Digest::of(serde_json::to_vec(&fittings(&folders, &trusted_pem, "")).map_err(Error::internal)?);
        let dir = self.record_dir(id).join(format!("fitted-{:.16}", name.digits()));
        let turn = (!dir.exists()).then(|| self.fitting.lock());
        if turn.is_some() && !dir.exists() {
            let fittings = fittings(&folders, &trusted_pem, &trust::host_roots());
            let (draft, task) = (self.draft()?, Task::Fit { owners: self.owners, user: user.clone() });
            let json = serde_json::to_vec(&fittings).map_err(Error::internal)?;
            let (_, ids): (_, Option<(u32, u32)>) =
                self.write_layer(&record.layers, &draft, &task, |mut pipe| Ok(pipe.write_all(&json)))?;
            let hint = "add the user to the image, with ids below 65536, or name another";
            let ids = ids.filter(|(uid, gid)| uid.max(gid) < &65536).ok_or_else(|| {
                let message =
                    format!("the image's user `{:.80}` is not one that it has", user.escape_debug().to_string());
                Error::new(Code::InvalidImage, message, hint)
            })?;
            std::fs::write(draft.path.join(IDS), format!("[{}, {}]", ids.0, ids.1))
                .and_then(|()| draft.publish(&dir))
                .map_err(failed)?;
        }
        let own = record.layers.iter().rev().map(|key| self.layer_dir(key));
        let layers = [dir.clone()].into_iter().chain(own).map(|dir| dir.join("files")).collect();
        let mut env: BTreeMap<String, String> = [("PATH", DEFAULT_PATH)]
            .into_iter()
            .chain(trust::VARIABLES)
            .map(|(name, value)| (name.into(), value.into()))
            .collect();
        for (name, value) in record.settings.env {
            let ours =
                env.get(&name).filter(|_| name == "NODE_OPTIONS").map_or(String::new(), |flag| format!("{flag} "));
            env.insert(name, ours + &value);
        }
        let ids: (u32, u32) = read(&dir.join(IDS)).map_err(failed)?;
        Ok(Fitted {
            layers,
            env,
            user: if user.parse::<u32>().is_ok() { format!("{user}:{}", ids.1) } else { user },
            ids,
            workdir: record.settings.workdir,
            caches: record
                .caches
                .map(|all| all.iter().enumerate().map(|(index, it)| self.overlay(index, it)).collect()),
            _hold,
        })
    }

    /// The files that are wholly this layer's. What a build's step does to them is no part of its result.
    pub(super) fn generated(&self) -> impl Iterator<Item = PathBuf> {
        let whole = |fitting| if let Fitting::File { path, .. } = fitting { Some(path) } else { None };
        fittings(&[], &self.trusted_pem.lock(), "").into_iter().filter_map(whole)
    }
}

/// An image with no roots of its own gets the host's.
fn fittings(folders: &[&String], trusted_pem: &str, host_roots: &str) -> Vec<Fitting> {
    let append = |path: &str, text: &str, otherwise: Option<&str>| Fitting::Append {
        path: path.into(),
        text: text.into(),
        otherwise: otherwise.map(String::from),
    };
    let mut fittings = Vec::from(["/dev", "/proc", "/sys"].map(|path| Fitting::MountPoint(path.into())));
    fittings.push(Fitting::Folder { path: "/tmp".into(), mode: 0o1777 });
    fittings.extend(folders.iter().map(|path| Fitting::Folder { path: path.into(), mode: 0o755 }));
    fittings
        .extend(etc::network_files().map(|(name, text)| Fitting::File { path: format!("/etc/{name}").into(), text }));
    fittings.push(Fitting::File { path: trust::ADDED_ROOTS.into(), text: trusted_pem.into() });
    fittings.extend(trust::OTHER_BUNDLES.map(|path| append(path, trusted_pem, None)));
    fittings.push(append(trust::BUNDLE, trusted_pem, Some(host_roots)));
    // `update-ca-certificates` makes the bundle anew, and includes this folder.
    for (index, text) in trust::certificates(trusted_pem).enumerate() {
        fittings.push(Fitting::File {
            path: format!("/usr/local/share/ca-certificates/stockade-{index}.crt").into(),
            text,
        });
    }
    // A workspace belongs to uid 1000, and git would not touch it as the image's user.
    fittings.push(append("/etc/gitconfig", "[safe]\n\tdirectory = /workspace\n", Some("")));
    fittings
}
