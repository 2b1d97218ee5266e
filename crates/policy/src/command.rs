//! `[[commands]]` rules. They see only what is submitted, so they are a guard rail and no boundary.

use std::collections::BTreeSet;

use stockade_api::Action;

use crate::glob::Effort;
use crate::shell::{Word, split};
use crate::verdict::Verdict;

/// The shell's own words, which run nothing themselves.
const RESERVED: [&str; 13] =
    ["!", "{", "}", "if", "then", "elif", "else", "fi", "while", "until", "do", "done", "esac"];
/// Words after which a command is still to come.
const PREFIXES: [&str; 14] = [
    "builtin", "command", "doas", "env", "exec", "function", "nice", "nohup", "setsid", "stdbuf", "sudo", "time",
    "timeout", "xargs",
];
const SHELLS: [&str; 4] = ["sh", "bash", "dash", "zsh"];
const MAX_NESTING: usize = 4;
/// How many words from a prefix on are taken for the program, not counting options and variables.
const MAX_PREFIX_WORDS: usize = 8;
/// Enough to search all of the longest text for each of fifty rules.
const MAX_STEPS: usize = 1 << 26;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct CommandRule {
    /// With single spaces between its words.
    pub pattern: String,
    pub action: Action,
}

impl CommandRule {
    /// A final ` *` also stands for no arguments.
    fn matches(&self, text: &str, effort: &Effort) -> bool {
        effort.matches_text(&self.pattern, text)
            || self.pattern.strip_suffix(" *").is_some_and(|bare| effort.matches_text(bare, text))
    }
}

/// A command, as rules see it.
#[derive(Default)]
pub struct Submitted {
    /// Its simple commands as they are written, without quotes. An `allow` rule must match each.
    parts: BTreeSet<String>,
    /// Those and further forms of them, which `ask` and `deny` rules match.
    forms: BTreeSet<String>,
}

impl Submitted {
    pub fn shell(text: &str) -> Self {
        let mut submitted = Self::default();
        submitted.add_script(text, 0);
        submitted
    }

    pub fn argv(words: &[String]) -> Self {
        let mut submitted = Self { parts: [words.join(" ")].into(), forms: [words.join(" ")].into() };
        submitted.add_forms(&words.iter().map(String::as_str).collect::<Vec<_>>(), 0);
        submitted
    }

    /// Where there is an `allow` rule, what no rule matches is refused.
    pub(crate) fn judge(&self, rules: &[CommandRule], is_by_ceiling: bool) -> Verdict {
        let effort = Effort::new(MAX_STEPS);
        let first = |action, texts: &BTreeSet<String>| {
            let candidates = rules.iter().zip(1..).filter(|(rule, _)| rule.action == action);
            let (CommandRule { pattern, .. }, number) = candidates
                .take_while(|_| !effort.is_spent())
                .find(|(rule, _)| texts.iter().any(|text| rule.matches(text, &effort)))?;
            Some(Verdict { action, rule: Some(format!("command rule {number}: {action} {pattern}")), is_by_ceiling })
        };
        let is_listed = |part: &String| rules.iter().any(|rule| rule.matches(part, &effort));
        let is_unlisted = || rules.iter().any(|rule| rule.action == Action::Allow) && !self.parts.iter().all(is_listed);
        let verdict = first(Action::Deny, &self.forms)
            .or_else(|| is_unlisted().then(|| Verdict::unmatched(Action::Deny, is_by_ceiling)))
            .or_else(|| first(Action::Ask, &self.forms))
            .or_else(|| first(Action::Allow, &self.parts))
            .unwrap_or(Verdict::unmatched(Action::Allow, is_by_ceiling));
        if effort.is_spent() { Verdict::too_costly(is_by_ceiling) } else { verdict }
    }

    fn add_script(&mut self, text: &str, depth: usize) {
        if depth > MAX_NESTING {
            return;
        }
        self.forms.insert(text.split_whitespace().collect::<Vec<_>>().join(" "));
        let script = split(text);
        let mut shells = Vec::new();
        for (index, words) in script.commands.iter().enumerate() {
            let (reserved, words) = words.split_at(words.iter().take_while(|it| RESERVED.contains(&&*it.text)).count());
            let written = words.iter().map(|word| word.text.as_str()).collect::<Vec<_>>().join(" ");
            let plain: Vec<&str> = words.iter().filter(|it| !it.is_redirection).map(|it| it.text.as_str()).collect();
            if depth == 0 && !is_only_syntax(reserved, &plain) {
                self.parts.insert(written.clone());
            }
            self.forms.insert(written);
            shells.extend(self.add_forms(&plain, depth).then_some(index));
        }
        for (body, line) in script.documents {
            if shells.get(shells.partition_point(|index| *index < line.start)).is_some_and(|it| line.contains(it)) {
                self.add_script(body, depth + 1);
            }
        }
    }

    /// Without what comes before the program, with and without its folder, and what a shell is given to run.
    ///
    /// Says whether the program may be a shell that reads its script from its input.
    fn add_forms(&mut self, words: &[&str], depth: usize) -> bool {
        let mut starts =
            (0..words.len()).filter(|at| !words[*at].contains('=') && !words[*at].starts_with('-')).peekable();
        let has_prefix = starts.peek().is_some_and(|at| PREFIXES.contains(&without_folder(words[*at])));
        let (mut script, mut is_shell) = (None, false);
        for start in starts.take(if has_prefix { MAX_PREFIX_WORDS } else { 1 }) {
            let (program, arguments) = (without_folder(words[start]), &words[start + 1..]);
            self.forms.extend([words[start], program].map(|first| [&[first], arguments].concat().join(" ")));
            if SHELLS.contains(&program) {
                let takes_script = |word: &str| word.starts_with('-') && !word.starts_with("--") && word.contains('c');
                let mut options = arguments.iter().skip_while(|word| !takes_script(word));
                script = script.or_else(|| options.find(|word| !word.starts_with('-')).map(|word| word.to_string()));
                is_shell = true;
            } else if program == "eval" {
                script = script.or_else(|| Some(arguments.join(" ")));
            }
        }
        script.map(|script| self.add_script(&script, depth + 1)).is_none() && is_shell
    }
}

/// Such as `fi`, `done < list` or `for x in a b`.
fn is_only_syntax(reserved: &[Word], plain: &[&str]) -> bool {
    matches!(plain, ["for", _, "in", ..]) || plain.is_empty() && !reserved.is_empty()
}

fn without_folder(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or_default()
}
