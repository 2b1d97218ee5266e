//! As much of WASI as the engines' C libraries call: 0.2 for Python, in the canonical ABI, and 0.1 for QuickJS.
//!
//! It is not a library's, because that would hand the code real descriptors and need threads. Nothing here opens any.

mod filesystem;

use std::collections::HashMap;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use wasmtime::{Caller, Func, FuncType, Result, Store, Val, ValType, bail};

use super::files::{Fault, NodeId, now};
use super::{Guest, Host};

const MAX_HANDLES: usize = 4096;
const MAX_AT_ONCE: u64 = 1 << 20;
/// Of a socket, in 0.2.
const ACCESS_DENIED: u32 = 1;
/// In 0.1.
const BAD_DESCRIPTOR: u64 = 8;

enum Handle {
    Node {
        id: NodeId,
        path: String,
        flags: u8,
    },
    /// Without a place, it appends.
    Stream {
        id: NodeId,
        at: Option<usize>,
    },
    Input,
    Output {
        is_error: bool,
    },
    Listing(Vec<(String, NodeId)>),
    /// Ready at this time of the monotonic clock.
    Timer(u64),
}

#[derive(Default)]
pub struct Handles {
    all: HashMap<u32, Handle>,
    last: u32,
}

/// One call's. The last is where a result goes that is more than a number.
struct Arguments(Vec<u64>);

impl Arguments {
    fn long(&self, index: usize) -> u64 {
        self.0.get(index).copied().unwrap_or(0)
    }

    fn word(&self, index: usize) -> u32 {
        self.long(index) as u32
    }

    fn result(&self) -> u32 {
        self.0.last().copied().unwrap_or(0) as u32
    }
}

impl Host {
    fn open(&mut self, handle: Handle) -> Result<u32> {
        wasmtime::ensure!(self.handles.all.len() < MAX_HANDLES, "too many open files");
        if let Handle::Node { id, .. } | Handle::Stream { id, .. } = handle {
            self.files.hold(id);
        }
        // The C library takes these for signed, and 0 for none.
        self.handles.last = (self.handles.last..i32::MAX as u32)
            .chain(0..)
            .find(|it| !self.handles.all.contains_key(&(it + 1)))
            .unwrap_or(0)
            + 1;
        self.handles.all.insert(self.handles.last, handle);
        Ok(self.handles.last)
    }

    fn close(&mut self, handle: u32) {
        if let Some(Handle::Node { id, .. } | Handle::Stream { id, .. }) = self.handles.all.remove(&handle) {
            self.files.release(id);
        }
    }

    fn ready_at(&self, handle: u32) -> u64 {
        if let Some(Handle::Timer(time)) = self.handles.all.get(&handle) { *time } else { 0 }
    }

    fn write_stream(&mut self, handle: u32, bytes: &[u8]) -> Result<std::result::Result<(), Fault>> {
        Ok(match self.handles.all.get_mut(&handle) {
            Some(&mut Handle::Output { is_error }) => Ok(self.output(is_error, bytes)?),
            Some(Handle::Stream { id, at }) => {
                let start = at.unwrap_or_else(|| self.files.content(*id).map_or(0, <[u8]>::len));
                self.files.write(*id, start, bytes).map(|()| *at = at.map(|at| at + bytes.len()))
            }
            _ => Err(Fault::BadHandle),
        })
    }

    /// Nothing at its end.
    fn read_stream(&mut self, handle: u32, most: u64) -> Option<Vec<u8>> {
        let Some(Handle::Stream { id, at: Some(at) }) = self.handles.all.get_mut(&handle) else { return None };
        let rest = self.files.content(*id).ok()?.get(*at..).filter(|rest| !rest.is_empty())?;
        let part = &rest[..rest.len().min(most as usize)];
        *at += part.len();
        Some(part.into())
    }
}

pub fn function(store: &mut Store<Host>, interface: &str, name: &str, kind: FuncType) -> Func {
    let interface = interface.trim_start_matches("wasi:").trim_end_matches("@0.2.0").to_owned();
    let (name, is_long) =
        (name.trim_start_matches("[method]").to_owned(), matches!(kind.result(0), Some(ValType::I64)));
    Func::new(store, kind, move |mut caller, arguments, results| {
        let number = |it: &Val| it.i32().map_or(it.i64().unwrap_or(0) as u64, |word| (word as u32).into());
        let value = perform(&mut caller, &interface, &name, &Arguments(arguments.iter().map(number).collect()))?;
        results.fill(if is_long { Val::I64(value as i64) } else { Val::I32(value as i32) });
        Ok(())
    })
}

fn monotonic() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

fn sleep_until(time: u64) {
    std::thread::sleep(Duration::from_nanos(time.saturating_sub(monotonic())));
}

fn random(length: u64) -> Result<Vec<u8>> {
    let mut bytes = vec![0; length.min(MAX_AT_ONCE) as usize];
    Ok(getrandom::fill(&mut bytes).map(|()| bytes)?)
}

fn halves(long: u64) -> [u32; 2] {
    [long as u32, (long >> 32) as u32]
}

/// The engine frees a list unless it is empty.
fn list(guest: &mut Caller<Host>, bytes: &[u8]) -> Result<u32> {
    if bytes.is_empty() { Ok(4) } else { guest.allocate(bytes) }
}

fn perform(guest: &mut Caller<Host>, interface: &str, name: &str, it: &Arguments) -> Result<u64> {
    let handle = match (interface, name) {
        ("wasi_snapshot_preview1", _) => return perform_old(guest, name, it),
        ("clocks/monotonic-clock", "now") => return Ok(monotonic()),
        ("clocks/monotonic-clock", "resolution") | ("sockets/instance-network", _) => return Ok(1),
        (_, "subscribe-instant") => Handle::Timer(it.long(0)),
        (_, "subscribe-duration") => Handle::Timer(monotonic().saturating_add(it.long(0))),
        (_, "input-stream.subscribe" | "output-stream.subscribe") => Handle::Timer(0),
        (_, "get-stdin") => Handle::Input,
        (_, "get-stdout" | "get-stderr") => Handle::Output { is_error: name == "get-stderr" },
        _ => return perform_in_memory(guest, interface, name, it).map(|()| 0),
    };
    guest.data_mut().open(handle).map(u64::from)
}

/// Each result is laid out as words: a variant's case, and then its fields.
fn perform_in_memory(guest: &mut Caller<Host>, interface: &str, name: &str, it: &Arguments) -> Result<()> {
    let words = match name {
        _ if name.starts_with("[resource-drop]") => {
            guest.data_mut().close(it.word(0));
            return Ok(());
        }
        _ if interface == "filesystem/types" => return filesystem::perform(guest, name, it),
        "pollable.block" => {
            sleep_until(guest.data().ready_at(it.word(0)));
            return Ok(());
        }
        "exit" => {
            guest.data_mut().exit_code = Some(it.word(0) as i32);
            bail!("the code has exited")
        }
        "poll" => {
            let handles = guest.bytes(it.word(0), it.word(1).saturating_mul(4))?.as_chunks().0;
            let times: Vec<_> = handles.iter().map(|it| guest.data().ready_at(u32::from_le_bytes(*it))).collect();
            sleep_until(times.iter().copied().min().unwrap_or(0));
            let now = monotonic();
            let ready: Vec<_> =
                (0u32..).zip(times).filter(|(_, time)| *time <= now).flat_map(|(at, _)| at.to_le_bytes()).collect();
            vec![list(guest, &ready)?, ready.len() as u32 / 4]
        }
        "input-stream.read" => match guest.data_mut().read_stream(it.word(0), it.long(1)) {
            Some(bytes) => vec![0, list(guest, &bytes)?, bytes.len() as u32],
            None => vec![1, 1],
        },
        "output-stream.check-write" => vec![0, 0, MAX_AT_ONCE as u32, 0],
        "output-stream.write" => {
            let bytes = guest.bytes(it.word(1), it.word(2))?.to_vec();
            guest.data_mut().write_stream(it.word(0), &bytes)?.map_or(vec![1, 0, 0], |()| vec![0])
        }
        "output-stream.blocking-flush" | "get-terminal-stdin" | "get-terminal-stdout" | "get-terminal-stderr" => {
            vec![0]
        }
        "get-environment" | "get-arguments" => vec![list(guest, &[])?, 0],
        "get-directories" => {
            let id = guest.data().files.find("").unwrap_or_default();
            let root =
                guest.data_mut().open(Handle::Node { id, path: String::new(), flags: filesystem::ALL_RIGHTS })?;
            let entry = [root, list(guest, b"/")?, 1].map(u32::to_le_bytes);
            vec![list(guest, entry.as_flattened())?, 1]
        }
        "now" => {
            let now = now();
            [&halves(now.as_secs())[..], &[now.subsec_nanos()]].concat()
        }
        "resolution" => vec![0, 0, 1],
        "get-random-bytes" => {
            let bytes = random(it.long(0))?;
            vec![list(guest, &bytes)?, bytes.len() as u32]
        }
        "create-tcp-socket" | "create-udp-socket" | "resolve-addresses" => vec![1, ACCESS_DENIED],
        _ => bail!("an isolate has no `{name}`"),
    };
    guest.write_words(it.result(), &words)
}

fn perform_old(guest: &mut Caller<Host>, name: &str, it: &Arguments) -> Result<u64> {
    match name {
        "clock_time_get" => {
            let time = if it.word(0) == 0 { now().as_nanos() as u64 } else { monotonic() };
            guest.write(it.result(), &time.to_le_bytes())
        }
        "random_get" if it.long(1) <= MAX_AT_ONCE => guest.write(it.word(0), &random(it.long(1))?),
        _ => return Ok(BAD_DESCRIPTOR),
    }
    .map(|()| 0)
}
