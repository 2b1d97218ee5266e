//! Whether a process goes on where it was, on the tiers that carry memory.

use serde::Serialize;
use stockade_api::{Code, CreateSandbox, ExecRequest, ForkRequest, Result, Tier};
use stockade_client::Client;

use crate::scratch::{Server, delete_all};

const FORKS: u32 = 5;
/// It counts the lines that it is sent, in memory alone.
const COUNTER: &str = "exec 3<>/dev/shm/in 4<>/dev/shm/out; while read -r _ <&3; do echo $((n += 1)) >&4; done";
const ASK: &str = "echo >/dev/shm/in; read -r n </dev/shm/out; echo $n";

#[derive(Serialize)]
pub struct Counter {
    pub tier: Tier,
    /// After a pause, a restart of the server and a resume.
    pub after_restart: bool,
    pub forks: u32,
    pub forks_continued: u32,
    pub met: bool,
}

/// For those that are installed.
pub async fn measure(server: &Server) -> Result<Vec<Counter>> {
    let (client, mut counters) = (&server.client, Vec::new());
    for tier in [Tier::Gvisor, Tier::Microvm] {
        let id = match client.create(&CreateSandbox { tier: Some(tier), ..CreateSandbox::default() }).await {
            Err(error) if error.code == Code::Unsupported => continue,
            created => created?.id.to_string(),
        };
        client.exec(&id, &shell("mkfifo /dev/shm/in /dev/shm/out")).await?;
        client.exec_detached(&id, &ExecRequest { detach: Some(true), timeout_s: None, ..shell(COUNTER) }).await?;
        let has_begun = counts(client, &id, 1).await;
        client.change_state(&id, "pause").await?;
        server.restart().await?;
        client.change_state(&id, "resume").await?;
        let (after_restart, mut forks_continued) = (has_begun && counts(client, &id, 2).await, 0);
        for fork in client.fork(&id, &ForkRequest { count: Some(FORKS), ..ForkRequest::default() }).await?.items {
            forks_continued += u32::from(counts(client, fork.id.as_str(), 3).await);
        }
        let met = after_restart && forks_continued == FORKS;
        counters.push(Counter { tier, after_restart, forks: FORKS, forks_continued, met });
        delete_all(client).await?;
    }
    Ok(counters)
}

fn shell(text: &str) -> ExecRequest {
    ExecRequest { command: Some(text.into()), timeout_s: Some(30.0), ..ExecRequest::default() }
}

async fn counts(client: &Client, id: &str, expected: u32) -> bool {
    client.exec(id, &shell(ASK)).await.is_ok_and(|result| result.stdout.trim().parse() == Ok(expected))
}
