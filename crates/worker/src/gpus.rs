//! GPUs, by the host's Container Device Interface specs. No hook of a spec is ever run.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;
use stockade_api::{Code, Error, Result};
use stockade_runtime::Additions;

#[derive(Clone, Debug, Default)]
pub struct GpuSettings {
    /// The ones to give out, each as `VENDOR/CLASS=NAME`.
    pub devices: Vec<String>,
    /// A later one's spec wins.
    pub spec_dirs: Vec<PathBuf>,
}

pub struct Gpus(GpuSettings);

/// What some devices need in a sandbox.
#[derive(Default)]
pub struct Edits {
    pub additions: Additions,
    pub env: BTreeMap<String, String>,
    /// Set if the dynamic linker's cache has to be made anew, with these beside its usual folders.
    pub library_folders: Option<Vec<String>>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    kind: String,
    devices: Vec<Device>,
    container_edits: Option<ContainerEdits>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Device {
    name: String,
    container_edits: ContainerEdits,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerEdits {
    env: Vec<String>,
    device_nodes: Vec<Node>,
    mounts: Vec<Mount>,
    hooks: Vec<Hook>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Node {
    path: PathBuf,
    host_path: Option<PathBuf>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Mount {
    host_path: PathBuf,
    container_path: PathBuf,
}

#[derive(Clone, Deserialize)]
struct Hook {
    #[serde(default)]
    args: Vec<String>,
}

fn unusable(message: String) -> Error {
    Error::new(Code::HostUnsupported, message, "check `devices` under the server's [gpus], and the host's CDI specs")
}

impl Gpus {
    /// Refuses a device that is part of another, as each is of NVIDIA's `all`: two sandboxes would share it.
    pub fn new(settings: GpuSettings) -> Result<Self> {
        let (gpus, mut seen) = (Self(settings), Vec::<(&String, BTreeSet<PathBuf>)>::new());
        let names = gpus.0.devices.clone();
        for name in &names {
            let nodes: BTreeSet<PathBuf> = gpus.find(name)?.0.device_nodes.iter().map(Node::on_host).collect();
            let nests = |other: &BTreeSet<_>| {
                !(nodes.is_empty() || other.is_empty()) && (nodes.is_subset(other) || nodes.is_superset(other))
            };
            if let Some((other, _)) = seen.iter().find(|(other, its)| *other == name || nests(its)) {
                return Err(unusable(format!("the GPUs `{other}` and `{name}` have a device in common")));
            }
            gpus.edits(std::slice::from_ref(name))?;
            seen.push((name, nodes));
        }
        Ok(gpus)
    }

    /// The specs are read each time, since a driver's upgrade rewrites them.
    pub fn edits(&self, names: &[String]) -> Result<Edits> {
        let mut edits = Edits::default();
        for name in names {
            if !self.0.devices.contains(name) {
                return Err(unusable(format!("the server no longer gives out the GPU `{name}`")));
            }
            let (own, common) = self.find(name)?;
            let added = edits.add(common).and_then(|()| edits.add(own));
            added.map_err(|why| unusable(format!("the spec of the GPU `{name}` {why}")))?;
        }
        let Additions { devices, mounts, links } = &mut edits.additions;
        for pairs in [devices, mounts, links] {
            let mut taken = BTreeSet::new();
            pairs.retain(|(_, inside)| taken.insert(inside.clone()));
        }
        Ok(edits)
    }

    /// The device's own edits, and those of its spec.
    fn find(&self, wanted: &str) -> Result<(ContainerEdits, ContainerEdits)> {
        let mut faults = String::new();
        for dir in self.0.spec_dirs.iter().rev() {
            let paths: BTreeSet<PathBuf> =
                fs::read_dir(dir).into_iter().flatten().flatten().map(|it| it.path()).collect();
            for (path, spec) in paths.iter().filter_map(|path| Some((path, read(path)?))) {
                match spec {
                    Err(why) => faults += &format!("; {} cannot be read: {why:.200}", path.display()),
                    Ok(Spec { kind, devices, container_edits }) => {
                        if let Some(device) = devices.into_iter().find(|it| format!("{kind}={}", it.name) == wanted) {
                            return Ok((device.container_edits, container_edits.unwrap_or_default()));
                        }
                    }
                }
            }
        }
        Err(unusable(format!("no CDI spec has the GPU `{wanted}`{faults}")))
    }
}

/// Nothing if its name is no spec's.
fn read(path: &Path) -> Option<std::result::Result<Spec, String>> {
    let parse: fn(&str) -> _ = match path.extension()?.to_str()? {
        "json" => |text| serde_json::from_str(text).map_err(|error| error.to_string()),
        "yaml" => |text| serde_saphyr::from_str(text).map_err(|error| error.to_string()),
        _ => return None,
    };
    Some(fs::read_to_string(path).map_err(|error| error.to_string()).and_then(|text| parse(&text)))
}

impl Node {
    fn on_host(&self) -> PathBuf {
        self.host_path.clone().unwrap_or_else(|| self.path.clone())
    }
}

impl Edits {
    /// NVIDIA's two hooks that programs depend on are taken as data.
    fn add(&mut self, edits: ContainerEdits) -> std::result::Result<(), String> {
        let below = |top: &str, path: PathBuf| match path.starts_with(top)
            && path.components().all(|it| it != Component::ParentDir)
        {
            true => Ok(path),
            false => Err(format!("has {path:?}, which is not a plain path below {top}")),
        };
        self.env.extend(
            edits.env.iter().filter_map(|pair| pair.split_once('=')).map(|(name, value)| (name.into(), value.into())),
        );
        for node in edits.device_nodes {
            self.additions.devices.push((below("/", node.on_host())?, below("/dev", node.path)?));
        }
        for mount in edits.mounts {
            self.additions.mounts.push((below("/", mount.host_path)?, below("/", mount.container_path)?));
        }
        for Hook { args } in edits.hooks {
            let values = |flag: &'static str| args.windows(2).filter(move |pair| pair[0] == flag).map(|pair| &pair[1]);
            if args.iter().any(|it| it == "create-symlinks") {
                for (text, path) in values("--link").filter_map(|link| link.split_once("::")) {
                    self.additions.links.push((text.into(), below("/", path.into())?));
                }
            } else if args.iter().any(|it| it == "update-ldcache") {
                self.library_folders.get_or_insert_default().extend(values("--folder").cloned());
            }
        }
        Ok(())
    }
}
