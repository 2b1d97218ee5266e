//! The installed engines, as machine code.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use rustix::mm::{MapFlags, ProtFlags};
use stockade_jail::Context;
use wasmtime::{Config, Engine, Module, Result, Store};

use super::Host;

pub struct Compiled {
    pub folder: PathBuf,
    engine: Engine,
}

pub fn source_name(module: &str) -> String {
    format!("{module}.wasm")
}

impl Compiled {
    pub fn new(folder: &Path, stack_bytes: u64) -> Result<Self> {
        let (mut config, stack) = (Config::new(), stack_bytes as usize / 8 * 7);
        config.async_stack_size(stack).max_wasm_stack(stack).generate_address_map(false).native_unwind_info(false);
        config.wasm_backtrace_max_frames(None);
        Ok(Self { folder: folder.into(), engine: Engine::new(&config)? })
    }

    pub fn store(&self) -> Store<Host> {
        let mut store = Store::new(&self.engine, Host::new());
        store.limiter(|host| host);
        store
    }

    pub fn source(&self, module: &str) -> io::Result<&'static [u8]> {
        self.map(&source_name(module))
    }

    /// Compiles it again if it was compiled by another release, or for another processor.
    pub fn module(&self, name: &str) -> Result<Module> {
        let file = format!("{name}.compiled");
        // SAFETY: only `replace` writes such a file, whole and never in place, in a folder that is the server's alone.
        let open = || unsafe { Module::deserialize_file(&self.engine, self.folder.join(&file)) };
        open().or_else(|_| {
            self.replace(&file, &self.engine.precompile_module(self.source(name)?)?)?;
            open()
        })
    }

    /// It stays mapped, so all copies share it and making one does not touch it.
    pub fn map(&self, name: &str) -> io::Result<&'static [u8]> {
        let file = File::open(self.folder.join(name)).context(format_args!("open the isolate tier's {name}"))?;
        let length = file.metadata()?.len() as usize;
        // SAFETY: the kernel chooses the place, nothing unmaps it, and no installed file is changed in place.
        unsafe {
            let start = rustix::mm::mmap(std::ptr::null_mut(), length, ProtFlags::READ, MapFlags::PRIVATE, file, 0)?;
            Ok(std::slice::from_raw_parts(start.cast(), length))
        }
    }

    pub fn replace(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let mut new = tempfile::NamedTempFile::new_in(&self.folder)?;
        new.write_all(bytes).and_then(|()| new.as_file().sync_all())?;
        fs::rename(new.into_temp_path().keep()?, self.folder.join(name))
    }
}
