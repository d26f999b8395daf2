//! What one source sets: the command line, or one key of the file.

use clap::parser::ValueSource;
use clap::{ArgMatches, FromArgMatches, Id};

/// Parsed values without the defaults, which would otherwise cover what a lower layer sets.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Layer(ArgMatches);

impl Layer {
    pub(crate) fn new(parsed: &ArgMatches) -> Self {
        let mut given = parsed.clone();
        for id in parsed.ids().map(Id::as_str) {
            if parsed.value_source(id) == Some(ValueSource::DefaultValue) {
                given
                    .try_clear_id(id)
                    .expect("the id is from these matches");
            }
        }
        Self(given)
    }

    /// By the flag's name, such as `max-ttl`.
    pub(crate) fn sets(&self, flag: &str) -> bool {
        let field = flag.replace('-', "_");
        self.0.ids().any(|id| *id == field)
    }

    /// By the field's name, such as `max_ttl`.
    pub(crate) fn get<T: Clone + Send + Sync + 'static>(&self, field: &str) -> Option<T> {
        self.0.get_one(field).cloned()
    }

    pub(crate) fn get_list<T: Clone + Send + Sync + 'static>(&self, field: &str) -> Option<Vec<T>> {
        Some(self.0.get_many(field)?.cloned().collect())
    }

    /// Each field that is set, with its values as they were typed.
    pub(crate) fn texts(&self) -> impl Iterator<Item = (&str, Vec<String>)> {
        // The ids in capitals are clap's own, for the groups of settings.
        let fields =
            (self.0.ids().map(Id::as_str)).filter(|id| !id.starts_with(char::is_uppercase));
        fields.map(|field| {
            let values = self.0.get_raw(field).into_iter().flatten();
            (
                field,
                values.map(|value| value.display().to_string()).collect(),
            )
        })
    }

    pub(crate) fn lay_over(&self, settings: &mut impl FromArgMatches) -> Result<(), clap::Error> {
        settings.update_from_arg_matches(&self.0)
    }
}
