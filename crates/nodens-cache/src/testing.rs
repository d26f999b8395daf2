//! Upstream answers for tests. `author` tells which upstream gave one.

use nodens_wire::{Answer, Edns, Question};

/// Where the header has the low byte of each count.
const ANSWERS: usize = 7;
const AUTHORITIES: usize = 9;

pub fn address(question: &Question, author: u8, ttl: u32) -> Answer {
    with_record(question, 0, ANSWERS, 1, ttl, &[192, 0, 2, author])
}

/// The author is in the last byte of the SOA's minimum, which is high.
pub fn negative(question: &Question, author: u8, ttl: u32) -> Answer {
    let soa = [&[0; 20][..], &[1, author]].concat();
    with_record(question, 3, AUTHORITIES, 6, ttl, &soa)
}

fn with_record(
    question: &Question,
    rcode: u8,
    count_at: usize,
    rtype: u8,
    ttl: u32,
    data: &[u8],
) -> Answer {
    let mut packet = question.encode(0, Edns::Off);
    packet[2..4].copy_from_slice(&[0x80, rcode]);
    packet[count_at] = 1;
    packet.extend([0xc0, 12, 0, rtype, 0, 1]);
    packet.extend(ttl.to_be_bytes());
    packet.extend([0, u8::try_from(data.len()).expect("it is short")]);
    packet.extend(data);
    Answer::parse(&packet, 0, question).expect("it is well formed")
}
