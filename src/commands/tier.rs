use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use stockade_api::{Error, Result, Tier};
use stockade_server::{Kernel, KernelFiles, diagnose_tiers, install_tier};

use crate::{connect, print};

#[derive(clap::Subcommand)]
pub enum Args {
    /// Put what the host lacks into the data directory, from its distribution's packages. Run it again to update them
    Install {
        /// gvisor or microvm
        name: Tier,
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
        let (Self::Install { name, kernel: image, modules }, data_dir) = (self, connect::data_dir()?);
        let kernel = match name {
            Tier::Microvm => Kernel::Microvm,
            Tier::Gvisor if image.is_none() => Kernel::Gvisor,
            Tier::Gvisor => return Err(Error::invalid("--kernel does not go with gvisor", "leave it out")),
            _ => {
                return Err(Error::invalid(
                    format!("there is nothing to install for `{name}`"),
                    "give gvisor or microvm",
                ));
            }
        };
        let install = || {
            std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&data_dir)?;
            let own = image.zip(modules).map(|(image, modules)| KernelFiles { image, modules });
            Ok((install_tier(&std::path::absolute(&data_dir)?, kernel, own)?, diagnose_tiers(&data_dir)?))
        };
        let (packages, checks) = install().map_err(|error: std::io::Error| {
            let hint = "run `apt-get update`; without apt, put runsc or QEMU in /usr/local/bin, and give --kernel and --modules";
            Error::invalid(format!("cannot install the `{name}` tier: {error}"), hint)
        })?;
        packages.iter().try_for_each(|package| print::line(format_args!("unpacked {package}")))?;
        checks.iter().filter(|check| check.name == kernel.name()).try_for_each(super::doctor::show)
    }
}
