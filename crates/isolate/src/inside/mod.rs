//! What runs in an engine's process, and in its copies.

mod compiled;
mod files;
mod guest;
mod host;
pub mod javascript;
mod linking;
pub mod python;
mod wasi;

use std::io;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::ExitCode;

use compiled::Compiled;
pub use compiled::source_name;
use guest::Guest;
use host::Host;
use stockade_api::Language;
use stockade_jail::copies;
use wasmtime::{Store, Trap};

use crate::Order;

/// Compiled code has its frames on the process's stack, and may take all of it but an eighth.
const STACK: u64 = 64 << 20;
/// Beyond twice its limit, for the copies of what passes in and out.
const OWN_MEMORY: u64 = 256 << 20;
const ABORTED: i32 = 128 + 6;

/// Has the language's driver take the host's call.
type Run = Box<dyn Fn(&mut Store<Host>) -> wasmtime::Result<()>>;

/// What the binary does when its first argument is [`crate::ENGINE_ARGUMENT`]. The current folder has the engines.
///
/// `python_driver` is the script that runs code on every other tier.
pub fn engine_main(python_driver: &str) -> ExitCode {
    let start = || -> wasmtime::Result<_> {
        let compiled = Compiled::new(Path::new("."), copies::deepen_stack(STACK)?)?;
        let mut store = compiled.store();
        let (run, rehearsal) = match std::env::args().nth(2).and_then(|name| name.parse().ok()) {
            Some(Language::Python) => (python::start(&mut store, &compiled, python_driver)?, python::REHEARSAL),
            Some(Language::Javascript) => (javascript::start(&mut store, &compiled)?, javascript::REHEARSAL),
            None => wasmtime::bail!("no such language"),
        };
        store.data_mut().rehearse(rehearsal)?;
        run(&mut store)?;
        Ok(move |socket| drop(take_call(&mut store, &run, socket)))
    };
    u8::from(copies::serve(start().map_err(flat)).is_err()).into()
}

fn take_call(store: &mut Store<Host>, run: &Run, socket: UnixStream) -> wasmtime::Result<()> {
    let memory_bytes = loop {
        // A new copy has to fault in every page that it touches, which is most of the time of a short call.
        run(store)?;
        match host::receive(&socket)? {
            (Order::GetReady, _) => {}
            (Order::Call(call), contents) => break store.data_mut().begin_call(socket, call, &contents)?,
            _ => wasmtime::bail!("the first order is no call"),
        }
    };
    // The host may have a lower limit of its own.
    let _ = copies::limit_memory(memory_bytes.saturating_mul(2).saturating_add(OWN_MEMORY));
    if store.data().exit_code.is_none()
        && let Err(error) = run(store)
        && store.data().exit_code.is_none()
    {
        let why = error.downcast_ref::<Trap>().map_or_else(|| error.root_cause().to_string(), Trap::to_string);
        store.data_mut().give_up(ABORTED, "InterpreterEnded", format!("the interpreter ended: {why}"))?;
    }
    Ok(store.data_mut().finish()?)
}

/// Compiles the engines in `folder`, and Python's library, so that no call has to.
pub fn prepare(folder: &Path) -> io::Result<()> {
    let on_deep_stack = |work: fn(&Compiled) -> wasmtime::Result<()>| {
        let folder = folder.to_owned();
        std::thread::Builder::new().stack_size(STACK as usize).spawn(move || work(&Compiled::new(&folder, STACK)?))
    };
    let threads = [
        on_deep_stack(python::compile_library)?,
        on_deep_stack(|compiled| javascript::start(&mut compiled.store(), compiled).map(drop))?,
    ];
    let ends = threads.map(|thread| thread.join().map_err(|_| io::Error::other("the compiler failed"))?.map_err(flat));
    ends.into_iter().collect()
}

fn flat(error: wasmtime::Error) -> io::Error {
    io::Error::other(format!("{error:#}"))
}
