//! Importing, rebuilding and starting templates, beside Podman and Buildah.

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use stockade_api::{CreateSandbox, Error, Result};

use super::measures::{PAUSE, run_true, time, works};
use super::samples::Pair;
use crate::print;
use crate::scratch::{Server, delete_all, delete_templates};

const ROUNDS: usize = 5;
/// A tenth of the large image is the one that is imported.
const LARGE_LAYERS: u64 = 10;
const DOCKERFILE: &str = "FROM localhost/small:1\nENV A=1\nWORKDIR /app\nCOPY lock .\nRUN echo 1 >installed\nCOPY . .\nRUN echo 1 >compiled\n";

struct Workshop<'a> {
    server: &'a Server,
    dir: PathBuf,
    /// Podman refuses a long path for this.
    state: tempfile::TempDir,
}

/// Import, rebuild, and time to interactive. The large image has `mib` in all.
pub async fn measure(server: &Server, runs: u32, mib: u64) -> Result<[Pair; 3]> {
    let shop = Workshop {
        server,
        dir: server.dir.join("bench"),
        state: tempfile::tempdir_in("/tmp").map_err(Error::internal)?,
    };
    shop.make_files(mib).map_err(|error| Error::data_io("make the images to measure with", &error))?;
    let measured = async { Ok([shop.import().await?, shop.rebuild()?, shop.start(runs).await?]) }.await;
    // Without root, only they can remove what they have stored.
    for tool in ["podman", "buildah"] {
        works(shop.peer(tool).args(["rmi", "--all", "--force"]));
    }
    measured
}

impl Workshop<'_> {
    fn make_files(&self, mib: u64) -> io::Result<()> {
        let programs = ["/bin/sh", "/bin/true"];
        let needed = Command::new("ldd").args(programs).output()?.stdout;
        let needed = String::from_utf8_lossy(&needed);
        let libraries = needed.split_whitespace().filter(|word| word.starts_with('/') && !word.ends_with(':'));
        for (root, path) in programs.into_iter().chain(libraries).flat_map(|path| [("small", path), ("medium", path)]) {
            let copy = self.dir.join(root).join(&path[1..]);
            fs::create_dir_all(copy.parent().unwrap_or(&copy)).and_then(|()| fs::copy(path, copy))?;
        }
        fill(&self.dir.join("medium/data"), (mib << 20) / LARGE_LAYERS)?;
        fill(&self.dir.join("context"), 4 << 20)?;
        let layers: String = (0..LARGE_LAYERS).map(|index| format!("COPY --from=medium /data /{index}\n")).collect();
        fs::write(self.dir.join("large"), format!("FROM localhost/small:1\n{layers}"))?;
        fs::write(self.dir.join("context/lock"), "1")
            .and_then(|()| fs::write(self.dir.join("context/Dockerfile"), DOCKERFILE))
    }

    fn stockade(&self, arguments: &str) -> Result<Command> {
        let mut command = self.server.command(&format!("template {arguments}"))?;
        command.current_dir(&self.dir);
        Ok(command)
    }

    fn prepare(&self, arguments: &str) -> Result<()> {
        let output = self.stockade(arguments)?.output().map_err(Error::internal)?;
        output.status.success().then_some(()).ok_or_else(|| Error::internal(String::from_utf8_lossy(&output.stderr)))
    }

    /// With a store of its own, which goes with the server's data.
    fn peer(&self, tool: &str) -> Command {
        let mut command = Command::new(tool);
        command.current_dir(&self.dir).env("TMPDIR", &self.dir).arg("--root").arg(self.dir.join("store"));
        command.arg("--runroot").arg(self.state.path());
        command.args(["--storage-driver", "overlay", "--storage-opt", "overlay.skip_mount_home=true"]);
        if tool == "podman" {
            command.args(["--events-backend", "none", "--tmpdir"]).arg(self.dir.join("podman"));
        }
        command
    }

    /// Whether Buildah has made an image of the folder.
    fn commit(&self, folder: &str, image: &str) -> bool {
        let _ = fs::write(self.dir.join("whole"), "FROM scratch\nCOPY . /\n");
        works(
            self.peer("buildah")
                .args(["build", "--isolation", "chroot", "-f"])
                .arg(self.dir.join("whole"))
                .args(["-t", image, folder]),
        )
    }

    async fn import(&self) -> Result<Pair> {
        let has_peers =
            self.commit("medium", "docker-archive:medium.tar:medium:1") && works(self.peer("podman").arg("images"));
        if !has_peers {
            print::note("`podman` or `buildah` does not run here, so a baseline is missing");
        }
        let mut pair = Pair::default();
        for _ in 0..ROUNDS {
            if has_peers {
                works(self.peer("podman").args(["rmi", "--all", "--force"]));
                time(&mut pair.baseline, self.peer("podman").args(["load", "--input", "medium.tar"]));
            }
            delete_templates(&self.server.client).await?;
            time(
                &mut pair.stockade,
                &mut self.stockade(if has_peers { "import medium medium.tar" } else { "import medium medium" })?,
            );
        }
        Ok(pair)
    }

    fn rebuild(&self) -> Result<Pair> {
        let (mut pair, mut ours, mut theirs) =
            (Pair::default(), self.stockade("build built context")?, self.peer("buildah"));
        theirs.args(["build", "--layers", "--pull-never", "--isolation", "chroot", "-t", "built", "context"]);
        let has_buildah = self.commit("small", "localhost/small:1") && works(&mut theirs);
        self.prepare("import localhost/small:1 small").and_then(|()| self.prepare("build built context"))?;
        for _ in 0..ROUNDS {
            if has_buildah {
                time(&mut pair.baseline, &mut theirs);
            }
            time(&mut pair.stockade, &mut ours);
        }
        Ok(pair)
    }

    async fn start(&self, runs: u32) -> Result<Pair> {
        self.prepare("build large -f large context")?;
        let (client, mut pair) = (&self.server.client, Pair::default());
        for _ in 0..runs {
            for (template, samples) in [("localhost/small:1", &mut pair.baseline), ("large", &mut pair.stockade)] {
                tokio::time::sleep(PAUSE).await;
                let (began, request) =
                    (Instant::now(), CreateSandbox { template: Some(template.into()), ..CreateSandbox::default() });
                let sandbox = client.create(&request).await?;
                samples.add(began, usize::from(!run_true(client, sandbox.id.as_str()).await));
                delete_all(client).await?;
            }
        }
        Ok(pair)
    }
}

/// With random files of 256 bytes to 128 KiB, 26 KiB on average, 50 to a folder.
fn fill(folder: &Path, bytes: u64) -> io::Result<()> {
    let (mut random, mut written) = (fs::File::open("/dev/urandom")?, 0);
    for index in 0u64.. {
        let folder = folder.join((index / 50).to_string());
        fs::create_dir_all(&folder)?;
        written += io::copy(
            &mut random.by_ref().take(256 << (index % 10)),
            &mut fs::File::create(folder.join(index.to_string()))?,
        )?;
        if written >= bytes {
            break;
        }
    }
    Ok(())
}
