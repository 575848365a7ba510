//! Honours a 429. Until its `Retry-After` is over, the same request fails at once and is not sent,
//! so that each caller keeps its own deadline and its own rules for trying again.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use http::header::RETRY_AFTER;
use http::{Method, Request, Response, StatusCode};
use kube::core::Status;
use tower::{BoxError, Service};

/// For an answer that gives no number of seconds.
const USUAL: Duration = Duration::from_secs(1);
/// One wrong header must not silence a daemon for good.
const LONGEST: Duration = Duration::from_mins(5);

pub(super) struct RetryAfter<S> {
    inner: S,
    /// By method and path: an apiserver that has yet to fill one resource's cache serves the others.
    not_before: Arc<Mutex<HashMap<(Method, String), Instant>>>,
}

impl<S> RetryAfter<S> {
    pub(super) fn new(inner: S) -> Self {
        Self { inner, not_before: Arc::default() }
    }
}

impl<S, Sent, Received> Service<Request<Sent>> for RetryAfter<S>
where
    S: Service<Request<Sent>, Response = Response<Received>, Error = BoxError>,
    S::Future: Send + 'static,
    Received: Send + 'static,
{
    type Response = S::Response;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<S::Response, BoxError>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<Sent>) -> Self::Future {
        let key = (request.method().clone(), request.uri().path().to_owned());
        let mut held = self.not_before.lock().unwrap_or_else(PoisonError::into_inner);
        held.retain(|_, until| *until > Instant::now());
        if held.contains_key(&key) {
            return ready(Err(too_many_requests())).boxed();
        }
        let (answer, not_before) = (self.inner.call(request), self.not_before.clone());
        Box::pin(async move {
            let response = answer.await?;
            if response.status() == StatusCode::TOO_MANY_REQUESTS {
                let header = response.headers().get(RETRY_AFTER);
                let seconds = header.and_then(|value| value.to_str().ok()?.parse().ok());
                let until =
                    Instant::now() + seconds.map_or(USUAL, Duration::from_secs).min(LONGEST);
                not_before.lock().unwrap_or_else(PoisonError::into_inner).insert(key, until);
                return Err(too_many_requests());
            }
            Ok(response)
        })
    }
}

/// kube would take the code from the body, which a proxy's answer may lack.
fn too_many_requests() -> BoxError {
    let status = Status::failure("the API has asked for a pause", "TooManyRequests");
    kube::Error::Api(status.with_code(StatusCode::TOO_MANY_REQUESTS.as_u16()).boxed()).into()
}
