//! An upstream's response, taken apart and written into a reply, as hickory-proto reads both.
#![cfg(test)]

use hickory_proto::op::{Message, OpCode, Query as Asked, ResponseCode};
use hickory_proto::rr::rdata::{A, CNAME, MX, NS, SOA, SRV, TXT};
use hickory_proto::rr::{Name, RData, Record, RecordType};
use nodens_wire::{
    AddressSet, Answer, AnswerKind, BadAnswer, Edns, ExtendedError, MAX_UDP, Query, Question,
    Rcode, Reply, Transport, Type,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn name(text: &str) -> Name {
    Name::from_ascii(text).unwrap()
}

fn record(owner: &str, ttl: u32, data: RData) -> Record {
    Record::from_rdata(name(owner), ttl, data)
}

fn address(owner: &str) -> Record {
    record(owner, 60, RData::A(A::new(192, 0, 2, 1)))
}

fn alias() -> Record {
    record(
        "www.example.",
        60,
        RData::CNAME(CNAME(name("Edge.cdn.example."))),
    )
}

fn soa() -> Record {
    record(
        "example.",
        60,
        RData::SOA(SOA::new(
            name("ns.example."),
            name("admin.example."),
            1,
            1,
            1,
            1,
            20,
        )),
    )
}

fn question() -> Question {
    Question::new("www.example".parse().unwrap(), Type::A)
}

fn response(rcode: ResponseCode, answers: Vec<Record>, authorities: Vec<Record>) -> Message {
    let mut message = Message::error_msg(7, OpCode::Query, rcode);
    message.add_query(Asked::query(name("WWW.example."), RecordType::A));
    message.answers = answers;
    message.authorities = authorities;
    message
}

fn parse(message: &Message) -> Result<Answer, BadAnswer> {
    Answer::parse(&message.to_vec().unwrap(), 7, &question())
}

fn relay(answer: &Answer, transport: Transport) -> Vec<u8> {
    let packet = question().encode(9, Edns::Off);
    let mut out = Vec::new();
    let query = Query::parse(&packet).unwrap();
    let mut reply = Reply::new(&query, transport, MAX_UDP, &mut out);
    let records = answer.records(&query.question.name);
    while records
        .clone()
        .try_for_each(|(section, record)| reply.push(section, record))
        .is_err()
        && reply.retry_compressed()
    {}
    reply.finish(answer.rcode, [], "");
    out
}

fn varied() -> Message {
    let mut message = response(
        ResponseCode::NoError,
        vec![alias(), address("edge.cdn.example.")],
        vec![soa()],
    );
    message.additionals = vec![
        record("example.", 5, RData::MX(MX::new(10, name("Mail.example.")))),
        record(
            "_a._tcp.example.",
            5,
            RData::SRV(SRV::new(0, 1, 2, name("mail.example."))),
        ),
        record(
            "mail.example.",
            5,
            RData::TXT(TXT::try_new(std::iter::once(*b"text")).unwrap()),
        ),
    ];
    message
}

#[test]
fn records_come_through_with_their_spelling_and_compressed_when_they_must_be() {
    let mut sent = varied();
    sent.answers.extend(vec![address("edge.cdn.example."); 15]);
    let packet = relay(&parse(&sent).unwrap(), Transport::Udp);
    let text = |message: &Message| {
        message
            .all_sections()
            .map(ToString::to_string)
            .collect::<Vec<_>>()
    };
    assert_eq!(text(&Message::from_vec(&packet).unwrap()), text(&sent));
    assert!(packet.len() <= sent.to_vec().unwrap().len());
}

#[test]
fn only_a_whole_answer_to_the_question_is_complete() {
    use AnswerKind::{Incomplete, Negative, Positive};
    use ResponseCode::{NXDomain, NoError, ServFail};
    let referral = record("example.", 60, RData::NS(NS(name("ns.example."))));
    for (case, rcode, answers, authorities, want) in [
        (
            "an address",
            NoError,
            vec![address("www.example.")],
            vec![],
            Positive,
        ),
        (
            "a chain, out of order",
            NoError,
            vec![address("edge.cdn.example."), alias()],
            vec![],
            Positive,
        ),
        (
            "an unfinished chain",
            NoError,
            vec![alias()],
            vec![],
            Incomplete,
        ),
        (
            "a chain to NODATA",
            NoError,
            vec![alias()],
            vec![soa()],
            Negative,
        ),
        (
            "another name's address",
            NoError,
            vec![address("bank.example.")],
            vec![],
            Incomplete,
        ),
        ("NXDOMAIN", NXDomain, vec![], vec![soa()], Negative),
        ("NXDOMAIN without SOA", NXDomain, vec![], vec![], Incomplete),
        ("a referral", NoError, vec![], vec![referral], Incomplete),
        ("a failure", ServFail, vec![], vec![soa()], Incomplete),
    ] {
        assert_eq!(
            parse(&response(rcode, answers, authorities)).unwrap().kind,
            want,
            "{case}"
        );
    }
}

#[test]
fn a_negative_answer_lasts_no_longer_than_the_soa_minimum() {
    assert_eq!(
        parse(&response(ResponseCode::NXDomain, vec![], vec![soa()]))
            .unwrap()
            .ttl(),
        20
    );
}

#[test]
fn answer_records_off_the_chain_are_dropped() {
    let message = response(
        ResponseCode::NoError,
        vec![address("bank.example."), address("www.example.")],
        vec![],
    );
    let relayed = Message::from_vec(&relay(&parse(&message).unwrap(), Transport::Udp)).unwrap();
    assert_eq!(relayed.answers, [address("www.example.")]);
}

#[test]
fn a_chain_comes_in_order_and_a_set_has_its_lowest_ttl() {
    let cname = |owner, target| record(owner, 60, RData::CNAME(CNAME(name(target))));
    let a = |ttl, last| record("b.example.", ttl, RData::A(A::new(192, 0, 2, last)));
    let first = cname("www.example.", "a.example.");
    let second = cname("a.example.", "b.example.");
    let sent = vec![a(50, 2), second.clone(), a(9, 1), first.clone(), a(70, 3)];
    let answer = parse(&response(ResponseCode::NoError, sent, vec![])).unwrap();
    let relayed = Message::from_vec(&relay(&answer, Transport::Udp)).unwrap();
    let text = |records: &[Record]| records.iter().map(ToString::to_string).collect::<Vec<_>>();
    assert_eq!(
        text(&relayed.answers),
        text(&[first, second, a(9, 2), a(9, 1), a(9, 3)])
    );
}

#[test]
fn addresses_rotate_in_a_finished_reply_however_their_owners_are_written() {
    // The owner is the question, spelt out each time, or spelt out once and then pointed to.
    for (owner, count) in [
        ("www.example.", 3),
        ("edge.cdn.example.", 2),
        ("edge.cdn.example.", 20),
    ] {
        let chain = Vec::from_iter((owner != "www.example.").then(alias));
        let addresses = (0..count).map(|last| record(owner, 60, RData::A(A::new(192, 0, 2, last))));
        let mut answers: Vec<_> = chain.iter().cloned().chain(addresses).collect();
        let sent = response(ResponseCode::NoError, answers.clone(), vec![soa()]);
        let packet = relay(&parse(&sent).unwrap(), Transport::Udp);
        for rotation in 0..25 {
            let mut rotated = packet.clone();
            AddressSet::find(&packet)
                .unwrap()
                .rotate(&mut rotated, rotation);
            let rotated = Message::from_vec(&rotated).unwrap();
            assert_eq!(
                (&rotated.answers, rotated.authorities),
                (&answers, vec![soa()])
            );
            answers[chain.len()..].rotate_left(1);
        }
    }
}

#[test]
fn an_extended_error_takes_only_the_room_that_the_records_leave() {
    let packet = question().encode(9, Edns::On);
    let query = Query::parse(&packet).unwrap();
    let error = ExtendedError {
        code: 3,
        text: "late",
    };
    for (room, expected) in [(10, Some("late")), (9, Some("")), (6, Some("")), (5, None)] {
        let mut out = Vec::new();
        let mut reply = Reply::new(&query, Transport::Udp, 600, &mut out);
        let filler = nodens_wire::Record {
            owner: query.question.name.as_bytes(),
            rtype: Type(65280),
            ttl: 1,
            rdata: &vec![0; 600 - packet.len() - 12 - room],
        };
        reply.push(nodens_wire::Section::Answer, filler).unwrap();
        reply.finish(Rcode::NOERROR, [error], "");
        assert!(out.len() <= 600 && Message::from_vec(&out).is_ok());
        let read = Answer::parse(&out, 9, &question()).unwrap();
        assert_eq!(
            read.extended_errors().next().map(|error| error.text),
            expected
        );
    }
}

#[test]
fn another_id_name_or_type_is_unrelated() {
    let packet = varied().to_vec().unwrap();
    let other_name = Question::new("ww.example".parse().unwrap(), Type::A);
    for (id, question) in [
        (8, question()),
        (7, other_name),
        (
            7,
            Question {
                qtype: Type::AAAA,
                ..question()
            },
        ),
    ] {
        assert_eq!(
            Answer::parse(&packet, id, &question),
            Err(BadAnswer::Unrelated)
        );
    }
}

#[test]
fn a_pointer_to_itself_is_malformed() {
    let mut packet = response(ResponseCode::NoError, vec![], vec![])
        .to_vec()
        .unwrap();
    packet[7] = 1;
    let here = u8::try_from(packet.len()).unwrap();
    packet.extend([0xc0, here, 0, 1, 0, 1, 0, 0, 0, 1, 0, 4, 1, 2, 3, 4]);
    assert_eq!(
        Answer::parse(&packet, 7, &question()),
        Err(BadAnswer::Malformed)
    );
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 20_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_response_is_refused_or_relayed_faithfully(damage in prop::collection::vec((any::<usize>(), any::<u8>()), 1..4)) {
        let mut packet = varied().to_vec().unwrap();
        for (at, byte) in damage {
            let at = at % packet.len();
            packet[at] = byte;
        }
        if let Ok(answer) = Answer::parse(&packet, 7, &question()) {
            let again = Answer::parse(&relay(&answer, Transport::Tcp), 9, &question()).unwrap();
            let asked = question().name;
            prop_assert!(again.records(&asked).eq(answer.records(&asked)));
        }
    }
}

#[test]
fn a_reply_with_no_question_is_believed_only_as_an_error() {
    for (rcode, is_believed) in [
        (ResponseCode::FormErr, true),
        (ResponseCode::NotImp, true),
        (ResponseCode::ServFail, true),
        (ResponseCode::Refused, true),
        (ResponseCode::NXDomain, false),
        (ResponseCode::NoError, false),
    ] {
        let bare = Message::error_msg(7, OpCode::Query, rcode);
        assert_eq!(parse(&bare).is_ok(), is_believed, "{rcode}");
    }
}

#[test]
fn a_referral_is_told_from_nodata_and_from_an_answer() {
    let ns = || record("example.", 60, RData::NS(NS(name("ns.example."))));
    let is_referral = |answers, authorities, authoritative| {
        let mut message = response(ResponseCode::NoError, answers, authorities);
        message.metadata.authoritative = authoritative;
        parse(&message).unwrap().is_referral()
    };
    assert!(is_referral(vec![], vec![ns()], false));
    assert!(!is_referral(vec![], vec![ns()], true));
    assert!(!is_referral(vec![], vec![ns(), soa()], false));
    assert!(!is_referral(vec![], vec![], false));
    assert!(!is_referral(vec![alias()], vec![ns()], false));
}
