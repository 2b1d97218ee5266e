use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use stockade_api::{Code, Error, Result};
use stockade_client::Client;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::{connect, print};

const BUFFER: usize = 64 * 1024;

#[derive(clap::Args)]
#[command(
    after_help = "It prints the address that it listens on, and runs until it is interrupted or the sandbox is gone."
)]
pub struct Args {
    /// A name, an id or a unique prefix of an id
    id: String,
    /// A port in the sandbox. Nothing need listen on it yet
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,
    /// Where to listen. Whoever reaches it needs no key [default: the same port on 127.0.0.1, or any free one]
    #[arg(long, value_name = "[IP:]PORT", value_parser = parse_address)]
    listen: Option<SocketAddr>,
}

fn parse_address(text: &str) -> std::result::Result<SocketAddr, String> {
    let on_loopback = text.parse().map(|port: u16| (Ipv4Addr::LOCALHOST, port).into());
    on_loopback.or_else(|_| text.parse()).map_err(|_| "write a port, or an address such as 127.0.0.1:8000".into())
}

impl Args {
    pub async fn execute(self) -> Result<()> {
        let client = connect::client()?;
        let id = client.get(&self.id).await?.id.to_string();
        let address = self.listen.unwrap_or((Ipv4Addr::LOCALHOST, self.port).into());
        let listener = match TcpListener::bind(address).await {
            Err(_) if self.listen.is_none() => TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await,
            bound => bound,
        };
        let failed =
            |error| Error::invalid(format!("cannot listen on {address}: {error}"), "choose another with --listen");
        let listener = listener.map_err(failed)?;
        print::line(listener.local_addr().map_err(failed)?)?;

        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                accepted = listener.accept() => match accepted {
                    Ok((near, _)) => drop(connections.spawn(carry(client.clone(), id.clone(), self.port, near))),
                    Err(error) => {
                        print::note(format_args!("cannot accept a connection: {error}"));
                        tokio::time::sleep(Duration::from_millis(100)).await;
                    }
                },
                Some(Ok(ended)) = connections.join_next() => match ended {
                    Err(error) if matches!(error.code, Code::SandboxNotFound | Code::Unauthenticated) => return Err(error),
                    Err(error) => print::error(&error),
                    Ok(()) => {}
                },
            }
        }
    }
}

async fn carry(client: Client, id: String, port: u16, mut near: TcpStream) -> Result<()> {
    let _ = near.set_nodelay(true);
    let mut far = client.connect(&id, port).await?;
    // Either side's going is the connection's ordinary end.
    let _ = tokio::io::copy_bidirectional_with_sizes(&mut near, &mut far, BUFFER, BUFFER).await;
    Ok(())
}
