//! Keeps quick to copy the disks of sandboxes that have been copied before, and so are likely to be again.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use stockade_api::{Error, Result, SandboxId};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::instance::Factory;
use super::sandbox::Sandbox;

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// So many more pieces cost a copy tens of milliseconds.
const MANY_PIECES: u32 = 2048;
/// It is done only while the host has room for so many whole copies.
const ROOM_FOR: u64 = 4;
/// A step that takes longer has met a busy disk, which it would only make busier.
const SLOW_STEP: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Mending {
    parents: Mutex<HashMap<SandboxId, Parent>>,
    closing: CancellationToken,
    tasks: TaskTracker,
}

#[derive(Clone, Default)]
struct Parent {
    sandbox: Weak<Sandbox>,
    /// How many pieces its disk had at the last look, and the fewest since it was last mended.
    seen: u32,
    least: u32,
}

impl Mending {
    pub fn watch(&self, sandbox: &Arc<Sandbox>) {
        self.parents.lock().entry(sandbox.blueprint.id.clone()).or_default().sandbox = Arc::downgrade(sandbox);
    }

    pub fn start(self: &Arc<Self>) {
        let mending = self.clone();
        self.tasks.spawn(async move {
            while mending.closing.run_until_cancelled(tokio::time::sleep(LOOK_EVERY)).await.is_some() {
                mending.parents.lock().retain(|_, it| it.sandbox.strong_count() > 0);
                let parents = mending.parents.lock().clone();
                for (id, parent) in parents {
                    if let Some((seen, least)) = mending.look_at(parent).await {
                        mending.parents.lock().entry(id).and_modify(|it| (it.seen, it.least) = (seen, least));
                    }
                }
            }
        });
    }

    /// Waits for the step that is under way.
    pub async fn finish(&self) {
        self.closing.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    async fn look_at(&self, Parent { sandbox, seen, least }: Parent) -> Option<(u32, u32)> {
        let count = async || {
            let running = sandbox.upgrade().filter(|it| it.instance.link().is_some())?;
            running.instance.with_factory(|factory, dir| factory.runtime.disk_pieces(dir)).await.ok()?.ok()
        };
        let pieces = count().await?;
        // While the count moves, more is about to be written.
        if pieces != seen || pieces < least.saturating_add(MANY_PIECES) {
            return Some((pieces, least.min(pieces)));
        }
        if let Err(error) = self.mend(&sandbox).await {
            tracing::warn!(%error, "a sandbox's disk stays slow to copy");
        }
        count().await.map(|pieces| (pieces, pieces))
    }

    /// Between its steps, a request may have the disk.
    async fn mend(&self, sandbox: &Weak<Sandbox>) -> Result<()> {
        let mut next = Some(0);
        while let Some((at, sandbox)) = next.zip(sandbox.upgrade()) {
            let Some(_turn) = self.closing.run_until_cancelled(sandbox.disk_turn.lock()).await else { break };
            if sandbox.instance.link().is_none() {
                break;
            }
            let (began, stepped) =
                (Instant::now(), sandbox.instance.with_factory(move |factory, dir| step(factory, dir, at)));
            next = stepped.await?.map_err(|error| Error::data_io("mend the disk", &error))?;
            next.take_if(|_| began.elapsed() > SLOW_STEP);
        }
        Ok(())
    }
}

fn step(factory: &Factory, dir: &Path, at: u64) -> io::Result<Option<u64>> {
    let has_room = factory.room.load(Ordering::Relaxed) / ROOM_FOR >= factory.runtime.disk_bytes(dir)?;
    if has_room { factory.runtime.join_disk_pieces(dir, at) } else { Ok(None) }
}
