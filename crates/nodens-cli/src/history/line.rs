//! One line of an agent's log, in either of its formats.

use std::collections::BTreeMap;

use serde_json::Value;

pub(super) struct Line {
    pub time: String,
    pub level: String,
    pub message: String,
    pub fields: BTreeMap<String, String>,
}

impl Line {
    /// The API has put a time in front of the agent's own.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (time, rest) = text.split_once(' ')?;
        let time = format!("{}Z", time.get(..19)?);
        if let Ok(Value::Object(object)) = serde_json::from_str(rest) {
            let plain = |value: Value| value.as_str().map_or(value.to_string(), str::to_owned);
            let mut fields: BTreeMap<_, _> = object
                .into_iter()
                .map(|(key, value)| (key, plain(value)))
                .collect();
            fields.remove("timestamp");
            let (level, message) = (fields.remove("level")?, fields.remove("message")?);
            return Some(Self {
                time,
                level,
                message,
                fields,
            });
        }
        let after_time = rest
            .split_once(' ')
            .map_or("", |(_, rest)| rest.trim_start());
        let (level, message) = match after_time.split_once(' ') {
            Some((level @ ("ERROR" | "WARN" | "INFO" | "DEBUG"), message)) => (level, message),
            // What a program says before it has a log.
            _ if rest.starts_with("nodens: ") || rest.starts_with("error: ") => ("ERROR", rest),
            _ => return None,
        };
        let (message, fields) = match message.split_once(' ') {
            Some((word, rest)) if word == nodens_control::summary::MESSAGE => (word, fields(rest)?),
            _ => (message, BTreeMap::new()),
        };
        Some(Self {
            time,
            level: level.to_owned(),
            message: message.to_owned(),
            fields,
        })
    }

    /// With its fields, as the text format has them.
    pub(super) fn text(&self) -> String {
        let fields = self
            .fields
            .iter()
            .map(|(key, value)| format!(" {key}={value}"));
        fields.fold(self.message.clone(), |text, field| text + &field)
    }
}

/// Each is `key=` and a number or a quoted text, which are valid JSON too.
fn fields(mut text: &str) -> Option<BTreeMap<String, String>> {
    let mut fields = BTreeMap::new();
    while let Some((key, rest)) = text.split_once('=') {
        let mut values = serde_json::Deserializer::from_str(rest).into_iter::<Value>();
        let value = values.next()?.ok()?;
        fields.insert(
            key.trim().to_owned(),
            value.as_str().map_or(value.to_string(), str::to_owned),
        );
        text = &rest[values.byte_offset()..];
    }
    Some(fields)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_formats_give_the_same_and_a_name_stays_a_name() {
        for line in [
            r#"2027-01-01T09:00:00.1Z  WARN summary workload="a b=\"c" name="x\\032y." count=3"#,
            r#"{"timestamp":"t","level":"WARN","message":"summary","workload":"a b=\"c","name":"x\\032y.","count":3}"#,
        ] {
            let line = Line::parse(&format!("2027-01-01T09:00:00.123456789Z {line}")).unwrap();
            assert_eq!(
                (&*line.time, &*line.level),
                ("2027-01-01T09:00:00Z", "WARN")
            );
            assert_eq!(
                line.text(),
                r#"summary count=3 name=x\032y. workload=a b="c"#
            );
        }
    }
}
