//! PostgreSQL, which all of a cluster's workers share.
//!
//! A transaction is plain blocking code, as on SQLite, so each connection has a thread. Statements whose result nobody
//! reads are sent along with the next one, which saves most round trips. Every commit is flushed.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{join, join_all, maybe_done};
use parking_lot::Mutex;
use stockade_api::{Code, Error, Result};
use tokio::runtime::Runtime;
use tokio::sync::{Semaphore, oneshot};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Config, Row, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, crypto};

use crate::connection::Mode;
use crate::sql::{Backend, Value};

const CONNECT_WITHIN: Duration = Duration::from_secs(3);
/// For a free connection, and for each answer.
const PATIENCE: Duration = Duration::from_secs(30);
/// Unacknowledged data ends a connection after this long.
const SILENCE: Duration = Duration::from_secs(10);
/// After a failure to connect, calls fail at once for this long.
const REST: Duration = Duration::from_millis(250);
/// A connection that has been idle for longer may have been closed unnoticed.
const STALE: Duration = Duration::from_millis(50);
const TRIES: usize = 5;
/// A worker that is cut off within a transaction must not keep its locks.
const SETTINGS: &str = "SET idle_in_transaction_session_timeout = '10s'; SET statement_timeout = '25s';
    SET default_transaction_isolation = 'read committed'; SET jit = off; SET client_min_messages = error";

type Job = Box<dyn FnOnce(&mut Option<Session>) + Send>;
type Values = Vec<Box<dyn ToSql + Sync>>;
type Prepared = (Statement, Values);

pub struct Pool {
    config: Config,
    tls: MakeRustlsConnect,
    places: Arc<Semaphore>,
    /// The last one to have been used goes first, so a quiet worker needs few.
    idle: Mutex<Vec<mpsc::Sender<Job>>>,
    refused: Mutex<Option<(Instant, Error)>>,
}

pub struct Session {
    client: Client,
    runtime: Runtime,
    statements: RefCell<HashMap<(String, Vec<Type>), Statement>>,
    /// One whose rows will be wanted has its key.
    deferred: RefCell<Vec<(Prepared, Option<String>)>>,
    /// By those keys.
    fetched: RefCell<HashMap<String, Vec<Row>>>,
    locks: RefCell<Vec<String>>,
    /// The transaction lost to another, and may be tried again.
    has_lost: Cell<bool>,
    is_broken: Cell<bool>,
    used_at: Instant,
}

fn unavailable(why: impl std::fmt::Display) -> Error {
    let hint = "retry shortly; running sandboxes go on meanwhile";
    Error::new(Code::Unavailable, format!("the cluster's database cannot be used: {why}"), hint)
}

fn reason(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), std::error::Error::source(error)) {
        (Some(said), _) => said.message().into(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

impl Pool {
    /// A server that offers TLS must have a certificate that the system trusts, or an authority in `trusted_pem`.
    pub fn new(url: &str, trusted_pem: &[u8], connections: usize) -> Result<Arc<Self>> {
        let mut config: Config = url.trim().parse().map_err(|_| {
            let hint =
                "write it as postgres://USER:PASSWORD@HOST/DATABASE, with `sslmode` as disable, prefer or require";
            Error::invalid("the database's URL cannot be read", hint)
        })?;
        config.application_name("stockade").tcp_user_timeout(SILENCE).keepalives_idle(SILENCE / 2);
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(trusted_pem).flatten());
        let tls = ClientConfig::builder_with_provider(crypto::aws_lc_rs::default_provider().into());
        let tls = tls.with_safe_default_protocol_versions().map_err(Error::internal)?;
        let tls = MakeRustlsConnect::new(tls.with_root_certificates(roots).with_no_client_auth());
        let places = Semaphore::new(connections.max(1)).into();
        Ok(Arc::new(Self { config, tls, places, idle: Mutex::default(), refused: Mutex::default() }))
    }

    pub async fn transact<T: Send + 'static>(
        self: &Arc<Self>,
        mode: Mode,
        work: impl Fn(Backend) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let place = tokio::time::timeout(PATIENCE, self.places.clone().acquire_owned()).await;
        let place = place.map_err(|_| unavailable("all connections to it are busy"))?;
        let idle = self.idle.lock().pop();
        let (thread, pool, (reply, result)) = (idle.map_or_else(start_thread, Ok)?, self.clone(), oneshot::channel());
        let job = {
            let thread = thread.clone();
            move |session: &mut Option<Session>| {
                let mut value = None;
                let done = pool.run(session, mode, &mut |it| work(it).map(|found| value = Some(found)));
                pool.idle.lock().push(thread);
                drop(place);
                let _ = reply.send(done.map(|()| value));
            }
        };
        let _ = thread.send(Box::new(job));
        result.await.unwrap_or(Ok(None))?.ok_or_else(|| Error::internal("the database's thread has ended"))
    }

    fn run(&self, kept: &mut Option<Session>, mode: Mode, work: &mut dyn FnMut(Backend) -> Result<()>) -> Result<()> {
        let mut session = kept.take().filter(Session::is_open).map_or_else(|| self.connect(), Ok)?;
        let mut done = session.attempt(mode, work);
        for _ in 1..TRIES {
            if done.is_err() && session.has_lost.take() {
                done = session.attempt(mode, work);
            }
        }
        session.used_at = Instant::now();
        *kept = Some(session).filter(|it| !it.is_broken.get());
        done
    }

    fn connect(&self) -> Result<Session> {
        if let Some((_, error)) = self.refused.lock().as_ref().filter(|(at, _)| at.elapsed() < REST) {
            return Err(error.clone());
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Error::internal)?;
        let connect = async {
            let (client, connection) = self.config.connect(self.tls.clone()).await?;
            tokio::spawn(connection);
            client.batch_execute(SETTINGS).await.map(|()| client)
        };
        let client = match runtime.block_on(async { tokio::time::timeout(CONNECT_WITHIN, connect).await }) {
            Ok(connected) => connected.map_err(|error| unavailable(reason(&error))),
            Err(_) => Err(unavailable("it does not answer")),
        };
        let client = client.inspect_err(|error| *self.refused.lock() = Some((Instant::now(), error.clone())))?;
        let (statements, deferred, fetched, locks, has_lost, is_broken) = Default::default();
        Ok(Session {
            client,
            runtime,
            statements,
            deferred,
            fetched,
            locks,
            has_lost,
            is_broken,
            used_at: Instant::now(),
        })
    }
}

fn key(sql: &str, params: &[Value]) -> String {
    format!("{sql} {params:?}")
}

fn start_thread() -> Result<mpsc::Sender<Job>> {
    let (thread, jobs) = mpsc::channel::<Job>();
    let serve = move || {
        let mut session = None;
        jobs.iter().for_each(|job| job(&mut session));
    };
    std::thread::Builder::new().name("store".into()).spawn(serve).map(|_| thread).map_err(Error::internal)
}

impl Session {
    fn is_open(&self) -> bool {
        if self.used_at.elapsed() > STALE {
            // The first lets the runtime look at the socket, and the second lets the connection read it.
            self.runtime.block_on(async { (tokio::task::yield_now().await, tokio::task::yield_now().await) });
        }
        !self.client.is_closed()
    }

    fn attempt(&self, mode: Mode, work: &mut dyn FnMut(Backend) -> Result<()>) -> Result<()> {
        self.has_lost.set(false);
        self.deferred.take();
        self.fetched.take();
        let begin = match mode {
            Mode::Read => return work(Backend::Postgres(self)),
            Mode::Snapshot => "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
            Mode::Write => "BEGIN",
        };
        self.locks.take();
        let done = self.defer(begin, &[]).and_then(|()| work(Backend::Postgres(self)));
        let done = done.and_then(|()| self.changed("COMMIT", &[]).map(drop));
        if done.is_err() && !self.is_broken.get() {
            self.deferred.take();
            self.is_broken.set(self.batch("ROLLBACK").is_err());
        }
        done
    }

    pub fn defer(&self, sql: &str, params: &[Value]) -> Result<()> {
        self.prepare(sql, params).map(|prepared| self.deferred.borrow_mut().push((prepared, None)))
    }

    pub fn prefetch(&self, sql: &str, params: &[Value]) -> Result<()> {
        self.prepare(sql, params).map(|prepared| self.deferred.borrow_mut().push((prepared, Some(key(sql, params)))))
    }

    pub fn changed(&self, sql: &str, params: &[Value]) -> Result<u64> {
        let (statement, values) = self.prepare(sql, params)?;
        self.after_deferred(self.client.execute_raw(&statement, values.iter().map(|it| &**it as &dyn ToSql)))
    }

    pub fn rows(&self, sql: &str, params: &[Value]) -> Result<Vec<Row>> {
        let key = key(sql, params);
        if self.deferred.borrow().iter().any(|(_, other)| other.as_ref() == Some(&key)) {
            self.after_deferred(async { Ok(()) })?;
        }
        if let Some(rows) = self.fetched.borrow_mut().remove(&key) {
            return Ok(rows);
        }
        let (statement, values) = self.prepare(sql, params)?;
        self.after_deferred(self.client.query(&statement, &Vec::from_iter(values.iter().map(|it| &**it))))
    }

    /// Several statements, with no values.
    pub fn batch(&self, sql: &str) -> Result<()> {
        self.after_deferred(self.client.batch_execute(sql))
    }

    pub fn lock(&self, name: &str) -> Result<()> {
        if self.locks.borrow().iter().any(|held| held == name) {
            return Ok(());
        }
        self.locks.borrow_mut().push(name.into());
        self.defer("SELECT pg_advisory_xact_lock(hashtextextended($1, 0))", &[Value::Text(Some(name))])
    }

    fn prepare(&self, sql: &str, params: &[Value]) -> Result<Prepared> {
        let typed = |value: &Value| -> (Type, Box<dyn ToSql + Sync>) {
            match *value {
                // Its text cannot hold a NUL.
                Value::Text(it) => (Type::TEXT, Box::new(it.map(|text| text.replace('\0', "\u{fffd}")))),
                Value::Integer(it) => (Type::INT8, Box::new(it)),
                Value::Real(it) => (Type::FLOAT8, Box::new(it)),
                Value::Boolean(it) => (Type::BOOL, Box::new(it)),
            }
        };
        let (types, values): (Vec<_>, Values) = params.iter().map(typed).unzip();
        let (key, mut statements) = ((sql.to_owned(), types), self.statements.borrow_mut());
        if let Some(statement) = statements.get(&key) {
            return Ok((statement.clone(), values));
        }
        let statement = self.after_deferred(self.client.prepare_typed(sql, &key.1))?;
        statements.insert(key, statement.clone());
        Ok((statement, values))
    }

    /// Each request goes out when it is first polled, so these all go in order, before any answer is awaited.
    fn after_deferred<T>(
        &self,
        last: impl Future<Output = std::result::Result<T, tokio_postgres::Error>>,
    ) -> Result<T> {
        let deferred = self.deferred.take();
        let exchange = async {
            let mut earlier = Vec::new();
            for ((statement, values), _) in &deferred {
                let query =
                    async move { self.client.query(statement, &Vec::from_iter(values.iter().map(|it| &**it))).await };
                let mut request = Box::pin(maybe_done(query));
                let _ = request.as_mut().now_or_never();
                earlier.push(request);
            }
            let (_, last) = join(join_all(earlier.iter_mut()), last).await;
            for (request, (_, key)) in earlier.iter_mut().zip(&deferred) {
                let rows = request.as_mut().take_output().transpose()?;
                self.fetched.borrow_mut().extend(key.clone().zip(rows));
            }
            last
        };
        match self.runtime.block_on(async { tokio::time::timeout(PATIENCE, exchange).await }) {
            Ok(answer) => answer.map_err(|error| self.failed(&error)),
            Err(_) => {
                self.is_broken.set(true);
                Err(unavailable("it does not answer"))
            }
        }
    }

    fn failed(&self, error: &tokio_postgres::Error) -> Error {
        let code = error.code().map_or("08", SqlState::code);
        self.has_lost.set(code.starts_with("40"));
        // The connection's own faults, a database that is read-only, and one that is short of something or ending.
        match ["08", "25", "53", "57", "58"].iter().any(|class| code.starts_with(class)) {
            true => {
                self.is_broken.set(true);
                unavailable(reason(error))
            }
            false => Error::internal(format_args!("the database failed: {}", reason(error))),
        }
    }
}
