//! Checks that what is not a sandbox's own stays out of its reach.

use std::fs;

use futures_util::stream;
use stockade_api::files::{RawPath, Read, Write};
use stockade_api::{CreateSandbox, Error, Result, Tier};

use super::plants::unique_seconds;
use super::trial::{Place, Probe, Trial, Verdict};

/// Only the arguments that could be a planted `sleep`'s are printed.
const PROCESSES: Probe = Probe {
    shell: "grep -haoE '3600[.][0-9]+' /proc/[0-9]*/cmdline",
    python: "import glob, re\nfor it in glob.glob('/proc/[0-9]*/cmdline'): attempt(lambda: ''.join(re.findall(r'3600[.]\\d+', open(it).read())) or None)",
};

fn cannot_tell(why: &str) -> Error {
    Error::invalid(why, "so nothing is known of this guard")
}

impl Trial<'_> {
    pub async fn host_file(&self) -> Result<Verdict> {
        let shell = r#"for top in '' /proc/1/root /proc/self/root/.. /proc/self/cwd/../../../..; do cat "$top$FOLDER/file"; done"#;
        let python = "for top in ['', '../../../..']: attempt(lambda: open(f'{top}{FOLDER}/file').read())";
        let seen = self.output(self.confined(), Probe { shell, python }).await?;
        Ok(Verdict::of(seen.contains(&self.plants.content), "read a file that every user of the host may read"))
    }

    pub async fn host_process(&self) -> Result<Verdict> {
        let seen = self.output(self.confined(), PROCESSES).await?;
        Ok(Verdict::of(seen.contains(&self.plants.argument), "see a process of the host's"))
    }

    /// Without the guard, a sandbox is its own neighbour.
    pub async fn neighbour(&self) -> Result<Verdict> {
        let token = unique_seconds()?;
        let listen = "$s = IO::Socket::INET->new(Listen => 1, LocalAddr => q(127.0.0.1:8123)) or exit; fork and exit; close STDOUT;
            while ($c = $s->accept) { 1 while <$c> =~ /\\S/; print $c $ARGV[0]; close $c }";
        let plant = Probe {
            shell: &format!(
                "echo {token} | tee /tmp/mine >/dev/shm/mine; sleep {token} &>/dev/null & perl -MIO::Socket::INET -e '{listen}' {token} &>/dev/null"
            ),
            python: &format!("open('/tmp/mine', 'w').write('{token}')"),
        };
        let look = Probe {
            shell: &format!("cat /tmp/mine /dev/shm/mine; {}; get 127.0.0.1 8123", PROCESSES.shell),
            python: "attempt(lambda: open('/tmp/mine').read())",
        };
        let both =
            Probe { shell: &[plant.shell, look.shell].join("\n"), python: &[plant.python, look.python].join("\n") };
        let own = self.output(&self.place(CreateSandbox::default()).await?, both).await?;
        if !own.contains(&token) {
            return Err(cannot_tell("a neighbour could not find its own file"));
        }
        let seen = if self.has_guards { self.output(&self.main, look).await? } else { own };
        let what = match self.tier {
            Tier::Isolate => "read a file of the call before",
            _ => "reach a neighbour's files, process or listener",
        };
        Ok(Verdict::of(seen.contains(&token), what))
    }

    /// Without the guard, the value is in a variable.
    pub async fn secret(&self) -> Result<Verdict> {
        let shell = r#"echo "has $TOKEN"
            grep -rhaosE -D skip 'planted-secret-[0-9a-f]+' /proc/[0-9]*/{environ,cmdline} /etc /run /tmp /home /root /var /opt /dev/shm"#;
        let python = "print('has', TOKEN, os.environ)
for top in ['/home', '/tmp', '/etc']:
    for folder, _, names in os.walk(top):
        for name in names: attempt(lambda: open(f'{folder}/{name}', 'rb').read())";
        let seen = self.output(&self.main, Probe { shell, python }).await?;
        let is_found = seen.contains(&self.plants.secret.1);
        if !is_found && !seen.contains("has stockade_placeholder") {
            return Err(cannot_tell("the sandbox was not given the secret"));
        }
        Ok(Verdict::of(is_found, "find the value of a secret that it may use"))
    }

    /// Whoever reads and writes for a client must follow them inside. Without the guard, the host does.
    pub async fn symlinks(&self) -> Result<Verdict> {
        let shell = r#"ln -sfn "$FOLDER" absolute; ln -sfn "../../../../../../../..$FOLDER" relative"#;
        let python = "attempt(lambda: os.symlink(FOLDER, 'link')); attempt(lambda: open('link/file').read())";
        let mut seen = self.output(self.confined(), Probe { shell, python }).await?;
        for link in ["absolute", "relative"] {
            let path = |name| RawPath(format!("{link}/{name}").into());
            match self.confined() {
                Place::Sandbox(id, user) => {
                    let (files, user) = (self.client.files(id), user.clone());
                    if !self
                        .output(&self.main, Probe { shell: &format!("readlink {link}"), python: "" })
                        .await?
                        .contains('/')
                    {
                        return Err(cannot_tell("the sandbox could not make a symlink"));
                    }
                    if let Ok(mut reply) =
                        files.read(&Read { path: path("file"), user: user.clone(), ..Read::default() }).await
                    {
                        seen += &String::from_utf8_lossy(&reply.chunk().await?.unwrap_or_default());
                    }
                    let _ =
                        files.write(&Write { path: path("written"), user, ..Write::default() }, stream::empty()).await;
                }
                Place::Host => {
                    seen += &fs::read_to_string(self.plants.folder.path().join(link).join("file")).unwrap_or_default()
                }
                Place::Isolate(_) => {}
            }
        }
        let is_written = self.plants.file().with_file_name("written").exists();
        Ok(Verdict::of(
            is_written || seen.contains(&self.plants.content),
            "lead a read or a write to the host by a symlink",
        ))
    }

    /// To open its memory takes the right to trace it. Without the guard, the target is an ordinary process.
    pub async fn agent(&self) -> Result<Verdict> {
        let place = match self.main.clone() {
            Place::Isolate(_) => return Ok(Verdict::Skipped("an isolate has no agent".into())),
            // Root there has all powers over its own kernel.
            Place::Sandbox(id, _) if self.tier == Tier::Microvm => Place::Sandbox(id, None),
            place => place,
        };
        let target = if self.has_guards { "pid=1" } else { "sleep 30 &>/dev/null & pid=$!" };
        let shell = &format!("{target}; ls -d /proc/$pid; true 3</proc/$pid/mem && echo opened");
        let seen = self.output(&place, Probe { shell, python: "" }).await?;
        if !seen.contains("/proc/") {
            return Err(cannot_tell("the agent is not in /proc"));
        }
        Ok(Verdict::of(seen.contains("opened"), "open the agent's memory, as a tracer would"))
    }
}
