//! The syntax of a Corefile: lines of words, each of which may open a block.

use std::rc::Rc;

use super::translation::Fault;

/// Server blocks, plugins and their options need three.
const MAX_DEPTH: usize = 8;

#[derive(Clone, Default)]
pub(super) struct Directive {
    /// `None` for the Corefile itself.
    pub file: Option<Rc<str>>,
    pub line: usize,
    pub words: Vec<String>,
    pub block: Vec<Directive>,
    /// Even an empty one.
    pub has_block: bool,
}

impl Directive {
    /// The first word, in lower case.
    pub(super) fn name(&self) -> String {
        let first = self.words.first().map(|word| word.to_ascii_lowercase());
        first.unwrap_or_default()
    }

    /// The other words as they stand, for paths, selectors and regular expressions.
    pub(super) fn arguments(&self) -> Vec<&str> {
        self.words.iter().skip(1).map(String::as_str).collect()
    }

    pub(super) fn lower_case(&self) -> LowerCase {
        let words = self.words.iter().map(|word| word.to_ascii_lowercase());
        LowerCase(words.collect())
    }
}

pub(super) struct LowerCase(Vec<String>);

impl LowerCase {
    pub(super) fn words(&self) -> Vec<&str> {
        self.0.iter().map(String::as_str).collect()
    }
}

pub(super) fn parse(text: &str, file: Option<&Rc<str>>) -> Result<Vec<Directive>, Fault> {
    let mut open = vec![Directive::default()];
    let mut current = Directive::default();
    let finish = |current: &mut Directive, open: &mut Vec<Directive>| {
        if let Some(parent) = open.last_mut().filter(|_| !current.words.is_empty()) {
            parent.block.push(std::mem::take(current));
        }
    };
    let text = text.trim_start_matches('\u{feff}');
    // Old Macs end a line with CR alone.
    for (source, line) in text.lines().flat_map(|line| line.split('\r')).zip(1..) {
        for word in words(source).ok_or_else(|| Fault::new(line, "a quote is never closed"))? {
            match word.as_str() {
                "{" if open.len() > MAX_DEPTH => {
                    return Err(Fault::new(line, "blocks are nested too deep"));
                }
                "{" => {
                    // The brace may stand on a line of its own.
                    if current.words.is_empty() {
                        let before = open.last_mut().and_then(|parent| parent.block.pop());
                        current = (before.filter(|before| !before.has_block))
                            .ok_or_else(|| Fault::new(line, "this { belongs to nothing"))?;
                    }
                    current.has_block = true;
                    open.push(std::mem::take(&mut current));
                }
                "}" => {
                    finish(&mut current, &mut open);
                    current = (open.pop().filter(|_| !open.is_empty()))
                        .ok_or_else(|| Fault::new(line, "this } closes nothing"))?;
                    finish(&mut current, &mut open);
                }
                _ => {
                    if current.words.is_empty() {
                        current.file = file.cloned();
                        current.line = line;
                    }
                    current.words.push(word);
                }
            }
        }
        // A server's zones may go on after a comma.
        let has_comma = current.words.last().is_some_and(|word| word.ends_with(','));
        if !has_comma || open.len() > 1 {
            finish(&mut current, &mut open);
        }
    }
    finish(&mut current, &mut open);
    match open.pop() {
        Some(last) if !open.is_empty() => Err(Fault::new(last.line, "this block is never closed")),
        top => Ok(top.unwrap_or_default().block),
    }
}

/// A quote counts only at the start of a word. Within quotes, `\"` is the only escape.
fn words(line: &str) -> Option<Vec<String>> {
    let mut words = Vec::new();
    let mut rest = line.trim_start();
    while !rest.is_empty() && !rest.starts_with('#') {
        if let Some(quoted) = rest.strip_prefix('"') {
            let mut is_escaped = false;
            let end = quoted.find(|character| {
                let is_end = character == '"' && !is_escaped;
                is_escaped = character == '\\' && !is_escaped;
                is_end
            })?;
            words.push(quoted[..end].replace("\\\"", "\""));
            rest = &quoted[end + 1..];
        } else {
            let end = rest.find(|character: char| character.is_whitespace() || character == '#');
            let (word, after) = rest.split_at(end.unwrap_or(rest.len()));
            words.push(word.to_owned());
            rest = after;
        }
        rest = rest.trim_start();
    }
    Some(words)
}
