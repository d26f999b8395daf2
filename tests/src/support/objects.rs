//! Manifests in namespace `shop`, each a YAML document.

fn service(name: &str, spec: &str) -> String {
    format!(
        "---\n{{apiVersion: v1, kind: Service, metadata: {{name: {name}, namespace: shop}}, spec: {{{spec}}}}}\n"
    )
}

pub(crate) fn cluster_ip(name: &str, address: &str) -> String {
    service(
        name,
        &format!("clusterIP: {address}, ports: [{{name: http, port: 80}}]"),
    )
}

pub(crate) fn headless(name: &str) -> String {
    service(name, "clusterIP: None")
}

pub(crate) fn alias(name: &str, target: &str) -> String {
    service(
        name,
        &format!("type: ExternalName, externalName: \"{target}\""),
    )
}

/// The slice `<service>-<n>`, with the port `peer`. Each endpoint is an address, perhaps followed
/// by a space and more of its fields.
pub(crate) fn slice(
    service: &str,
    n: usize,
    endpoints: impl IntoIterator<Item = impl AsRef<str>>,
) -> String {
    let mut family = "IPv4";
    let endpoints: Vec<_> = (endpoints.into_iter())
        .map(|endpoint| {
            let (address, fields) = endpoint
                .as_ref()
                .split_once(' ')
                .unwrap_or((endpoint.as_ref(), ""));
            family = address.parse().map_or(
                "FQDN",
                |ip: std::net::IpAddr| if ip.is_ipv4() { "IPv4" } else { "IPv6" },
            );
            format!("{{addresses: [\"{address}\"], {fields}}}")
        })
        .collect();
    format!(
        "---\napiVersion: discovery.k8s.io/v1\nkind: EndpointSlice\n\
         metadata: {{name: {service}-{n}, namespace: shop, labels: {{kubernetes.io/service-name: {service}}}}}\n\
         addressType: {family}\nports: [{{name: peer, port: 7000}}]\nendpoints: [{}]\n",
        endpoints.join(", ")
    )
}
