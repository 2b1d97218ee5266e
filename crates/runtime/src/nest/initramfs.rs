//! Packs what a virtual machine starts with, as a cpio archive in the `newc` format.

use std::path::Path;
use std::{fs, io};

use stockade_wire::nest::AGENT;

const FOLDER: u32 = 0o040_755;
const PROGRAM: u32 = 0o100_755;

pub fn pack(monitor: &[u8], agent: &[u8], modules: &Path) -> io::Result<Vec<u8>> {
    let (mut archive, mut inode) = (Vec::new(), 0);
    let mut add = |name: &str, mode: u32, content: &[u8]| {
        inode += 1;
        let fields = [inode, mode, 0, 0, 1, 0, content.len() as u32, 0, 0, 0, 0, name.len() as u32 + 1, 0];
        for part in [format!("070701{}{name}\0", fields.map(|it| format!("{it:08x}")).concat()).as_bytes(), content] {
            archive.extend(part);
            archive.resize(archive.len().next_multiple_of(4), 0);
        }
    };
    add("init", PROGRAM, monitor);
    add(AGENT, PROGRAM, agent);
    add("modules", FOLDER, &[]);
    for entry in fs::read_dir(modules)? {
        let entry = entry?;
        add(&format!("modules/{}", entry.file_name().display()), PROGRAM, &fs::read(entry.path())?);
    }
    add("TRAILER!!!", 0, &[]);
    Ok(archive)
}
