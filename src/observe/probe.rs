//! Runs a pod's own probe, against this node only.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use http_body_util::Empty;
use hyper::body::Bytes;
use hyper_util::rt::TokioIo;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{DigitallySignedStruct, SignatureScheme};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::{address, cri, grpc, listeners};
use crate::convert::probe_command;
use crate::model::{Endpoint, HttpRequest, Probe, ProbeAction, ProbeResult};

/// The container to probe, and the ways to reach it.
pub(super) struct Probed {
    pub(super) container: String,
    /// For a pod off the host's network.
    pub(super) sandbox: Option<String>,
    /// Its listener's index, on a shared port.
    pub(super) listener: Option<usize>,
    /// The node's address as last heard.
    pub(super) node_address: Option<IpAddr>,
    pub(super) runtime: cri::Client,
}

impl Probed {
    pub(super) async fn ask(&self, Probe { action, timeout }: &Probe) -> ProbeResult {
        let attempt = async {
            match action {
                ProbeAction::Tcp(endpoint) => self.connect(endpoint).await.map(|_| true),
                ProbeAction::Http(endpoint, request) => {
                    let (stream, peer) = self.connect(endpoint).await?;
                    if !request.tls {
                        return request.send(stream, peer).await;
                    }
                    request.send(connector()?.connect(peer.ip().into(), stream).await?, peer).await
                }
                ProbeAction::Grpc(endpoint, service) => {
                    grpc::is_serving(self.connect(endpoint).await?.1, service, *timeout).await
                }
                ProbeAction::Exec { command, env } => {
                    let command = probe_command(command.iter().map(String::as_str), env);
                    let command = command.context("the probe's command is too long")?;
                    Ok(self.runtime.exec(&self.container, command, *timeout).await? == 0)
                }
            }
        };
        // The runtime times a command itself, and only from when it has started it.
        let is_exec = matches!(action, ProbeAction::Exec { .. });
        let limit = if is_exec { Duration::MAX } else { *timeout };
        match tokio::time::timeout(limit, attempt).await {
            Ok(Ok(true)) => ProbeResult::Passes,
            Ok(Ok(false)) => ProbeResult::NotReady,
            Ok(Err(_)) | Err(_) => ProbeResult::Fails,
        }
    }

    /// An address that is not this node's is never used: it might be another master's, or a load
    /// balancer's, or the one this node had before a reboot.
    pub(super) async fn addresses(&self, Endpoint { host, port }: &Endpoint) -> Vec<SocketAddr> {
        let declared = host.as_ref().and_then(|host| host.parse().ok());
        let addresses: Vec<IpAddr> = if let Some(sandbox) = &self.sandbox {
            self.runtime.sandbox_address(sandbox).await.into_iter().collect()
        } else if let Some(declared) = declared.filter(|declared| address::is_local(*declared)) {
            vec![declared]
        } else {
            let loopback = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
            address::current(self.node_address).into_iter().chain(loopback).collect()
        };
        addresses.into_iter().map(|address| (address, *port).into()).collect()
    }

    /// To the first address that accepts.
    async fn connect(&self, endpoint: &Endpoint) -> Result<(TcpStream, SocketAddr)> {
        for address in self.addresses(endpoint).await {
            if let Ok(stream) = listeners::connect(address, self.listener).await {
                return Ok((stream, address));
            }
        }
        bail!("no address accepts a connection")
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
