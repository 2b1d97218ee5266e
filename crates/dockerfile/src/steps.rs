//! Walks one stage, keeping its state and giving its steps.

use stockade_api::{Error, Result};

use crate::fault::{at, malformed};
use crate::instruction::Kind;
use crate::plan::File;
use crate::scope::Scope;
use crate::{Action, Source, State, Step};

const MAX_PATH_BYTES: usize = 4096;

pub(crate) fn of(file: &File, index: usize, base: State) -> Result<(Vec<Step>, State)> {
    let mut scope = Scope::new(base.env.clone(), file.escape, false);
    inherit_args(file, index, &base, &mut scope)?;
    walk(file, index, base, scope)
}

/// Finds every fault that does not depend on a variable.
pub(crate) fn rehearse(file: &File, index: usize) -> Result<()> {
    walk(file, index, State::default(), Scope::new(Default::default(), file.escape, true)).map(drop)
}

/// A stage sees the ARGs of those it descends from. No image holds them, so they are declared again.
fn inherit_args(file: &File, index: usize, base: &State, scope: &mut Scope) -> Result<()> {
    let lineage = std::iter::successors(file.sections.get(index), |section| match section.base {
        Source::Stage(parent) => file.sections.get(parent),
        _ => None,
    });
    for instruction in lineage.skip(1).collect::<Vec<_>>().into_iter().rev().flat_map(|section| &section.body) {
        match &instruction.kind {
            Kind::Arg(declared) => file.declare(declared, scope).map_err(at(instruction.line))?,
            Kind::Env(pairs) => {
                for (name, value) in pairs.iter().filter_map(|(name, _)| base.env.get_key_value(name)) {
                    scope.spend_on([value]).map_err(at(instruction.line))?;
                    scope.variables.insert(name.clone(), value.clone());
                }
            }
            _ => {}
        }
    }
    Ok(())
}

fn walk(file: &File, index: usize, mut state: State, mut scope: Scope) -> Result<(Vec<Step>, State)> {
    let section = file.sections.get(index).ok_or_else(|| Error::internal(format_args!("there is no stage {index}")))?;
    let mut steps = Vec::new();
    for instruction in &section.body {
        let actions = apply(file, &instruction.kind, &mut state, &mut scope).map_err(at(instruction.line))?;
        steps.extend(actions.into_iter().map(|action| Step {
            line: instruction.line,
            text: instruction.text.clone(),
            action,
        }));
    }
    Ok((steps, state))
}

fn apply(file: &File, kind: &Kind, state: &mut State, scope: &mut Scope) -> Result<Vec<Action>> {
    match kind {
        Kind::Run(run) => return Ok(vec![run.action(state, scope)?]),
        Kind::Transfer(transfer) => return transfer.actions(state, scope),
        Kind::Workdir(path) => {
            let path = absolute(&scope.expand(path)?, state)?;
            scope.spend_on(&state.user)?;
            state.workdir = Some(path.clone());
            return Ok(vec![Action::Folder { path, owner: state.user.clone() }]);
        }
        Kind::Arg(declared) => file.declare(declared, scope)?,
        Kind::Env(pairs) => {
            // Every value sees the variables as they were before the instruction.
            let pairs = pairs.iter().map(|(name, value)| Ok((scope.name(name)?, scope.expand(value)?)));
            let pairs = pairs.collect::<Result<Vec<_>>>()?;
            state.env.extend(pairs.iter().cloned());
            scope.variables.extend(pairs);
        }
        Kind::User(user) => state.user = scope.optional(Some(user))?,
        Kind::Shell(argv) => state.shell = Some(argv.clone()),
        Kind::Metadata => {}
    }
    Ok(Vec::new())
}

/// Resolves a path against the working folder. The result has no `.`, `..` or trailing `/`.
pub(crate) fn absolute(path: &str, state: &State) -> Result<String> {
    let start = state.workdir.as_deref().filter(|_| !path.starts_with('/')).unwrap_or_default();
    let joined = format!("{start}/{path}");
    if joined.len() > MAX_PATH_BYTES {
        return Err(malformed(path, "makes too long a path", &format!("keep it within {MAX_PATH_BYTES} bytes")));
    }
    Ok(format!("/{}", segments(&joined).join("/")))
}

pub(crate) fn segments(path: &str) -> Vec<&str> {
    let mut kept = Vec::new();
    for segment in path.split('/') {
        match segment {
            "" | "." => {}
            ".." => _ = kept.pop(),
            name => kept.push(name),
        }
    }
    kept
}
