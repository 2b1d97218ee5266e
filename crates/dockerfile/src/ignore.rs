//! The rules of a `.dockerignore` file.

use crate::pattern::Pattern;
use crate::steps::segments;

/// Rules are anchored at the root, the last that matches wins, and a folder covers what is in it.
#[derive(Clone, Debug, Default)]
pub struct Ignore {
    rules: Vec<Rule>,
}

#[derive(Clone, Debug)]
struct Rule {
    is_exception: bool,
    parts: Vec<Part>,
}

#[derive(Clone, Debug)]
enum Part {
    /// `**`: any number of folders, or none.
    Folders,
    Name(Pattern),
}

#[derive(PartialEq)]
enum Reach {
    Covers,
    MayMatchBelow,
    Misses,
}

impl Ignore {
    /// Skips a malformed pattern.
    pub fn parse(text: &str) -> Self {
        let lines = text.strip_prefix('\u{feff}').unwrap_or(text).lines();
        Self { rules: lines.filter(|line| !line.starts_with('#')).filter_map(Rule::parse).collect() }
    }

    pub fn excludes(&self, relative: &str) -> bool {
        let path = segments(relative);
        self.rules.iter().rfind(|rule| rule.reach(&path) == Reach::Covers).is_some_and(|rule| !rule.is_exception)
    }

    /// Whether something below an excluded folder may be let back in.
    pub fn may_include_below(&self, relative: &str) -> bool {
        let path = segments(relative);
        let decides = |rule: &&Rule| match rule.reach(&path) {
            Reach::Covers => true,
            Reach::MayMatchBelow => rule.is_exception,
            Reach::Misses => false,
        };
        self.rules.iter().rfind(decides).is_none_or(|rule| rule.is_exception)
    }
}

impl Rule {
    fn parse(line: &str) -> Option<Self> {
        let line = line.trim();
        let (is_exception, text) = line.strip_prefix('!').map_or((false, line), |rest| (true, rest.trim_start()));
        // This names something outside the context.
        if text.starts_with("../") {
            return None;
        }
        let mut parts = Vec::new();
        for segment in segments(text) {
            // Docker lets `**.log` cross folders too.
            if segment.starts_with("**") {
                parts.push(Part::Folders);
            }
            if segment != "**" {
                parts.push(Part::Name(Pattern::segment(segment)?));
            }
        }
        // `folder/**` is what the folder holds, not the folder.
        if matches!(parts.last()?, Part::Folders) {
            parts.push(Part::Name(Pattern::segment("*")?));
        }
        Some(Self { is_exception, parts })
    }

    fn reach(&self, path: &[&str]) -> Reach {
        let end = self.parts.len();
        // `live[n]`: the path so far leads up to part n.
        let mut live = vec![false; end + 1];
        live[0] = true;
        for name in path {
            let mut next = vec![false; end + 1];
            for (index, part) in self.parts.iter().enumerate() {
                match part {
                    _ if !live[index] => {}
                    Part::Folders => (next[index], live[index + 1]) = (true, true),
                    Part::Name(pattern) => next[index + 1] |= pattern.matches(name),
                }
            }
            if next[end] {
                return Reach::Covers;
            }
            if !next.contains(&true) {
                return Reach::Misses;
            }
            live = next;
        }
        Reach::MayMatchBelow
    }
}
