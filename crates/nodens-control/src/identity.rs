//! Asking a DNS server who it is (RFC 4892).

/// `id.server CH TXT`, with the id 1.
pub const QUERY: &[u8] = b"\0\x01\0\0\0\x01\0\0\0\0\0\0\x02id\x06server\0\0\x10\0\x03";
/// From the end of the question to the text: a pointer, the record's fields, and the text's length.
const TO_TEXT: usize = 2 + 10 + 1;

/// Such as `nodens 0.3.0 on worker-7`. `None` if the server is another.
pub fn in_reply(reply: &[u8]) -> Option<String> {
    let text = reply.get(QUERY.len() + TO_TEXT..)?;
    (text.starts_with(b"nodens ")).then(|| text.escape_ascii().to_string())
}
