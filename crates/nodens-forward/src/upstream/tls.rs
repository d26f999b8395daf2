//! How an upstream's certificate is verified (RFC 7858).

use std::io;
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::pki_types::pem::PemObject as _;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

#[derive(Clone, Debug)]
pub struct Tls {
    server_name: ServerName<'static>,
    ca: Option<Arc<str>>,
    config: Arc<ClientConfig>,
}

#[derive(Debug, thiserror::Error)]
pub enum BadTls {
    #[error("{0:?} is neither a host name nor an address")]
    ServerName(String),
    #[error("the CA file holds no certificate in PEM form")]
    Ca,
    #[error("this system has no CA bundle; name a CA file")]
    NoRoots,
}

impl PartialEq for Tls {
    fn eq(&self, other: &Self) -> bool {
        (&self.server_name, &self.ca) == (&other.server_name, &other.ca)
    }
}

impl Eq for Tls {}

impl Tls {
    /// `ca` is PEM text. Without it, the system's roots are trusted.
    pub fn new(server_name: &str, ca: Option<&str>) -> Result<Self, BadTls> {
        let name = ServerName::try_from(server_name.trim_end_matches('.').to_owned());
        let server_name = name.map_err(|_| BadTls::ServerName(server_name.to_owned()))?;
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
            server_name,
            ca: ca.map(Arc::from),
            config: Arc::new(config),
        })
    }

    pub(crate) async fn connect(&self, stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        tokio_rustls::TlsConnector::from(Arc::clone(&self.config))
            .connect(self.server_name.clone(), stream)
            .await
    }
}
