//! A thread whose root is a small tmpfs, in a mount namespace of its own. The product unpacks a layer into `/`.
//!
//! The other threads keep the host's root, so the fuzzer can save its corpus and findings.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::{env, fs, io, panic, thread};

use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_change};
use rustix::thread::{UnshareFlags, unshare_unsafe};

const NAME: &str = "jail";

pub struct Jail {
    inputs: Sender<Vec<u8>>,
    done: Receiver<()>,
}

/// It exists only on the jail's thread, once that is inside.
pub struct Root(());

impl Jail {
    pub fn start(work: fn(&Root, &[u8])) -> Self {
        // The fuzzer's hook saves the input from the thread that panics, so that has to be one outside.
        let fuzzers_hook = panic::take_hook();
        panic::set_hook(Box::new(move |panic| match thread::current().name() {
            Some(NAME) => eprintln!("{panic}"),
            _ => fuzzers_hook(panic),
        }));
        let ((inputs, taken), (report, done)) = (channel::<Vec<u8>>(), channel());
        let serve = move || {
            let root = enter().expect("cannot leave the host's root; scripts/fuzz gives the rights for that");
            for input in taken {
                work(&root, &input);
                report.send(()).unwrap();
            }
        };
        thread::Builder::new().name(NAME.into()).spawn(serve).unwrap();
        Self { inputs, done }
    }

    pub fn run(&self, input: Vec<u8>) {
        assert!(self.inputs.send(input).is_ok() && self.done.recv().is_ok(), "the jail's thread panicked");
    }
}

fn enter() -> io::Result<Root> {
    // SAFETY: only `FILES` is unsafe, since it would part this thread's descriptors from the others'.
    unsafe { unshare_unsafe(UnshareFlags::FS | UnshareFlags::NEWNS) }?;
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    let flags = MountFlags::NODEV | MountFlags::NOSUID | MountFlags::NOEXEC;
    mount("tmpfs", env::temp_dir(), "tmpfs", flags, c"size=16m,nr_inodes=16k")?;
    std::os::unix::fs::chroot(env::temp_dir())?;
    env::set_current_dir("/")?;
    assert_eq!(fs::read_dir("/")?.count(), 0);
    Ok(Root(()))
}

impl Root {
    pub fn clear(&self) {
        for entry in fs::read_dir("/").unwrap().map(Result::unwrap) {
            let remove = if entry.file_type().unwrap().is_dir() { fs::remove_dir_all } else { fs::remove_file };
            remove(entry.path()).unwrap();
        }
    }
}
