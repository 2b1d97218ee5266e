//! `@apt`: the host's source lists, written anew from the parts that are known to hold no credentials.
//!
//! `apt-get indextargets` would give the URLs, but not the key that signs each.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use stockade_api::Result;
use stockade_policy::Sources;

use super::mirror::{Mirror, none_over_http, origins};
use super::tool::Tool;
use crate::blocking;

const LIST: &str = "/etc/apt/sources.list.d/host.sources";

/// The options that are kept, by their names in a one-line entry and in a stanza.
const OPTIONS: &[(&str, &str)] = &[
    ("arch", "Architectures"),
    ("arch+", "Architectures-Add"),
    ("arch-", "Architectures-Remove"),
    ("signed-by", "Signed-By"),
    ("trusted", "Trusted"),
    ("allow-insecure", "Allow-Insecure"),
    ("allow-weak", "Allow-Weak"),
    ("check-valid-until", "Check-Valid-Until"),
    ("check-date", "Check-Date"),
    ("by-hash", "By-Hash"),
    ("snapshot", "Snapshot"),
];

/// Fields and their values, in order.
type Stanza = Vec<(String, String)>;

pub async fn sources() -> Result<Sources> {
    let arguments = ["shell", "LIST", "Dir::Etc::sourcelist/f", "PARTS", "Dir::Etc::sourceparts/d"];
    let places = Tool::new("apt", "apt-config", &arguments).answer("apt-config dump").await?;
    blocking(move || rewrite(lists(&places).iter().flat_map(|path| stanzas(path)))).await?
}

/// The files that apt reads, given `apt-config`'s shell assignments.
fn lists(places: &str) -> Vec<PathBuf> {
    let place = |start: &str| {
        let quoted = places.lines().find_map(|line| line.strip_prefix(start)?.strip_suffix('\''));
        quoted.map(|path| PathBuf::from(path.replace(r"'\''", "'")))
    };
    let entries = place("PARTS='").and_then(|dir| fs::read_dir(dir).ok()).into_iter().flatten().flatten();
    let mut parts: Vec<_> = entries.map(|entry| entry.path()).collect();
    parts.retain(|path| path.extension().is_some_and(|it| it == "list" || it == "sources"));
    parts.retain(|path| path.file_name().is_some_and(|name| !name.as_encoded_bytes().starts_with(b".")));
    parts.sort();
    place("LIST='").into_iter().chain(parts).collect()
}

/// A list that is closed to the host's other users is taken to be a secret as a whole.
fn read_public(path: &Path) -> String {
    let is_public = fs::metadata(path).is_ok_and(|it| it.is_file() && it.mode() & 0o004 != 0);
    let bytes = is_public.then(|| fs::read(path).ok()).flatten().unwrap_or_default();
    String::from_utf8_lossy(&bytes).into_owned()
}

fn stanzas(path: &Path) -> Vec<Stanza> {
    let text = read_public(path);
    if path.extension().is_some_and(|it| it == "sources") {
        parse_stanzas(&text)
    } else {
        text.lines().filter_map(parse_line).collect()
    }
}

/// `deb [OPTION=VALUE ...] URI SUITE COMPONENT...`
fn parse_line(line: &str) -> Option<Stanza> {
    let (kind, rest) = line.split('#').next()?.trim().split_once(char::is_whitespace)?;
    let (options, rest) = rest.trim_start().strip_prefix('[').and_then(|it| it.split_once(']')).unwrap_or(("", rest));
    let mut words = rest.split_whitespace().map(|word| word.trim_matches('"'));
    let (uri, suite, components) = (words.next()?, words.next()?, words.collect::<Vec<_>>().join(" "));
    let fields = [("Types", kind), ("URIs", uri), ("Suites", suite), ("Components", &components)];
    let options = options.split_whitespace().filter_map(|option| {
        let (name, value) = option.split_once('=')?;
        let (_, field) = OPTIONS.iter().find(|(known, _)| *known == name)?;
        Some(((*field).into(), value.replace('"', "").replace(',', " ")))
    });
    Some(fields.into_iter().map(|(name, value)| (name.into(), value.into())).chain(options).collect())
}

fn parse_stanzas(text: &str) -> Vec<Stanza> {
    let (mut done, mut stanza) = (Vec::new(), Stanza::new());
    for line in text.lines().filter(|line| !line.starts_with('#')).map(str::trim_end) {
        if line.is_empty() {
            done.push(std::mem::take(&mut stanza));
        } else if line.starts_with([' ', '\t']) {
            if let Some((_, value)) = stanza.last_mut() {
                value.extend(["\n", line]);
            }
        } else if let Some((name, value)) = line.split_once(':') {
            stanza.push((name.trim().into(), value.trim().into()));
        }
    }
    done.push(stanza);
    done
}

fn rewrite(stanzas: impl IntoIterator<Item = Stanza>) -> Result<Sources> {
    let (mut text, mut all) = (String::new(), Vec::new());
    for stanza in stanzas {
        let field = |name: &str| stanza.iter().rfind(|(it, _)| it.eq_ignore_ascii_case(name)).map_or("", |it| &it.1);
        let is_off = ["no", "false", "off", "0", "disable", "without"].contains(&&*field("Enabled").to_lowercase());
        if is_off || field("URIs").is_empty() {
            continue;
        }
        let mirrors = Mirror::parse_all("apt", field("URIs").split_whitespace().filter_map(through_mirror_list))?;
        let kept = ["Types", "Suites", "Components"].into_iter().chain(OPTIONS.iter().map(|(_, name)| *name));
        let kept: String =
            kept.filter(|name| !field(name).is_empty()).map(|name| format!("{name}: {}\n", field(name))).collect();
        // A bare space in a password spills the rest of the URL into other words. Apt cannot use such an entry either.
        let spills = |word: &str| word.contains('@') && !word.contains("://");
        let is_torn = field("URIs").split_whitespace().any(spills) || kept.contains(['@', '?']);
        if !mirrors.is_empty() && !is_torn {
            let uris: Vec<_> = mirrors.iter().map(Mirror::to_string).collect();
            text += &format!("URIs: {}\n{kept}\n", uris.join(" "));
            all.extend(mirrors);
        }
    }
    if all.is_empty() {
        return Err(none_over_http("apt"));
    }
    let env = [("DEBIAN_FRONTEND".into(), "noninteractive".into())].into();
    Ok(Sources { origins: origins(&all), env, files: [(LIST.into(), text)].into() })
}

/// Cloud images name a local file of mirrors, of which the first is taken.
fn through_mirror_list(uri: &str) -> Option<String> {
    let Some(path) = uri.strip_prefix("mirror+file:") else { return Some(uri.into()) };
    let list = read_public(Path::new(path));
    list.lines().filter_map(|line| line.split_whitespace().next()).find(|it| it.starts_with("http")).map(Into::into)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::super::mirror::tests::{assert_no_secret, urls_with_secrets};
    use super::*;

    #[test]
    fn both_formats_become_one_list_of_the_public_enabled_http_sources() {
        let dir = tempfile::tempdir().unwrap();
        let at = dir.path().display();
        let stanzas_text = format!(
            "Types: deb\nuris: mirror+file:{at}/mirrors\n# note\nSuites: s\nSigned-By:\n KEY\n .\n MORE\nX-Other: y\n\n\
             Types: deb\nURIs: http://localhost/\nSuites: s\nEnabled: no\n"
        );
        for (name, mode, text) in [
            (
                "main",
                0o644,
                "deb [ arch=a,b signed-by=/k.gpg ] http://u:p@m.test/d s x y # z\ndeb file:/srv ./\n#deb x y",
            ),
            ("a.sources", 0o644, &stanzas_text),
            ("mirrors", 0o644, "# first\nhttps://n.test/d\tpriority:1\nhttps://o.test/d\n"),
            ("b.list", 0o600, "deb http://closed.test/ s x"),
            ("c.list.save", 0o644, "deb http://old.test/ s x"),
        ] {
            fs::write(dir.path().join(name), text).unwrap();
            fs::set_permissions(dir.path().join(name), fs::Permissions::from_mode(mode)).unwrap();
        }
        let lists = lists(&format!("LIST='{at}/main'\nPARTS='{at}/'\n"));
        let sources = rewrite(lists.iter().flat_map(|path| stanzas(path))).unwrap();
        assert_eq!(sources.origins, ["http://m.test", "https://n.test"]);
        assert_eq!(
            sources.files[LIST],
            "URIs: http://m.test/d\nTypes: deb\nSuites: s\nComponents: x y\nArchitectures: a b\nSigned-By: /k.gpg\n\n\
             URIs: https://n.test/d\nTypes: deb\nSuites: s\nSigned-By: \n KEY\n .\n MORE\n\n"
        );
    }

    #[test]
    fn credentials_never_survive() {
        // A space ends a query, and what follows is rightly the suite.
        for url in urls_with_secrets().filter(|url| !(url.contains("token=") && url.contains(' '))) {
            let line = parse_line(&format!("deb [password=SECRET] {url} s main # SECRET"));
            let stanzas = parse_stanzas(&format!("# {url}\nTypes: deb\nURIs: {url}\nSuites: s\nX-Key: SECRET\n"));
            assert_no_secret(&(rewrite(line), rewrite(stanzas)), &url);
        }
    }
}
