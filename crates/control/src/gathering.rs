//! How much output a buffered reply may hold.

use stockade_api::{Code, Error, Result};
use stockade_output::{DEFAULT_BUDGET, Gatherer};
use tokio::sync::{Semaphore, SemaphorePermit};

const MAX_OUTPUT_BYTES: u64 = 64 << 20;

/// Results that may be larger than this share `LARGE_RESULTS`, so that together they stay bounded.
const SMALL_RESULT_BYTES: u64 = 1 << 20;
static LARGE_RESULTS: Semaphore = Semaphore::const_new(4 * MAX_OUTPUT_BYTES as usize);

pub struct Budget {
    bytes: u64,
    raw: bool,
    _memory: Option<SemaphorePermit<'static>>,
}

impl Budget {
    pub fn take(max_output_bytes: Option<u64>, raw: Option<bool>) -> Result<Self> {
        let bytes = max_output_bytes.unwrap_or(DEFAULT_BUDGET as u64);
        if bytes > MAX_OUTPUT_BYTES {
            let message = format!("`max_output_bytes` is over the limit of {MAX_OUTPUT_BYTES}");
            return Err(Error::new(Code::InvalidLimit, message, "stream the command, which has no limit"));
        }
        let memory = (bytes > SMALL_RESULT_BYTES).then(|| LARGE_RESULTS.try_acquire_many(bytes as u32));
        let memory = memory.transpose().map_err(|_| {
            let message = "the server is full: it is holding too many large results";
            Error::new(Code::ServerFull, message, "retry shortly, lower `max_output_bytes`, or stream the command")
        })?;
        Ok(Self { bytes, raw: raw == Some(true), _memory: memory })
    }

    pub fn gatherer(&self) -> Gatherer {
        Gatherer::new(self.bytes as usize, self.raw)
    }
}
