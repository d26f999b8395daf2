//! Reaching the API server through a proxy, by the rules that kubectl follows.
//!
//! kube's own proxy support is left off, since it has other rules: it refuses a `NO_PROXY` with a
//! comma at its end, takes `example.com` to leave out subdomains, and proxies loopback.

use std::net::IpAddr;

use http::Uri;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use ipnet::IpNet;
use kube::client::ConfigExt as _;
use kube::{Client, Config};

use super::transport::{client_over, tcp};

/// What has a say in the choice of a proxy. An empty text is not set.
#[derive(Default)]
pub(crate) struct ProxySettings {
    /// The cluster's `proxy-url` in the kubeconfig.
    pub proxy_url: String,
    pub https_proxy: String,
    pub no_proxy: String,
}

#[derive(Debug, thiserror::Error)]
#[error("the proxy must be HOST:PORT, or a URL that begins with http://, https:// or socks5://")]
pub(crate) struct BadProxy;

#[derive(Clone)]
pub(crate) struct Proxy(Intercept);

impl ProxySettings {
    pub(crate) fn from_environment(proxy_url: Option<String>) -> Self {
        let first_set = |names: [&str; 2]| {
            let mut values = names
                .into_iter()
                .filter_map(|name| std::env::var(name).ok());
            values.find(|value| !value.is_empty()).unwrap_or_default()
        };
        Self {
            proxy_url: proxy_url.unwrap_or_default(),
            https_proxy: first_set(["HTTPS_PROXY", "https_proxy"]),
            no_proxy: first_set(["NO_PROXY", "no_proxy"]),
        }
    }

    pub(crate) fn proxy_for(&self, server: &Uri) -> Result<Option<Proxy>, BadProxy> {
        let url = if !self.proxy_url.is_empty() {
            &self.proxy_url
        } else if self.https_proxy.is_empty() || self.is_direct(server) {
            return Ok(None);
        } else {
            &self.https_proxy
        };
        let matcher = Matcher::builder().all(url.as_str()).build();
        let proxy = matcher.intercept(server).ok_or(BadProxy)?;
        match proxy.uri().scheme_str() {
            Some("http" | "https" | "socks5" | "socks5h") => Ok(Some(Proxy(proxy))),
            _ => Err(BadProxy),
        }
    }

    fn is_direct(&self, server: &Uri) -> bool {
        let host = bare_host(server);
        let is_loopback =
            host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        let port = server.port_u16().unwrap_or(443);
        let mut entries = self.no_proxy.split(',').map(str::trim);
        server.scheme_str() != Some("https")
            || is_loopback
            || entries.any(|entry| covers(entry, &host, port))
    }
}

/// In lower case, and without the brackets of an IPv6 address.
fn bare_host(uri: &Uri) -> String {
    let host = uri.host().unwrap_or_default();
    host.trim_matches(['[', ']']).to_ascii_lowercase()
}

/// Whether one entry of `NO_PROXY` names this server. One that cannot be read names none.
fn covers(entry: &str, host: &str, port: u16) -> bool {
    if entry == "*" {
        return true;
    }
    let address = host.parse::<IpAddr>().ok();
    let range = entry
        .parse::<IpNet>()
        .or_else(|_| entry.parse::<IpAddr>().map(IpNet::from));
    if let Ok(range) = range {
        return address.is_some_and(|address| range.contains(&address));
    }
    let Ok(entry) = entry.trim_start_matches('*').parse::<Uri>() else {
        return false;
    };
    if entry.port_u16().is_some_and(|only| only != port) {
        return false;
    }
    let name = bare_host(&entry);
    if let Ok(listed) = name.parse::<IpAddr>() {
        address == Some(listed)
    } else if name.starts_with('.') {
        host.ends_with(&name)
    } else {
        host == name || host.ends_with(&format!(".{name}"))
    }
}

impl Proxy {
    /// Without its password.
    pub(crate) fn url(&self) -> &Uri {
        self.0.uri()
    }

    pub(crate) fn client(&self, config: &Config) -> kube::Result<Client> {
        let tcp = tcp(config);
        match self.url().scheme_str() {
            Some("http") => client_over(self.tunnel(tcp), config),
            Some("https") => {
                let tls = config.rustls_https_connector_with_connector(tcp)?;
                client_over(self.tunnel(tls), config)
            }
            _ => {
                let mut socks = SocksV5::new(self.url().clone(), tcp);
                if let Some((user, password)) = self.0.raw_auth() {
                    socks = socks.with_auth(user.to_owned(), password.to_owned());
                }
                client_over(socks, config)
            }
        }
    }

    fn tunnel<C>(&self, connector: C) -> Tunnel<C> {
        let tunnel = Tunnel::new(self.url().clone(), connector);
        match self.0.basic_auth() {
            Some(credentials) => tunnel.with_auth(credentials.clone()),
            None => tunnel,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(settings: &ProxySettings, server: &str) -> Option<String> {
        let proxy = settings.proxy_for(&server.parse().unwrap()).unwrap();
        proxy.map(|proxy| proxy.url().to_string())
    }

    #[test]
    fn no_proxy_is_read_as_kubectl_reads_it() {
        // NO_PROXY, the server, and whether it is reached directly.
        let cases = [
            ("", "https://api.example", false),
            ("", "http://api.example", true),
            ("", "https://localhost:6443", true),
            ("", "https://127.0.0.2:6443", true),
            ("", "https://[::1]:6443", true),
            ("other,*", "https://192.0.2.1", true),
            (",other, API.example ,", "https://api.Example", true),
            (",other,no name,/,", "https://api.example", false),
            ("corp.example", "https://api.corp.example", true),
            ("corp.example", "https://megacorp.example", false),
            (".corp.example", "https://api.corp.example", true),
            (".corp.example", "https://corp.example", false),
            ("*.corp.example", "https://api.corp.example", true),
            ("api.example:443", "https://api.example", true),
            ("api.example:443", "https://api.example:6443", false),
            ("192.0.2.1", "https://192.0.2.1:6443", true),
            ("192.0.2.1:6443", "https://192.0.2.1:6443", true),
            ("192.0.2.0/24", "https://192.0.2.1", true),
            ("192.0.2.0/24", "https://198.51.100.1", false),
            ("2001:db8::/32", "https://[2001:db8::1]:6443", true),
            ("2001:db8::1", "https://[2001:db8::1]", true),
            ("[2001:db8:0::1]:443", "https://[2001:db8::1]", true),
        ];
        for (no_proxy, server, expected) in cases {
            let settings = ProxySettings {
                https_proxy: "proxy.example:3128".to_owned(),
                no_proxy: no_proxy.to_owned(),
                ..ProxySettings::default()
            };
            let is_direct = chosen(&settings, server).is_none();
            assert_eq!(is_direct, expected, "{server} with {no_proxy:?}");
        }
    }

    #[test]
    fn the_kubeconfigs_proxy_overrules_the_environment() {
        let settings = ProxySettings {
            proxy_url: "socks5://me:secret@bastion.example:1080".to_owned(),
            https_proxy: "http://proxy.example:3128".to_owned(),
            no_proxy: "*".to_owned(),
        };
        let proxy = chosen(&settings, "https://127.0.0.1:6443");
        assert_eq!(proxy.unwrap(), "socks5://bastion.example:1080/");
    }

    #[test]
    fn a_proxy_of_an_unknown_sort_is_refused_rather_than_passed_by() {
        for url in ["ftp://proxy.example", "socks4://proxy.example"] {
            let settings = ProxySettings {
                https_proxy: url.to_owned(),
                ..ProxySettings::default()
            };
            let server = Uri::from_static("https://api.example");
            assert!(settings.proxy_for(&server).is_err(), "{url}");
        }
    }
}
