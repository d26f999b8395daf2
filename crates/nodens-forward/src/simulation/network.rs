//! Upstreams that follow a script. Times are in milliseconds from the start.

use std::ops::Range;
use std::time::Duration;

use futures_util::future::BoxFuture;
use nodens_cache::testing::{address, negative, referral};
use nodens_wire::{Answer, Name, Question, Rcode};
use tokio::time::{Instant, sleep, sleep_until};

use crate::error::ExchangeError;
use crate::upstream::client::{Client, QueryOptions};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Says {
    Address,
    Negative,
    Servfail,
    Referral,
    Nothing,
}

#[derive(Clone, Debug)]
pub(super) struct Outage {
    pub during: Range<u64>,
    /// Whether its port is closed. Otherwise packets vanish.
    pub refuses: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Script {
    /// The round trip of a probe.
    pub distance: u64,
    /// For the name `N.example`: what it says, after how much more time, and with what TTL.
    pub names: Vec<(Says, u64, u32)>,
    pub outages: Vec<Outage>,
}

impl Script {
    pub(super) fn answers(&self, name: usize) -> bool {
        matches!(self.names[name].0, Says::Address | Says::Negative)
    }

    pub(super) fn is_up_throughout(&self, time: Range<u64>) -> bool {
        let is_apart = |during: &Range<u64>| during.end <= time.start || time.end < during.start;
        self.outages.iter().all(|outage| is_apart(&outage.during))
    }

    pub(super) fn is_steady_throughout(&self, time: &Range<u64>) -> bool {
        let edges = self.outages.iter();
        let mut edges = edges.flat_map(|outage| [outage.during.start, outage.during.end]);
        edges.all(|edge| !time.contains(&edge))
    }
}

pub(super) struct ScriptedClient {
    pub number: u8,
    pub script: Script,
    pub start: Instant,
}

impl ScriptedClient {
    fn outage(&self) -> Option<&Outage> {
        let now = u64::try_from(self.start.elapsed().as_millis()).unwrap();
        let mut outages = self.script.outages.iter();
        outages.find(|outage| outage.during.contains(&now))
    }

    /// Returns when a reply arrives. A packet that is lost either way is sent again a second later.
    async fn exchange(&self, delay: u64, sends: u32) -> Result<(), ExchangeError> {
        for _ in 0..sends {
            let sent = Instant::now();
            match self.outage() {
                Some(outage) if outage.refuses => {
                    return Err(ExchangeError::Unreachable("refused".to_owned()));
                }
                Some(_) => {}
                None => {
                    sleep(Duration::from_millis(self.script.distance + delay)).await;
                    if self.outage().is_none() {
                        return Ok(());
                    }
                }
            }
            sleep_until(sent + Duration::from_secs(1)).await;
        }
        std::future::pending().await
    }
}

impl Client for ScriptedClient {
    fn ask<'a>(
        &'a self,
        question: &'a Question,
        _: QueryOptions,
    ) -> BoxFuture<'a, Result<Answer, ExchangeError>> {
        let label = question.name.labels().next().unwrap();
        let name = str::from_utf8(label).unwrap().parse::<usize>();
        let (says, delay, ttl) = name.map_or((Says::Nothing, 0, 0), |at| self.script.names[at]);
        Box::pin(async move {
            self.exchange(delay, 3).await?;
            Ok(match says {
                Says::Address => address(question, self.number, ttl),
                Says::Negative => negative(question, self.number, ttl),
                Says::Servfail => Answer::empty(Rcode::SERVFAIL),
                Says::Referral => referral(question, ttl),
                Says::Nothing => std::future::pending().await,
            })
        })
    }

    fn probe(&self) -> BoxFuture<'_, Result<(), ExchangeError>> {
        Box::pin(self.exchange(0, 1))
    }
}

pub(super) fn author(answer: &Answer) -> Option<u8> {
    let (_, record) = answer.records(&Name::ROOT).next()?;
    record.rdata.last().copied()
}
