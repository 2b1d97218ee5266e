//! All that the code can reach: one call's state, and the line to the server.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use serde_json::json;
use stockade_api::Exception;
use wasmtime::{Extern, ResourceLimiter, Result, bail};

use super::files::{Fault, Files, resolve};
use super::wasi::Handles;
use crate::frame::{self, MAX_REPORT, PREFIX};
use crate::{Call, HOME, Order, Report};

const PIECE: usize = 64 << 10;
const KILLED: i32 = 128 + 9;

pub struct Host {
    pub symbols: HashMap<String, Extern>,
    pub files: Files,
    pub handles: Handles,
    /// The JavaScript function that is told of events.
    pub dispatcher: u32,
    /// Set once the call is over, whatever the engine is doing.
    pub exit_code: Option<i32>,
    /// For the driver, as JSON.
    request: Vec<u8>,
    /// There is none during a rehearsal.
    server: Option<UnixStream>,
    /// What was written before there was one, to say why an engine does not start.
    pub complaint: String,
    collect: Vec<String>,
    memory: Memory,
}

/// In bytes. Files are in memory too, so they count against both limits.
struct Memory {
    used: usize,
    limit: usize,
    disk_limit: usize,
    /// What the files that an isolate begins with count.
    provided: usize,
    ran_out: bool,
}

impl Host {
    pub fn new() -> Self {
        let (symbols, handles, exit_code, request, server, complaint, collect) = Default::default();
        let memory = Memory { used: 0, limit: usize::MAX, disk_limit: usize::MAX, provided: 0, ran_out: false };
        Self {
            symbols,
            files: Files::new(),
            handles,
            dispatcher: 0,
            exit_code,
            request,
            server,
            complaint,
            collect,
            memory,
        }
    }

    /// Until there is a call, the driver is given this code, which must leave no trace.
    pub fn rehearse(&mut self, code: &str) -> io::Result<()> {
        self.request = serde_json::to_vec(&json!({ "code": code, "env": { "HOME": HOME }, "cwd": HOME }))?;
        Ok(())
    }

    /// Gives its limit on memory.
    pub fn begin_call(&mut self, server: UnixStream, call: Call, contents: &[u8]) -> Result<u64> {
        self.server = Some(server);
        let Call { code, cwd, mut env, memory_bytes, disk_bytes, files, collect } = call;
        let (limit, disk_limit, provided) = (memory_bytes as usize, disk_bytes as usize, self.files.used);
        self.memory = Memory { limit, disk_limit, provided, ..self.memory };
        self.share_memory();
        let (cwd, mut rest) = (resolve(HOME, cwd.as_deref().unwrap_or_default()), contents);
        self.collect = collect.iter().map(|path| resolve(HOME, path)).collect();
        env.entry("HOME".into()).or_insert(HOME.into());
        self.request = serde_json::to_vec(
            &json!({ "code": code, "env": env, "collects": !collect.is_empty(), "cwd": if cwd.is_empty() { "/" } else { &cwd } }),
        )?;
        for (path, length) in files {
            let content = rest.split_off(..length).unwrap_or_default();
            if let Err(fault) = self.files.put_anywhere(&resolve(HOME, &path), content) {
                self.give_up(1, "OSError", format!("cannot write {path}: {fault}"))?;
                break;
            }
        }
        Ok(memory_bytes)
    }

    pub fn give_up(&mut self, exit_code: i32, name: &str, message: String) -> io::Result<()> {
        self.exit_code = Some(exit_code);
        self.report(&Report::Exception(Exception { name: name.into(), traceback: message.clone(), message }), &[])
    }

    /// Then waits to be killed, so that the server can still read its counters.
    pub fn finish(&mut self) -> io::Result<()> {
        for (index, path) in self.collect.iter().enumerate() {
            let Ok(content) = self.files.find(path).and_then(|id| self.files.content(id)) else { continue };
            for part in content.chunks(PIECE).chain(content.is_empty().then_some(content)) {
                self.report(&Report::File { index }, part)?;
            }
        }
        let (code, is_out_of_memory, is_disk_full) =
            (self.exit_code.unwrap_or(0), self.memory.ran_out, self.files.was_full);
        self.report(&Report::Exit { code, is_out_of_memory, is_disk_full }, &[])?;
        self.receive().map(drop)
    }

    pub fn output(&mut self, is_error: bool, bytes: &[u8]) -> io::Result<()> {
        if self.server.is_none() && is_error {
            self.complaint += &String::from_utf8_lossy(bytes);
        }
        bytes
            .chunks(PIECE)
            .try_for_each(|part| self.report(if is_error { &Report::Stderr } else { &Report::Stdout }, part))
    }

    /// Takes a verb, a text and bytes, with a zero between them. Gives 0 and the answer, or 1 and why there is none.
    pub fn answer(&mut self, question: &[u8]) -> Result<Vec<u8>> {
        let mut parts = question.splitn(3, |byte| *byte == 0);
        let [verb, text, bytes] = [(); 3].map(|()| parts.next().unwrap_or_default());
        let (verb, text) = (str::from_utf8(verb)?, str::from_utf8(text)?);
        let answer = match verb {
            "call" => Ok(self.request.clone()),
            "stdout" | "stderr" => Ok(self.output(verb == "stderr", bytes).map(|()| Vec::new())?),
            "report" | "fetch" if question.len() > MAX_REPORT => Err("an isolate sends at most 16 MiB at once".into()),
            "report" => Ok(self.send(text.as_bytes(), &[]).map(|()| Vec::new())?),
            "fetch" => match self.send(text.as_bytes(), bytes).and_then(|()| self.receive())? {
                (Order::NotFetched(why), _) => Err(why),
                (_, response) => Ok(response),
            },
            "sleep" => {
                std::thread::sleep(Duration::from_millis(text.parse()?));
                Ok(Vec::new())
            }
            "exit" => {
                self.exit_code = Some(text.parse::<i32>()? & 0xff);
                bail!("the code has exited")
            }
            _ => self.on_file(verb, &resolve("", text), bytes).map_err(|fault| fault.to_string()),
        };
        Ok(answer.map_or_else(|why| [&[1], why.as_bytes()].concat(), |bytes| [&[0], &bytes[..]].concat()))
    }

    /// For an engine that has no files of its own.
    fn on_file(&mut self, verb: &str, path: &str, bytes: &[u8]) -> std::result::Result<Vec<u8>, Fault> {
        let files = &mut self.files;
        match verb {
            "read" => return Ok(files.content(files.find(path)?)?.into()),
            "size" => return Ok(files.content(files.find(path)?).map_or(-1, |it| it.len() as i64).to_string().into()),
            "list" => return Ok(Vec::from_iter(files.list(path)?.into_iter().map(|(name, _)| name)).join("/").into()),
            "write" | "append" => files.put(path, bytes, verb == "append"),
            "mkdir" => files.create(path, true).map(drop),
            "mkdirs" => files.create_folders(path),
            "unlink" | "rmdir" => files.remove(path, verb == "rmdir"),
            "rename" => files.rename(path, &resolve("", &String::from_utf8_lossy(bytes))),
            _ => Err(Fault::Unsupported),
        }
        .map(|()| Vec::new())
    }

    fn report(&self, report: &Report, bytes: &[u8]) -> io::Result<()> {
        self.send(&serde_json::to_vec(report)?, bytes)
    }

    fn send(&self, head: &[u8], bytes: &[u8]) -> io::Result<()> {
        let frame = frame::encode(head, bytes);
        self.server.as_ref().map_or(Ok(()), |mut server| server.write_all(&frame))
    }

    fn receive(&self) -> io::Result<(Order, Vec<u8>)> {
        receive(self.server.as_ref().ok_or(io::ErrorKind::NotConnected)?)
    }

    fn share_memory(&mut self) {
        let Memory { used, limit, disk_limit, provided, .. } = self.memory;
        self.files.room = limit.saturating_sub(used).min(disk_limit).saturating_add(provided);
    }
}

pub fn receive(mut server: &UnixStream) -> io::Result<(Order, Vec<u8>)> {
    let mut prefix = [0; PREFIX];
    server.read_exact(&mut prefix)?;
    let [mut head, mut body] = frame::lengths(prefix, usize::MAX)?.map(|length| vec![0; length]);
    server.read_exact(&mut head).and_then(|()| server.read_exact(&mut body))?;
    Ok((serde_json::from_slice(&head)?, body))
}

impl ResourceLimiter for Host {
    /// Going over the limit ends the call, as it would end a process on any other tier.
    fn memory_growing(&mut self, _: usize, desired: usize, _: Option<usize>) -> Result<bool> {
        let in_files = self.files.used.saturating_sub(self.memory.provided);
        if desired.saturating_add(in_files) > self.memory.limit {
            (self.memory.ran_out, self.exit_code) = (true, Some(KILLED));
            bail!("the memory limit was reached");
        }
        self.memory.used = desired;
        self.share_memory();
        Ok(true)
    }

    fn table_growing(&mut self, _: usize, _: usize, _: Option<usize>) -> Result<bool> {
        Ok(self.server.is_none())
    }
}
