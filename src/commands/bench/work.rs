//! Work that takes seconds, in a sandbox that runs already and on the host.

use std::fs;
use std::io;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use stockade_api::{CreateSandbox, Error, ExecRequest, Result};

use super::Args;
use super::host::PATH;
use super::keeping::fill;
use super::measures::works;
use super::report::Timing;
use super::samples::Pair;
use crate::print;
use crate::scratch::{Server, delete_all};

/// Even, since the sides take turns at going first.
const BUILDS: u32 = 8;
const UNPACKINGS: u32 = 16;
const FUNCTIONS_IN_FILE: u64 = 40;
const BUILD: &str = "ls *.c | xargs -P 2 -n 1 cc -O2 -c && cc -o tests *.o && ./tests";
const UNPACK: &str = "tar --no-same-owner -xf files.tar";
/// As a workspace is, and all of an image.
const ON_OVERLAY: &str = "/tmp/work";
const AT_HOME: &str = "/home/user/work";

#[derive(Clone, Copy)]
struct Job<'a> {
    folder: &'a Path,
    command: &'a str,
    /// Where the folder goes in a sandbox.
    place: &'a str,
    rounds: u32,
}

pub async fn measure(server: &Server, args: &Args) -> Result<Vec<Timing>> {
    let (sources, archived, files) = (server.dir.join("sources"), server.dir.join("archived"), args.scaled(20_000));
    let make = || {
        write_sources(&sources, args.scaled(24))?;
        fill(&archived.join("files"), files, 2000)?;
        works(Command::new("tar").args(["-cf", "files.tar", "--remove-files", "files"]).current_dir(&archived));
        Ok(())
    };
    make().map_err(|error| Error::data_io("make the files to measure with", &error))?;
    let build = Job { folder: &sources, command: BUILD, place: ON_OVERLAY, rounds: BUILDS };
    let unpack = Job { folder: &archived, command: UNPACK, place: AT_HOME, rounds: UNPACKINGS };
    let mut jobs = vec![
        ("build and test of a generated C project".into(), build, Some(1.15)),
        (format!("unpacking {files} small files, in the home"), unpack, Some(1.6)),
        ("the same elsewhere, on an overlay".into(), Job { place: ON_OVERLAY, ..unpack }, None),
    ];
    if let Some((folder, command)) = args.project.as_ref().zip(args.project_command.as_deref()) {
        jobs.push(("build and test of the project given".into(), Job { folder, command, ..build }, Some(1.15)));
    }
    let mut timings = Vec::new();
    for (measure, job, target) in jobs {
        match (compare(server, Job { rounds: args.runs.min(job.rounds), ..job }).await?, target) {
            (Some(pair), Some(target)) => timings.push(Timing::at_most_times(measure, pair, "on the host", target)),
            (Some(pair), None) => timings.push(Timing::without_target(measure, pair, "on the host")),
            (None, _) => print::note(format_args!("not measured, since it fails on the host: {measure}")),
        }
    }
    Ok(timings)
}

/// Each round has a new copy of the folder, and on our side a new sandbox. Nothing is removed until the end: memory and
/// inodes that one side has just freed would change the speed of the other. Whichever goes first may still get the
/// memory that the upload has freed, which on a virtual machine is quicker to use.
async fn compare(server: &Server, Job { folder, command, place, rounds }: Job<'_>) -> Result<Option<Pair>> {
    let (client, copies, mut pair) =
        (&server.client, tempfile::tempdir_in(&server.dir).map_err(Error::internal)?, Pair::default());
    let shell =
        |text: &str| ExecRequest { command: Some(text.into()), cwd: Some(place.into()), ..ExecRequest::default() };
    for round in 0..rounds {
        let (copy, mut bash) = (copies.path().join(round.to_string()), Command::new("bash"));
        works(Command::new("cp").arg("-a").args([&folder.join("."), &copy]));
        let id = client.create(&CreateSandbox::default()).await?.id.to_string();
        stockade_client::Copy { files: client.files(&id), user: None, progress: Default::default() }
            .upload(&copy, place.as_ref())
            .await?;

        bash.args(["-c", command])
            .current_dir(&copy)
            .env_clear()
            .env("PATH", PATH)
            .env("LANG", "C.UTF-8")
            .env("HOME", copies.path());
        for is_host in [round % 2 == 0, round % 2 == 1] {
            rustix::fs::sync();
            let began = Instant::now();
            if !is_host {
                let exit_code = client.exec(&id, &shell(command)).await?.outcome.exit_code;
                pair.stockade.add(began, usize::from(exit_code != 0));
            } else if works(&mut bash) {
                pair.baseline.add(began, 0);
            } else {
                return Ok(None);
            }
        }
    }
    delete_all(client).await.map(|()| Some(pair))
}

/// Files of functions that each sort an array, and a `main` that tests them all.
fn write_sources(folder: &Path, files: u64) -> io::Result<()> {
    fs::create_dir(folder)?;
    let (mut declarations, mut calls) = (String::new(), String::new());
    for file in 0..files {
        let mut text = "#include <stdio.h>\n#include <stdlib.h>\n#include <string.h>\n".to_owned();
        for number in (0..FUNCTIONS_IN_FILE).map(|index| file * FUNCTIONS_IN_FILE + index) {
            let size = 500 + number;
            text += &format!(
                "int test{number}(void) {{
                    unsigned all[{size}];
                    for (unsigned i = 0; i < {size}; i++) {{
                        unsigned new = (i + {number}) * 2654435761u, at = i;
                        for (; at > 0 && all[at - 1] > new; at--) all[at] = all[at - 1];
                        all[at] = new;
                    }}
                    for (int i = 1; i < {size}; i++) if (all[i - 1] > all[i]) return puts(__func__), 1;
                    return 0;
                }}\n"
            );
            declarations += &format!("int test{number}(void);\n");
            calls += &format!(" | test{number}()");
        }
        fs::write(folder.join(format!("part{file}.c")), text)?;
    }
    fs::write(folder.join("main.c"), format!("{declarations}int main(void) {{ return 0{calls}; }}\n"))
}
