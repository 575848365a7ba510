//! Runs a pod's own readiness probe, against this node only.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use anyhow::Result;
use http_body_util::Empty;
use hyper::body::Bytes;
use hyper_util::rt::TokioIo;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{DigitallySignedStruct, SignatureScheme};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::address;
use crate::model::{HttpRequest, Probe};

impl Probe {
    /// Where to find a pod on the host's network. An address that is not this node's is never used:
    /// it might be another master's, or a load balancer's, or the one this node had before a reboot.
    pub(crate) fn host_addresses(&self, last_heard: Option<IpAddr>) -> Vec<IpAddr> {
        let is_local = |address: &IpAddr| address::is_local(*address);
        if let Some(declared) =
            self.host.as_ref().and_then(|host| host.parse().ok()).filter(is_local)
        {
            return vec![declared];
        }
        let loopback = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
        address::current(last_heard).into_iter().chain(loopback).collect()
    }

    /// The first address that accepts a connection gives the answer.
    pub(crate) async fn passes(&self, addresses: &[IpAddr]) -> bool {
        let addresses: Vec<SocketAddr> =
            addresses.iter().map(|ip| (*ip, self.port).into()).collect();
        let attempt = async {
            let stream = TcpStream::connect(addresses.as_slice()).await?;
            let Some(request) = &self.request else { return Ok(true) };
            let peer = stream.peer_addr()?;
            stream.set_nodelay(true)?;
            if !request.tls {
                return request.send(stream, peer).await;
            }
            request.send(connector()?.connect(peer.ip().into(), stream).await?, peer).await
        };
        matches!(tokio::time::timeout(self.timeout, attempt).await, Ok(Ok(true)))
    }
}

impl HttpRequest {
    async fn send(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        peer: SocketAddr,
    ) -> Result<bool> {
        let mut request = http::Request::get(&self.path).body(Empty::<Bytes>::new())?;
        let defaults = [("host", peer.to_string()), ("user-agent", "pod-checkpointer".to_owned())];
        let declared = self.headers.iter().map(|(name, value)| (name.as_str(), value.clone()));
        for (name, value) in defaults.into_iter().chain(declared) {
            request.headers_mut().insert(http::HeaderName::try_from(name)?, value.try_into()?);
        }
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        // The sender goes with the response, which lets the connection end.
        let status = async move { sender.send_request(request).await.map(|r| r.status().as_u16()) };
        let (status, _closed) = tokio::join!(status, connection);
        let status = status?;
        Ok((200..400).contains(&status) || (self.refusal_passes && matches!(status, 401 | 403)))
    }
}

fn connector() -> Result<TlsConnector> {
    #[expect(
        deprecated,
        reason = "ring lacks post-quantum key exchange, and a probe has no secret"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let verifier = AnyCertificate(provider.signature_verification_algorithms.supported_schemes());
    let config = rustls::ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth();
    Ok(Arc::new(config).into())
}

/// As the kubelet's probes: they send no credential, and a pod's certificate is often its own.
#[derive(Debug)]
struct AnyCertificate(Vec<SignatureScheme>);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.clone()
    }
}
