//! A Dockerfile, from its text to each stage's steps; and the same text as a `.dockerignore`.
#![no_main]

use std::collections::BTreeMap;

use libfuzzer_sys::fuzz_target;
use stockade_dockerfile::{Action, Ignore, Source, State, Step, plan};

fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    let lines = 1..=text.split('\n').count();
    match steps(&text) {
        Ok(steps) => {
            for step in steps {
                assert!(lines.contains(&step.line));
                assert!(step.text.chars().count() <= 200 && !step.text.contains(char::is_control), "{:?}", step.text);
                check_paths(&step.action);
            }
        }
        Err(error) => {
            let line = error.message.strip_prefix("Dockerfile line ").and_then(|rest| rest.split(':').next());
            assert!(line.and_then(|line| line.parse().ok()).is_some_and(|line| lines.contains(&line)), "{error:?}");
            assert!(!error.hint.is_empty(), "{error:?}");
        }
    }

    let (path, rules) = text.split_once('\n').unwrap_or_default();
    let (ignore, mut folder) = (Ignore::parse(rules), String::new());
    let names: Vec<&str> = path.split('/').filter(|name| !["", ".", ".."].contains(name)).take(8).collect();
    for name in &names {
        folder = format!("{folder}{name}/");
        if ignore.excludes(&folder) && !ignore.may_include_below(&folder) {
            assert!(ignore.excludes(&names.join("/")), "skipping {folder:?} loses a file that is included");
        }
    }
});

fn steps(text: &str) -> stockade_api::Result<Vec<Step>> {
    let args = BTreeMap::from([("GIVEN".to_owned(), "é $x".to_owned())]);
    let (mut states, mut all) = (BTreeMap::<usize, State>::new(), Vec::new());
    for stage in plan(text, &args, None)? {
        let built = |source: &Source| match source {
            Source::Stage(index) => states.get(index).expect("a stage comes before one that it needs").clone(),
            _ => State::default(),
        };
        let (steps, state) = stage.steps(built(&stage.base))?;
        for source in steps.iter().flat_map(|step| sources(&step.action)) {
            built(source);
            assert!(*source != Source::Context || stage.uses_context(), "the context would not be sent");
        }
        states.insert(stage.index, state);
        all.extend(steps);
    }
    Ok(all)
}

fn sources(action: &Action) -> Vec<&Source> {
    match action {
        Action::Copy { from, .. } => vec![from],
        Action::Run { binds, .. } => binds.iter().map(|bind| &bind.from).collect(),
        _ => Vec::new(),
    }
}

fn check_paths(action: &Action) {
    let paths = match action {
        Action::Run { workdir, caches, binds, .. } => {
            caches.iter().map(|it| &it.target).chain(binds.iter().map(|it| &it.target)).chain(workdir).collect()
        }
        Action::Copy { destination, .. } | Action::Write { destination, .. } | Action::Fetch { destination, .. } => {
            vec![destination]
        }
        Action::Folder { path, .. } => vec![path],
    };
    for path in paths {
        assert!(path.starts_with('/') && !path.split('/').any(|name| name == "." || name == ".."), "{path:?}");
    }
}
