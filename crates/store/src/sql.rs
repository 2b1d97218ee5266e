//! Statements and their values, the same on either database.
//!
//! SQLite numbers `$n` by first appearance, so each statement must first mention them in order.

use std::cell::RefCell;

use rusqlite::types::{ToSqlOutput, ValueRef};
use stockade_api::{Name, Result};

use crate::audit::Context;
use crate::postgres::Session;
use crate::sqlite::failed;

pub struct Transaction<'a> {
    pub on: Backend<'a>,
    worker: &'a str,
    /// That of the last account that it has read or changed.
    pub context: RefCell<Option<Context>>,
}

impl<'a> Transaction<'a> {
    pub fn new(on: Backend<'a>, worker: &'a str) -> Self {
        Self { on, worker, context: RefCell::default() }
    }

    /// The one whose store this is.
    pub fn worker(&self) -> &'a str {
        self.worker
    }
}

#[derive(Clone, Copy)]
pub enum Backend<'a> {
    Sqlite(&'a rusqlite::Connection),
    Postgres(&'a Session),
}

/// A null has a type too, which PostgreSQL cannot always infer.
#[derive(Clone, Copy, Debug)]
pub enum Value<'a> {
    Text(Option<&'a str>),
    Integer(Option<i64>),
    Real(Option<f64>),
    Boolean(Option<bool>),
}

pub trait Param {
    const NULL: Value<'static>;

    fn value(&self) -> Value<'_>;
}

macro_rules! param {
    ($kind:ident: $($type:ty),*) => {$(
        impl Param for $type {
            const NULL: Value<'static> = Value::$kind(None);

            fn value(&self) -> Value<'_> {
                Value::$kind(Some(param!(@$kind self)))
            }
        }
    )*};
    (@Text $it:ident) => { $it };
    (@$kind:ident $it:ident) => { (*$it).into() };
}

param!(Text: str, String);
param!(Integer: i64, u32);
param!(Real: f64);
param!(Boolean: bool);

impl<T: Param + ?Sized> Param for &T {
    const NULL: Value<'static> = T::NULL;

    fn value(&self) -> Value<'_> {
        T::value(self)
    }
}

impl<T: Param> Param for Option<T> {
    const NULL: Value<'static> = T::NULL;

    fn value(&self) -> Value<'_> {
        self.as_ref().map_or(T::NULL, T::value)
    }
}

impl Param for Value<'_> {
    const NULL: Value<'static> = Value::Text(None);

    fn value(&self) -> Value<'_> {
        *self
    }
}

/// Values of different types.
macro_rules! params {
    ($($value:expr),* $(,)?) => { [$($crate::sql::Param::value(&$value)),*] };
}
pub(crate) use params;

pub const NONE: [Value; 0] = [];

impl rusqlite::ToSql for Value<'_> {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        let value = match *self {
            Self::Text(it) => it.map(|text| ValueRef::Text(text.as_bytes())),
            Self::Integer(it) => it.map(ValueRef::Integer),
            Self::Real(it) => it.map(ValueRef::Real),
            Self::Boolean(it) => it.map(|it| ValueRef::Integer(it.into())),
        };
        Ok(ToSqlOutput::Borrowed(value.unwrap_or(ValueRef::Null)))
    }
}

pub enum Row<'a> {
    Sqlite(&'a rusqlite::Row<'a>),
    Postgres(&'a tokio_postgres::Row),
}

impl Row<'_> {
    /// By its name or its place. PostgreSQL converts nothing, so a sum must be cast.
    pub fn get<I, T>(&self, column: I) -> Result<T>
    where
        I: rusqlite::RowIndex + tokio_postgres::row::RowIndex + std::fmt::Display,
        T: rusqlite::types::FromSql + tokio_postgres::types::FromSqlOwned,
    {
        match self {
            Self::Sqlite(row) => row.get(column).map_err(failed),
            Self::Postgres(row) => row.try_get(column).map_err(crate::rows::damaged),
        }
    }
}

/// On PostgreSQL it travels with the next statement whose result is needed, and may fail only then.
pub fn execute<P: Param>(transaction: &Transaction, sql: &str, params: impl AsRef<[P]>) -> Result<()> {
    match transaction.on {
        Backend::Sqlite(_) => changed(transaction, sql, params).map(drop),
        Backend::Postgres(session) => session.defer(sql, &values(params.as_ref())),
    }
}

/// Saves a round trip to PostgreSQL: the next time that this very query is made, it gives the rows as they are at this point.
pub fn prefetch<P: Param>(transaction: &Transaction, sql: &str, params: impl AsRef<[P]>) -> Result<()> {
    match transaction.on {
        Backend::Sqlite(_) => Ok(()),
        Backend::Postgres(session) => session.prefetch(sql, &values(params.as_ref())),
    }
}

/// Gives the number of rows that it changed.
pub fn changed<P: Param>(transaction: &Transaction, sql: &str, params: impl AsRef<[P]>) -> Result<u64> {
    let params = params.as_ref();
    match transaction.on {
        Backend::Sqlite(connection) => {
            let params = rusqlite::params_from_iter(params.iter().map(P::value));
            connection.prepare_cached(sql).and_then(|mut it| it.execute(params)).map(|it| it as u64).map_err(failed)
        }
        Backend::Postgres(session) => session.changed(sql, &values(params)),
    }
}

pub fn all<P: Param, T>(
    transaction: &Transaction,
    sql: &str,
    params: impl AsRef<[P]>,
    read: fn(&Row) -> Result<T>,
) -> Result<Vec<T>> {
    let mut found = Vec::new();
    each(transaction, sql, &values(params.as_ref()), &mut |row| read(row).map(|it| found.push(it))).map(|()| found)
}

pub fn each(
    transaction: &Transaction,
    sql: &str,
    params: &[Value],
    visit: &mut dyn FnMut(&Row) -> Result<()>,
) -> Result<()> {
    match transaction.on {
        Backend::Sqlite(connection) => {
            let mut statement = connection.prepare_cached(sql).map_err(failed)?;
            let mut rows = statement.query(rusqlite::params_from_iter(params)).map_err(failed)?;
            while let Some(row) = rows.next().map_err(failed)? {
                visit(&Row::Sqlite(row))?;
            }
            Ok(())
        }
        Backend::Postgres(session) => session.rows(sql, params)?.iter().try_for_each(|it| visit(&Row::Postgres(it))),
    }
}

pub fn first<P: Param, T>(
    transaction: &Transaction,
    sql: &str,
    params: impl AsRef<[P]>,
    read: fn(&Row) -> Result<T>,
) -> Result<Option<T>> {
    Ok(all(transaction, sql, params, read)?.into_iter().next())
}

/// For a statement that always gives a row.
pub fn one<P: Param, T>(
    transaction: &Transaction,
    sql: &str,
    params: impl AsRef<[P]>,
    read: fn(&Row) -> Result<T>,
) -> Result<T> {
    first(transaction, sql, params, read)?.ok_or_else(|| crate::rows::damaged("a row is missing"))
}

/// Whatever reads and then changes a project's totals, names or limits takes turns by this, and before it changes a row.
/// On SQLite all writers take turns anyway.
pub fn lock_project(transaction: &Transaction, project: &Name) -> Result<()> {
    lock(transaction, project.as_str())
}

/// Until the transaction ends. The name of anything but a project has a space.
pub fn lock(transaction: &Transaction, name: &str) -> Result<()> {
    match transaction.on {
        Backend::Sqlite(_) => Ok(()),
        Backend::Postgres(session) => session.lock(name),
    }
}

/// The same for the projects of these sandboxes, in one order for everyone.
pub fn lock_projects_of<'a>(transaction: &Transaction, sandboxes: impl IntoIterator<Item = &'a str>) -> Result<()> {
    let Backend::Postgres(session) = transaction.on else { return Ok(()) };
    let ids = Vec::from_iter(sandboxes).join(" ");
    let sql = "SELECT DISTINCT project FROM accounts WHERE sandbox = ANY(string_to_array($1, ' ')) ORDER BY project";
    all(transaction, sql, [ids], |row| row.get::<_, String>(0))?.iter().try_for_each(|project| session.lock(project))
}

fn values<P: Param>(params: &[P]) -> Vec<Value<'_>> {
    params.iter().map(P::value).collect()
}
