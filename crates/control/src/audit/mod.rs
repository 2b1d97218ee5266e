//! The audit log. An event is queued in the store with the change that it tells of, and is sealed into the chain from
//! there, so that no request waits for a flush.

mod network;
mod query;
mod receipts;
mod redaction;
mod shared;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
pub use redaction::KnownSecrets;
use stockade_api::{AuditKey, Code, Error, Name, Result, ServerKey, random_hex};
use stockade_evidence::{Extent, Head, Log, PublicKeys, Signer};
use stockade_store::Store;
use stockade_worker::ByteStream;
use tokio::sync::{Semaphore, mpsc, watch};

use crate::operation::Operation;
use crate::{Caller, Control, blocking};

const PUBLIC_KEYS: &str = "public signing keys";
const BATCH: u32 = 1000;
/// While someone follows the log, and otherwise.
const SEAL_EVERY: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(1)];
const SCANS_AT_ONCE: usize = 2;

#[derive(Clone)]
pub struct AuditSettings {
    pub dir: PathBuf,
    pub signing_key: [u8; 32],
    pub rotate_at: u64,
}

pub struct Audit {
    signing: Mutex<Signing>,
    log: Keeping,
    /// Held while sealing. It has the place up to which the queue is in the log, if the store has yet to be told.
    turn: tokio::sync::Mutex<Option<i64>>,
    extent: watch::Sender<Extent>,
    fault: Mutex<Option<Error>>,
    /// By project, and for the administrator, so that nobody's reading holds up another's.
    scans: Mutex<HashMap<Option<Name>, Arc<Semaphore>>>,
}

enum Keeping {
    Own(Arc<Mutex<Log>>),
    Shared(Arc<shared::SharedLog>),
}

#[derive(Clone)]
struct Signing {
    seed: [u8; 32],
    signer: Arc<Signer>,
    /// Of every key that has signed here.
    public: PublicKeys,
}

impl Signing {
    /// Notes its public key before it signs anything.
    async fn adopt(store: &Store, seed: [u8; 32]) -> Result<Self> {
        let (signer, known) = (Arc::new(Signer::new(&seed)?), store.server_key(PUBLIC_KEYS).await?.unwrap_or_default());
        let public = signer.public().clone().followed_by(PublicKeys::from_pem(&known));
        if public.to_pem() != known {
            store.set_server_key(PUBLIC_KEYS, public.to_pem()).await?;
            // A new store has nothing to lose yet, and its first sandbox should not wait.
            if !known.is_empty() {
                store.flush().await?;
            }
        }
        Ok(Self { seed, signer, public })
    }
}

fn unusable(error: std::io::Error) -> Error {
    let error = match error.downcast() {
        Ok(ours) => return ours,
        Err(error) => error,
    };
    if error.kind() == std::io::ErrorKind::StorageFull {
        return Error::data_disk_full(error);
    }
    let hint = "mend `audit/` in the server's data directory; records wait in its database until then";
    Error::new(Code::AuditUnavailable, format!("the audit log cannot be used: {error}"), hint)
}

async fn with_log(
    log: &Arc<Mutex<Log>>,
    work: impl FnOnce(&mut Log) -> std::io::Result<()> + Send + 'static,
) -> Result<()> {
    let log = log.clone();
    blocking(move || work(&mut log.lock())).await?.map_err(unusable)
}

impl Audit {
    pub async fn open(
        store: &Store,
        crate::Settings { audit: settings, cluster, .. }: &crate::Settings,
    ) -> Result<Self> {
        let (signing, (seq, hash)) =
            (Signing::adopt(store, settings.signing_key).await?, store.audit_head(random_hex(32)?).await?);
        let (head, AuditSettings { dir, rotate_at, .. }) = (Head { seq, hash }, settings);
        let (extent, log) = match cluster {
            Some(cluster) => {
                let log = Arc::new(
                    shared::SharedLog::open(store.clone(), cluster.depot.clone(), dir.clone(), *rotate_at)
                        .map_err(unusable)?,
                );
                (Extent { files: log.clone(), head }, Keeping::Shared(log))
            }
            None => {
                let log = Log::open(dir, signing.signer.clone(), *rotate_at, head).map_err(unusable)?;
                (log.extent(), Keeping::Own(Arc::new(log.into())))
            }
        };
        let (extent, scans) = (watch::Sender::new(extent), Mutex::default());
        Ok(Self { signing: signing.into(), log, turn: None.into(), extent, fault: None.into(), scans })
    }

    pub fn require_sound(&self) -> Result<()> {
        self.fault.lock().clone().map_or(Ok(()), Err)
    }

    pub fn extent(&self) -> Extent {
        self.extent.borrow().clone()
    }

    /// In a cluster, moves the files that have ended to its storage.
    pub async fn deposit_ended(&self) -> Result<()> {
        if let Keeping::Shared(log) = &self.log { log.deposit_ended().await } else { Ok(()) }
    }

    async fn extend(&self, log: &shared::SharedLog, ends_file: bool) -> Result<()> {
        let _turn = self.turn.lock().await;
        let signer = self.signing.lock().signer.clone();
        let head = log.extend(signer, ends_file).await?;
        self.extent.send_if_modified(|extent| std::mem::replace(&mut extent.head, head) != extent.head);
        Ok(())
    }

    async fn rotate(&self) -> Result<()> {
        match &self.log {
            Keeping::Shared(log) => {
                self.extend(log, true).await?;
                log.deposit_ended().await
            }
            Keeping::Own(log) => {
                let _turn = self.turn.lock().await;
                with_log(log, Log::rotate).await
            }
        }
    }

    async fn seal(&self, store: &Store, with_checkpoint: bool) -> Result<()> {
        let log = match &self.log {
            Keeping::Own(log) => log,
            Keeping::Shared(log) => return self.extend(log, false).await,
        };
        let (mut written, mut has_more) = (self.turn.lock().await, true);
        loop {
            let extent = log.lock().extent();
            if let Some(through) = *written {
                store.dequeue_events(through, extent.head.seq, extent.head.hash.clone()).await?;
                *written = None;
                self.extent.send_replace(extent);
            }
            if !has_more {
                return Ok(());
            }
            let events = store.queued_events(BATCH).await?;
            let last = events.last().map(|(place, _)| *place);
            has_more = events.len() == BATCH as usize;
            with_log(log, move |log| {
                let done = events.iter().rposition(|(_, event)| log.ends_with(event)).map_or(0, |at| at + 1);
                log.append(events[done..].iter().map(|(_, event)| event.as_str()), with_checkpoint)
            })
            .await?;
            *written = last;
        }
    }
}

impl Control {
    /// Puts all that has happened so far in the log.
    pub(crate) async fn seal(&self, with_checkpoint: bool) -> Result<Extent> {
        self.to_the_end(async move |control| {
            let sealed = control.audit.seal(&control.store, with_checkpoint).await;
            // On a full disk the store says for itself whether it can take a record.
            let fault = sealed.clone().err().filter(|error| error.code == Code::AuditUnavailable);
            if let (None, Some(error)) = (std::mem::replace(&mut *control.audit.fault.lock(), fault.clone()), fault) {
                tracing::error!(%error, "nothing more is done until the audit log can be written");
            }
            sealed.map(|()| control.audit.extent())
        })
        .await
    }

    pub(crate) async fn keep_sealing(self) {
        loop {
            let _ = self.seal(false).await;
            tokio::time::sleep(SEAL_EVERY[usize::from(self.audit.extent.receiver_count() == 0)]).await;
        }
    }

    pub fn audit_key(&self, _: &Caller) -> AuditKey {
        let key = &self.audit.signing.lock().public;
        AuditKey { id: key.id(), public_key: key.to_pem() }
    }

    /// The chain runs through all projects, so this is for the administrator.
    pub async fn export_audit(&self, caller: Caller) -> Result<ByteStream> {
        caller.require_admin("exports the audit log; `stockade audit` and `stockade receipt` show a project's part")?;
        let (extent, signer, (sender, mut parts)) =
            (self.seal(false).await?, self.audit.signing.lock().signer.clone(), mpsc::channel(4));
        tokio::task::spawn_blocking(move || {
            if let Err(error) = extent.export(&signer, |part| sender.blocking_send(Ok(Bytes::from(part))).is_ok()) {
                let _ = sender.blocking_send(Err(unusable(error)));
            }
        });
        Ok(stream::poll_fn(move |context| parts.poll_recv(context)).boxed())
    }

    pub(crate) async fn rotate_signing_key(&self) -> Result<()> {
        let (files, old) = (&self.settings.key_files, self.audit.signing.lock().seed);
        let new = Signing::adopt(&self.store, files.next(ServerKey::Signing, &old)?).await?;
        files.keep(ServerKey::Signing, &new.seed)?;
        *self.audit.signing.lock() = new.clone();
        if let Keeping::Own(log) = &self.audit.log {
            log.lock().set_signer(new.signer);
        }
        Ok(())
    }

    /// In a cluster, for the key that the store has.
    pub(crate) async fn sign_with(&self, seed: [u8; 32]) -> Result<()> {
        if self.audit.signing.lock().seed != seed {
            *self.audit.signing.lock() = Signing::adopt(&self.store, seed).await?;
        }
        Ok(())
    }

    /// Ends one machine's log, and puts its files in a cluster's storage. Gives each with its length.
    pub(crate) async fn deposit_audit(&self, depot: &stockade_depot::Depot) -> Result<Vec<(u64, u64)>> {
        let (Extent { files, head }, mut deposited) = (self.seal(true).await?, Vec::new());
        self.audit.rotate().await?;
        for after in files.list().map_err(unusable)?.into_iter().filter(|after| *after < head.seq) {
            deposited.push((after, shared::deposit(depot, after, files.open(after).map_err(unusable)?).await?));
        }
        Ok(deposited)
    }

    /// Gives the log's files, to which nothing is added while the first is held.
    pub(crate) async fn hold_audit(&self) -> Result<(impl Sized, Vec<(String, std::fs::File)>)> {
        let (extent, turn) = (self.seal(true).await?, self.audit.turn.lock().await);
        Ok((turn, extent.open_files().map_err(unusable)?))
    }

    pub async fn rotate_audit(&self, caller: Caller) -> Result<()> {
        caller.require_admin("rotates the audit log")?;
        self.to_the_end(async move |control| {
            let operation = control.begin(Operation::new(&caller, "rotate_audit", "")?).await?;
            let rotate = async {
                control.seal(false).await?;
                control.audit.rotate().await
            };
            control.conclude(operation, rotate.await).await
        })
        .await
    }
}
