//! The syntax of a Corefile: lines of words, each of which may open a block.

use std::fmt;
use std::sync::Arc;

/// Server blocks, plugins and their options need three.
const MAX_DEPTH: usize = 8;
const MAX_SHOWN_CHARS: usize = 200;

/// Where a directive stands, for a person to find it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Line {
    /// `None` for the Corefile itself.
    pub file: Option<Arc<str>>,
    /// 0 for a Corefile that cannot be read. `text` then says why.
    pub number: usize,
    /// It holds nothing that a terminal or a log would obey.
    pub text: Arc<str>,
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { file, number, text } = self;
        match (number, file) {
            (0, _) => f.write_str(text),
            (_, None) => write!(f, "line {number} of the Corefile has `{text}`"),
            (_, Some(file)) => write!(f, "line {number} of {file} has `{text}`"),
        }
    }
}

pub(crate) fn printable(text: impl Iterator<Item = char>) -> Arc<str> {
    let safe = text.map(|char| if matches!(char, ' '..='~') { char } else { '?' });
    safe.take(MAX_SHOWN_CHARS).collect::<String>().into()
}

/// Why a Corefile cannot be used at all.
#[derive(Debug, PartialEq, Eq)]
pub struct Fault {
    file: Option<Arc<str>>,
    line: usize,
    cause: String,
}

impl Fault {
    pub(crate) fn at(line: &Line, cause: impl Into<String>) -> Self {
        Self {
            file: line.file.clone(),
            line: line.number,
            cause: cause.into(),
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(file) = &self.file {
            write!(f, "{file}, ")?;
        }
        write!(f, "line {}: {}", self.line, self.cause)
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Directive {
    pub line: Line,
    pub words: Vec<String>,
    pub block: Vec<Directive>,
    /// Even an empty one.
    pub has_block: bool,
}

impl Directive {
    /// The first word, in lower case.
    pub(crate) fn name(&self) -> String {
        let first = self.words.first().map(|word| word.to_ascii_lowercase());
        first.unwrap_or_default()
    }

    /// The other words as they stand.
    pub(crate) fn arguments(&self) -> Vec<&str> {
        self.words.iter().skip(1).map(String::as_str).collect()
    }

    /// The other words, in lower case and with a space between them.
    pub(crate) fn keywords(&self) -> String {
        self.arguments().join(" ").to_ascii_lowercase()
    }

    /// Its words, and then those of its block.
    pub(crate) fn all_words(&self) -> impl Iterator<Item = &str> {
        let inner = self.block.iter().flat_map(|option| &option.words);
        self.words.iter().chain(inner).map(String::as_str)
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.block.iter().any(|inner| inner.name() == name)
    }
}

/// CoreDNS replaces `{$NAME}` and `{%NAME%}` from its environment, which no agent can see.
pub(crate) fn has_variable(word: &str) -> bool {
    word.contains("{$") || word.contains("{%")
}

pub(crate) fn parse(text: &str, file: Option<&Arc<str>>) -> Result<Vec<Directive>, Fault> {
    // Old Macs end a line with CR alone.
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let mut rest = text.trim_start_matches('\u{feff}');
    let mut line = Line {
        file: file.cloned(),
        number: 1,
        ..Line::default()
    };
    let mut open = vec![Directive::default()];
    let mut current = Directive::default();
    while !rest.is_empty() {
        let (token, after) =
            next_token(rest).ok_or_else(|| Fault::at(&line, "a quote is never closed"))?;
        match token {
            Token::Open if open.len() > MAX_DEPTH => {
                return Err(Fault::at(&line, "blocks are nested too deep"));
            }
            Token::Open => {
                // The brace may stand on a line of its own.
                if current.words.is_empty() {
                    let before = open.last_mut().and_then(|parent| parent.block.pop());
                    current = (before.filter(|before| !before.has_block))
                        .ok_or_else(|| Fault::at(&line, "this { belongs to nothing"))?;
                }
                current.has_block = true;
                open.push(std::mem::take(&mut current));
            }
            Token::Close => {
                finish(&mut current, &mut open);
                current = (open.pop().filter(|_| !open.is_empty()))
                    .ok_or_else(|| Fault::at(&line, "this } closes nothing"))?;
                finish(&mut current, &mut open);
            }
            Token::Word(word) => {
                if current.words.is_empty() {
                    current.line = line.clone();
                }
                current.words.push(word);
            }
            Token::EndOfLine => {
                // A server's zones may go on after a comma.
                let has_comma = current.words.last().is_some_and(|word| word.ends_with(','));
                if !has_comma || open.len() > 1 {
                    finish(&mut current, &mut open);
                }
            }
            Token::Blank => {}
        }
        line.number += rest[..rest.len() - after.len()].matches('\n').count();
        rest = after;
    }
    finish(&mut current, &mut open);
    match open.pop() {
        Some(last) if !open.is_empty() => Err(Fault::at(&last.line, "this block is never closed")),
        top => Ok(top.unwrap_or_default().block),
    }
}

fn finish(current: &mut Directive, open: &mut [Directive]) {
    if let Some(parent) = open.last_mut().filter(|_| !current.words.is_empty()) {
        let spaced = (current.words.iter()).flat_map(|word| [' '].into_iter().chain(word.chars()));
        current.line.text = printable(spaced.skip(1));
        parent.block.push(std::mem::take(current));
    }
}

enum Token {
    Word(String),
    Open,
    Close,
    EndOfLine,
    /// A space or a comment.
    Blank,
}

/// With the text after it. A quote counts only at the start of a word, and may span lines.
/// Within quotes, `\"` is the only escape.
fn next_token(text: &str) -> Option<(Token, &str)> {
    let mut chars = text.chars();
    let (first, rest) = (chars.next()?, chars.as_str());
    Some(match first {
        '\n' => (Token::EndOfLine, rest),
        '#' => (Token::Blank, rest.trim_start_matches(|char| char != '\n')),
        '"' => {
            let mut is_escaped = false;
            let end = rest.find(|char| {
                let is_end = char == '"' && !is_escaped;
                is_escaped = char == '\\' && !is_escaped;
                is_end
            })?;
            let word = rest[..end].replace("\\\"", "\"");
            (Token::Word(word), &rest[end + 1..])
        }
        _ if first.is_whitespace() => (Token::Blank, rest),
        _ => {
            let end = text.find(|char: char| char.is_whitespace() || char == '#');
            match text.split_at(end.unwrap_or(text.len())) {
                ("{", rest) => (Token::Open, rest),
                ("}", rest) => (Token::Close, rest),
                (word, rest) => (Token::Word(word.to_owned()), rest),
            }
        }
    })
}
