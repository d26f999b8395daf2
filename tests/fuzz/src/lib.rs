//! What must hold for any input. `scripts/fuzz` searches for one that breaks it, starting from
//! `inputs/`; a find goes into that folder, where the test below replays it.

use hickory_proto::op::Message;
use nodens_cache::Via;
use nodens_kube::fuzzing;
use nodens_wire::{
    AddressSet, Answer, Edns, MAX_UDP, Query, Question, Rcode, Record, Rejection, Reply, Section,
    Transport, Type,
};
use nodens_zone::{Index, Kind};

/// Whatever is asked, hickory-proto reads the reply, and it is no larger than UDP allows.
pub fn query(input: &[u8]) {
    let Some(query) = Query::parse(input) else {
        return;
    };
    let name = query.question.name.as_bytes();
    let mut out = Vec::new();
    let mut reply = Reply::new(&query, Transport::Udp, MAX_UDP, &mut out);
    let record = Record {
        owner: name,
        rtype: Type::CNAME,
        ttl: 1,
        rdata: name,
    };
    while query.rejection().is_none()
        && (reply.push(Section::Answer, record).is_ok() || reply.retry_compressed())
    {}
    reply.finish(
        query.rejection().map_or(Rcode::NOERROR, Rejection::rcode),
        [],
        "",
    );
    let message = Message::from_vec(&out).expect("the reply is well formed");
    assert!(out.len() <= if message.edns.is_some() { 1232 } else { 512 });
    assert!(!query.question.name.to_string().contains(char::is_control));
    query.question.name.reversed_address();
}

/// Whatever a client asks and an upstream says, `respond` comes to an end with a reply that fits.
/// A failure has a reason, and no cluster name goes to an outside resolver.
///
/// The input is a byte of options, the query's length, the query, and what upstreams answer.
pub fn respond(input: &[u8]) {
    let Some((&[options, len], rest)) = input.split_first_chunk() else {
        return;
    };
    let (packet, upstream) = rest.split_at(rest.len().min(len.into()));
    let transport = if options & 0x80 == 0 {
        Transport::Udp
    } else {
        Transport::Tcp
    };
    let Some(exchange) = nodens_resolve::fuzzing::exchange(packet, transport, options, upstream)
    else {
        return;
    };
    let reply = &exchange.reply;
    assert_eq!(reply[..2], packet[..2]);
    let max_udp_size = if options & 0x20 == 0 { 8192 } else { 600 };
    let offered = Message::from_vec(packet).map_or(u16::MAX, |query| query.max_payload());
    assert!(transport == Transport::Tcp || reply.len() <= offered.min(max_udp_size).into());
    let is_failure = !matches!(reply[3] & 0xf, 0 | 3);
    assert!(exchange.reason.is_some() || !is_failure);
    // An upstream's records are passed on as they are, and hickory-proto dislikes some.
    if exchange.fetched.is_empty() {
        Message::from_vec(reply).expect("the reply is well formed");
    }
    let domain = "cluster.local".parse().expect("it is a name");
    assert!(exchange.fetched.len() <= 8);
    for (question, via) in &exchange.fetched {
        assert!(*via == Via::ClusterDns || question.name.below(&domain).is_none());
    }
}

/// An upstream's answer reads the same after it has been relayed, compressed or not.
pub fn answer(input: &[u8]) {
    let Some((&[qtype], packet)) = input.split_first_chunk() else {
        return;
    };
    let question = Question::new(
        "www.example".parse().expect("it is a name"),
        Type(qtype.into()),
    );
    let Ok(answer) = Answer::parse(packet, 0, &question) else {
        return;
    };
    let asked = question.encode(0, Edns::On);
    let query = Query::parse(&asked).expect("it is a query");
    for transport in [Transport::Udp, Transport::Tcp] {
        let records = answer.records(&question.name);
        let mut out = Vec::new();
        let mut reply = Reply::new(&query, transport, MAX_UDP, &mut out);
        let whole = loop {
            let whole = records
                .clone()
                .try_for_each(|(section, record)| reply.push(section, record))
                .is_ok();
            if !reply.retry_compressed() {
                break whole;
            }
        };
        reply.finish(answer.rcode, [], "");
        assert!(
            out.len()
                <= if transport == Transport::Udp {
                    1232
                } else {
                    65535
                }
        );
        if whole {
            let again = Answer::parse(&out, 0, &question).expect("the reply is well formed");
            assert!(
                again
                    .records(&question.name)
                    .eq(answer.records(&question.name))
            );
            // A rotation moves addresses within their set, and nothing else.
            if let Some(addresses) = AddressSet::find(&out) {
                addresses.rotate(&mut out, 1);
                let rotated = Answer::parse(&out, 0, &question).expect("it is still well formed");
                let [before, after] = [&again, &rotated].map(|answer| {
                    let mut records: Vec<_> = answer.records(&question.name).collect();
                    records.sort_by_key(|&(section, record)| {
                        (
                            section,
                            record.owner,
                            record.rtype,
                            record.ttl,
                            record.rdata,
                        )
                    });
                    records
                });
                assert_eq!(before, after);
            }
        }
    }
}

/// A list reads the same in any chunks, and no list, watch or object in one panics.
pub fn frames(input: &[u8]) {
    let Some((&[chunk], stream)) = input.split_first_chunk() else {
        return;
    };
    let whole = fuzzing::list(stream, usize::MAX);
    assert_eq!(whole, fuzzing::list(stream, usize::from(chunk) + 1));

    let mut items = fuzzing::watched(stream);
    items.extend(whole.into_iter().flat_map(|list| list.items));
    let mut objects = Vec::new();
    for item in items {
        for kind in Kind::ALL {
            objects.extend(fuzzing::decode(kind, item.clone()));
        }
    }
    Index::build(objects, 0);
}

#[test]
fn the_kept_inputs_pass() {
    for (folder, check) in [
        ("query", query as fn(&[u8])),
        ("answer", answer),
        ("respond", respond),
        ("frames", frames),
    ] {
        let files =
            std::fs::read_dir(format!("{}/inputs/{folder}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        assert!(
            files
                .map(|file| check(&std::fs::read(file.unwrap().path()).unwrap()))
                .count()
                > 0
        );
    }
}
