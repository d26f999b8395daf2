//! The kinds of object that make the zone. Each has a module with all that this crate knows of it:
//! where the API serves it, the struct that it is read into, and what it means.
//!
//! The watches and the file reader go by [`Kind::ALL`] and [`schema()`], and list no kinds of
//! their own. The test below asks for a new kind's rule in the chart's `ClusterRole`.

mod endpoint_slice;
mod namespace;
mod schema;
mod service;
mod service_import;

use nodens_zone::Kind;

use self::schema::Schema;
pub(crate) use self::schema::{BadManifest, Collection, Decode, Decoded};

pub(crate) fn schema(kind: Kind) -> &'static Schema {
    match kind {
        Kind::Namespace => &namespace::SCHEMA,
        Kind::Service => &service::SCHEMA,
        Kind::EndpointSlice => &endpoint_slice::SCHEMA,
        Kind::ServiceImport => &service_import::SCHEMA,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_chart_grants_every_kind() {
        let rbac = include_str!("../../../manifests/chart/templates/rbac.yaml");
        let granted: Vec<_> = rbac
            .lines()
            .filter_map(|line| line.split_once("resources: ["))
            .flat_map(|(_, list)| list.split(|c: char| !c.is_ascii_alphabetic()))
            .collect();
        for kind in Kind::ALL {
            let plural = schema(kind).collection.plural;
            assert!(granted.contains(&plural), "the ClusterRole lacks {plural}");
        }
    }
}
