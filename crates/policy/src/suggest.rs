//! Writes the tightest policy for what a sandbox did.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use stockade_api::Name;

use crate::file::write::{list, string};
use crate::path::RequestPath;
use crate::rule::parse_method;

/// More paths than this in one rule are cut back to the folders that they share.
const MAX_PATHS: usize = 20;

/// One kind of thing that a sandbox did or tried on the network.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Visit {
    pub is_refused: bool,
    pub host: String,
    /// Absent for a look-up.
    pub port: Option<u16>,
    /// Absent for a connection that was not inspected.
    pub method: Option<String>,
    /// Absent beside a method once the sandbox has used too many to keep.
    pub path: Option<String>,
    pub secret: Option<Name>,
}

/// What was refused is there too, but commented out.
pub fn suggest(visits: &[Visit]) -> String {
    let mut paths = BTreeMap::<Visit, BTreeSet<String>>::new();
    for visit in visits {
        let method = visit.method.as_deref().and_then(|method| parse_method(method).ok());
        let path = visit.path.as_deref().and_then(|path| RequestPath::parse(path).ok());
        let patterns = path.map_or_else(|| vec!["/**".into()], |path| path.patterns());
        paths.entry(Visit { method, path: None, ..visit.clone() }).or_default().extend(patterns);
    }
    let mut rules = BTreeMap::<(Visit, Vec<String>), Vec<String>>::new();
    for (mut visit, paths) in paths {
        let method = visit.method.take();
        rules.entry((visit, if method.is_some() { shorten(paths) } else { Vec::new() })).or_default().extend(method);
    }
    let write = |((visit, paths), methods): ((Visit, Vec<String>), Vec<String>)| {
        let lines = [
            visit.is_refused.then(|| "Tried, and refused:".into()),
            Some(format!("[[network]]\nhost = {}", string(&visit.host))),
            visit.port.map(|port| format!("ports = [{port}]")),
            (!methods.is_empty()).then(|| format!("methods = {}\npaths = {}", list(&methods), list(&paths))),
            visit.secret.map(|secret| format!("secret = {}", string(secret))),
        ];
        let lines: Vec<String> = lines.into_iter().flatten().collect();
        let margin = if visit.is_refused { "# " } else { "" };
        lines.iter().flat_map(|it| it.lines()).map(|line| format!("{margin}{line}\n")).collect::<String>()
    };
    rules.into_iter().map(write).collect::<Vec<_>>().join("\n")
}

fn shorten(mut paths: BTreeSet<String>) -> Vec<String> {
    let mut depth = paths.iter().map(|path| path.matches('/').count()).max().unwrap_or(0);
    while depth > 0 && (paths.len() > MAX_PATHS || paths.contains("/**")) {
        depth -= 1;
        let cut = |path: String| {
            path.match_indices('/').nth(depth).map_or(path.clone(), |(at, _)| format!("{}/**", &path[..at]))
        };
        paths = paths.into_iter().map(cut).collect();
    }
    paths.into_iter().collect()
}
