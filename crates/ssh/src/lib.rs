//! An SSH server for one sandbox, which turns each channel into calls to the REST API. Internal.
//!
//! It serves only the program that started it, over a pipe, so it asks for no credentials: the API's key is what counts.
#![forbid(unsafe_code)]

mod session;

use std::sync::Arc;
use std::time::Duration;

use russh::keys::ssh_key::private::Ed25519Keypair;
use russh::server::{Auth, ChannelOpenHandle, Config, Handler, Msg, Session};
use russh::{Channel, ChannelId, ChannelOpenFailure, MethodKind, Pty};
use stockade_api::{Error, Result};
use stockade_client::Client;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::JoinSet;

/// Stands for the template's own user.
pub const DEFAULT_USER: &str = "default";
/// How long terminals get to be hung up once the client has gone.
const LAST_WORDS: Duration = Duration::from_secs(2);

#[derive(Clone)]
struct Place {
    client: Client,
    sandbox: String,
    user: Option<String>,
}

struct Server {
    place: Place,
    sessions: Arc<tokio::sync::Mutex<JoinSet<()>>>,
}

/// Until the client goes.
pub async fn serve(
    client: Client,
    sandbox: String,
    pipe: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> Result<()> {
    let mut seed = [0; 32];
    getrandom::fill(&mut seed).map_err(Error::internal)?;
    let mut config = Config::default();
    config.keys = vec![Ed25519Keypair::from_seed(&seed).into()];
    (config.methods, config.inactivity_timeout) = ([MethodKind::None][..].into(), None);
    // All that a client's window lets it send fits, so a command that does not read holds up no other channel.
    config.channel_buffer_size = 4096;
    let sessions = Arc::<tokio::sync::Mutex<JoinSet<()>>>::default();
    let server = Server { place: Place { client, sandbox, user: None }, sessions: sessions.clone() };
    let not_ssh = |error| {
        Error::invalid(format!("the input is not SSH: {error}"), "run `stockade ssh-config`, then `ssh ID.stockade`")
    };
    // A client's going is the connection's ordinary end.
    let _ = russh::server::run_stream(Arc::new(config), pipe, server).await.map_err(not_ssh)?.await;
    let mut sessions = sessions.lock().await;
    let _ = tokio::time::timeout(LAST_WORDS, async { while sessions.join_next().await.is_some() {} }).await;
    Ok(())
}

type Handled = std::result::Result<(), russh::Error>;

/// A channel's requests are answered here, and acted on by its task, which gets them too.
impl Handler for Server {
    type Error = russh::Error;

    async fn auth_none(&mut self, user: &str) -> std::result::Result<Auth, russh::Error> {
        self.place.user = (user != DEFAULT_USER).then(|| user.into());
        Ok(Auth::Accept)
    }

    async fn channel_open_session(
        &mut self,
        channel: Channel<Msg>,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Handled {
        reply.accept().await;
        let mut sessions = self.sessions.lock().await;
        while sessions.try_join_next().is_some() {}
        sessions.spawn(session::serve(self.place.clone(), channel));
        Ok(())
    }

    /// Only to the sandbox's own ports. Forwarding the other way, or an agent, would be a way out that no policy sees.
    async fn channel_open_direct_tcpip(
        &mut self,
        channel: Channel<Msg>,
        host: &str,
        port: u32,
        _: &str,
        _: u32,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Handled {
        let port = u16::try_from(port).ok().filter(|_| ["localhost", "127.0.0.1", "::1", "0.0.0.0"].contains(&host));
        let Place { client, sandbox, .. } = self.place.clone();
        tokio::spawn(async move {
            let Some(port) = port else { return reply.reject(ChannelOpenFailure::AdministrativelyProhibited).await };
            let Ok(mut far) = client.connect(&sandbox, port).await else {
                return reply.reject(ChannelOpenFailure::ConnectFailed).await;
            };
            reply.accept().await;
            let _ =
                tokio::io::copy_bidirectional_with_sizes(&mut channel.into_stream(), &mut far, 1 << 16, 1 << 16).await;
        });
        Ok(())
    }

    async fn pty_request(
        &mut self,
        id: ChannelId,
        _: &str,
        _: u32,
        _: u32,
        _: u32,
        _: u32,
        _: &[(Pty, u32)],
        session: &mut Session,
    ) -> Handled {
        session.channel_success(id)
    }

    async fn env_request(&mut self, id: ChannelId, _: &str, _: &str, session: &mut Session) -> Handled {
        session.channel_success(id)
    }

    async fn shell_request(&mut self, id: ChannelId, session: &mut Session) -> Handled {
        session.channel_success(id)
    }

    async fn exec_request(&mut self, id: ChannelId, _: &[u8], session: &mut Session) -> Handled {
        session.channel_success(id)
    }

    async fn subsystem_request(&mut self, id: ChannelId, name: &str, session: &mut Session) -> Handled {
        if name == "sftp" { session.channel_success(id) } else { session.channel_failure(id) }
    }

    async fn x11_request(
        &mut self,
        id: ChannelId,
        _: bool,
        _: &str,
        _: &str,
        _: u32,
        session: &mut Session,
    ) -> Handled {
        session.channel_failure(id)
    }
}
