//! Writes E2B's build steps as a Dockerfile.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::json;

use super::fault::{Fault, Reply};

const USER: &str = "user";

/// Needs nothing but a shell and `grep`. Its argument is the name.
const ADD_USER: &str = r#"grep -q "^$1:" /etc/passwd && exit
id=1000; while grep -q "^[^:]*:[^:]*:$id:" /etc/passwd /etc/group; do id=$((id + 1)); done
echo "$1:x:$id:$id::/home/$1:/bin/bash" >>/etc/passwd; echo "$1:x:$id:" >>/etc/group
[ ! -f /etc/shadow ] || echo "$1:*:1:0:99999:7:::" >>/etc/shadow
mkdir -p "/home/$1" /etc/sudoers.d; chown "$id:$id" "/home/$1"
echo "$1 ALL=(ALL:ALL) NOPASSWD: ALL" >"/etc/sudoers.d/$1""#;

/// Its arguments are the folder and its owner.
const ADD_FOLDER: &str = r#"[ -d "$1" ] || { mkdir -p "$1" && chown "$2:" "$1"; }"#;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Recipe {
    pub from_image: Option<String>,
    pub from_template: Option<String>,
    from_image_registry: Option<serde_json::Value>,
    pub force: bool,
    pub steps: Vec<Step>,
    pub start_cmd: Option<String>,
    pub ready_cmd: Option<String>,
}

#[derive(Deserialize)]
pub struct Step {
    #[serde(rename = "type")]
    kind: String,
    #[serde(default)]
    args: Vec<String>,
    #[serde(default)]
    pub force: bool,
}

#[derive(Default)]
pub struct Dockerfile {
    /// Each with the number of the step that it is for. The base is 0.
    pub lines: Vec<(usize, String)>,
    pub args: BTreeMap<String, String>,
    step: usize,
    user: String,
}

/// Text that stands for itself in an instruction, but for variables if they are to be `expanded`.
fn escaped(text: &str, expanded: bool) -> String {
    let is_special = |it| matches!(it, '\\' | '"') || it == '$' && !expanded;
    format!(
        "\"{}\"",
        text.chars().flat_map(|it| is_special(it).then_some('\\').into_iter().chain([it])).collect::<String>()
    )
}

fn word<'a>(what: &str, text: &'a str, more: &str) -> Reply<&'a str> {
    let is_plain = !text.is_empty()
        && !text.starts_with('-')
        && text.chars().all(|it| it.is_ascii_alphanumeric() || more.contains(it));
    is_plain.then_some(text).ok_or_else(|| Fault::invalid(format!("`{text:.80}` cannot be {what}")))
}

impl Recipe {
    /// `base` is the image or template to start from, as this server names it.
    pub fn dockerfile(&self, base: &str) -> Reply<Dockerfile> {
        if self.from_image_registry.is_some() {
            return Err(Fault::invalid(
                "Stockade pulls with the server's own logins: run `docker login` there, and give none here",
            ));
        }
        let mut file = Dockerfile { user: USER.into(), ..Dockerfile::default() };
        file.add(format!("FROM {}", word("an image or a template", base, "._-:/@")?));
        if self.from_image.is_some() {
            file.run_as("root", &["/bin/sh", "-ec", ADD_USER, "sh", USER]);
            file.add(format!("WORKDIR /home/{USER}"));
        }
        for step in &self.steps {
            file.step += 1;
            file.translate(&step.kind, &step.args.iter().map(String::as_str).collect::<Vec<_>>())?;
        }
        Ok(file)
    }
}

impl Dockerfile {
    pub fn text(&self) -> String {
        self.lines.iter().map(|(_, line)| format!("{line}\n")).collect()
    }

    fn add(&mut self, line: String) {
        self.lines.push((self.step, line));
    }

    fn run_as(&mut self, user: &str, argv: &[&str]) {
        self.add(format!("USER {user}"));
        self.add(format!("RUN {}", json!(argv)));
        self.add(format!("USER {}", self.user));
    }

    fn translate(&mut self, kind: &str, args: &[&str]) -> Reply<()> {
        let user = |name| word("a user", name, "._-:");
        match (kind.to_ascii_uppercase().as_str(), args) {
            ("RUN", [command] | [command, ""]) => {
                self.add(format!("RUN {}", json!(["/bin/bash", "-l", "-c", command])))
            }
            ("RUN", [command, name]) => self.run_as(user(name)?, &["/bin/bash", "-l", "-c", command]),
            ("USER", [name, ..]) => {
                self.user = user(name)?.into();
                match name.contains(':') || name.parse::<u32>().is_ok() || *name == "root" {
                    true => self.add(format!("USER {name}")),
                    false => self.run_as("root", &["/bin/sh", "-ec", ADD_USER, "sh", name]),
                }
            }
            ("WORKDIR", [folder]) if !folder.contains(char::is_control) => {
                let owner = self.user.split(':').next().unwrap_or_default().to_owned();
                self.run_as("root", &["/bin/sh", "-ec", ADD_FOLDER, "sh", folder, &owner]);
                self.add(format!("WORKDIR {}", escaped(folder, false)));
            }
            ("ENV", pairs) if pairs.len() % 2 == 0 => {
                for pair in pairs.chunks_exact(2) {
                    let (name, mut value) = (word("a variable's name", pair[0], "._-")?, escaped(pair[1], true));
                    // An instruction cannot hold a line's end.
                    if value.contains(char::is_control) {
                        let argument = format!("STOCKADE_VALUE_{}", self.args.len());
                        self.add(format!("ARG {argument}"));
                        value = format!("\"${argument}\"");
                        self.args.insert(argument, pair[1].into());
                    }
                    self.add(format!("ENV {name}={value}"));
                }
            }
            ("COPY", [source, target, rest @ ..]) => {
                let given = |index: usize| rest.get(index).copied().filter(|it| !it.is_empty());
                let owner = given(0).map_or(Ok(self.user.as_str()), user)?;
                let mode =
                    given(1).map(|mode| word("a mode", mode, "")).transpose()?.map(|mode| format!(" --chmod={mode}"));
                let paths = json!([escaped(source, false), escaped(target, false)]);
                self.add(format!("COPY --chown={owner}{} {paths}", mode.unwrap_or_default()));
            }
            _ => return Err(Fault::invalid(format!("step {} is no {kind:.20} step that Stockade knows", self.step))),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_argument_can_add_an_instruction() {
        let pieces = ["\n", "\r", "\\", "\"", "'", "$", "RUN x", " ", "a", "<<E", "#"];
        let (mut random, mut accepted) = (fastrand::Rng::with_seed(7), 0);
        for _ in 0..5000 {
            let kind = ["RUN", "USER", "WORKDIR", "ENV", "COPY"][random.usize(..5)].into();
            let count = random.usize(1..4);
            let mut text = || (0..random.usize(1..4)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let step = Step { kind, args: (0..count).map(|_| text()).collect(), force: false };
            let Ok(file) = Recipe { steps: vec![step], ..Recipe::default() }.dockerfile("base") else { continue };
            assert!(file.lines.iter().all(|(_, line)| !line.contains(['\n', '\r']) && !line.ends_with('\\')));
            accepted += 1;
        }
        assert!(accepted > 500, "{accepted}");
    }
}
