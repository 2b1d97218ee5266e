//! Checks an exec request, and says what it asks for.

use std::collections::BTreeMap;

use bytes::Bytes;
use stockade_api::{Code, Error, ExecRequest, IDENTITY_HOST, Language, ProcessId, Result, SentFile};
use stockade_store::SandboxRecord;
use stockade_worker::{Cell, Command, Program};

use crate::validate;

const MAX_FILES: usize = 256;

/// How the client takes the command's end.
#[derive(Clone, Copy, PartialEq)]
pub enum Delivery {
    Buffered,
    Streamed,
    Detached,
}

pub enum Job {
    /// With all of its input, if that came in the request.
    Command(Command, Option<Bytes>),
    Cell(Cell),
}

impl Job {
    pub fn check(mut request: ExecRequest, delivery: Delivery) -> Result<Self> {
        let env = request.env.take().unwrap_or_default();
        validate::env(&env)?;
        validate::path("cwd", request.cwd.as_deref()).and(validate::path("user", request.user.as_deref()))?;
        request.timeout_s.iter().try_for_each(|&seconds| validate::seconds("timeout_s", seconds))?;
        if request.detach == Some(true) && delivery != Delivery::Detached {
            return Err(Error::invalid("`detach` does not go with a stream", "detach first, then stream the process"));
        }
        let timeout_ms = request.timeout_s.map(|seconds| (seconds * 1000.0).ceil() as u64);
        match request.code.take() {
            Some(code) => cell(request, code, env, timeout_ms),
            None => command(request, delivery, env, timeout_ms),
        }
    }

    pub fn process(&self) -> &ProcessId {
        match self {
            Self::Command(Command { process, .. }, _) | Self::Cell(Cell { process, .. }) => process,
        }
    }

    /// The kind and detail of its operation.
    pub fn describe(&self) -> (&'static str, String) {
        match self {
            Self::Command(command, _) => ("exec", command.process.to_string()),
            Self::Cell(cell) => ("code", cell.context.to_string()),
        }
    }

    pub fn inside(mut self, record: &SandboxRecord, placeholders: BTreeMap<String, String>) -> Self {
        let (Self::Command(Command { sandbox_env, .. }, _) | Self::Cell(Cell { sandbox_env, .. })) = &mut self;
        sandbox_env.extend(variables(record, placeholders));
        self
    }
}

/// What a sandbox has over its template's.
pub fn variables(record: &SandboxRecord, placeholders: BTreeMap<String, String>) -> BTreeMap<String, String> {
    let mut all = BTreeMap::from([
        ("STOCKADE_SANDBOX_ID".into(), record.id.to_string()),
        ("STOCKADE_IDENTITY_URL".into(), format!("http://{IDENTITY_HOST}/token")),
    ]);
    if record.settings.lease.is_some() {
        let of_e2b =
            [("SANDBOX", "true"), ("SANDBOX_ID", record.id.as_str()), ("TEMPLATE_ID", &record.settings.template)];
        all.extend(of_e2b.map(|(name, value)| (format!("E2B_{name}"), value.into())));
    }
    all.extend(record.settings.grant.used_packages().into_values().flat_map(|sources| sources.env));
    all.extend(placeholders.into_iter().chain(record.settings.env.clone()));
    all
}

pub(crate) fn language_of(request: &ExecRequest) -> Language {
    request.lang.unwrap_or(Language::Python)
}

fn cell(request: ExecRequest, code: String, env: BTreeMap<String, String>, timeout_ms: Option<u64>) -> Result<Job> {
    let for_commands = [
        ("command", request.command.is_some()),
        ("argv", request.argv.is_some()),
        ("sftp", request.sftp == Some(true)),
        ("stdin", request.stdin.is_some()),
        ("open_stdin", request.open_stdin == Some(true)),
        ("detach", request.detach == Some(true)),
        ("tty", request.tty.is_some()),
        ("shell_name", request.shell_name.is_some()),
    ];
    if let Some((field, _)) = for_commands.into_iter().find(|(_, is_given)| *is_given) {
        return Err(Error::invalid(format!("`{field}` does not go with `code`"), "leave it out, or run a command"));
    }
    let language = language_of(&request);
    let (files, collect) = (request.files.unwrap_or_default(), request.collect.unwrap_or_default());
    if files.len().max(collect.len()) > MAX_FILES {
        let message = format!("`files` or `collect` has more than {MAX_FILES} entries");
        return Err(Error::new(Code::TooLarge, message, "pack them in an archive, or use a sandbox's files API"));
    }
    collect.iter().try_for_each(|path| validate::path("collect", Some(path)))?;
    Ok(Job::Cell(Cell {
        process: ProcessId::random()?,
        language,
        context: request.context.map_or_else(|| language.as_str().parse().map_err(Error::internal), Ok)?,
        code,
        cwd: request.cwd,
        user: request.user,
        sandbox_env: BTreeMap::new(),
        env,
        timeout_ms,
        files: files.into_iter().map(file).collect::<Result<_>>()?,
        collect,
    }))
}

fn file(SentFile { path, text, data }: SentFile) -> Result<(String, Bytes)> {
    validate::path("files", Some(&path))?;
    match (text, data) {
        (Some(text), None) => Ok((path, text.into())),
        (None, Some(data)) => Ok((path, data.0)),
        _ => Err(Error::invalid(format!("the file `{path:.80}` needs one of `text` and `data`"), "`data` is base64")),
    }
}

fn command(
    request: ExecRequest,
    delivery: Delivery,
    env: BTreeMap<String, String>,
    timeout_ms: Option<u64>,
) -> Result<Job> {
    if request.lang.is_some() || request.context.is_some() || request.files.is_some() || request.collect.is_some() {
        return Err(Error::invalid(
            "`lang`, `context`, `files` and `collect` need `code`",
            r#"send {"lang": "python", "code": "1 + 1"}"#,
        ));
    }
    let can_be_typed_to = request.tty.is_some() && (delivery != Delivery::Buffered || request.stdin.is_some());
    let is_plain_stream = request.open_stdin == Some(true) && request.tty.is_none() && request.shell_name.is_none();
    let program = match (request.command, request.argv) {
        (None, None) if request.sftp == Some(true) && is_plain_stream => Program::Sftp,
        _ if request.sftp == Some(true) => {
            return Err(Error::invalid(
                "`sftp` needs `open_stdin`, and no program, terminal or shell",
                "or use `stockade ssh-config`",
            ));
        }
        (Some(text), None) => validate::strings("command", [&text]).map(|()| Program::Shell(text))?,
        (None, Some(argv)) if argv.first().is_some_and(|program| !program.is_empty()) => {
            validate::strings("argv", &argv).map(|()| Program::Argv(argv))?
        }
        (None, None) if can_be_typed_to && request.shell_name.is_none() => Program::Prompt,
        _ => {
            let hint = r#"send {"command": "echo hi"} or {"argv": ["echo", "hi"]}"#;
            return Err(Error::invalid("give exactly one of `command`, `argv` and `code`, and name a program", hint));
        }
    };
    request.tty.iter().try_for_each(validate::terminal)?;
    let keeps_stdin_open = request.open_stdin == Some(true);
    if keeps_stdin_open && (delivery == Delivery::Buffered || request.stdin.is_some()) {
        let hint = "use the `/stream` route or `detach` and send all input to the process, or put it all in `stdin`";
        return Err(Error::invalid("`open_stdin` needs a stream or `detach`, and does not go with `stdin`", hint));
    }
    let command = Command {
        process: ProcessId::random()?,
        program,
        cwd: request.cwd,
        user: request.user,
        sandbox_env: BTreeMap::new(),
        env,
        open_stdin: keeps_stdin_open || request.stdin.is_some(),
        timeout_ms,
        detached: delivery == Delivery::Detached,
        tty: request.tty,
        shell_name: request.shell_name,
    };
    Ok(Job::Command(command, request.stdin.map(Bytes::from)))
}
