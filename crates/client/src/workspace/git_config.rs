//! Keeps credentials in a repository's git config out of the sandbox.
//!
//! They can be in almost any key (a URL, a header, a helper's command), so only keys known to hold none are kept.

use std::path::Path;

/// By section. A URL among them loses its user, password and query.
#[rustfmt::skip]
const KEPT: &[(&str, &[&str])] = &[
    ("core", &[
        "repositoryformatversion", "filemode", "bare", "logallrefupdates", "worktree", "symlinks", "ignorecase",
        "precomposeunicode", "autocrlf", "eol", "sparsecheckout", "sparsecheckoutcone",
    ]),
    ("extensions", &["objectformat", "refstorage", "worktreeconfig", "partialclone", "relativeworktrees"]),
    ("index", &["sparse"]),
    ("user", &["name", "email"]),
    ("remote", &["url", "pushurl", "fetch", "promisor", "partialclonefilter"]),
    ("branch", &["remote", "merge", "rebase"]),
    ("submodule", &["url", "active"]),
];

/// Whether this path, below the workspace, is the config of a repository, submodule or worktree.
pub fn is_config(name: &Path) -> bool {
    let Some(folder) = name.parent() else { return false };
    let mut below_git = folder.iter().skip_while(|part| *part != ".git");
    let is_git_folder = below_git.next().is_some() && below_git.clone().all(|part| part != "refs" && part != "logs");
    is_git_folder && name.file_name().is_some_and(|file| file == "config" || file == "config.worktree")
}

pub fn without_credentials(config: &str) -> String {
    let (mut kept, mut keys, mut continues) = (String::new(), &[][..], false);
    for line in config.trim_start_matches('\u{feff}').lines() {
        if std::mem::replace(&mut continues, line.ends_with('\\')) {
            continue;
        }
        let mut line = line.trim();
        if line.starts_with('[') {
            let (header, rest) = line.split_at(line.find(']').map_or(line.len(), |end| end + 1));
            let section = header[1..].split([' ', '\t', '.', ']']).next().unwrap_or_default();
            let is_whole = header.ends_with(']') && header.matches('"').count() % 2 == 0;
            let known = KEPT.iter().find(|(name, _)| name.eq_ignore_ascii_case(section));
            keys = known.filter(|_| is_whole && !header.contains("://")).map_or(&[], |(_, keys)| keys);
            if !keys.is_empty() {
                kept.extend([header, "\n"]);
            }
            line = rest.trim();
        }
        let (key, value) = line.split_once('=').map_or((line, "true"), |(key, value)| (key.trim(), value.trim()));
        if !continues && keys.iter().any(|known| known.eq_ignore_ascii_case(key)) {
            kept.extend(["\t", key, " = ", &plain(value), "\n"]);
        }
    }
    kept
}

/// Drops a comment, and what may be secret in a URL.
fn plain(value: &str) -> String {
    let mut quoted = false;
    let is_comment = |character| {
        quoted ^= character == '"';
        !quoted && matches!(character, '#' | ';')
    };
    let value = value.split(is_comment).next().unwrap_or_default().trim();
    let unquoted = value.replace('"', "");
    let Some((scheme, rest)) = unquoted.split_once("://") else { return value.into() };
    let (user, place) = rest.rsplit_once('@').unwrap_or(("", rest));
    let user = if scheme == "ssh" && user == "git" { "git@" } else { "" };
    format!("\"{scheme}://{user}{}\"", place.split(['?', '#']).next().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_order_of_lines_lets_a_secret_through() {
        let lines = [
            "[core]",
            "[remote \"origin\"]",
            "[Remote \"x\"] URL=https://SECRET@example.test/r",
            "[http \"https://example.test\"]",
            "[url \"https://u:SECRET@example.test\"]",
            "[remote \"https://SECRET@example.test\"]",
            "[credential]",
            "\turl = https://u:SECRET/@x@example.test/r.git\r",
            "url = \"https://example.test/r?token=SECRET\"",
            "pushurl = https://u:\\\nSECRET@example.test",
            "extraheader = AUTHORIZATION: basic SECRET",
            "helper = !echo \\\nurl = SECRET",
            "sshCommand = sshpass -p SECRET ssh",
            "bare = false # SECRET",
            "; url = SECRET",
        ];
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let config = (0..8).filter_map(|_| rng.choice(lines)).collect::<Vec<_>>().join("\n");
            assert!(!without_credentials(&config).contains("SECRET"), "{config}");
        }
    }

    #[test]
    fn what_git_needs_stays() {
        let config =
            "[core]\n\tbare = false\n[remote \"o\"]\n\turl = git@example.test:a.git\n\tfetch = +refs/*:refs/*\n";
        assert_eq!(without_credentials(config), config);
        assert!(is_config(Path::new("lib/.git/modules/x/config")));
        assert!(!is_config(Path::new(".git/refs/heads/config")) && !is_config(Path::new("config")));
    }
}
