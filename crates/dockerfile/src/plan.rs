//! Groups instructions into stages, and picks those that the target needs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use stockade_api::{Error, Result};

use crate::fault::{at, malformed, unknown};
use crate::instruction::{self, Header, Instruction, Kind, Parsed};
use crate::scope::{Scope, Variables};
use crate::{Source, State, Step, lines, platform, steps};

#[derive(Clone, Debug)]
pub struct Stage {
    pub index: usize,
    pub line: usize,
    /// `FROM ...`, for logs.
    pub text: String,
    pub base: Source,
    file: Arc<File>,
}

#[derive(Debug)]
pub(crate) struct File {
    pub escape: char,
    /// The caller's build arguments.
    pub args: Variables,
    /// The predefined arguments, and those declared before the first FROM.
    pub globals: Variables,
    pub sections: Vec<Section>,
}

/// A FROM and the instructions under it.
#[derive(Debug)]
pub(crate) struct Section {
    line: usize,
    text: String,
    name: Option<String>,
    pub base: Source,
    pub body: Vec<Instruction>,
}

/// Checks the whole file, then gives the stages that the target (by default the last) needs, in order, target last.
pub fn plan(text: &str, args: &BTreeMap<String, String>, target: Option<&str>) -> Result<Vec<Stage>> {
    let file = Arc::new(File::parse(text, args)?);
    for index in 0..file.sections.len() {
        steps::rehearse(&file, index)?;
    }
    let mut needed = BTreeSet::from([file.target(target)?]);
    let mut stages = Vec::new();
    // A stage depends only on earlier ones, so none is taken twice.
    while let Some(index) = needed.pop_last() {
        let section = &file.sections[index];
        needed.extend(section.dependencies());
        let (text, base) = (section.text.clone(), section.base.clone());
        stages.push(Stage { index, line: section.line, text, base, file: Arc::clone(&file) });
    }
    stages.reverse();
    Ok(stages)
}

impl Stage {
    /// Whether it may take files from the build's context.
    pub fn uses_context(&self) -> bool {
        self.file.sections.get(self.index).is_some_and(|section| section.sources().any(|it| *it == Source::Context))
    }

    /// The steps from the base's state, with all variables expanded, and the state of the resulting image.
    pub fn steps(&self, base: State) -> Result<(Vec<Step>, State)> {
        steps::of(&self.file, self.index, base)
    }
}

impl File {
    fn parse(text: &str, args: &Variables) -> Result<Self> {
        let (escape, lines) = lines::read(text)?;
        let mut scope = Scope::new(platform::predefined(), escape, false);
        for (name, value) in &mut scope.variables {
            if let Some(given) = args.get(name) {
                value.clone_from(given);
            }
        }
        let mut file = Self { escape, args: args.clone(), globals: Variables::new(), sections: Vec::new() };
        for line in lines {
            let number = line.number;
            file.add(line, &mut scope).map_err(at(number))?;
        }
        if file.sections.is_empty() {
            return Err(at(1)(Error::invalid("there is no FROM", "start the file with `FROM IMAGE`")));
        }
        file.globals = scope.variables;
        file.link_copies()?;
        Ok(file)
    }

    fn add(&mut self, line: lines::Line, globals: &mut Scope) -> Result<()> {
        let (number, text) = (line.number, instruction::summary(&line));
        match (instruction::parse(line, self.escape)?, self.sections.last_mut()) {
            (Parsed::From(header), _) => {
                let base = self.base(&header, globals)?;
                self.sections.push(Section { line: number, text, name: header.name, base, body: Vec::new() });
            }
            (Parsed::Body(kind), Some(section)) => section.body.push(Instruction { line: number, text, kind }),
            (Parsed::Body(Kind::Arg(declared)), None) => self.declare(&declared, globals)?,
            (Parsed::Body(_), None) => {
                return Err(malformed(&text, "comes before any FROM", "only ARG may; move it down"));
            }
        }
        Ok(())
    }

    /// Carries out an ARG: the caller's value wins, then the default, then the global's value.
    pub(crate) fn declare(&self, declared: &[(String, Option<String>)], scope: &mut Scope) -> Result<()> {
        for (name, default) in declared {
            let name = scope.name(name)?;
            let value = match (self.args.get(&name), default) {
                (Some(given), _) => Some(given.clone()),
                (None, Some(default)) => Some(scope.expand(default)?),
                (None, None) => self.globals.get(&name).cloned(),
            };
            scope.spend_on(&value)?;
            scope.variables.extend(value.map(|value| (name, value)));
        }
        Ok(())
    }

    fn base(&self, header: &Header, globals: &Scope) -> Result<Source> {
        if let Some(name) = header.name.as_ref().filter(|name| self.named(name).is_some()) {
            return Err(malformed(name, "already names a stage", "give each stage a name of its own"));
        }
        if let Some(platform) = globals.optional(header.platform.as_deref())? {
            platform::check(&platform)?;
        }
        let base = globals.expand(&header.base)?;
        if base.is_empty() {
            return Err(malformed(&header.base, "names no image", "give it a value with an ARG before the first FROM"));
        }
        Ok(self.named(&base).map_or_else(|| outside(base), Source::Stage))
    }

    /// Resolves each `--from`, once every stage's name is known.
    fn link_copies(&mut self) -> Result<()> {
        for index in 0..self.sections.len() {
            let mut body = std::mem::take(&mut self.sections[index].body);
            for instruction in &mut body {
                let sources = match &mut instruction.kind {
                    Kind::Transfer(transfer) => vec![&mut transfer.from],
                    Kind::Run(run) => run.mounts.iter_mut().map(|mount| &mut mount.from).collect(),
                    _ => continue,
                };
                for source in sources {
                    let Source::Template(name) = &*source else { continue };
                    *source = match self.referred(name) {
                        Some(stage) if stage < index => Source::Stage(stage),
                        Some(_) => {
                            let error = malformed(
                                &format!("--from={name}"),
                                "is not an earlier stage",
                                "define that stage above this one",
                            );
                            return Err(at(instruction.line)(error));
                        }
                        None => outside(name.clone()),
                    };
                }
            }
            self.sections[index].body = body;
        }
        Ok(())
    }

    fn target(&self, target: Option<&str>) -> Result<usize> {
        let Some(target) = target.filter(|target| !target.is_empty()) else { return Ok(self.sections.len() - 1) };
        self.referred(target).filter(|index| *index < self.sections.len()).ok_or_else(|| {
            let names: Vec<_> = self.sections.iter().filter_map(|section| section.name.as_deref()).collect();
            unknown("target stage", target, &names)
        })
    }

    fn referred(&self, reference: &str) -> Option<usize> {
        reference.parse().ok().or_else(|| self.named(reference))
    }

    fn named(&self, name: &str) -> Option<usize> {
        self.sections.iter().position(|section| section.name.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(name)))
    }
}

impl Section {
    fn sources(&self) -> impl Iterator<Item = &Source> {
        let taken = self.body.iter().flat_map(|instruction| match &instruction.kind {
            Kind::Transfer(transfer) => Vec::from_iter(transfer.source()),
            Kind::Run(run) => run.mounts.iter().map(|mount| &mount.from).collect(),
            _ => Vec::new(),
        });
        taken.chain([&self.base])
    }

    fn dependencies(&self) -> impl Iterator<Item = usize> {
        self.sources().filter_map(|source| match source {
            Source::Stage(index) => Some(*index),
            _ => None,
        })
    }
}

fn outside(name: String) -> Source {
    if name == "scratch" { Source::Scratch } else { Source::Template(name) }
}
