//! `[[commands]]` rules. They see only what is submitted, so they are a guard rail and no boundary.

use stockade_api::Action;

use crate::glob::matches_text;
use crate::verdict::Verdict;

/// Words after which a command is still to come.
const PREFIXES: [&str; 18] = [
    "!", "{", "if", "then", "elif", "else", "while", "until", "do", "time", "sudo", "env", "exec", "command", "nohup",
    "nice", "timeout", "xargs",
];
/// Words that end a compound command, and run nothing.
const ENDINGS: [&str; 4] = ["}", "fi", "done", "esac"];
const SHELLS: [&str; 4] = ["sh", "bash", "dash", "zsh"];
const MAX_NESTING: usize = 4;
/// How many words of a prefix's own, such as `-u root`, are looked past.
const MAX_PREFIX_WORDS: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct CommandRule {
    /// With single spaces between its words.
    pub pattern: String,
    pub action: Action,
}

impl CommandRule {
    /// A final ` *` also stands for no arguments.
    fn matches(&self, text: &str) -> bool {
        matches_text(&self.pattern, text) || self.pattern.strip_suffix(" *").is_some_and(|it| matches_text(it, text))
    }
}

/// A command, as rules see it.
#[derive(Default)]
pub struct Submitted {
    /// Its simple commands as they are written, without quotes. An `allow` rule must match each.
    parts: Vec<String>,
    /// Further forms of those, which `ask` and `deny` rules match too.
    variants: Vec<String>,
}

impl Submitted {
    pub fn shell(text: &str) -> Self {
        let mut submitted = Self::default();
        submitted.add_script(text, 0);
        submitted
    }

    pub fn argv(words: &[String]) -> Self {
        let mut submitted = Self { parts: vec![words.join(" ")], variants: Vec::new() };
        submitted.add_variants(words, 0);
        submitted
    }

    /// Where there is an `allow` rule, what no rule matches is refused.
    pub(crate) fn judge(&self, rules: &[CommandRule], is_by_ceiling: bool) -> Verdict {
        let is_listed = |part: &String| rules.iter().any(|rule| rule.matches(part));
        let matching = rules.iter().zip(1..).filter(|(rule, _)| {
            let variants = self.variants.iter().filter(|_| rule.action != Action::Allow);
            self.parts.iter().chain(variants).any(|text| rule.matches(text))
        });
        match matching.min_by_key(|(rule, _)| std::cmp::Reverse(rule.action)) {
            found
                if found.is_none_or(|(rule, _)| rule.action != Action::Deny)
                    && rules.iter().any(|rule| rule.action == Action::Allow)
                    && !self.parts.iter().all(is_listed) =>
            {
                Verdict::unmatched(Action::Deny, is_by_ceiling)
            }
            Some((CommandRule { pattern, action }, number)) => Verdict {
                action: *action,
                rule: Some(format!("command rule {number}: {action} {pattern}")),
                is_by_ceiling,
            },
            None => Verdict::unmatched(Action::Allow, is_by_ceiling),
        }
    }

    fn add_script(&mut self, text: &str, depth: usize) {
        self.variants.push(text.split_whitespace().collect::<Vec<_>>().join(" "));
        for words in split(text).into_iter().filter(|words| !matches!(&words[..], [only] if ENDINGS.contains(&&**only)))
        {
            (if depth == 0 { &mut self.parts } else { &mut self.variants }).push(words.join(" "));
            self.add_variants(&words, depth);
        }
    }

    /// Without what comes before the program, with the program's folder left out, and what a shell is given to run.
    fn add_variants(&mut self, words: &[String], depth: usize) {
        let program = |word: &String| word.rsplit('/').next().unwrap_or_default().to_owned();
        let words = &words[words.iter().take_while(|word| word.contains('=')).count()..];
        let has_prefix = words.first().is_some_and(|first| PREFIXES.contains(&program(first).as_str()));
        let mut script = None;
        for start in 0..if has_prefix { MAX_PREFIX_WORDS } else { 1 } {
            let Some((first, arguments)) = words.get(start..).and_then(<[String]>::split_first) else { break };
            self.variants.push([&[program(first)], arguments].concat().join(" "));
            let takes_script = |word: &&String| word.starts_with('-') && !word.starts_with("--") && word.contains('c');
            if SHELLS.contains(&program(first).as_str()) {
                script = script.or(arguments.iter().skip_while(|word| !takes_script(word)).nth(1).cloned());
            } else if first == "eval" {
                script = script.or(Some(arguments.join(" ")));
            }
        }
        if let Some(script) = script.filter(|_| depth < MAX_NESTING) {
            self.add_script(&script, depth + 1);
        }
    }
}

/// The words of each simple command, those in `$(...)` and backquotes among them.
fn split(text: &str) -> Vec<Vec<String>> {
    #[derive(Default)]
    struct Open {
        words: Vec<String>,
        word: Option<String>,
        quote: Option<char>,
        closer: Option<char>,
    }
    let (mut commands, mut outer, mut now) = (Vec::new(), Vec::new(), Open::default());
    let mut end = |open: &mut Open| {
        open.words.extend(open.word.take());
        commands.extend(Some(std::mem::take(&mut open.words)).filter(|words| !words.is_empty()));
    };
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        let is_redirection = now.word.as_ref().is_some_and(|word| word.ends_with(['>', '<']));
        match (now.quote, character) {
            (Some(quote), _) if quote == character => now.quote = None,
            (Some('\''), _) => now.word.get_or_insert_default().push(character),
            (_, '\\') => characters
                .next()
                .filter(|it| *it != '\n')
                .into_iter()
                .for_each(|it| now.word.get_or_insert_default().push(it)),
            (None, _) if now.closer == Some(character) => {
                end(&mut now);
                now = outer.pop().unwrap_or_default();
            }
            (_, '`') => outer.push(std::mem::replace(&mut now, Open { closer: Some('`'), ..Open::default() })),
            (_, '$') if characters.next_if_eq(&'(').is_some() => {
                outer.push(std::mem::replace(&mut now, Open { closer: Some(')'), ..Open::default() }));
            }
            (None, '\'' | '"') => (now.quote, now.word) = (Some(character), Some(now.word.unwrap_or_default())),
            (None, '#') if now.word.is_none() => while characters.next_if(|it| *it != '\n').is_some() {},
            (None, '&') if is_redirection || characters.peek() == Some(&'>') => {
                now.word.get_or_insert_default().push('&')
            }
            (None, ';' | '&' | '|' | '\n' | '(' | ')') => end(&mut now),
            (None, _) if character.is_whitespace() => now.words.extend(now.word.take()),
            _ => now.word.get_or_insert_default().push(character),
        }
    }
    outer.iter_mut().chain([&mut now]).for_each(end);
    commands
}
