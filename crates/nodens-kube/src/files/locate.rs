//! The line of a fault. Only a file that has one is read a second time for this.

use serde_json::value::RawValue;
use serde_saphyr::granit_parser::{Event, Options, Parser};

use super::manifest::Fault;

/// An open mapping or sequence, and where in it the parser is.
enum Level {
    /// `None` while a key is due.
    Mapping(Option<String>),
    Sequence(usize),
}

/// One JSON value is YAML too, but several in a row are not, so the one at fault is cut out.
pub(super) fn line_in_json(text: &str, document: usize, fault: &Fault) -> Option<u64> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
    let not_empty = values.by_ref().map_while(Result::ok);
    let value = not_empty
        .filter(|value| value.get() != "null")
        .nth(document)?
        .get();
    let before = &text[..values.byte_offset() - value.len()];
    Some(before.matches('\n').count() as u64 + line(value, 0, fault)?)
}

/// `document` counts only the documents that are not empty.
pub(super) fn line(text: &str, document: usize, fault: &Fault) -> Option<u64> {
    let mut levels = Vec::<Level>::new();
    let mut documents = 0;
    let mut best = None;
    let mut options = Options::default();
    options.emit_comments = false;
    for (event, span) in Parser::new_from_str_with_options(text, options).map_while(Result::ok) {
        let (opens, scalar) = match event {
            Event::MappingStart(..) => (Some(Level::Mapping(None)), None),
            Event::SequenceStart(..) => (Some(Level::Sequence(0)), None),
            Event::Scalar(text, ..) => (None, Some(text.into_owned())),
            Event::Alias(_) => (None, Some(String::new())),
            Event::MappingEnd | Event::SequenceEnd => {
                levels.pop();
                if levels.is_empty() {
                    documents += 1;
                }
                if documents > document {
                    break;
                }
                advance(&mut levels);
                continue;
            }
            _ => continue,
        };
        let is_key = matches!(levels.last(), Some(Level::Mapping(None)));
        if let (Some(Level::Mapping(key @ None)), Some(scalar)) = (levels.last_mut(), &scalar) {
            *key = Some(scalar.clone());
        }
        let mut steps = levels.iter().zip(&fault.path);
        if documents == document && steps.all(|(level, step)| level.is_at(step)) {
            let line = Some(span.start.line() as u64);
            let is_within_path = levels.len() >= fault.path.len();
            let is_the_value = !is_key && scalar.is_some() && scalar == fault.value;
            if is_within_path && is_the_value {
                return line;
            }
            // Of a key that stands twice, the second.
            let is_item = !matches!(levels.last(), Some(Level::Mapping(_)));
            let is_at_path = levels.len() == fault.path.len() && (is_key || is_item);
            if is_at_path || best.is_none() {
                best = line;
            }
        }
        match opens {
            Some(level) => levels.push(level),
            None if !is_key => advance(&mut levels),
            None => {}
        }
    }
    best
}

/// Steps past a value.
fn advance(levels: &mut [Level]) {
    match levels.last_mut() {
        Some(Level::Mapping(key)) => *key = None,
        Some(Level::Sequence(index)) => *index += 1,
        None => {}
    }
}

impl Level {
    fn is_at(&self, step: &str) -> bool {
        match self {
            Self::Mapping(key) => key
                .as_ref()
                .is_some_and(|key| key.eq_ignore_ascii_case(step)),
            Self::Sequence(index) => step.parse() == Ok(*index),
        }
    }
}
