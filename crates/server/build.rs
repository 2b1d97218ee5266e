//! Lists the dashboard's files, to be embedded as they are.

use std::path::Path;
use std::{env, fs, io};

const PAGE: &str = "src/dashboard/page";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed={PAGE}");
    let mut entries = Vec::new();
    for entry in fs::read_dir(PAGE)? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        let path = format!("concat!(env!(\"CARGO_MANIFEST_DIR\"), {:?})", format!("/{PAGE}/{name}"));
        entries.extend((!name.starts_with('.')).then(|| format!("({name:?}, include_bytes!({path}))")));
    }
    entries.sort();
    fs::write(
        Path::new(&env::var_os("OUT_DIR").unwrap_or_default()).join("page.rs"),
        format!("&[{}]", entries.join(",")),
    )
}
