use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use stockade_api::{Error, Result, Tier};
use stockade_server::{Kernel, KernelFiles, diagnose_tiers, install_isolate, install_tier};

use crate::{connect, print};

#[derive(clap::Subcommand)]
pub enum Args {
    /// Put what the host lacks for a tier into the data directory. Run it again to update that
    Install {
        /// isolate, gvisor or microvm
        name: Tier,
        /// For isolate: the folder that has its two packages, in place of downloading them with pip and npm
        #[arg(long, value_name = "DIR", conflicts_with = "kernel")]
        from: Option<PathBuf>,
        /// For microvm: this bzImage, in place of the distribution's kernel
        #[arg(long, value_name = "FILE", requires = "modules")]
        kernel: Option<PathBuf>,
        /// The folder of that kernel's modules
        #[arg(long, value_name = "DIR", requires = "kernel")]
        modules: Option<PathBuf>,
    },
}

impl Args {
    pub fn execute(self) -> Result<()> {
        let (Self::Install { name, from, kernel: image, modules }, data_dir) = (self, connect::data_dir()?);
        for (flag, is_given, tier) in
            [("--from", from.is_some(), Tier::Isolate), ("--kernel", image.is_some(), Tier::Microvm)]
        {
            if is_given && name != tier {
                return Err(Error::invalid(format!("{flag} does not go with {name}"), "leave it out"));
            }
        }
        let kernel = match name {
            Tier::Microvm => Some(Kernel::Microvm),
            Tier::Gvisor => Some(Kernel::Gvisor),
            Tier::Isolate => None,
            Tier::Container => {
                return Err(Error::invalid(
                    "there is nothing to install for `container`",
                    "give isolate, gvisor or microvm",
                ));
            }
        };
        let install = || {
            std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&data_dir)?;
            let (own, data_dir) = (image.zip(modules), std::path::absolute(&data_dir)?);
            let packages = match kernel {
                Some(kernel) => {
                    install_tier(&data_dir, kernel, own.map(|(image, modules)| KernelFiles { image, modules }))?
                }
                None => install_isolate(&data_dir, from.as_deref())?,
            };
            Ok((packages, diagnose_tiers(&data_dir)?))
        };
        let (packages, checks) = install().map_err(|error: std::io::Error| {
            let hint = match kernel {
                Some(_) => "run `apt-get update`; without apt, put runsc or QEMU in /usr/local/bin, and give --kernel and --modules",
                None => "it needs pip and npm; or download the packages that docs/isolate.md names, and give --from",
            };
            Error::invalid(format!("cannot install the `{name}` tier: {error}"), hint)
        })?;
        packages.iter().try_for_each(|package| print::line(format_args!("unpacked {package}")))?;
        checks.iter().filter(|check| check.name == name.as_str()).try_for_each(super::doctor::show)
    }
}
