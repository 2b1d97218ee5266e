//! An image's JSON: indexes, manifests and the configuration. OCI's and Docker's differ only in their media types.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use stockade_api::{Code, Error, Result};

use crate::{Digest, bad_image};

pub const MAX_DOCUMENT: u64 = 4 << 20;
/// How many indexes may lead to a manifest.
pub const MAX_NESTING: usize = 4;
/// The kernel takes 2 MiB for a program's arguments and variables, and a sandbox and a command bring theirs.
const MAX_ENV: usize = 128 * 1024;

#[derive(Clone, Debug, Deserialize)]
pub struct Descriptor {
    pub digest: Digest,
    pub size: u64,
    #[serde(default, rename = "mediaType")]
    pub media_type: String,
    pub annotations: Option<BTreeMap<String, String>>,
    platform: Option<Platform>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Platform {
    os: String,
    architecture: String,
}

pub enum Manifest {
    /// This host's entry of an index.
    Index(Descriptor),
    Image {
        config: Descriptor,
        layers: Vec<Descriptor>,
    },
}

pub struct Config {
    pub digest: Digest,
    pub settings: Settings,
    /// Of its layers' archives, uncompressed, lowest first.
    pub diff_ids: Vec<Digest>,
}

/// What an image says about how commands run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub env: BTreeMap<String, String>,
    pub user: Option<String>,
    pub workdir: Option<String>,
    /// For the `RUN` steps of a build on it.
    pub shell: Option<Vec<String>>,
}

pub fn parse<T: DeserializeOwned>(what: &str, json: &[u8]) -> Result<T> {
    serde_json::from_slice(json).map_err(|error| bad_image(format_args!("its {what} is not valid: {error}")))
}

impl Platform {
    fn own() -> Self {
        let architecture = match std::env::consts::ARCH {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            other => other,
        };
        Self { os: "linux".into(), architecture: architecture.into() }
    }

    /// What is not said is taken to fit.
    fn fits(&self) -> bool {
        let own = Self::own();
        [(&self.os, own.os), (&self.architecture, own.architecture)]
            .iter()
            .all(|(said, own)| said.is_empty() || *said == own)
    }

    fn refusal<'a>(offered: impl Iterator<Item = &'a Self>) -> Error {
        let name = |it: &Self| format!("{}/{}", it.os, it.architecture);
        let (offered, own) = (offered.take(12).map(name).collect::<Vec<_>>().join(", "), name(&Self::own()));
        let message =
            format!("the image is for {:.300}, and this server runs {own}", offered.escape_debug().to_string());
        Error::new(Code::InvalidImage, message, format!("use or build one for {own}"))
    }
}

impl Manifest {
    pub fn parse(json: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Either {
            manifests: Option<Vec<Descriptor>>,
            config: Option<Descriptor>,
            layers: Option<Vec<Descriptor>>,
        }
        match parse("manifest", json)? {
            Either { manifests: None, config: Some(config), layers } => {
                Ok(Self::Image { config, layers: layers.unwrap_or_default() })
            }
            Either { manifests: Some(entries), config: None, layers: None } if !entries.is_empty() => {
                let mut fitting = entries.iter().filter(|entry| entry.platform.as_ref().is_none_or(Platform::fits));
                let first =
                    fitting.next().ok_or_else(|| Platform::refusal(entries.iter().flat_map(|it| &it.platform)))?;
                // Variants of one platform are listed plainest first. Entries with no platform, or with other names, are different images.
                let name = |it: &Descriptor| it.annotations.as_ref()?.get("org.opencontainers.image.ref.name").cloned();
                match fitting.any(|other| {
                    other.digest != first.digest && (first.platform.is_none() || name(other) != name(first))
                }) {
                    true => Err(several_images()),
                    false => Ok(Self::Index(first.clone())),
                }
            }
            _ => Err(bad_image("its manifest is of neither one image nor a list of them")),
        }
    }
}

pub fn several_images() -> Error {
    Error::new(Code::InvalidImage, "there is more than one image in it", "save or copy the one that you want by itself")
}

impl Config {
    /// `layers` is how many the manifest has.
    pub fn parse(json: &[u8], layers: usize) -> Result<Self> {
        #[derive(Deserialize)]
        struct Document {
            #[serde(flatten)]
            platform: Platform,
            config: Option<Process>,
            rootfs: Rootfs,
        }
        #[derive(Default, Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Process {
            env: Option<Vec<String>>,
            user: Option<String>,
            working_dir: Option<String>,
            shell: Option<Vec<String>>,
        }
        #[derive(Deserialize)]
        struct Rootfs {
            diff_ids: Option<Vec<Digest>>,
        }
        let Document { platform, config, rootfs } = parse("configuration", json)?;
        let (Process { env, user, working_dir, shell }, diff_ids) =
            (config.unwrap_or_default(), rootfs.diff_ids.unwrap_or_default());
        if !platform.fits() {
            return Err(Platform::refusal([&platform].into_iter()));
        } else if diff_ids.len() != layers {
            return Err(bad_image(format_args!(
                "its manifest has {layers} layers, and its configuration {}",
                diff_ids.len()
            )));
        }
        let pairs = env.iter().flatten().filter_map(|pair| pair.split_once('=')).filter(|(name, _)| !name.is_empty());
        let settings = Settings {
            env: pairs.map(|(name, value)| (name.into(), value.into())).collect(),
            user: user.filter(|user| !user.is_empty()),
            workdir: working_dir.filter(|dir| !dir.is_empty()).map(|dir| format!("/{}", dir.trim_start_matches('/'))),
            shell: shell.filter(|argv| !argv.is_empty()),
        };
        settings.check().map(|()| Self { digest: Digest::of(json), settings, diff_ids })
    }
}

impl Settings {
    pub fn check(&self) -> Result<()> {
        let texts = || self.env.iter().flat_map(|(name, value)| [name, value]).chain(&self.user).chain(&self.workdir);
        if texts().any(|text| text.contains('\0')) || texts().map(|text| text.len() + 8).sum::<usize>() > MAX_ENV {
            return Err(bad_image("its variables, user and folder have a zero byte, or more than 128 KiB in all"));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn entry(text: &str, platform: Option<&str>) -> serde_json::Value {
        json!({ "digest": Digest::of(text), "size": 1, "platform": platform.map(|it| json!({ "os": "linux", "architecture": it })) })
    }

    #[test]
    fn an_index_gives_this_hosts_image_or_says_what_it_has() {
        let (own, choose) = (Platform::own().architecture, |entries| {
            Manifest::parse(json!({ "manifests": entries }).to_string().as_bytes())
        });
        let chosen = choose(vec![entry("a", Some("unknown")), entry("b", Some(&own)), entry("c", Some(&own))]);
        assert!(matches!(chosen, Ok(Manifest::Index(it)) if it.digest == Digest::of("b")));
        assert!(choose(vec![entry("a", Some("mips"))]).err().unwrap().message.contains("for linux/mips"));
        assert!(choose(vec![entry("a", None), entry("b", None)]).err().unwrap().message.contains("more than one"));
    }

    #[test]
    fn a_damaged_configuration_is_read_or_refused_in_plain_text() {
        let config = json!({ "os": "linux", "config": { "Env": ["A=b=c", "B"], "WorkingDir": "app" }, "rootfs": { "diff_ids": [Digest::of("")] } });
        let (json, mut rng) = (config.to_string().into_bytes(), fastrand::Rng::with_seed(1));
        let Settings { env, workdir, .. } = Config::parse(&json, 1).unwrap().settings;
        assert_eq!((env, workdir), ([("A".into(), "b=c".into())].into(), Some("/app".into())));
        for _ in 0..5000 {
            let mut damaged = json.clone();
            damaged[rng.usize(..json.len())] = rng.u8(..);
            match Config::parse(&damaged, 1) {
                Ok(config) => assert!(config.diff_ids[0].digits().bytes().all(|it| it.is_ascii_hexdigit())),
                Err(error) => assert!(error.code == Code::InvalidImage && !error.message.contains(char::is_control)),
            }
        }
    }
}
