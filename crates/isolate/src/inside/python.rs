//! CPython, embedded through its C API.

use wasmtime::{Caller, Func, Memory, MemoryType, Mutability, Ref, RefType, Result, Store, Table, TableType, ensure};

use super::linking::{Linker, global, grow_table};
use super::{Compiled, Guest, Host, Run};

/// Each needs only those before it.
pub const MODULES: [&str; 6] = ["libc", "mman", "clocks", "getpid", "signal", "python"];
pub const LIBRARY: &str = "python.tar";
pub const REHEARSAL: &str = "print(6 * 7)\n'a' + str(1)";
const LIBRARY_FOLDER: &str = "/usr/lib/python3.14";
/// They need a screen or a machine.
const LEFT_OUT: [&str; 8] = ["config-", "curses", "ensurepip", "idlelib", "pydoc_data", "tkinter", "turtle", "venv"];
const PAGE: u32 = 1 << 16;
/// It comes first, so that running over its end traps.
const STACK_TOP: u32 = 8 << 20;
const TAKES_ONE_ARGUMENT: u32 = 8;

pub(super) fn start(store: &mut Store<Host>, compiled: &Compiled, driver: &str) -> Result<Run> {
    initialise(store, compiled)?;
    let answer = answerer(store)?;
    let (name, definition) = (store.allocate(b"ask")?, store.allocate(&[0; 16])?);
    store.write_words(definition, &[name, answer, TAKES_ONE_ARGUMENT, 0])?;
    let ask = store.call("PyCFunction_NewEx", &[definition, 0, 0])?;
    store.call("PySys_SetObject", &[name, ask])?;
    let driver = store.lend(driver.as_bytes(), |store, text, _| store.call("PyUnicode_FromString", &[text]))?;
    store.lend(b"driver", |store, name, _| store.call("PySys_SetObject", &[name, driver]))?;
    run_script(store, include_str!("python/isolate.py"))?;
    let run = store.lend(b"run", |store, name, _| store.call("PySys_GetObject", &[name]))?;
    Ok(Box::new(move |store| {
        ensure!(store.call("PyObject_CallNoArgs", &[run])? != 0, "the code has damaged its driver");
        Ok(())
    }))
}

/// Adds the bytecode of each module to the library, and takes out those that cannot work.
pub(super) fn compile_library(compiled: &Compiled) -> Result<()> {
    let store = &mut compiled.store();
    initialise(store, compiled)?;
    run_script(store, include_str!("python/compile.py"))?;
    let (files, mut archive) = (&store.data().files, tar::Builder::new(Vec::new()));
    for (path, id) in files.below(LIBRARY_FOLDER).chain(files.below("/tmp")) {
        let Ok(content) = files.content(id) else { continue };
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        archive.append_data(&mut header, path, content)?;
    }
    Ok(compiled.replace(LIBRARY, &archive.into_inner()?)?)
}

fn initialise(store: &mut Store<Host>, compiled: &Compiled) -> Result<()> {
    provide_library(store.data_mut(), compiled.map(LIBRARY)?)?;
    link(store, compiled)?;
    for setting in ["PYTHONHOME=/usr", "PYTHONUTF8=1", "PYTHONUNBUFFERED=1", "PYTHONDONTWRITEBYTECODE=1"] {
        let setting = store.allocate(setting.as_bytes())?;
        store.call("putenv", &[setting])?;
    }
    let started = store.call("Py_InitializeEx", &[0]);
    started.map(drop).map_err(|error| error.context(store.data().complaint.clone()))
}

fn provide_library(host: &mut Host, library: &'static [u8]) -> Result<()> {
    for entry in tar::Archive::new(std::io::Cursor::new(library)).entries_with_seek()? {
        let entry = entry?;
        let path = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        let content = library.get(entry.raw_file_position() as usize..).and_then(|it| it.get(..entry.size() as usize));
        if entry.header().entry_type().is_file() && content.is_some() && !LEFT_OUT.iter().any(|it| path.starts_with(it))
        {
            host.files.provide(&format!("{LIBRARY_FOLDER}/{path}"), content);
        }
    }
    Ok(())
}

fn link(store: &mut Store<Host>, compiled: &Compiled) -> Result<()> {
    let memory = Memory::new(&mut *store, MemoryType::new(STACK_TOP / PAGE, None))?;
    let table = Table::new(&mut *store, TableType::new(RefType::FUNCREF, 1, None), Ref::Func(None))?;
    let stack = global(store, Mutability::Var, STACK_TOP)?;
    let shared =
        [("memory", memory.into()), ("__indirect_function_table", table.into()), ("__stack_pointer", stack.into())];
    store.data_mut().symbols.extend(shared.map(|(name, it)| (name.into(), it)));
    let (mut linker, mut end) = (Linker::default(), STACK_TOP);
    for name in MODULES {
        linker.add_library(store, compiled, name, |store, size, alignment| {
            let start = end.next_multiple_of(alignment);
            end = start + size;
            let pages = u64::from(end / PAGE + 2) - memory.size(&*store);
            memory.grow(store, pages).map(|_| start)
        })?;
    }
    let heap = [("__heap_base", end.next_multiple_of(16)), ("__heap_end", memory.data_size(&*store) as u32)];
    let bounds = [("__stack_low", PAGE), ("__stack_high", STACK_TOP)].into_iter().chain(heap);
    linker.addresses.extend(bounds.map(|(name, address)| (name.into(), address)));
    linker.finish(store)
}

/// Gives a pointer to [`Host::answer`], as a C function from `bytes` to `bytes`.
fn answerer(store: &mut Store<Host>) -> Result<u32> {
    let answer = Func::wrap(&mut *store, |mut guest: Caller<Host>, _module: u32, question: u32| -> Result<u32> {
        let at = guest.call("PyBytes_AsString", &[question])?;
        if at == 0 {
            return Ok(0);
        }
        let length = guest.call("PyBytes_Size", &[question])?;
        let question = guest.bytes(at, length)?.to_vec();
        let answer = guest.data_mut().answer(&question)?;
        guest.lend(&answer, |guest, at, length| guest.call("PyBytes_FromStringAndSize", &[at, length]))
    });
    grow_table(store, 1, Some(answer))
}

fn run_script(store: &mut Store<Host>, script: &str) -> Result<()> {
    let status = store.lend(script.as_bytes(), |store, text, _| store.call("PyRun_SimpleStringFlags", &[text, 0]))?;
    ensure!(status == 0, "Python did not start: {}", store.data().complaint);
    Ok(())
}
