//! The answer to a sandbox's DNS query.
#![no_main]

use std::net::Ipv4Addr;

use libfuzzer_sys::fuzz_target;
use simple_dns::rdata::{A, RData};
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};
use stockade_policy::Host;

include!(concat!(env!("OUT_DIR"), "/dns.rs"));

const STAND_IN: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 7);

fuzz_target!(|bytes: &[u8]| {
    let query = &bytes[..bytes.len().min(MAX_QUERY)];
    for given in [Some(STAND_IN), None] {
        let mut judged = None;
        let reply = answer(query, |host| {
            judged = Some(host.clone());
            given
        });
        let Some(reply) = reply else { continue };
        assert!(reply.len() <= MAX_QUERY);
        assert_eq!(reply[..2], query[..2], "the reply has another id");
        assert_eq!(answer(&reply, |_| given), None, "a reply is answered");

        let (query, reply) = (Packet::parse(query).unwrap(), Packet::parse(&reply).expect("the reply is malformed"));
        let ([asked], [echoed]) = (&query.questions[..], &reply.questions[..]) else { panic!("not one question") };
        assert_eq!((&asked.qname, asked.qtype, asked.qclass), (&echoed.qname, echoed.qtype, echoed.qclass));
        if let Some(host) = &judged {
            let name = asked.qname.to_string().to_ascii_lowercase();
            assert_eq!(*host, Host::Name(name.trim_end_matches('.').into()), "policy judged another name");
            assert_eq!(reply.rcode(), if given.is_some() { RCODE::NoError } else { RCODE::NameError });
        }
        let expected = judged.and(given).filter(|_| asked.qtype == QTYPE::TYPE(TYPE::A));
        let records: Vec<_> = reply.answers.into_iter().map(|record| record.rdata).collect();
        assert_eq!(records, Vec::from_iter(expected.map(|address| RData::A(address.into()))));
    }
});
