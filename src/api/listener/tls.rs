//! The listeners' certificate, and the authorities of their clients'.

use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use crate::api::rotating::Rotating;
use crate::config::ListenTlsConfig;
use crate::error::Result;

#[derive(Clone)]
pub(in crate::api) struct Tls(Arc<Rotating<ServerConfig>>);

impl Tls {
    pub(in crate::api) fn load(config: &ListenTlsConfig) -> Result<Tls> {
        let paths = [&config.cert_file, &config.key_file].into_iter().chain(&config.client_ca_file);
        Rotating::files("listen.tls".into(), paths.cloned().collect(), server_config).map(Tls)
    }

    pub(super) async fn accept(&self, stream: TcpStream) -> std::io::Result<Box<TlsStream<TcpStream>>> {
        let config = self.0.get().ok_or(std::io::ErrorKind::NotFound)?;
        TlsAcceptor::from(config).accept(stream).await.map(Box::new)
    }
}

fn server_config(contents: &[Vec<u8>]) -> Result<ServerConfig, String> {
    let [chain, key, authorities @ ..] = contents else { return Err("needs cert_file and key_file".into()) };
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder = ServerConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions();
    let builder = builder.map_err(|error| error.to_string())?;
    let builder = match authorities.first() {
        None => builder.with_no_client_auth(),
        Some(pem) => {
            let mut roots = RootCertStore::empty();
            for authority in certificates("client_ca_file", pem)? {
                roots.add(authority).map_err(|error| format!("client_ca_file: {error}"))?;
            }
            // Callers with keys and tokens, and readers of cards, share the listener and have no certificate.
            let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider).allow_unauthenticated();
            builder.with_client_cert_verifier(verifier.build().map_err(|error| format!("client_ca_file: {error}"))?)
        }
    };
    let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| "key_file holds no unencrypted PEM private key")?;
    let config = builder.with_single_cert(certificates("cert_file", chain)?, key);
    let mut config = config.map_err(|error| format!("key_file cannot be used with cert_file: {error}"))?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(config)
}

fn certificates(key: &str, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, String> {
    let all = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().ok();
    all.filter(|all| !all.is_empty()).ok_or_else(|| format!("{key} holds no PEM certificate"))
}
