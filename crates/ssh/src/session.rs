//! One channel's command, shell or SFTP server.

use std::collections::BTreeMap;

use futures_util::stream;
use russh::server::Msg;
use russh::{Channel, ChannelMsg, ChannelReadHalf, ChannelWriteHalf, Sig};
use stockade_api::{Error, ExecEvent, ExecRequest, Result, TerminalSize};
use stockade_client::{Events, RemoteProcess};

use crate::Place;

const STDERR: u32 = 1;
const SIGHUP: i32 = 1;
/// What `ssh` itself exits with when it fails.
const FAILURE: u32 = 255;
/// What editors and `ssh HOST < script` expect of a shell without a terminal.
const PLAIN_SHELL: &str = "[ -x /bin/bash ] && exec /bin/bash -l; exec /bin/sh -l";

fn size(cols: u32, rows: u32) -> TerminalSize {
    let (usual, bounded) = (TerminalSize::default(), |count: u32| Some(count.min(2000) as u16).filter(|it| *it > 0));
    TerminalSize { cols: bounded(cols).unwrap_or(usual.cols), rows: bounded(rows).unwrap_or(usual.rows) }
}

pub async fn serve(place: Place, channel: Channel<Msg>) {
    let (mut input, output) = channel.split();
    let code = match run(&place, &mut input, &output).await {
        Ok(Some(code)) => code,
        Ok(None) => return,
        Err(error) => {
            let _ = output.extended_data_bytes(STDERR, format!("stockade: {error}\r\n")).await;
            FAILURE
        }
    };
    let _ = (output.exit_status(code).await, output.eof().await, output.close().await);
}

/// Reads the requests that come before the command's start.
async fn request(input: &mut ChannelReadHalf) -> Result<Option<ExecRequest>> {
    let (mut request, mut env) = (ExecRequest { open_stdin: Some(true), ..ExecRequest::default() }, BTreeMap::new());
    loop {
        match input.wait().await {
            Some(ChannelMsg::RequestPty { term, col_width, row_height, .. }) => {
                request.tty = Some(size(col_width, row_height));
                env.extend(Some(("TERM".into(), term)).filter(|(_, term)| !term.is_empty()));
                continue;
            }
            // Debian's `ssh` sends the user's locale, which few images have.
            Some(ChannelMsg::SetEnv { variable_name: name, variable_value, .. })
                if name != "LANG" && !name.starts_with("LC_") =>
            {
                env.insert(name, variable_value);
                continue;
            }
            Some(ChannelMsg::RequestShell { .. }) => {
                request.command = request.tty.is_none().then(|| PLAIN_SHELL.into())
            }
            Some(ChannelMsg::Exec { command, .. }) => {
                let unreadable = |_| Error::invalid("the command is not UTF-8", "write other bytes as $'\\xff'");
                request.command = Some(String::from_utf8(command).map_err(unreadable)?);
            }
            Some(ChannelMsg::RequestSubsystem { name, .. }) if name == "sftp" => {
                (request.sftp, request.tty) = (Some(true), None)
            }
            None | Some(ChannelMsg::Close) => return Ok(None),
            Some(_) => continue,
        }
        return Ok(Some(ExecRequest { env: Some(env), ..request }));
    }
}

/// Gives the exit code, or nothing if the client has closed the channel.
async fn run(place: &Place, input: &mut ChannelReadHalf, output: &ChannelWriteHalf<Msg>) -> Result<Option<u32>> {
    let Some(request) = request(input).await? else { return Ok(None) };
    let request = ExecRequest { user: place.user.clone(), ..request };
    let mut events = place.client.exec_stream(&place.sandbox, &request).await?;
    let process = loop {
        if let ExecEvent::Started { process, .. } = events.next().await? {
            break place.client.process(&place.sandbox, process.as_str());
        }
    };
    let code = tokio::select! {
        code = pass_output(&mut events, output) => code?,
        () = pass_input(input, &process, request.tty.is_some()) => None,
    };
    if code.is_none() && request.tty.is_some() {
        let _ = process.signal(SIGHUP).await;
    }
    Ok(code)
}

async fn pass_output(events: &mut Events, output: &ChannelWriteHalf<Msg>) -> Result<Option<u32>> {
    loop {
        let sent = match events.next().await? {
            ExecEvent::Stdout(piece) => output.data_bytes(piece.into_bytes()).await,
            ExecEvent::Stderr(piece) => output.extended_data_bytes(STDERR, piece.into_bytes()).await,
            ExecEvent::Denied(denial) => {
                let text = denial.to_string().replace(char::is_control, " ");
                output.extended_data_bytes(STDERR, format!("stockade: the network refused {text}\r\n")).await
            }
            ExecEvent::Skipped(_) => return Err(Error::internal("some of the output was lost")),
            ExecEvent::Exit(outcome) => return Ok(Some(outcome.exit_code as u32)),
            _ => Ok(()),
        };
        if sent.is_err() {
            return Ok(None);
        }
    }
}

/// Returns when the channel is closed.
async fn pass_input(input: &mut ChannelReadHalf, process: &RemoteProcess, has_terminal: bool) {
    let (sender, mut chunks) = tokio::sync::mpsc::channel(8);
    let send = async {
        // A command may end, or close its input, without reading all of it.
        let _ = process.send_stdin(stream::poll_fn(move |context| chunks.poll_recv(context)), !has_terminal).await;
        std::future::pending().await
    };
    let receive = async {
        let mut sender = Some(sender);
        loop {
            match input.wait().await {
                Some(ChannelMsg::Data { data }) => {
                    if let Some(sender) = &sender {
                        let _ = sender.send(Ok(data)).await;
                    }
                }
                Some(ChannelMsg::Eof) => sender = None,
                Some(ChannelMsg::WindowChange { col_width, row_height, .. }) => {
                    drop(process.resize(size(col_width, row_height)).await)
                }
                Some(ChannelMsg::Signal { signal }) => {
                    if let Some(number) = number(&signal) {
                        let _ = process.signal(number).await;
                    }
                }
                None | Some(ChannelMsg::Close) => return,
                Some(_) => {}
            }
        }
    };
    tokio::select! {
        () = send => {}
        () = receive => {}
    }
}

fn number(signal: &Sig) -> Option<i32> {
    Some(match signal {
        Sig::HUP => SIGHUP,
        Sig::INT => 2,
        Sig::QUIT => 3,
        Sig::KILL => 9,
        Sig::USR1 => 10,
        Sig::TERM => 15,
        _ => return None,
    })
}
