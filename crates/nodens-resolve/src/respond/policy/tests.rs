//! Random clusters, policies and questions, against a plain model of what a policy means.

mod world;

use hickory_proto::op::Message;
use hickory_proto::rr::RecordType;
use nodens_wire::{Rcode, Reason};

use self::world::{Asker, Cluster, NAMESPACES, Rule, Settings, questions};
use crate::Source;

const SEEDS: u64 = 200;

/// The policies that select the pod, which is in the first namespace.
fn selecting<'a>(rules: &'a [Rule], cluster: &Cluster) -> Vec<&'a Rule> {
    let selects = |rule: &&Rule| match (rule.select, cluster.tenant(NAMESPACES[0])) {
        _ if rule.is_audit || rule.pods == "role=other" => false,
        ("tenant", tenant) => tenant.is_some(),
        ("tenant=x", tenant) => tenant == Some("x"),
        _ => true,
    };
    rules.iter().filter(selects).collect()
}

fn sees(rules: &[&Rule], cluster: &Cluster, namespace: &str, service: &str) -> bool {
    let own = cluster.tenant(NAMESPACES[0]);
    rules.iter().all(|rule| match &rule.cluster {
        None => true,
        Some(None) => false,
        Some(Some((has_same_label, listed))) => {
            namespace == NAMESPACES[0]
                || (namespace, service) == ("default", "kubernetes")
                || listed.contains(&namespace)
                || *has_same_label && own.is_some() && cluster.tenant(namespace) == own
        }
    })
}

fn allows(rules: &[&Rule], name: &str) -> bool {
    let matches = |entry: &&str| match entry.strip_prefix('*') {
        Some(suffix) => name.ends_with(suffix),
        None => name == *entry,
    };
    let mut lists = rules.iter().filter_map(|rule| rule.outside.as_ref());
    lists.all(|list| list.iter().any(matches))
}

fn each_case(mut check: impl FnMut(u64, &mut fastrand::Rng, &Cluster, &[Rule], &Settings)) {
    for seed in 0..SEEDS {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let cluster = Cluster::random(rng);
        let rules: Vec<_> = (0..rng.usize(1..=3)).map(|_| Rule::random(rng)).collect();
        let settings = Settings::random(rng);
        check(seed, rng, &cluster, &rules, &settings);
    }
}

fn shown(reply: &[u8]) -> String {
    Message::from_vec(reply).unwrap().to_string()
}

#[test]
fn a_pods_replies_do_not_depend_on_any_object_that_is_hidden_from_it() {
    let mut told_apart = 0;
    each_case(|seed, rng, cluster, rules, settings| {
        let own = selecting(rules, cluster);
        let other = cluster.with_other_hidden_objects(rng, |cluster, namespace, service| {
            sees(&own, cluster, namespace, service)
        });
        let askers = |rules| [cluster, &other].map(|it| Asker::new(it, rules, settings));
        let (restricted, free) = (askers(rules), askers(&[]));
        for question in questions(rng) {
            let [one, two] = restricted.each_ref().map(|it| it.ask(&question).reply);
            assert!(
                one == two,
                "seed {seed}: {question:?} {own:?} {settings:?}\n{}\n{}",
                shown(&one),
                shown(&two)
            );
            let [one, two] = free.each_ref().map(|it| it.ask(&question).reply);
            told_apart += usize::from(one != two);
        }
    });
    assert!(
        told_apart > 2000,
        "without policies, only {told_apart} differ"
    );
}

#[test]
fn no_upstream_hears_a_name_that_is_not_allowed() {
    let mut kept_back = 0;
    each_case(|seed, rng, cluster, rules, settings| {
        let own = selecting(rules, cluster);
        let [restricted, free] = [rules, &[]].map(|rules| Asker::new(cluster, rules, settings));
        for question in questions(rng) {
            for name in restricted.ask(&question).heard {
                assert!(
                    allows(&own, &name),
                    "seed {seed}: {question:?} {name} {own:?} {settings:?}"
                );
            }
            let heard = free.ask(&question).heard;
            kept_back += heard.iter().filter(|name| !allows(&own, name)).count();
        }
    });
    assert!(kept_back > 2000, "only {kept_back} were to be kept back");
}

#[test]
fn what_no_policy_forbids_is_answered_as_without_policies() {
    let mut resolved = 0;
    each_case(|seed, rng, cluster, rules, settings| {
        let own = selecting(rules, cluster);
        let [restricted, free] = [rules, &[]].map(|rules| Asker::new(cluster, rules, settings));
        let is_allowed = |name: &String| match name.strip_suffix(".svc.cluster.local") {
            Some(rest) => {
                let mut labels = rest.rsplit('.');
                sees(
                    &own,
                    cluster,
                    labels.next().unwrap(),
                    labels.next().unwrap_or(""),
                )
            }
            None => name.ends_with(".vendor.example") && allows(&own, name),
        };
        for question in questions(rng) {
            let (got, expected) = (restricted.ask(&question), free.ask(&question));
            let is_positive = expected.verdict.rcode == Rcode::NOERROR;
            // With no API, others get CoreDNS's answers, which would follow an ExternalName anywhere.
            let is_alike = is_positive && !settings.has("cut off");
            if own.is_empty() || is_alike && expected.names.iter().all(is_allowed) {
                assert!(
                    got.reply == expected.reply,
                    "seed {seed}: {question:?} {own:?} {settings:?}\n{}\n{}",
                    shown(&got.reply),
                    shown(&expected.reply)
                );
                resolved += usize::from(is_positive && !own.is_empty());
            }
        }
    });
    assert!(resolved > 500, "only {resolved} resolved under a policy");
}

#[test]
fn an_audit_records_each_name_that_would_stop_resolving() {
    let mut recorded = 0;
    each_case(|seed, rng, cluster, rules, settings| {
        let in_mode = |is_audit| {
            let rules: Vec<_> = rules
                .iter()
                .map(|it| Rule {
                    is_audit,
                    ..it.clone()
                })
                .collect();
            Asker::new(cluster, &rules, settings)
        };
        let (audited, enforced) = (in_mode(true), in_mode(false));
        for question in questions(rng) {
            let today = audited.ask(&question);
            let records = Message::from_vec(&today.reply).unwrap().answers;
            let resolves = records
                .iter()
                .any(|it| it.record_type() != RecordType::CNAME);
            let (today, later) = (today.verdict, enforced.ask(&question).verdict);
            // Where the shortcut gives up, the pod goes on searching by itself.
            let searches_on = today.source == Source::Shortcut && settings.has("cut off");
            if resolves && later.rcode == Rcode::NXDOMAIN && !searches_on {
                assert!(
                    matches!(
                        today.by_policy,
                        Some(Reason::PolicyWouldDeny | Reason::PolicyWouldHide)
                    ),
                    "seed {seed}: {question:?} {today:?} {later:?} {rules:?} {settings:?}"
                );
                recorded += 1;
            }
        }
    });
    assert!(recorded > 1000, "only {recorded} would stop resolving");
}
