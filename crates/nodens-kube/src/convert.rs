//! What an API object means for the zone.

use std::sync::Arc;

use nodens_zone::{
    AddressType, BadObject, EndpointSpec, Object, Port, Service, ServiceKind, Slice, parse_address,
};

use crate::proto;

pub(crate) const SERVICE_LABEL: &str = "kubernetes.io/service-name";

pub(crate) fn service(
    proto::Service { metadata, spec }: &proto::Service,
) -> Result<Object, BadObject> {
    let is = |text: &str, word: &str| text.eq_ignore_ascii_case(word);
    let primary = Some(&spec.cluster_ip).filter(|address| !address.is_empty());
    if primary
        .zip(spec.cluster_ips.first())
        .is_some_and(|(primary, first)| !is(primary, first))
    {
        return Err(BadObject::value(
            "clusterIP",
            &spec.cluster_ip,
            "the first of clusterIPs",
        ));
    }
    let addresses = primary
        .filter(|_| spec.cluster_ips.is_empty())
        .into_iter()
        .chain(&spec.cluster_ips);
    let kind = if is(&spec.r#type, "ExternalName") {
        ServiceKind::ExternalName(Box::new(spec.external_name.parse()?))
    } else if !["", "ClusterIP", "NodePort", "LoadBalancer"]
        .iter()
        .any(|known| is(&spec.r#type, known))
    {
        return Err(BadObject::value(
            "type",
            &spec.r#type,
            "ClusterIP, NodePort, LoadBalancer or ExternalName",
        ));
    } else if addresses.clone().any(|address| is(address, "None")) {
        ServiceKind::Headless
    } else {
        let parse = |text: &String| {
            parse_address(text)
                .ok_or_else(|| BadObject::value("clusterIP", text, "an address or None"))
        };
        ServiceKind::ClusterIp(addresses.map(parse).collect::<Result<_, _>>()?)
    };
    let ports = ports(
        spec.ports
            .iter()
            .map(|port| (port, port.number.unwrap_or(0))),
    )?;
    let service = Service::new(
        &metadata.namespace,
        &metadata.name,
        kind,
        ports,
        spec.publish_not_ready_addresses,
    )?;
    Ok(Object::Service(Arc::new(service)))
}

pub(crate) fn slice(slice: &proto::EndpointSlice) -> Result<Object, BadObject> {
    let proto::EndpointSlice {
        metadata,
        address_type,
        ..
    } = slice;
    let types = [
        ("IPv4", AddressType::Ipv4),
        ("IPv6", AddressType::Ipv6),
        ("FQDN", AddressType::Fqdn),
    ];
    let known = types
        .into_iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(address_type));
    let (_, address_type) =
        known.ok_or_else(|| BadObject::value("addressType", address_type, "IPv4, IPv6 or FQDN"))?;
    // The API does not check a slice's port numbers, and a port without one means "all".
    let numbered = slice
        .ports
        .iter()
        .filter_map(|port| Some((port, port.number.filter(|n| (1..=0xffff).contains(n))?)));
    let endpoints = slice.endpoints.iter().flat_map(|endpoint| {
        let pod =
            Some(&endpoint.target_ref).filter(|target| target.kind.eq_ignore_ascii_case(b"Pod"));
        endpoint.addresses.iter().map(move |address| EndpointSpec {
            address: text(address),
            hostname: text(&endpoint.hostname),
            pod: pod.map_or("", |pod| text(&pod.name)),
            pod_namespace: pod.map_or("", |pod| text(&pod.namespace)),
            ready: endpoint.conditions.ready.unwrap_or(true),
        })
    });
    let owner = metadata
        .labels
        .iter()
        .find(|label| label.key == SERVICE_LABEL)
        .map(|label| label.value.as_str());
    let slice = Slice::new(
        &metadata.namespace,
        &metadata.name,
        owner,
        address_type,
        ports(numbered)?,
        endpoints,
    )?;
    Ok(Object::Slice(Arc::new(slice)))
}

/// What is not UTF-8 becomes a text that no name or address can be.
fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap_or("\u{fffd}")
}

fn ports<'a>(ports: impl Iterator<Item = (&'a proto::Port, i32)>) -> Result<Vec<Port>, BadObject> {
    ports
        .map(|(port, number)| Port::new(&port.name, &port.protocol, number))
        .collect()
}
