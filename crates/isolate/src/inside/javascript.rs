//! QuickJS, embedded through the C functions that its WebAssembly build exports. Each value is a pointer to a box.

use wasmtime::{Caller, Extern, Func, Result, Store, bail, ensure};

use super::linking::Linker;
use super::{Compiled, Guest, Host, Run};

/// The engine, and then its extensions.
pub const MODULES: [&str; 6] = ["quickjs", "encoding", "url", "headers", "structured-clone", "crypto"];
pub const REHEARSAL: &str = "console.log('a', 6 * 7); [1].length";
/// The scripts are the body of a function that has these arguments, and gives the driver's `dispatch`.
const NATIVES: [&str; 4] = ["askHost", "evaluate", "runJobs", "startCrypto"];
/// The scripts have their own copies of these, since the code's `const URL` would hide the global from them too.
const GLOBALS: &str = "Array, ArrayBuffer, Boolean, DataView, Date, Error, Function, Headers, JSON, Map, Math, Number, Object, \
    RegExp, Set, String, Symbol, SyntaxError, TextDecoder, TypeError, URL, URLSearchParams, Uint8Array, performance";
const SCRIPTS: [&str; 5] = [
    include_str!("javascript/host.js"),
    include_str!("javascript/inspect.js"),
    include_str!("javascript/fetch.js"),
    include_str!("javascript/modules.js"),
    include_str!("javascript/call.js"),
];
/// The engine has 1 MiB, and throws before it runs out.
const STACK: u32 = 512 << 10;
const AS_MODULE: u32 = 1;
const WITH_AWAIT: u32 = 1 << 7;

pub(super) fn start(store: &mut Store<Host>, compiled: &Compiled) -> Result<Run> {
    link(store, compiled)?;
    store.call("qjs_init", &[])?;
    store.call("qjs_set_max_stack_size", &[STACK])?;
    for name in ["encoding", "url", "headers", "structured_clone"] {
        start_extension(store, name)?;
    }
    let (arguments, scripts) = (NATIVES.join(", "), SCRIPTS.concat());
    let source = format!(
        "(function ({arguments}) {{ 'use strict'; const {{ {GLOBALS} }} = globalThis; {scripts}\nreturn dispatch; }})"
    );
    let (body, mut natives) = (evaluate(store, source.as_bytes(), "<driver>", 0)?, Vec::new());
    for name in NATIVES {
        natives.push(
            store.lend(name.as_bytes(), |store, at, length| store.call("qjs_new_host_function", &[at, length, 0]))?,
        );
    }
    let body = require_value(store, body)?;
    let dispatcher = apply(store, body, &natives)?;
    store.data_mut().dispatcher = require_value(store, dispatcher)?;
    store.call("qjs_set_promise_rejection_handler", &[1])?;
    store.call("qjs_set_module_loader", &[1])?;
    Ok(Box::new(|store| dispatch(store, "run", &[]).and_then(|result| require_value(store, result)).map(drop)))
}

fn link(store: &mut Store<Host>, compiled: &Compiled) -> Result<()> {
    let imports: [(_, Extern); 6] = [
        ("host_call", Func::wrap(&mut *store, on_call).into()),
        ("host_promise_rejection", Func::wrap(&mut *store, on_rejection).into()),
        ("host_module_normalize", Func::wrap(&mut *store, on_module_name).into()),
        ("host_module_load", Func::wrap(&mut *store, on_module).into()),
        ("host_interrupt", Func::wrap(&mut *store, || 0).into()),
        ("host_get_timezone_offset", Func::wrap(&mut *store, |_: u32, _: u32| 0).into()),
    ];
    store.data_mut().symbols.extend(imports.map(|(name, it)| (name.into(), it)));
    let mut linker = Linker::default();
    linker.add_program(store, &compiled.module(MODULES[0])?)?;
    linker.finish(store)?;
    for name in &MODULES[1..] {
        linker.add_library(store, compiled, name, |store, size, alignment| {
            Ok(store.allocate(&vec![0; (size + alignment) as usize])?.next_multiple_of(alignment))
        })?;
        linker.finish(store)?;
    }
    Ok(())
}

fn start_extension(guest: &mut impl Guest, name: &str) -> Result<()> {
    let places = [guest.call("qjs_get_context_ptr", &[])?, guest.call("qjs_get_runtime_ptr", &[])?];
    ensure!(guest.call(&format!("qjs_ext_{name}_init"), &places)? == 0, "the extension `{name}` did not start");
    Ok(())
}

fn evaluate(guest: &mut impl Guest, code: &[u8], file: &str, flags: u32) -> Result<u32> {
    guest.lend(code, |guest, code, length| {
        guest.lend(file.as_bytes(), |guest, file, _| guest.call("qjs_eval", &[code, length, file, flags]))
    })
}

fn apply(guest: &mut impl Guest, function: u32, arguments: &[u32]) -> Result<u32> {
    let list = Vec::from_iter(arguments.iter().flat_map(|it| it.to_le_bytes()));
    guest.lend(&list, |guest, list, _| guest.call("qjs_call", &[function, function, arguments.len() as u32, list]))
}

/// Tells the driver of an event, and frees its `values`.
fn dispatch(guest: &mut impl Guest, event: &str, values: &[u32]) -> Result<u32> {
    let event = guest.lend(event.as_bytes(), |guest, at, length| guest.call("qjs_new_string", &[at, length]))?;
    let (dispatcher, arguments) = (guest.as_context().data().dispatcher, [&[event], values].concat());
    let result = apply(guest, dispatcher, &arguments)?;
    arguments.into_iter().try_for_each(|value| guest.call("qjs_free_value", &[value]).map(drop))?;
    Ok(result)
}

fn require_value(guest: &mut impl Guest, result: u32) -> Result<u32> {
    if guest.call("qjs_is_exception", &[result])? == 0 {
        return Ok(result);
    }
    let thrown = guest.call("qjs_get_exception", &[])?;
    let text = guest.call("qjs_get_string", &[thrown])?;
    let length = guest.call("strlen", &[text])?;
    bail!("{}", String::from_utf8_lossy(guest.bytes(text, length)?))
}

/// Those of a `Uint8Array`.
fn bytes_of(guest: &mut impl Guest, value: u32) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    guest.lend(&[0; 8], |guest, out, _| {
        let at = guest.call("qjs_get_bytes", &[value, out, out + 4])?;
        ensure!(guest.word(out + 4)? == 0, "the driver gave no bytes");
        bytes = guest.bytes(at, guest.word(out)?)?.into();
        Ok(0)
    })?;
    Ok(bytes)
}

/// Each native function takes bytes. Giving 0 throws what the engine has just thrown.
fn on_call(mut guest: Caller<Host>, name: u32, length: u32, _this: u32, count: u32, arguments: u32) -> Result<u32> {
    let guest = &mut guest;
    let name = String::from_utf8_lossy(guest.bytes(name, length)?).into_owned();
    let bytes = if count == 0 { Vec::new() } else { guest.word(arguments).and_then(|it| bytes_of(guest, it))? };
    match &name[..] {
        "askHost" => {
            let answer = guest.data_mut().answer(&bytes)?;
            return guest.lend(&answer, |guest, at, length| guest.call("qjs_new_uint8_array", &[at, length]));
        }
        // With a second argument, the code is a module.
        "evaluate" => return evaluate(guest, &bytes, "<call-1>", if count > 1 { AS_MODULE } else { WITH_AWAIT }),
        "runJobs" => {
            while guest.call("qjs_is_job_pending", &[])? != 0 {
                if (guest.call("qjs_execute_pending_job", &[])? as i32) < 0 {
                    return Ok(0);
                }
            }
        }
        _ => start_extension(guest, "crypto")?,
    }
    guest.call("qjs_get_undefined", &[])
}

fn on_rejection(mut guest: Caller<Host>, promise: u32, reason: u32, is_handled: u32) -> Result<()> {
    let result = dispatch(&mut guest, if is_handled == 0 { "rejected" } else { "handled" }, &[promise, reason])?;
    guest.call("qjs_free_value", &[result]).map(drop)
}

fn on_module_name(mut guest: Caller<Host>, _importer: u32, name: u32) -> Result<u32> {
    let length = guest.call("strlen", &[name])?;
    let name = guest.bytes(name, length)?.to_vec();
    guest.allocate(&name)
}

fn on_module(mut guest: Caller<Host>, name: u32, length_at: u32) -> Result<u32> {
    let length = guest.call("strlen", &[name])?;
    let name = guest.call("qjs_new_string", &[name, length])?;
    let source = dispatch(&mut guest, "import", &[name])?;
    if guest.call("qjs_is_exception", &[source])? != 0 {
        return Ok(0);
    }
    let source = bytes_of(&mut guest, source)?;
    guest.write_words(length_at, &[source.len() as u32]).and_then(|()| guest.allocate(&source))
}
