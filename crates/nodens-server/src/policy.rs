//! The settings that replies depend on.

use nodens_zone::Rules;

#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub rules: Rules,
}
