//! One gRPC call with a deadline, and the standard health check.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, anyhow};
use http::uri::PathAndQuery;
use prost::Message;
use tonic::transport::{Channel, Endpoint};
use tonic_prost::ProstCodec;

/// As the kubelet's.
const LARGEST_RESPONSE: usize = 16 << 20;
const SERVING: i32 = 1;

#[derive(Message)]
struct HealthCheckRequest {
    #[prost(string, tag = "1")]
    service: String,
}

#[derive(Message)]
struct HealthCheckResponse {
    #[prost(int32, tag = "1")]
    status: i32,
}

/// Without TLS, as the kubelet asks.
pub(super) async fn is_serving(
    address: SocketAddr,
    service: &str,
    timeout: Duration,
) -> Result<bool> {
    let channel = Endpoint::from_shared(format!("http://{address}"))?.connect_lazy();
    let request = HealthCheckRequest { service: service.to_owned() };
    let HealthCheckResponse { status } =
        unary(channel, "/grpc.health.v1.Health/Check", request, timeout).await?;
    Ok(status == SERVING)
}

pub(super) async fn unary<Q, R>(
    channel: Channel,
    method: &'static str,
    request: Q,
    timeout: Duration,
) -> Result<R>
where
    Q: Message + 'static,
    R: Message + Default + 'static,
{
    let name = method.rsplit('/').next().unwrap_or(method);
    let call = async {
        let mut grpc =
            tonic::client::Grpc::new(channel).max_decoding_message_size(LARGEST_RESPONSE);
        grpc.ready().await?;
        let path = PathAndQuery::from_static(method);
        let response = grpc.unary(tonic::Request::new(request), path, ProstCodec::default()).await;
        let response = response.map_err(|s| anyhow!("{name}: {:?}: {}", s.code(), s.message()))?;
        Ok(response.into_inner())
    };
    let answer = tokio::time::timeout(timeout, call).await;
    answer.map_err(|_| anyhow!("{name}: no answer in {timeout:?}"))?
}
