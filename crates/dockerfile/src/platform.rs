//! The one platform that is built for: this host's.

use stockade_api::Result;

use crate::fault::unsupported;
use crate::scope::Variables;

fn architecture(name: &str) -> &str {
    match name {
        "x86_64" | "x86-64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}

pub(crate) fn predefined() -> Variables {
    let host = architecture(std::env::consts::ARCH);
    let platform = format!("linux/{host}");
    let values = [("PLATFORM", platform.as_str()), ("OS", "linux"), ("ARCH", host), ("VARIANT", "")];
    ["TARGET", "BUILD"]
        .iter()
        .flat_map(|side| values.map(|(name, value)| (format!("{side}{name}"), value.to_owned())))
        .collect()
}

pub(crate) fn check(platform: &str) -> Result<()> {
    let host = architecture(std::env::consts::ARCH);
    match platform.to_ascii_lowercase().splitn(4, '/').map(architecture).collect::<Vec<_>>()[..] {
        ["linux"] => Ok(()),
        [name] | ["linux", name] | ["linux", name @ "arm64", "v8"] | ["linux", name @ "amd64", "v1"]
            if name == host =>
        {
            Ok(())
        }
        _ => Err(unsupported(
            &format!("--platform={platform}"),
            &format!("this host builds for linux/{host} only; remove the flag"),
        )),
    }
}
