//! A bounded set of connections, in which a newcomer always finds room.

use std::time::Duration;

use tokio::task::JoinHandle;

const MAX_CONNECTIONS: usize = 64;
/// Up to this many count as one: the kubelet's probes and a scrape may all come from the node at once.
const FAIR_SHARE: usize = 4;

/// Each with its peer, oldest first.
pub(super) struct Connections<Peer>(Vec<(Peer, JoinHandle<()>)>);

impl<Peer: PartialEq> Connections<Peer> {
    pub(super) fn new() -> Self {
        Self(Vec::new())
    }

    /// At the limit, the peer that holds the most loses its oldest.
    pub(super) async fn admit(&mut self, peer: Peer, serve: impl Future + Send + 'static) {
        self.0.retain(|(_, task)| !task.is_finished());
        let task = tokio::spawn(async move { drop(serve.await) });
        self.0.push((peer, task));
        if self.0.len() > MAX_CONNECTIONS {
            let peers: Vec<_> = self.0.iter().map(|(peer, _)| peer).collect();
            self.0.remove(to_evict(&peers)).1.abort();
        }
        // It is served before a backlog of others can push it out, and misses get their turn.
        tokio::task::yield_now().await;
    }

    pub(super) async fn finish(self, limit: Duration) {
        let all = async {
            for (_, task) in self.0 {
                let _ = task.await;
            }
        };
        let _ = tokio::time::timeout(limit, all).await;
    }
}

fn to_evict(peers: &[impl PartialEq]) -> usize {
    let held = |&at: &usize| peers.iter().filter(|&peer| *peer == peers[at]).count();
    (0..peers.len())
        .rev()
        .max_by_key(|at| held(at).max(FAIR_SHARE))
        .unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_peer_that_holds_the_most_loses_its_oldest() {
        assert_eq!(to_evict(b"abcbbbb"), 1);
        assert_eq!(to_evict(b"abcde"), 0);
        assert_eq!(to_evict(b"abcdd"), 0);
    }
}
