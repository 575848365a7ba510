//! Serves `/metrics`, `/readyz` and `/healthz`. It shares the daemon's one thread, so every client
//! is held to limits.

use std::cell::RefCell;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use futures::StreamExt;
use http::header::{ALLOW, CONTENT_TYPE};
use http::{HeaderValue, Method, Response, StatusCode};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

use super::metrics;
use super::state::DaemonState;

const MOST_CONNECTIONS: usize = 32;
const HEADER_DEADLINE: Duration = Duration::from_secs(2);
const CONNECTION_DEADLINE: Duration = Duration::from_secs(10);
const BUFFER_BYTES: usize = 8 << 10;
const RETRY_AFTER: Duration = Duration::from_secs(1);

pub(super) async fn serve(address: SocketAddr, state: Rc<RefCell<DaemonState>>) {
    let listener = bind(address).await;
    let connections = futures::stream::repeat(()).then(|()| listener.accept());
    let serving = connections.for_each_concurrent(MOST_CONNECTIONS, |accepted| async {
        match accepted {
            Ok((stream, _)) => converse(stream, &state).await,
            // Out of descriptors, most likely.
            Err(_) => sleep(RETRY_AFTER).await,
        }
    });
    serving.await;
}

/// A busy port must not stop a recovery, and in a rollout the pod before this one may still have it.
async fn bind(address: SocketAddr) -> TcpListener {
    let mut has_failed = false;
    loop {
        match TcpListener::bind(address).await {
            Ok(listener) => {
                if has_failed {
                    tracing::info!(%address, "serving metrics and health");
                }
                return listener;
            }
            Err(why) if !std::mem::replace(&mut has_failed, true) => {
                tracing::warn!(%address, %why, "cannot serve metrics and health yet");
            }
            Err(_) => sleep(RETRY_AFTER).await,
        }
    }
}

async fn converse(stream: TcpStream, state: &RefCell<DaemonState>) {
    let service = service_fn(|request: http::Request<_>| {
        let response = respond(request.method(), request.uri().path(), &state.borrow());
        std::future::ready(Ok::<_, Infallible>(response))
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEADER_DEADLINE);
    builder.max_buf_size(BUFFER_BYTES).keep_alive(false).half_close(true);
    let connection = builder.serve_connection(TokioIo::new(stream), service);
    let _ended = timeout(CONNECTION_DEADLINE, connection).await;
}

fn respond(method: &Method, path: &str, state: &DaemonState) -> Response<String> {
    let health = |health| match health {
        Ok(()) => plain(StatusCode::OK, "ok"),
        Err(why) => plain(StatusCode::SERVICE_UNAVAILABLE, why),
    };
    if !matches!(*method, Method::GET | Method::HEAD) {
        let mut response = plain(StatusCode::METHOD_NOT_ALLOWED, "only GET and HEAD");
        response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        return response;
    }
    match path {
        "/readyz" => health(state.readiness()),
        "/healthz" | "/livez" => health(state.liveness()),
        "/metrics" => match metrics::render(state) {
            Ok(page) => typed(metrics::CONTENT_TYPE, page),
            Err(_) => plain(StatusCode::INTERNAL_SERVER_ERROR, "cannot encode the metrics"),
        },
        _ => plain(StatusCode::NOT_FOUND, "try /metrics, /readyz or /healthz"),
    }
}

fn plain(status: StatusCode, line: &str) -> Response<String> {
    let mut response = typed("text/plain; charset=utf-8", format!("{line}\n"));
    *response.status_mut() = status;
    response
}

fn typed(content_type: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
