//! Columns as the API's types.

use std::str::FromStr;

use stockade_api::{Error, Result};

use crate::sql::Row;

pub fn damaged(why: impl std::fmt::Display) -> Error {
    Error::internal(format_args!("the database has what cannot be read: {why}"))
}

pub fn parsed<T: FromStr<Err = String>>(row: &Row, column: &str) -> Result<T> {
    row.get::<_, String>(column)?.parse().map_err(damaged)
}

pub fn parsed_if_set<T: FromStr<Err = String>>(row: &Row, column: &str) -> Result<Option<T>> {
    row.get::<_, Option<String>>(column)?.map(|text| text.parse().map_err(damaged)).transpose()
}

pub fn json<T: serde::de::DeserializeOwned>(row: &Row, column: &str) -> Result<T> {
    serde_json::from_str(&row.get::<_, String>(column)?).map_err(damaged)
}

pub fn json_if_set<T: serde::de::DeserializeOwned>(row: &Row, column: &str) -> Result<Option<T>> {
    row.get::<_, Option<String>>(column)?.map(|text| serde_json::from_str(&text).map_err(damaged)).transpose()
}

pub fn to_json(value: &impl serde::Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(damaged)
}

pub fn time(row: &Row, column: &str) -> Result<jiff::Timestamp> {
    jiff::Timestamp::from_millisecond(row.get(column)?).map_err(damaged)
}

pub fn count(row: &Row, column: &str) -> Result<u64> {
    Ok(count_if_set(row, column)?.unwrap_or(0))
}

pub fn count_if_set(row: &Row, column: &str) -> Result<Option<u64>> {
    Ok(row.get::<_, Option<i64>>(column)?.map(i64::unsigned_abs))
}

/// SQL has no unsigned integers.
pub fn signed(count: u64) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}
