//! Waking, forking and comparing sandboxes, beside `bwrap`, `cp -a` and `git status`.

use std::fs;
use std::io::{self, Read};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use serde::Serialize;
use stockade_api::{CreateSandbox, Error, ExecRequest, ForkRequest, Result};
use stockade_client::{Client, Copy};

use super::measures::{PAUSE, run_bwrap, run_true, time};
use super::samples::Pair;
use crate::scratch::{Server, delete_all};

const ROUNDS: usize = 7;
const FORKS: u32 = 20;
const FILES_IN_FOLDER: u64 = 100;
const EDITS: usize = 10;
/// The client takes no file for unchanged that was written just before it was uploaded.
const SETTLING: Duration = Duration::from_millis(3100);

#[derive(Serialize)]
pub struct ForkSpace {
    pub forks: u32,
    /// Of the disk that their parent uses.
    pub added_percent: f64,
    pub target_percent: f64,
    pub met: bool,
}

fn failed(error: io::Error) -> Error {
    Error::data_io("make the files to measure with", &error)
}

/// From a pause, and from a stop.
pub async fn resume(client: &Client, runs: u32, has_bwrap: bool) -> Result<[Pair; 2]> {
    let (id, mut pairs) = (client.create(&CreateSandbox::default()).await?.id.to_string(), <[Pair; 2]>::default());
    for (action, pair) in ["pause", "stop"].into_iter().zip(&mut pairs) {
        for _ in 0..runs {
            client.change_state(&id, action).await?;
            if has_bwrap {
                tokio::time::sleep(PAUSE).await;
                pair.baseline.add(Instant::now(), run_bwrap());
            }
            tokio::time::sleep(PAUSE).await;
            pair.stockade.add(Instant::now(), usize::from(!run_true(client, &id).await));
        }
    }
    delete_all(client).await.map(|()| pairs)
}

/// With `files` of 25,000 bytes: as they were written, and after an edit to three in four.
pub async fn fork(server: &Server, files: u64) -> Result<([Pair; 2], ForkSpace)> {
    let (client, tree, copy) = (&server.client, server.dir.join("tree"), server.dir.join("copy"));
    fill(&tree, files, 25_000).map_err(failed)?;
    let (parent, mut pairs) = (client.create(&CreateSandbox::default()).await?.id.to_string(), <[Pair; 2]>::default());
    Copy { files: client.files(&parent), user: None, progress: Default::default() }
        .upload(&tree, "tree".as_ref())
        .await?;
    // Each edit is to a block that the disk shares with a snapshot, so that it moves and the disk falls into pieces.
    let edit = "n=0; for f in tree/*/*; do [ $((n += 1, n % 4)) = 0 ] || printf x 1<>\"$f\"; done";
    let mut space = None;
    for (pair, script) in pairs.iter_mut().zip(["sync -f .".into(), format!("{edit}; sync -f .")]) {
        shell(client, &parent, script).await?;
        for _ in 0..ROUNDS {
            time(&mut pair.baseline, Command::new("cp").arg("-a").args([&tree, &copy]));
            fs::remove_dir_all(&copy).map_err(failed)?;
            rustix::fs::sync();
            let (began, forked) = (Instant::now(), client.fork(&parent, &ForkRequest::default()).await?);
            pair.stockade.add(began, 0);
            for fork in forked.items {
                client.delete(fork.id.as_str()).await?;
            }
        }
        if space.is_none() {
            space = Some(space_of_forks(server, &parent).await?);
            client.create_snapshot(&parent, None).await?;
        }
    }
    for snapshot in client.list_snapshots().await?.items {
        client.delete_snapshot(snapshot.id.as_str()).await?;
    }
    fs::remove_dir_all(tree).map_err(failed)?;
    delete_all(client).await?;
    space.map(|space| (pairs, space)).ok_or_else(|| Error::internal("no fork was measured"))
}

async fn space_of_forks(server: &Server, parent: &str) -> Result<ForkSpace> {
    let free = || {
        // Once for each filesystem that lies inside another.
        (0..3).for_each(|_| rustix::fs::sync());
        rustix::fs::statvfs(&server.dir).map(|disk| (disk.f_bfree * disk.f_frsize) as f64).map_err(Error::internal)
    };
    let (client, request) = (&server.client, ForkRequest { count: Some(FORKS), ..ForkRequest::default() });
    tokio::time::sleep(SETTLING).await;
    let (used, before) = (client.get(parent).await?.disk_used_bytes.unwrap_or(0) as f64, free()?);
    let forks = client.fork(parent, &request).await?.items;
    for fork in &forks {
        shell(client, fork.id.as_str(), "true".into()).await?;
    }
    let (added_percent, target_percent) = (100.0 * (before - free()?) / used, 5.0);
    for fork in forks {
        client.delete(fork.id.as_str()).await?;
    }
    Ok(ForkSpace { forks: FORKS, added_percent, target_percent, met: added_percent < target_percent })
}

/// `diff`, and a second `create`, in a repository of `files`. Nothing where there is no git.
pub async fn workspace(server: &Server, files: u64) -> Result<[Pair; 2]> {
    let (folder, mut pairs) = (server.dir.join("project"), <[Pair; 2]>::default());
    let git = |arguments: &str| {
        let mut git = Command::new("git");
        git.env("GIT_CONFIG_GLOBAL", "/dev/null").current_dir(&folder);
        git.args("-c user.name=bench -c user.email=bench@bench.test -c gc.auto=0".split(' '))
            .args(arguments.split(' '));
        git
    };
    fill(&folder, files, 500).map_err(failed)?;
    if !["init", "add .", "commit -qm files", "gc -q"]
        .iter()
        .all(|it| git(it).output().is_ok_and(|it| it.status.success()))
    {
        crate::print::note("`git` does not run here, so two measures are missing");
        return Ok(pairs);
    }
    let (mut status, mut create) = (git("--no-optional-locks status"), server.command("create --workspace project")?);
    tokio::time::sleep(SETTLING).await;
    // Git looks into files that are as new as its index, until it has written that again.
    git("status").output().map_err(failed)?;
    tokio::time::sleep(SETTLING).await;
    let id = String::from_utf8_lossy(&create.output().map_err(failed)?.stdout).trim().to_owned();
    let edited: Vec<_> = (0..EDITS as u64).map(|index| name(index * files / EDITS as u64)).collect();
    shell(&server.client, &id, format!("for f in {}; do echo edit >>$f; done", edited.join(" "))).await?;
    let [diff, again] = &mut pairs;
    for _ in 0..3 * ROUNDS {
        time(&mut again.baseline, &mut status);
        time(&mut again.stockade, &mut create);
    }
    edited.iter().try_for_each(|name| fs::write(folder.join(name), "edit")).map_err(failed)?;
    for _ in 0..3 * ROUNDS {
        time(&mut diff.baseline, &mut status);
        time(&mut diff.stockade, &mut server.command(&format!("diff {id}"))?);
    }
    delete_all(&server.client).await.map(|()| pairs)
}

async fn shell(client: &Client, sandbox: &str, command: String) -> Result<()> {
    let result = client.exec(sandbox, &ExecRequest { command: Some(command), ..ExecRequest::default() }).await?;
    (result.outcome.exit_code == 0).then_some(()).ok_or_else(|| Error::internal(result.stderr))
}

fn name(index: u64) -> String {
    format!("{}/{index}", index / FILES_IN_FOLDER)
}

pub fn fill(folder: &Path, files: u64, bytes: u64) -> io::Result<()> {
    let mut random = fs::File::open("/dev/urandom")?;
    for path in (0..files).map(|index| folder.join(name(index))) {
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        io::copy(&mut random.by_ref().take(bytes), &mut fs::File::create(path)?)?;
    }
    Ok(())
}
