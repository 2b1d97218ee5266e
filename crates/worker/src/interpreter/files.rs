//! The files that go in with a call, and those that come back.

use std::collections::BTreeMap;

use futures_util::{StreamExt, TryStreamExt, stream};
use stockade_api::{Chunk, Code, CollectedFile, Exception, ExecEvent, Outcome, Result};
use stockade_wire::files::{FileOperation, Range};

use crate::guest::Guest;
use crate::{Cell, Events, FileRequest};

const MAX_COLLECTED: usize = 16 << 20;

pub struct Collected {
    paths: Vec<String>,
    /// By their place in `paths`.
    contents: BTreeMap<usize, Vec<u8>>,
    total: usize,
}

impl Collected {
    pub fn new(paths: Vec<String>) -> Self {
        Self { paths, contents: BTreeMap::new(), total: 0 }
    }

    /// Says whether there is room for more.
    pub fn add(&mut self, index: usize, part: &[u8]) -> bool {
        self.total += part.len();
        if self.total > MAX_COLLECTED {
            self.contents.clear();
        } else if index < self.paths.len() {
            self.contents.entry(index).or_default().extend(part);
        }
        self.total <= MAX_COLLECTED
    }

    /// The call's last events.
    pub fn ending(self, mut outcome: Outcome) -> Vec<ExecEvent> {
        let file = |(index, data): (usize, Vec<u8>)| CollectedFile {
            path: self.paths[index].clone(),
            data: Chunk(data.into()),
        };
        let mut events: Vec<_> = self.contents.into_iter().map(file).map(ExecEvent::File).collect();
        if self.total > MAX_COLLECTED {
            outcome.exit_code = outcome.exit_code.max(1);
            events.push(exception(
                "TooLarge",
                "the files of `collect` are over 16 MiB in all; use a sandbox's files API",
            ));
        }
        events.into_iter().chain([ExecEvent::Exit(outcome)]).collect()
    }
}

/// One that Stockade raises in the code's place.
pub fn exception(name: &str, message: &str) -> ExecEvent {
    ExecEvent::Exception(Exception { name: name.into(), message: message.into(), traceback: message.into() })
}

fn request(path: String, user: &Option<String>, operation: FileOperation) -> FileRequest {
    FileRequest { path: path.into_bytes().into(), user: user.clone(), is_privileged: false, operation }
}

pub async fn send(guest: &Guest, cell: &mut Cell) -> Result<()> {
    for (path, content) in std::mem::take(&mut cell.files) {
        let write = request(path, &cell.user, FileOperation::Write { mode: None, attributes: Default::default() });
        guest.clone().file(write, Some(stream::iter([Ok(content)]).boxed())).await?;
    }
    Ok(())
}

/// Gives what adds the files to a call's events.
pub fn collector(guest: Guest, cell: &Cell) -> impl FnOnce(Events) -> Events + use<> {
    let (paths, user) = (cell.collect.clone(), cell.user.clone());
    let with_files = move |event| {
        let wanted = matches!(event, ExecEvent::Exit(_)).then(|| (guest.clone(), paths.clone(), user.clone()));
        async move {
            let events = match (event, wanted) {
                (ExecEvent::Exit(outcome), Some((guest, paths, user))) => {
                    collect(guest, paths, user).await?.ending(outcome)
                }
                (event, _) => vec![event],
            };
            Ok(stream::iter(events).map(Ok))
        }
    };
    move |events| events.and_then(with_files).try_flatten().boxed()
}

async fn collect(guest: Guest, paths: Vec<String>, user: Option<String>) -> Result<Collected> {
    let mut collected = Collected::new(paths.clone());
    for (index, path) in paths.into_iter().enumerate() {
        let read = request(path, &user, FileOperation::Read(Range::Bytes { skip: 0, take: None }));
        let mut parts = match guest.clone().file(read, None).await {
            Err(error) if matches!(error.code, Code::PathNotFound | Code::NotAFile | Code::NotAFolder) => continue,
            opened => opened?.bytes,
        };
        collected.add(index, &[]);
        while parts.try_next().await?.is_some_and(|part| collected.add(index, &part)) {}
    }
    Ok(collected)
}
