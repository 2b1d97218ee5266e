//! Copies private items out of crates that are too large to build with instrumentation, so that the targets run the
//! product's own code.

use std::path::Path;
use std::{env, fs};

fn main() {
    copy("egress/src/dns.rs", &["const MAX_QUERY:", "const TTL_S:", "fn answer("], "dns.rs");
    copy("image/src/inside/mod.rs", &["pub struct Usage ", "fn absolute(", "fn provide_folder("], "inside.rs");
}

fn copy(source: &str, items: &[&str], name: &str) {
    let source = Path::new("../crates").join(source);
    println!("cargo::rerun-if-changed={}", source.display());
    let text = fs::read_to_string(&source).unwrap_or_else(|error| panic!("{source:?}: {error}"));
    let found = items.iter().map(|start| item(&text, start).unwrap_or_else(|| panic!("{source:?} has no `{start}`")));
    let output = Path::new(&env::var("OUT_DIR").expect("Cargo sets it")).join(name);
    fs::write(output, found.collect::<String>()).expect("the build's folder is writable");
}

/// With its attributes. It relies on rustfmt, after which only an item's own brace starts a line.
fn item(text: &str, start: &str) -> Option<String> {
    let lines: Vec<&str> = text.split_inclusive('\n').collect();
    let first = lines.iter().position(|line| line.trim_start_matches("pub(crate) ").starts_with(start))?;
    let attributes = lines[..first].iter().rev().take_while(|line| line.starts_with("#[")).count();
    let rest = if lines[first].ends_with(";\n") { 0 } else { lines[first..].iter().position(|line| *line == "}\n")? };
    Some(lines[first - attributes..=first + rest].concat())
}
