//! Answers a sandbox's DNS queries by itself.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use simple_dns::rdata::{A, RData};
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};
use stockade_api::{Action, IDENTITY_HOST};
use stockade_policy::Host;
use tokio::net::UdpSocket;

use crate::Egress;
use crate::denials::Attempt;

const MAX_QUERY: usize = 512;
const TTL_S: u32 = 5;
/// The server's time is not the sandbox's to spend, so it gets this many answers in each period.
const BURST: usize = 100;
const PERIOD: Duration = Duration::from_millis(100);

pub async fn serve(socket: UdpSocket, egress: Arc<Egress>) {
    let mut query = [0; MAX_QUERY];
    loop {
        let period_ends = tokio::time::Instant::now() + PERIOD;
        for _ in 0..BURST {
            let Ok((length, asker)) = socket.recv_from(&mut query).await else { return };
            let mut refused = None;
            let reply = answer(&query[..length], |host| match egress.rules().look_up(host) {
                verdict if verdict.action == Action::Deny && host.to_string() != IDENTITY_HOST => {
                    refused = Some((host.clone(), verdict));
                    None
                }
                _ => Some(egress.names.lock().stand_in(host)),
            });
            if let Some((host, verdict)) = refused {
                egress.deny(Attempt { host: &host, port: None, request: None }, &verdict).await;
            }
            if let Some(reply) = reply {
                let _ = socket.send_to(&reply, asker).await;
            }
        }
        tokio::time::sleep_until(period_ends).await;
    }
}

/// A name without a stand-in does not exist. One that has one has no other record, so programs use IPv4.
fn answer(query: &[u8], stand_in: impl FnOnce(&Host) -> Option<Ipv4Addr>) -> Option<Vec<u8>> {
    // One question, and at most one record, for EDNS: more would only be work to parse.
    let [0, 1, 0, 0, 0, 0, 0, 0 | 1] = query.get(4..12)? else { return None };
    let query = Packet::parse(query).ok().filter(|query| !query.has_flags(PacketFlag::RESPONSE))?;
    let [question] = &query.questions[..] else { return None };
    let mut reply = Packet::new_reply(query.id());
    reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
    reply.questions.push(question.clone());
    let host = question.qname.to_string().parse().ok().filter(|host| matches!(host, Host::Name(_)));
    let is_for_address = [TYPE::A, TYPE::AAAA].map(QTYPE::TYPE).contains(&question.qtype);
    match host.map(|host| is_for_address.then(|| stand_in(&host))) {
        Some(Some(Some(address))) if question.qtype == QTYPE::TYPE(TYPE::A) => {
            reply.answers.push(ResourceRecord::new(
                question.qname.clone(),
                CLASS::IN,
                TTL_S,
                RData::A(A::from(address)),
            ));
        }
        None | Some(Some(None)) => *reply.rcode_mut() = RCODE::NameError,
        Some(_) => {}
    }
    reply.build_bytes_vec_compressed().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUERY: &[u8] = b"\x12\x34\x01\x00\x00\x01\0\0\0\0\0\0\x01A\x04test\0\0\x01\0\x01";

    #[test]
    fn a_name_gets_its_stand_in_or_does_not_exist() {
        let found =
            answer(QUERY, |host| (host.to_string() == "a.test").then_some(Ipv4Addr::new(198, 18, 0, 7))).unwrap();
        assert!(found.starts_with(b"\x12\x34\x81\x80") && found.ends_with(&[198, 18, 0, 7]));
        assert!(answer(QUERY, |_| None).unwrap().starts_with(b"\x12\x34\x81\x83"));
    }

    #[test]
    fn a_damaged_query_gets_a_short_reply_or_none() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..50_000 {
            let mut query = [QUERY, &[0xc0, 12, 0, 41, 0, 1, 0, 0, 0, 0, 0, 4, 1, 2, 3, 4]].concat();
            for _ in 0..rng.usize(1..4) {
                let at = rng.usize(..query.len());
                query[at] = if rng.bool() { rng.u8(..4) } else { rng.u8(..) };
            }
            query.truncate(rng.usize(..2 * query.len()));
            assert!(answer(&query, |_| Some(Ipv4Addr::LOCALHOST)).is_none_or(|reply| reply.len() <= MAX_QUERY));
        }
    }
}
