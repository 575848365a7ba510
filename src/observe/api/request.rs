//! What all requests to the API share: a deadline, and a failure that quotes no response.

use std::fmt;
use std::time::Duration;

use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::{Api, Client, Resource};

/// client-go's pager asks for as many.
const PAGE: u32 = 500;

#[derive(Clone, Debug)]
pub(crate) struct Failure {
    /// The HTTP status, if there was an answer.
    pub(crate) code: Option<u16>,
    pub(crate) why: String,
}

/// Objects of the kind `K`, as JSON: a typed round trip would drop the fields of newer clusters.
pub(crate) fn untyped<K: Resource<DynamicType = ()>>(
    client: &Client,
    namespace: Option<&str>,
) -> Api<DynamicObject> {
    let resource = ApiResource::erase::<K>(&());
    match namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, &resource),
        None => Api::all_with(client.clone(), &resource),
    }
}

/// kube sets no deadline on an answer.
pub(crate) async fn within<T>(
    deadline: Duration,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, Failure> {
    let answer = tokio::time::timeout(deadline, request).await;
    Ok(answer.map_err(|_| Failure::other(format!("no answer in {deadline:?}")))??)
}

/// Hands over each object as its page arrives, and returns the list's version.
pub(crate) async fn list_in_pages(
    api: &Api<DynamicObject>,
    params: ListParams,
    page_deadline: Duration,
    mut take: impl FnMut(DynamicObject),
) -> Result<Option<String>, Failure> {
    let mut params = params.limit(PAGE);
    loop {
        let page = within(page_deadline, api.list(&params)).await?;
        page.items.into_iter().for_each(&mut take);
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(page.metadata.resource_version.filter(|version| !version.is_empty()));
        }
    }
}

impl Failure {
    pub(super) fn other(why: impl Into<String>) -> Self {
        Self { code: None, why: why.into() }
    }

    /// The server's certificate was refused. These are rustls' words.
    pub(super) fn is_untrusted(&self) -> bool {
        self.why.starts_with("invalid peer certificate")
    }

    /// Asking again does no harm: the client sends nothing until the `Retry-After` is over.
    pub(crate) fn is_throttled(&self) -> bool {
        self.code == Some(429)
    }

    /// The same request would get the same answer.
    pub(crate) fn is_refusal(&self) -> bool {
        self.code.is_some_and(|code| (400..500).contains(&code) && !matches!(code, 408 | 429))
    }
}

/// kube's own messages can quote a response, which might be a Secret.
impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => {
                let why = if status.reason.contains("parse") {
                    format!("HTTP {}", status.code)
                } else {
                    format!("HTTP {}: {}", status.code, status.message)
                };
                Self { code: Some(status.code), why }
            }
            kube::Error::SerdeError(_) => Self::other("its answer could not be decoded"),
            other => Self::other(anyhow::Error::new(other).root_cause().to_string()),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.why)
    }
}

impl std::error::Error for Failure {}
