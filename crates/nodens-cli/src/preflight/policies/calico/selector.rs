//! Calico's selectors, such as `has(app) && tier in {"web", "db"}`.

use crate::preflight::policies::model::{Field, Match};

/// Deeper brackets are not evaluated, so that no selector can fill the stack.
const MAX_DEPTH: usize = 64;

/// `field` gives `None` for a label whose value is not known.
pub(super) fn parse(text: &str, field: &dyn Fn(&str) -> Option<Field>) -> Match {
    let mut parser = Parser {
        rest: text.trim(),
        field,
    };
    if parser.rest.is_empty() {
        return Match::ALWAYS;
    }
    let parsed = parser.any(0).filter(|_| parser.rest.trim().is_empty());
    parsed.unwrap_or_else(|| Match::Unknown(format!("the selector {text:?}")))
}

struct Parser<'a> {
    rest: &'a str,
    field: &'a dyn Fn(&str) -> Option<Field>,
}

impl<'a> Parser<'a> {
    fn takes(&mut self, token: &str) -> bool {
        let rest = self.rest.trim_start().strip_prefix(token);
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }

    fn any(&mut self, depth: usize) -> Option<Match> {
        let mut alternatives = Vec::new();
        while alternatives.is_empty() || self.takes("||") {
            let mut terms = Vec::new();
            while terms.is_empty() || self.takes("&&") {
                terms.push(self.term(depth)?);
            }
            alternatives.push(Match::All(terms));
        }
        Some(Match::Any(alternatives))
    }

    fn term(&mut self, depth: usize) -> Option<Match> {
        if depth > MAX_DEPTH {
            None
        } else if self.takes("!") {
            Some(self.term(depth + 1)?.not())
        } else if self.takes("(") {
            self.any(depth + 1).filter(|_| self.takes(")"))
        } else if self.takes("all()") {
            Some(Match::ALWAYS)
        } else if self.takes("global()") {
            Some(Match::NEVER)
        } else if self.takes("has(") {
            let field = (self.field)(self.label())?;
            self.takes(")").then_some(Match::Has(field))
        } else {
            self.comparison()
        }
    }

    fn comparison(&mut self) -> Option<Match> {
        let field = (self.field)(self.label())?;
        if self.takes("==") {
            Some(Match::is(field, self.quoted()?))
        } else if self.takes("!=") {
            Some(Match::is(field, self.quoted()?).not())
        } else {
            let is_negated = self.takes("not");
            (self.takes("in") && self.takes("{")).then_some(())?;
            let mut values = Vec::new();
            while !self.takes("}") {
                values.push(self.quoted()?.to_owned());
                self.takes(",");
            }
            let listed = Match::In(field, values);
            Some(if is_negated { listed.not() } else { listed })
        }
    }

    fn label(&mut self) -> &'a str {
        let text = self.rest.trim_start();
        self.rest = text.trim_start_matches(|it: char| it.is_alphanumeric() || "-_./".contains(it));
        &text[..text.len() - self.rest.len()]
    }

    fn quoted(&mut self) -> Option<&'a str> {
        let quote = ["\"", "'"].into_iter().find(|quote| self.takes(quote))?;
        let value;
        (value, self.rest) = self.rest.split_once(quote)?;
        Some(value)
    }
}
