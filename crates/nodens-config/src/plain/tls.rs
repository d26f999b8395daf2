//! How an upstream's certificate is verified (RFC 7858).

use std::hash::{Hash, Hasher};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustls::pki_types::pem::PemObject as _;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};

/// The roots in use. A bundle takes a megabyte, and thousands of routes may name the same one.
static IN_USE: Mutex<Vec<Weak<Trust>>> = Mutex::new(Vec::new());

#[derive(Clone, Debug)]
pub struct Tls {
    server_name: ServerName<'static>,
    trust: Arc<Trust>,
}

#[derive(Debug)]
struct Trust {
    /// PEM text, or `None` for the system's roots.
    ca: Option<String>,
    config: Arc<ClientConfig>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum BadTls {
    #[error("{0:?} is neither a host name nor an address")]
    ServerName(String),
    #[error("the CA file holds no certificate in PEM form")]
    Ca,
    #[error("this system has no CA bundle; name a CA file")]
    NoRoots,
}

impl PartialEq for Tls {
    fn eq(&self, other: &Self) -> bool {
        self.server_name == other.server_name && Arc::ptr_eq(&self.trust, &other.trust)
    }
}

impl Eq for Tls {}

impl Hash for Tls {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.server_name.hash(state);
    }
}

impl Tls {
    /// `ca` is PEM text. Without it, the system's roots are trusted.
    pub(crate) fn new(server_name: &str, ca: Option<&str>) -> Result<Self, BadTls> {
        Ok(Self {
            server_name: parse_name(server_name)?,
            trust: Trust::shared(ca)?,
        })
    }

    /// With the same roots.
    pub(crate) fn for_server(&self, server_name: &str) -> Result<Self, BadTls> {
        Ok(Self {
            server_name: parse_name(server_name)?,
            trust: Arc::clone(&self.trust),
        })
    }

    pub fn server_name(&self) -> ServerName<'static> {
        self.server_name.clone()
    }

    pub fn client_config(&self) -> Arc<ClientConfig> {
        Arc::clone(&self.trust.config)
    }
}

fn parse_name(text: &str) -> Result<ServerName<'static>, BadTls> {
    let name = ServerName::try_from(text.trim_end_matches('.').to_owned());
    name.map_err(|_| BadTls::ServerName(text.to_owned()))
}

impl Trust {
    fn shared(ca: Option<&str>) -> Result<Arc<Self>, BadTls> {
        let mut in_use = IN_USE.lock();
        in_use.retain(|trust| trust.strong_count() > 0);
        let mut known = in_use.iter().filter_map(Weak::upgrade);
        if let Some(trust) = known.find(|trust| trust.ca.as_deref() == ca) {
            return Ok(trust);
        }
        let trust = Arc::new(Self::load(ca)?);
        in_use.push(Arc::downgrade(&trust));
        Ok(trust)
    }

    fn load(ca: Option<&str>) -> Result<Self, BadTls> {
        let (certificates, if_none) = match ca {
            Some(pem) => (
                CertificateDer::pem_slice_iter(pem.as_bytes())
                    .flatten()
                    .collect(),
                BadTls::Ca,
            ),
            None => (
                rustls_native_certs::load_native_certs().certs,
                BadTls::NoRoots,
            ),
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates);
        if roots.is_empty() {
            return Err(if_none);
        }
        #[expect(
            deprecated,
            reason = "kube's client uses ring, and a second provider would double the code"
        )]
        let config = ClientConfig::builder()
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Self {
            ca: ca.map(str::to_owned),
            config: Arc::new(config),
        })
    }
}
