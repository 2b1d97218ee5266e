//! Which of a sandbox's changes are promoted only on request. No such list can be complete.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use stockade_api::{FileMode, FileVersion, Hold};

/// Files and folders that tools obey when a folder is entered, opened, committed or pushed. At any depth.
const AUTORUN: &str = ".git .githooks .husky .gitmodules .gitconfig .pre-commit-config.yaml lefthook.yml .lefthook.yml \
    .hg .jj .envrc mise.toml .mise.toml .vscode .idea .zed .devcontainer .devcontainer.json .dir-locals.el .exrc \
    .nvim.lua .vimrc .gdbinit .lldbinit .claude .codex .cursor .gemini .mcp.json .github/workflows .github/actions \
    .gitlab-ci.yml .circleci .cargo/config .cargo/config.toml .npmrc .yarnrc .yarnrc.yml .pnpmfile.cjs .bashrc \
    .bash_profile .profile .zshrc .zshenv sitecustomize.py usercustomize.py";
const SECRET_NAMES: &str = ".ssh .aws .gnupg .kube .netrc .pypirc .pgpass .git-credentials .docker/config.json \
    credentials.json id_rsa id_dsa id_ecdsa id_ed25519";
const SECRET_ENDINGS: [&str; 7] = [".env", ".key", ".p12", ".pfx", ".jks", ".keystore", ".tfstate"];
const SAMPLE_ENDINGS: [&str; 4] = [".example", ".sample", ".template", ".dist"];
/// How a token starts, and how many of a token's characters follow at least.
const TOKENS: [(&str, usize); 16] = [
    ("AKIA", 16),
    ("ASIA", 16),
    ("AIza", 35),
    ("ghp_", 36),
    ("gho_", 36),
    ("ghs_", 36),
    ("github_pat_", 40),
    ("glpat-", 20),
    ("hf_", 34),
    ("npm_", 36),
    ("pypi-", 50),
    ("sk-", 32),
    ("sk_live_", 24),
    ("stk_", 32),
    ("xoxb-", 24),
    ("xoxp-", 24),
];

/// `path` is below the promoted folder. `new` is absent for a deletion, and comes with the start of its content. A
/// token that `old_content` has already is no news.
pub fn hold(path: &Path, new: Option<(&FileVersion, &[u8])>, old_content: &[u8]) -> Option<Hold> {
    let names = folded(path);
    let Some((version, content)) = new else { return has_any(&names, ".git").then_some(Hold::Autorun) };
    let name = names.rsplit('/').nth(1).unwrap_or_default();
    // With such a file, git takes any folder for a repository, and reads its `config`.
    let is_head = name == "head"
        && (version.mode == FileMode::Symlink
            || content.starts_with(b"ref:")
            || content.iter().take(40).all(u8::is_ascii_hexdigit));
    let is_env = name.starts_with(".env.") && !SAMPLE_ENDINGS.iter().any(|end| name.ends_with(end));
    if has_any(&names, AUTORUN) || is_head {
        Some(Hold::Autorun)
    } else if version.mode == FileMode::Symlink {
        may_leave(path, Path::new(OsStr::from_bytes(content))).then_some(Hold::Symlink)
    } else if version.setuid {
        Some(Hold::Setuid)
    } else {
        let is_named = is_env || has_any(&names, SECRET_NAMES) || SECRET_ENDINGS.iter().any(|end| name.ends_with(end));
        let is_new = |secret: &[u8]| memchr::memmem::find(old_content, secret).is_none();
        (is_named || secrets(content).take(1000).enumerate().any(|(count, it)| count == 999 || is_new(it)))
            .then_some(Hold::Secret)
    }
}

/// As `/a/b/`, and as a filesystem might take it that ignores case, invisible characters, or dots at a name's end.
fn folded(path: &Path) -> String {
    let is_seen = |it: &char| !matches!(it, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}' | '\u{feff}');
    let text = path.to_string_lossy().chars().filter(is_seen).collect::<String>().to_uppercase().to_lowercase();
    let parts =
        text.split(['/', '\\']).map(|part| if part == "git~1" { ".git" } else { part.trim_end_matches(['.', ' ']) });
    format!("/{}/", parts.collect::<Vec<_>>().join("/"))
}

fn has_any(folded: &str, list: &str) -> bool {
    list.split(' ').any(|name| folded.contains(&format!("/{name}/")))
}

/// A `..` after a name counts, since that name may be a symlink too. So does a way into git's folder or to a secret.
fn may_leave(link: &Path, target: &Path) -> bool {
    let rises = target.components().take_while(|part| matches!(part, Component::ParentDir | Component::CurDir));
    let (skipped, height) = (rises.clone().count(), rises.filter(|part| *part == Component::ParentDir).count());
    height >= link.iter().count()
        || target.components().skip(skipped).any(|part| !matches!(part, Component::Normal(_)))
        || has_any(&folded(target), ".git .env") || has_any(&folded(target), SECRET_NAMES)
        // What is below such a link would have one of those names.
        || AUTORUN.split(' ').filter_map(|name| name.split_once('/')).any(|(folder, _)| has_any(&folded(link), folder))
}

fn secrets(content: &[u8]) -> impl Iterator<Item = &[u8]> {
    let is_of_token = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-".contains(byte);
    let keys =
        memchr::memmem::find_iter(content, b"PRIVATE KEY").map(|at| &content[at + 11..content.len().min(at + 200)]);
    let keys = keys.filter(|rest| rest.starts_with(b"-----") || rest.starts_with(b" BLOCK-----"));
    let tokens = TOKENS.into_iter().flat_map(move |(start, least)| {
        memchr::memmem::find_iter(content, start.as_bytes()).filter_map(move |at| {
            let rest = &content[at + start.len()..];
            let rest = &rest[..rest.iter().take(256).take_while(|byte| is_of_token(byte)).count()];
            let is_token = rest.len() >= least
                && rest.iter().any(u8::is_ascii_digit)
                && !content[..at].last().is_some_and(is_of_token);
            is_token.then_some(rest)
        })
    });
    keys.chain(tokens)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(path: &str, mode: FileMode, content: &str, old: &str) -> Option<Hold> {
        let version = FileVersion { mode, size_bytes: 0, sha256: String::new(), setuid: false };
        hold(path.as_ref(), Some((&version, content.as_bytes())), old.as_bytes())
    }

    #[test]
    fn names_and_tokens_are_held_and_ordinary_code_is_not() {
        let token = format!("key = 'ghp_{}'", "a1".repeat(18));
        for (path, content, old, held) in [
            ("src/main.rs", "let task-list = disk-usage; // sk-learn", "", None),
            (".env.example", "A=", "", None),
            (".gitignore", "target", "", None),
            ("a/.env.local", "A=1", "", Some(Hold::Secret)),
            ("a.py", &token, "", Some(Hold::Secret)),
            ("a.py", &token, &token, None),
            ("a.asc", "-----BEGIN PGP PRIVATE KEY BLOCK-----", "", Some(Hold::Secret)),
            ("a/.GiT./hooks/x", "x", "", Some(Hold::Autorun)),
            (".g\u{200c}it/config", "x", "", Some(Hold::Autorun)),
            ("bare/HEAD", "ref: refs/heads/main", "", Some(Hold::Autorun)),
            (".github/workflows/ci.yml", "x", "", Some(Hold::Autorun)),
        ] {
            assert_eq!(of(path, FileMode::Plain, content, old), held, "{path}");
        }
    }

    #[test]
    fn no_set_of_links_that_pass_leads_out() {
        let (mut rng, mut passed) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..300 {
            let outer = tempfile::tempdir().unwrap();
            let root = outer.path().canonicalize().unwrap().join("root");
            std::fs::create_dir_all(root.join("d/d")).unwrap();
            let links = ["a", "b", "d/a", "d/b", "d/d/a"];
            for link in links {
                let parts: Vec<_> =
                    (0..rng.usize(1..4)).filter_map(|_| rng.choice(["..", ".", "a", "b", "d", ""])).collect();
                if of(link, FileMode::Symlink, &parts.join("/"), "").is_none() {
                    passed += usize::from(std::os::unix::fs::symlink(parts.join("/"), root.join(link)).is_ok());
                }
            }
            assert!(links.iter().flat_map(|link| root.join(link).canonicalize()).all(|it| it.starts_with(&root)));
        }
        assert!(passed > 300, "{passed}");
    }
}
