//! What is not a plain query, and TCP.

use std::io::{ErrorKind, Read as _, Write as _};
use std::net::{Shutdown, SocketAddr};
use std::sync::{Arc, Barrier};

use hickory_proto::op::{Edns, Message, OpCode, ResponseCode};
use proptest::prelude::*;

use crate::conformance;
use crate::support::{
    Agent, Client, Launch, Mock, address_record, answer, eventually, headless, loopback,
    property_runner, query, slice, summary,
};

const WEB: &str = "web.shop.svc A";

fn agent(flags: &str) -> Agent {
    Launch::new()
        .objects(&conformance::cluster())
        .flags(flags)
        .start()
}

fn packet(question: &str) -> Vec<u8> {
    query(question).to_vec().unwrap()
}

fn edited(edit: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut bytes = packet(WEB);
    edit(&mut bytes);
    bytes
}

#[test]
fn each_odd_message_gets_its_own_error() {
    const OPT: [u8; 11] = [0, 0, 41, 4, 0, 0, 0, 0, 0, 0, 0];
    let with_additional = |records: &[&[u8]]| {
        edited(|bytes| {
            bytes[11] = records.len().try_into().unwrap();
            bytes.extend(records.concat());
        })
    };
    let agent = agent("");
    for (case, packet, want) in [
        (
            "no question",
            edited(|bytes| bytes[5] = 0)[..12].to_vec(),
            ResponseCode::FormErr,
        ),
        (
            "two questions",
            edited(|bytes| {
                bytes[5] = 2;
                bytes.extend_from_within(12..);
            }),
            ResponseCode::FormErr,
        ),
        (
            "a cut question",
            packet(WEB)[..20].to_vec(),
            ResponseCode::FormErr,
        ),
        (
            "a pointer in the question",
            edited(|bytes| bytes[12..14].copy_from_slice(&[0xc0, 12])),
            ResponseCode::FormErr,
        ),
        (
            "a missing record",
            edited(|bytes| bytes[11] = 1),
            ResponseCode::FormErr,
        ),
        (
            "two OPTs",
            with_additional(&[&OPT, &OPT]),
            ResponseCode::FormErr,
        ),
        (
            "an OPT off the root",
            with_additional(&[&[&[1, b'x'], &OPT[..]].concat()]),
            ResponseCode::FormErr,
        ),
        (
            "a cut option",
            with_additional(&[&[&OPT[..10], &[4, 0, 1, 0, 9]].concat()]),
            ResponseCode::FormErr,
        ),
        (
            "an unknown option",
            with_additional(&[&[&OPT[..10], &[4, 0xfd, 1, 0, 0]].concat()]),
            ResponseCode::NoError,
        ),
        (
            "an update",
            edited(|bytes| bytes[2] |= 5 << 3),
            ResponseCode::NotImp,
        ),
        (
            "a notify",
            edited(|bytes| bytes[2] |= 4 << 3),
            ResponseCode::NotImp,
        ),
        (
            "class CHAOS",
            edited(|bytes| *bytes.last_mut().unwrap() = 3),
            ResponseCode::Refused,
        ),
        ("AXFR", packet("cluster.local. AXFR"), ResponseCode::Refused),
        (
            "IXFR",
            edited(|bytes| *bytes.iter_mut().nth_back(2).unwrap() = 251),
            ResponseCode::Refused,
        ),
    ] {
        let mut connection = agent.connect().unwrap();
        connection.send(&packet).unwrap();
        for reply in [agent.raw(&packet).unwrap(), connection.receive().unwrap()] {
            assert_eq!(
                Message::from_vec(&reply).unwrap().metadata.response_code,
                want,
                "{case}"
            );
            assert_eq!(
                (&reply[..2], reply[2] & 0x78),
                (&packet[..2], packet[2] & 0x78),
                "{case}"
            );
        }
    }
}

#[test]
fn a_later_edns_version_gets_badvers_and_do_is_echoed() {
    let agent = agent("");
    let mut message = query(WEB);
    message.set_edns(Edns::new().set_version(1).set_dnssec_ok(true).clone());
    let reply = agent.udp(&message);
    let edns = reply.edns.unwrap();
    assert_eq!(u16::from(reply.metadata.response_code), 16);
    assert_eq!(
        (
            edns.version(),
            edns.max_payload(),
            edns.flags().dnssec_ok,
            reply.answers.len()
        ),
        (0, 1232, true, 0)
    );
}

#[test]
fn responses_and_fragments_get_silence() {
    let agent = agent("");
    let socket = agent.socket();
    let real = packet("ghost.shop.svc A");
    let mut buffer = [0; 512];
    for packet in [&[][..], &[1; 11], &edited(|bytes| bytes[2] |= 0x80), &real] {
        socket.send(packet).unwrap();
    }
    let len = socket.recv(&mut buffer).unwrap();
    assert_eq!(
        summary(&Message::from_vec(&buffer[..len]).unwrap()),
        "NXDOMAIN"
    );
    assert_eq!(
        agent.metric("nodens_dns_dropped_total reason=\"not_a_query\""),
        3
    );
}

#[test]
fn hickory_decodes_every_reply_within_the_clients_size_for_any_bytes_sent() {
    let upstream = Mock::new(|request| {
        Some(answer(
            request,
            (0..90).map(|n| address_record(request, 60, [192, 0, 2, n])),
        ))
    });
    let many = slice("many", 1, (1..200).map(|n| format!("10.3.0.{n}")));
    let objects = [conformance::cluster(), headless("many"), many].concat();
    let agent = Launch::new()
        .objects(&objects)
        .upstream(upstream.address)
        .start();

    let mut questions: Vec<String> = conformance::cases()
        .iter()
        .map(|case| case["ask"].as_str().unwrap().to_owned())
        .collect();
    questions.extend(
        ["many.shop.svc A", "many.shop.svc SRV", "many.shop.svc ANY"]
            .repeat(10)
            .into_iter()
            .map(str::to_owned),
    );
    let damage = prop::collection::vec((any::<usize>(), any::<u8>()), 0..4);
    let damaged = (
        prop::sample::select(questions),
        any::<Option<u16>>(),
        damage,
        0..400_usize,
    )
        .prop_map(|(question, size, damage, keep)| {
            let mut message = query(&question);
            message.edns = size.map(|size| Edns::new().set_max_payload(size % 10_000).clone());
            let mut packet = message.to_vec().unwrap();
            for (at, byte) in damage {
                let at = at % packet.len();
                packet[at] = byte;
            }
            packet.truncate(keep);
            packet
        });
    let packets = prop_oneof![9 => damaged, 1 => prop::collection::vec(any::<u8>(), 0..600)];
    let connection = std::cell::RefCell::new(agent.connect().unwrap());
    let outcome = property_runner(5000, 4).run(&packets, |packet| {
        let mut connection = connection.borrow_mut();
        connection.send(&packet).unwrap();
        // Were there a reply to these, it would be taken for the next one's, whose id differs.
        if packet.len() < 12 || packet[2] & 0x80 != 0 {
            return Ok(());
        }
        let datagram = agent.raw(&packet).unwrap();
        let has_opt = Message::from_vec(&datagram).unwrap().edns.is_some();
        let offered = Message::from_vec(&packet)
            .map_or(if has_opt { 8192 } else { 512 }, |query| {
                query.max_payload()
            });
        prop_assert!(datagram.len() <= offered.min(8192).into());
        for bytes in [datagram, connection.receive().unwrap()] {
            let reply = Message::from_vec(&bytes).unwrap();
            prop_assert_eq!(&bytes[..2], &packet[..2]);
            prop_assert!(
                reply.metadata.op_code == OpCode::Query
                    || reply.metadata.response_code == ResponseCode::NotImp
            );
        }
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn tcp_replies_leave_as_they_are_ready_even_after_a_half_close() {
    let release = Arc::new(Barrier::new(2));
    let held = Arc::clone(&release);
    let upstream = Mock::new(move |request| {
        if !request.is_probe() {
            held.wait();
        }
        Some(answer(
            request,
            [address_record(request, 60, [192, 0, 2, 1])],
        ))
    });
    let agent = agent(&format!("--upstream {}", upstream.address));
    let mut connection = agent.connect().unwrap();
    for question in std::iter::once("slow.example. A").chain([WEB; 500]) {
        connection.send(&packet(question)).unwrap();
    }
    connection.0.shutdown(Shutdown::Write).unwrap();
    let mut next = || summary(&Message::from_vec(&connection.receive().unwrap()).unwrap());
    assert!((0..500).all(|_| next() == "A 10.96.1.10"));
    release.wait();
    assert_eq!(next(), "A 192.0.2.1");
    assert_eq!(
        connection.receive().unwrap_err().kind(),
        ErrorKind::UnexpectedEof
    );
}

#[test]
fn a_tcp_query_may_come_byte_by_byte_but_a_half_sent_one_is_timed_out() {
    let agent = agent("");
    let mut connection = agent.connect().unwrap();
    let bytes = packet(WEB);
    for byte in [
        &[0, bytes.len().try_into().unwrap()],
        &bytes[..],
        &[0, 30, 1],
    ]
    .concat()
    {
        connection.0.write_all(&[byte]).unwrap();
    }
    assert_eq!(
        summary(&Message::from_vec(&connection.receive().unwrap()).unwrap()),
        "A 10.96.1.10"
    );
    assert_eq!(connection.0.read(&mut [0]).unwrap(), 0);
}

#[test]
fn connections_past_the_limit_are_closed_until_there_is_room() {
    let agent = agent("--max-tcp-connections 3");
    let works = || {
        agent.connect().and_then(|mut tcp| {
            tcp.send(&packet(WEB))
                .and_then(|()| tcp.receive())
                .map(|_| tcp)
        })
    };
    let held = [(); 3].map(|()| works().unwrap());
    assert!(works().is_err());
    assert_eq!(agent.metric("nodens_tcp_connection_rejects_total"), 1);
    assert_eq!(agent.ask(WEB), "A 10.96.1.10");
    drop(held);
    eventually("there is room", || works().is_ok());
}

#[test]
fn several_workers_serve_several_addresses_in_both_families() {
    let upstream = Mock::constant(1);
    let agent = agent(&format!(
        "--workers 3 --listen [::1]:0 --listen {} --upstream {}",
        loopback(0),
        upstream.address
    ));
    let log = agent.log();
    let lines = log.lines().filter(|line| line.contains("serving DNS"));
    let addresses: Vec<SocketAddr> = lines
        .map(|line| line.split("address=").nth(1).unwrap().parse().unwrap())
        .collect();
    assert_eq!(addresses.len(), 3);
    for client in addresses.into_iter().map(Client::new) {
        assert!((0..20).all(|n| client.ask(WEB) == "A 10.96.1.10"
            && client.ask(&format!("{n}.example. A")) == "A 192.0.2.1"));
        assert_eq!(summary(&client.tcp(&query(WEB))), "A 10.96.1.10");
    }
}
