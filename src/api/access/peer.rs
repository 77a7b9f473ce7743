//! What is known of a client before it has sent a request.

use std::net::SocketAddr;
use std::time::SystemTime;

use tokio::net::TcpStream;
use tokio_rustls::server::TlsStream;
use x509_parser::extensions::GeneralName;

/// What a connection shows of its client.
pub(in crate::api) struct Peer {
    pub(in crate::api) address: SocketAddr,
    /// Both ends are loopback. A service mesh may call a pod's address from a loopback one, on behalf of anyone.
    pub(in crate::api) is_loopback: bool,
    pub(in crate::api) is_encrypted: bool,
    pub(in crate::api) certificate: Option<Certificate>,
}

/// A client's certificate, which the handshake has verified.
pub(in crate::api) struct Certificate {
    names: Vec<String>,
    expires: SystemTime,
}

impl Certificate {
    pub(in crate::api) fn of(stream: &TlsStream<TcpStream>) -> Option<Certificate> {
        let der = stream.get_ref().1.peer_certificates()?.first()?;
        let (_, certificate) = x509_parser::parse_x509_certificate(der).ok()?;
        let alternatives = certificate.subject_alternative_name().ok()?;
        let names = match alternatives {
            Some(alternatives) => alternatives.value.general_names.iter().filter_map(name_in).collect(),
            None => {
                certificate.subject().iter_common_name().filter_map(|name| Some(name.as_str().ok()?.into())).collect()
            }
        };
        Some(Certificate { names, expires: certificate.validity().not_after.to_datetime().into() })
    }

    /// Its URI and DNS names, or its common name if it has no alternative names. A connection may outlive its
    /// certificate, which then has none.
    pub(super) fn names(&self) -> &[String] {
        if self.has_expired() { &[] } else { &self.names }
    }

    pub(super) fn has_expired(&self) -> bool {
        self.expires < SystemTime::now()
    }
}

fn name_in(name: &GeneralName<'_>) -> Option<String> {
    match name {
        GeneralName::URI(name) | GeneralName::DNSName(name) => Some((*name).into()),
        _ => None,
    }
}
