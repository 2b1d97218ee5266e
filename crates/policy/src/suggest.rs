//! Writes the tightest policy for what a sandbox did.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use stockade_api::Name;

use crate::file::write::{list, string};
use crate::path::RequestPath;
use crate::policy::Policy;
use crate::rule::parse_method;

/// More paths than the first of these in one rule are cut back to the folders that they share. Each further one is for
/// a file that would still be too large.
const MAX_PATHS: [usize; 4] = [20, 5, 1, 0];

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
        // An empty method stands for those that a rule cannot name.
        let method = visit.method.as_deref().map(|method| parse_method(method).unwrap_or_default());
        let path = visit.path.as_deref().and_then(|path| RequestPath::parse(path).ok());
        let patterns = path.map_or_else(|| ["/**".into()].into(), |path| path.patterns());
        paths.entry(Visit { method, path: None, ..visit.clone() }).or_default().extend(patterns);
    }
    let mut files = MAX_PATHS.into_iter().map(|most| write_file(&paths, most));
    files.find(|file| Policy::parse(file).is_ok()).unwrap_or_else(|| write_file(&paths, MAX_PATHS[0]))
}

fn write_file(paths: &BTreeMap<Visit, BTreeSet<String>>, most: usize) -> String {
    let mut rules = BTreeMap::<(Visit, Vec<String>), Vec<&str>>::new();
    for (visit, paths) in paths {
        let paths = if visit.method.is_some() { shorten(paths, most) } else { Vec::new() };
        rules.entry((Visit { method: None, ..visit.clone() }, paths)).or_default().extend(visit.method.as_deref());
    }
    let write = |((visit, paths), methods): ((Visit, Vec<String>), Vec<&str>)| {
        let lines = [
            visit.is_refused.then(|| "Tried, and refused:".into()),
            Some(format!("[[network]]\nhost = {}", string(&visit.host))),
            visit.port.map(|port| format!("ports = [{port}]")),
            (!methods.is_empty() && !methods.contains(&"")).then(|| format!("methods = {}", list(&methods))),
            (!paths.is_empty()).then(|| format!("paths = {}", list(&paths))),
            visit.secret.map(|secret| format!("secret = {}", string(secret))),
        ];
        let lines: Vec<String> = lines.into_iter().flatten().collect();
        let margin = if visit.is_refused { "# " } else { "" };
        lines.iter().flat_map(|it| it.lines()).map(|line| format!("{margin}{line}\n")).collect::<String>()
    };
    rules.into_iter().map(write).collect::<Vec<_>>().join("\n")
}

/// At the greatest depth that leaves at most `most`.
fn shorten(paths: &BTreeSet<String>, most: usize) -> Vec<String> {
    let cut_at = |depth: usize| -> BTreeSet<String> {
        let cut = |path: &String| {
            path.match_indices('/').nth(depth).map_or_else(|| path.clone(), |(at, _)| format!("{}/**", &path[..at]))
        };
        paths.iter().map(cut).collect()
    };
    if paths.contains("/**") {
        return vec!["/**".into()];
    } else if paths.len() <= most {
        return paths.iter().cloned().collect();
    }
    let depths: Vec<usize> = (1..paths.iter().map(|path| path.matches('/').count()).max().unwrap_or(0)).collect();
    cut_at(depths.partition_point(|depth| cut_at(*depth).len() <= most)).into_iter().collect()
}
