mod reference;

use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::{Value, json};

use super::model::{Protocol, labels};
use super::paths::Change;
use super::read::{CALICO, CILIUM, KUBERNETES};
use super::*;
use crate::preflight::agent_pod;
use crate::preflight::report::{Level, Report};
use crate::preflight::survey::{Node, Survey};

const LOSES: [Change; 2] = [Change::Loses(Protocol::Udp), Change::Loses(Protocol::Tcp)];
const NAMESPACES: [(&str, &str); 3] = [("kube-system", "ops"), ("shop", "a"), ("blog", "b")];
/// The namespace, the name and label, and the address.
const PODS: [(&str, &str, &str); 4] = [
    ("shop", "web", "10.244.0.7"),
    ("shop", "db", "10.244.1.7"),
    ("blog", "web", "10.244.1.8"),
    ("kube-system", "db", "10.244.0.9"),
];

fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}

/// The DNS pod listens on port 1053, and `plugin` is the name of a DaemonSet.
fn cluster(plugin: &str, objects: Vec<(&str, Value)>) -> Survey {
    let pod = |namespace, name, labels, address| {
        let ports = yaml(
            "[{name: dns, containerPort: 1053, protocol: UDP}, {name: dns-tcp, containerPort: 1053}]",
        );
        json!({
            "metadata": {"namespace": namespace, "name": name, "labels": labels},
            "spec": {"serviceAccountName": name, "containers": [{"ports": ports}]},
            "status": {"podIPs": [{"ip": address}]},
        })
    };
    let namespace = |(name, team): (&str, &str)| {
        (
            name.to_owned(),
            Rc::new(labels(
                &json!({"team": team, "kubernetes.io/metadata.name": name}),
            )),
        )
    };
    let mut policies = Policies {
        objects: objects
            .into_iter()
            .map(|(group, it)| (group.to_owned(), it))
            .collect::<Vec<_>>(),
        namespaces: NAMESPACES.map(namespace).into(),
        calico_version: "projectcalico.org/v3".to_owned(),
        ..Policies::default()
    };
    let client = |(namespace, name, address)| {
        policies.pod(&pod(namespace, name, json!({"app": name}), address))
    };
    policies.pods = PODS.map(client).into();
    let service = yaml(
        "{metadata: {namespace: kube-system, name: kube-dns}, spec: {clusterIPs: [10.96.0.10], selector: {app: dns}, \
         ports: [{port: 53, protocol: UDP, targetPort: dns}, {port: 53, protocol: TCP, targetPort: 1053}]}}",
    );
    let node = Node {
        is_linux: true,
        addresses: vec![[10, 0, 0, 2].into()],
        ..Node::default()
    };
    Survey {
        version: String::new(),
        nodes: Ok(vec![node]),
        kubelet: Ok(Value::Null),
        services: vec![service.clone()],
        dns: Ok(service),
        dns_pods: Ok(vec![pod(
            "kube-system",
            "coredns",
            json!({"app": "dns"}),
            "10.244.0.53",
        )]),
        corefile: Ok(None),
        daemon_sets: Ok(vec![json!({"metadata": {"name": plugin}})]),
        node_cache: None,
        kube_proxy: Ok(Value::Null),
        config_maps: BTreeMap::new(),
        felix: Ok(Value::Null),
        redirects: Vec::new(),
        policies,
        settings: Value::Null,
        service_count: Ok(0),
        pod_count: Ok(0),
    }
}

fn on_the_node() -> Agent {
    Agent::OnTheNode(vec![[169, 254, 20, 10].into()])
}

fn in_a_pod() -> Agent {
    Agent::InAPod(agent_pod::from_values(&json!({"network": "pod"}), ""))
}

fn policy(kind: &str, namespace: &str, spec: &str) -> Value {
    let namespace = Some(namespace).filter(|it| !it.is_empty());
    json!({"kind": kind, "metadata": {"namespace": namespace, "name": "rule"}, "spec": yaml(spec)})
}

/// What would befall `shop/web`, or `None` if that cannot be told. Any harm must have a fix.
#[track_caller]
fn outcome(survey: &Survey, agent: &Agent) -> Option<Vec<Change>> {
    let check = Check::new(survey, agent);
    if check.is_harmful() {
        let mut report = Report::new();
        let fix = check.fix(agent, &mut report);
        assert_eq!(
            report.count(Level::Harm),
            0,
            "{report}{:#}",
            Value::from(fix)
        );
    }
    (check.is_harmful() || check.is_proven_harmless()).then(|| check.changes_of("shop/web"))
}

#[test]
#[rustfmt::skip]
fn calicos_usual_shapes_are_evaluated_and_mended_and_others_are_unknown() {
    let allow = |destination: &str| format!("{{action: Allow, destination: {destination}}}");
    let dns = allow("{selector: 'app == \"dns\"', ports: [53, '1000:1100']}");
    let (both, none) = (Some(&LOSES[..]), Some(&[][..]));
    for (namespace, subject, rules, want) in [
        ("", "selector: all()", dns.clone(), both),
        ("", "namespaceSelector: \"has(projectcalico.org/name) && projectcalico.org/name not in {'kube-system'}\"", dns.clone(), both),
        ("", "selector: \"!(app == 'web' || team in {'x', 'y'})\"", dns.clone(), none),
        ("", "order: 5", format!("{{action: Log}}, {dns}, {{action: Deny}}"), both),
        ("", "order: 5", "{action: Allow, protocol: UDP, destination: {ports: [dns]}}".to_owned(), Some(&LOSES[..1])),
        ("", "order: 5", allow("{services: {name: kube-dns, namespace: kube-system}}"), both),
        ("", "order: 5", allow("{ports: [53, 1053]}"), none),
        ("", "order: 5", format!("{{action: Deny, destination: {{nets: [169.254.0.0/16]}}}}, {}", allow("{}")), both),
        // In a namespace's own policy, that selector means the namespace's pods.
        ("shop", "order: 5", dns.clone(), none),
        ("shop", "order: 5", allow("{namespaceSelector: team == 'ops', serviceAccounts: {names: [coredns]}}"), both),
        ("", "tier: security", dns.clone(), None),
        ("", "selector: app contains 'e'", dns.clone(), None),
        ("", "order: 5", "{action: Allow, http: {methods: [GET]}}".to_owned(), None),
        ("", "order: 5", format!("{{action: Allow, http: {{}}, destination: {{ports: [80]}}}}, {dns}"), both),
    ] {
        let kind = if namespace.is_empty() { "GlobalNetworkPolicy" } else { "NetworkPolicy" };
        let object = policy(kind, namespace, &format!("{{{subject}, types: [Egress], egress: [{rules}]}}"));
        let survey = cluster("calico-node", vec![(CALICO, object)]);
        assert_eq!(outcome(&survey, &on_the_node()).as_deref(), want, "{subject} {rules}");
    }
    for (network, want) in [("169.254.0.0/16", None), ("192.0.2.0/24", none)] {
        let set = policy("GlobalNetworkSet", "", &format!("{{nets: [{network}]}}"));
        assert_eq!(outcome(&cluster("calico-node", vec![(CALICO, set)]), &on_the_node()).as_deref(), want);
    }
}

#[test]
#[rustfmt::skip]
fn ciliums_usual_shapes_are_evaluated_and_mended_and_others_are_unknown() {
    let system = "matchLabels: {'k8s:io.kubernetes.pod.namespace': kube-system";
    let proxied = format!("{{toEndpoints: [{{{system}, app: dns}}}}], toPorts: [{{ports: [{{port: '1053'}}], rules: {{dns: [{{matchPattern: '*'}}]}}}}]}}");
    let (both, none) = (Some(&LOSES[..]), Some(&[][..]));
    let other_rules = Some(&[Change::OtherProxyRules][..]);
    for (rules, on_node, in_pod) in [
        (format!("egress: [{proxied}, {{toFQDNs: [{{matchName: a.example}}]}}]"), both, both),
        (format!("egress: [{proxied}, {{toEntities: [cluster]}}]"), other_rules, other_rules),
        (format!("egress: [{{toEndpoints: [{{{system}}}}}]}}]"), both, none),
        ("egress: [{toServices: [{k8sService: {serviceName: kube-dns, namespace: kube-system}}]}]".to_owned(), both, both),
        ("egress: [{toEntities: [cluster]}]".to_owned(), none, none),
        // These pods have no DNS today, and a network never means the node.
        ("egress: [{toEndpoints: [{}]}, {toCIDR: [0.0.0.0/0]}]".to_owned(), none, none),
        ("egress: [{}]".to_owned(), none, none),
        (format!("egress: [{{toEntities: [all]}}], egressDeny: [{{toEndpoints: [{{{system}, app: dns}}}}]}}]"), Some(&[Change::Gains(Protocol::Udp), Change::Gains(Protocol::Tcp)][..]), Some(&[Change::Gains(Protocol::Udp), Change::Gains(Protocol::Tcp)][..])),
        ("enableDefaultDeny: {egress: false}, egress: [{toEntities: [world]}]".to_owned(), none, none),
        ("egress: [{toNodes: [{}]}]".to_owned(), None, None),
    ] {
        let object = policy("CiliumNetworkPolicy", "shop", &format!("{{endpointSelector: {{}}, {rules}}}"));
        let survey = cluster("cilium", vec![(CILIUM, object)]);
        assert_eq!(outcome(&survey, &on_the_node()).as_deref(), on_node, "{rules}");
        assert_eq!(outcome(&survey, &in_a_pod()).as_deref(), in_pod, "{rules}");
    }
}

#[test]
fn an_ingress_policy_of_the_dns_pods_must_admit_the_agents_and_be_theirs_too() {
    // As in RKE2's CIS profile.
    let closed = policy(
        "NetworkPolicy",
        "kube-system",
        "{podSelector: {}, policyTypes: [Ingress], ingress: [{from: [{podSelector: {}}]}]}",
    );
    let open = "{podSelector: {matchLabels: {app: dns}}, policyTypes: [Ingress], ingress: [{from: [{namespaceSelector: {}}]}]}";
    let objects = vec![
        (KUBERNETES, closed),
        (KUBERNETES, policy("NetworkPolicy", "kube-system", open)),
    ];
    for plugin in ["cilium", "calico-node"] {
        let survey = cluster(plugin, objects.clone());
        assert_eq!(outcome(&survey, &in_a_pod()), Some(LOSES.into()));
        assert!(Check::new(&survey, &on_the_node()).is_harmful());
        assert_eq!(outcome(&survey, &on_the_node()), Some(Vec::new()));
    }
}

#[test]
fn a_kind_that_is_not_known_is_never_called_harmless() {
    let object = policy("AdminNetworkPolicy", "", "{}");
    let survey = cluster("calico-node", vec![("policy.networking.k8s.io", object)]);
    assert_eq!(outcome(&survey, &on_the_node()), None);
}

#[test]
fn the_shortcut_is_harm_only_beside_policies_by_domain_name() {
    for (rule, is_on, harm) in [
        ("toFQDNs", true, 1),
        ("toFQDNs", false, 0),
        ("toCIDR", true, 0),
    ] {
        let object = policy(
            "CiliumNetworkPolicy",
            "shop",
            &format!("{{egress: [{{{rule}: []}}]}}"),
        );
        let mut report = Report::new();
        check_search_shortcut(
            &cluster("cilium", vec![(CILIUM, object)]),
            &json!({"searchShortcut": is_on}),
            &mut report,
        );
        assert_eq!(report.count(Level::Harm), harm);
    }
}

#[test]
fn each_way_round_a_dns_policy_is_named() {
    for (to, want) in [
        (
            "{ipBlock: {cidr: 169.254.20.10/32}}, {ipBlock: {cidr: 10.96.0.10/32}}",
            None,
        ),
        (
            "{ipBlock: {cidr: 198.51.100.8/32}}",
            Some("port 53 outside"),
        ),
        (
            "{ipBlock: {cidr: 0.0.0.0/0, except: [10.0.0.0/8]}}",
            Some("port 53 outside"),
        ),
        ("{namespaceSelector: {}}", Some("CoreDNS itself")),
    ] {
        let spec =
            format!("{{podSelector: {{}}, policyTypes: [Egress], egress: [{{to: [{to}]}}]}}");
        let mut survey = cluster(
            "calico-node",
            vec![(KUBERNETES, policy("NetworkPolicy", "shop", &spec))],
        );
        survey.settings = yaml("policies: {box: {select: team=a, outside: []}}");
        let ways = ways_round(&survey);
        assert_eq!(ways.len(), usize::from(want.is_some()), "{to}: {ways:?}");
        assert!(
            want.is_none_or(|want| ways[0].contains(want) && ways[0].contains("shop/web")),
            "{ways:?}"
        );
    }
}
