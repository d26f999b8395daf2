//! Asking upstreams. An [`Upstream`] is one name server in one route.

mod exchange;
mod health;
mod hedge;
pub(crate) mod lookup;
pub(crate) mod loop_check;
pub(crate) mod name_server;
mod pacer;
mod rate;
pub(crate) mod stream;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use nodens_account::Account;
use nodens_wire::{Edns, Name, Owners, Question};

use self::exchange::QueryOptions;
use self::loop_check::LoopCheck;
use self::name_server::NameServer;
use crate::now;
use nodens_config::{ForwardConfig, RouteSpec};

/// By then a query that is going to come back has done so.
const LOOP_CHECK_TIMEOUT: Duration = Duration::from_secs(5);

/// A question, and the client that it is asked for. The agent's own have none.
pub(crate) struct Query {
    pub question: Question,
    pub account: Option<Arc<Account>>,
}

impl Query {
    pub(crate) fn client(&self) -> Option<IpAddr> {
        self.account.as_ref().map(|account| account.address)
    }
}

pub(crate) struct Upstream {
    pub server: Arc<NameServer>,
    pub zone: Name,
    options: QueryOptions,
    /// A server may send one zone back here and resolve the others.
    loops: LoopCheck,
}

impl Upstream {
    pub(crate) fn new(server: Arc<NameServer>, route: &RouteSpec, config: &ForwardConfig) -> Self {
        let upstream = Self {
            zone: route.zone.clone(),
            options: QueryOptions {
                edns: if route.edns { Edns::On } else { Edns::Off },
                owners: if config.is_cluster_dns(&server.target) {
                    Owners::Any
                } else {
                    Owners::Asked
                },
                timeout: route.timeout,
                max_connection_age: route.max_connection_age,
            },
            loops: LoopCheck::new(server.target.address, &route.zone, &config.own),
            server,
        };
        if upstream.is_looping() {
            upstream.report_loop();
        }
        upstream
    }

    pub(crate) fn is_looping(&self) -> bool {
        self.loops.is_looping()
    }

    /// Asks this upstream for a random name, to see whether the query comes back to the agent.
    /// It does nothing if such a check went out recently.
    fn check_for_loop(self: &Arc<Self>) {
        let Some(question) = self.loops.begin(now()) else {
            return;
        };
        let upstream = Arc::clone(self);
        tokio::spawn(async move {
            let query = Query {
                question,
                account: None,
            };
            let asking = async {
                upstream.server.pacer.room(None, Duration::MAX).await;
                exchange::ask(&upstream.server, &query, upstream.options).await
            };
            // Only whether it came back matters.
            let _ = tokio::time::timeout(LOOP_CHECK_TIMEOUT, asking).await;
            if upstream.loops.end() {
                tracing::info!(upstream = %upstream.server.target, "the forwarding loop is gone");
            }
        });
    }

    /// Whether `question` is this upstream's check for a loop, come back.
    pub(crate) fn recognises(&self, question: &Question) -> bool {
        let is_ours = self.loops.is_its_question(question);
        if is_ours && self.loops.came_back() {
            self.report_loop();
        }
        is_ours
    }

    fn report_loop(&self) {
        tracing::error!(
            upstream = %self.server.target,
            zone = %self.zone,
            "forwarding loop: this upstream leads back to nodens and is not used; name a real resolver with \
             --upstream or --resolv-conf"
        );
    }
}
