//! As much of an apiserver as the daemon uses, over mutual TLS on the loopback.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use futures::{StreamExt, stream};
use http::{Method, Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Bytes, Frame, Incoming};
use hyper_util::rt::TokioIo;
use k8s_openapi::jiff::Timestamp;
use rustls::pki_types::CertificateDer;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use crate::objects::NODE;
use crate::pki::Authority;
use crate::{POLL, Server};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// Every connection is closed at once.
    Down,
    /// Connections are accepted, and never read.
    Mute,
    /// Requests are read, and never answered.
    Hangs,
    Refuses(u16),
    /// With a 429, and a `Retry-After` of this many seconds.
    Throttles(u16),
    /// The Node can still be read.
    RefusesLists(u16),
    /// The first page of pods holds none, and the second fails with this status.
    CutsBetweenPages(u16),
    /// A list of pods ends in the middle of its JSON.
    CutsListShort,
    WatchesAreSilent,
    /// With a 200.
    WatchesEndAtOnce,
    /// With a 410 in the stream.
    WatchesExpire,
    /// Secrets come with metadata that cannot be decoded, in lists and in watches.
    GarblesSecrets,
    /// A proxy's error page quotes the Secret.
    QuotesSecrets,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Call {
    /// A connection that got no further.
    Connect,
    GetNode,
    List,
    Watch,
    Token,
    Write,
    Other,
}

#[derive(Default)]
pub(crate) struct Cluster {
    /// Every change so far. Its length is the resource version.
    pub(crate) history: Vec<(&'static str, Value)>,
    pub(crate) node: Value,
    /// Any other certificate gets a 401.
    pub(crate) client: Option<CertificateDer<'static>>,
    pub(crate) calls: Vec<Call>,
    /// The body of each request that had one.
    pub(crate) written: Vec<Value>,
    pub(crate) tokens: Vec<String>,
    /// How many seconds ago each new token was issued.
    pub(crate) token_age: i64,
    /// Who keeps renewing the scheduler's Lease.
    pub(crate) lease_holder: Option<String>,
    fault: Option<Fault>,
    /// A connection lasts while this stays the same.
    epoch: u32,
}

#[derive(Clone)]
pub(crate) struct Api(Arc<Mutex<Cluster>>);

type Answer = Response<UnsyncBoxBody<Bytes, Infallible>>;

impl Api {
    pub(crate) fn start(authority: &Authority) -> (Self, SocketAddr, Server) {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let address = listener.local_addr().unwrap();
        let node =
            json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": NODE, "uid": "node"}});
        let api = Self(Arc::new(Mutex::new(Cluster { node, ..Cluster::default() })));
        let (serving, tls) = (api.clone(), TlsAcceptor::from(authority.server()));
        let server = Server::spawn(async move {
            let listener = TcpListener::from_std(listener).unwrap();
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serving.clone().serve(stream, tls.clone()));
            }
        });
        (api, address, server)
    }

    pub(crate) fn cluster(&self) -> MutexGuard<'_, Cluster> {
        self.0.lock().unwrap()
    }

    pub(crate) fn apply(&self, object: &Value) {
        self.cluster().change("MODIFIED", object);
    }

    pub(crate) fn delete(&self, object: &Value) {
        self.cluster().change("DELETED", object);
    }

    /// Also closes every connection.
    pub(crate) fn set_fault(&self, fault: Option<Fault>) {
        let mut cluster = self.cluster();
        cluster.fault = fault;
        cluster.epoch += 1;
    }

    pub(crate) fn count(&self, call: Call) -> usize {
        self.cluster().calls.iter().filter(|made| **made == call).count()
    }

    async fn serve(self, stream: TcpStream, tls: TlsAcceptor) {
        let (epoch, fault) = {
            let cluster = self.cluster();
            (cluster.epoch, cluster.fault)
        };
        let serve = async {
            if matches!(fault, Some(Fault::Down | Fault::Mute)) {
                self.cluster().calls.push(Call::Connect);
                if fault == Some(Fault::Mute) {
                    std::future::pending::<()>().await;
                }
                return;
            }
            stream.set_nodelay(true).unwrap();
            let Ok(stream) = tls.accept(stream).await else { return };
            let client = stream.get_ref().1.peer_certificates().unwrap()[0].clone();
            let service = hyper::service::service_fn(|request| async {
                Ok::<_, Infallible>(self.answer(request, &client).await)
            });
            let http = hyper::server::conn::http1::Builder::new();
            let _ended = http.serve_connection(TokioIo::new(stream), service).await;
        };
        let cut = async {
            while self.cluster().epoch == epoch {
                tokio::time::sleep(POLL).await;
            }
        };
        tokio::select! { () = serve => {}, () = cut => {} }
    }

    async fn answer(&self, request: Request<Incoming>, client: &CertificateDer<'_>) -> Answer {
        let (head, body) = request.into_parts();
        let body = body.collect().await.map(http_body_util::Collected::to_bytes);
        let body: Value = serde_json::from_slice(&body.unwrap_or_default()).unwrap_or_default();
        let query = Query::of(&head.uri);
        let call = match (&head.method, query.resource.as_str()) {
            (&Method::POST, "token") => Call::Token,
            (&Method::GET, NODE) => Call::GetNode,
            (&Method::GET, "pods" | "secrets") if query.has("watch") => Call::Watch,
            (&Method::GET, "pods" | "secrets") => Call::List,
            (&Method::GET, _) => Call::Other,
            _ => Call::Write,
        };
        let answer = {
            let mut cluster = self.cluster();
            cluster.calls.push(call);
            cluster.written.extend((!body.is_null()).then(|| body.clone()));
            match (cluster.fault, call) {
                _ if cluster.client.as_ref() != Some(client) => Some(refusal(401)),
                (Some(Fault::Hangs | Fault::Down | Fault::Mute), _) => None,
                (Some(Fault::Refuses(code)), _)
                | (Some(Fault::RefusesLists(code)), Call::List | Call::Watch) => {
                    Some(refusal(code))
                }
                (Some(Fault::Throttles(seconds)), _) => {
                    let mut answer = refusal(429);
                    answer.headers_mut().insert("retry-after", seconds.into());
                    Some(answer)
                }
                (_, Call::GetNode) => Some(whole(200, cluster.node.to_string())),
                (_, Call::List) => Some(cluster.list(&query)),
                (fault, Call::Watch) => Some(self.watch(query, fault, cluster.epoch)),
                (_, Call::Token) => Some(cluster.issue_token(&body["spec"])),
                (_, Call::Write) if head.method == Method::PATCH => {
                    merge(&mut cluster.node, &body);
                    Some(whole(200, cluster.node.to_string()))
                }
                (_, Call::Write) => Some(whole(201, body.to_string())),
                _ if query.resource == "kube-scheduler" => Some(cluster.lease()),
                _ if matches!(
                    query.resource.as_str(),
                    "readyz" | "api" | "daemonsets" | "deployments"
                ) =>
                {
                    Some(whole(200, json!({"items": []}).to_string()))
                }
                _ => Some(refusal(404)),
            }
        };
        match answer {
            Some(answer) => answer,
            None => std::future::pending().await,
        }
    }

    /// As the real one does, it waits in silence for a version that it has not reached.
    fn watch(&self, query: Query, fault: Option<Fault>, epoch: u32) -> Answer {
        let from: usize = query.parameters["resourceVersion"].parse().unwrap();
        let changes =
            stream::unfold((self.clone(), query, from), move |(api, query, at)| async move {
                let (kind, object) = loop {
                    if let Some(change) = api.cluster().change_at(at, epoch) {
                        break change;
                    }
                    tokio::time::sleep(POLL).await;
                };
                let event = json!({"type": kind, "object": garbled(&object, fault)});
                Some((query.selects(&object).then_some(event), (api, query, at + 1)))
            });
        let events = match fault {
            Some(Fault::WatchesAreSilent) => stream::pending().boxed(),
            Some(Fault::WatchesEndAtOnce) => stream::empty().boxed(),
            Some(Fault::WatchesExpire) => {
                stream::iter([json!({"type": "ERROR", "object": status(410)})]).boxed()
            }
            _ => changes.filter_map(std::future::ready).boxed(),
        };
        let frames = events.map(|event| Ok(Frame::data(format!("{event}\n").into())));
        Response::new(StreamBody::new(frames).boxed_unsync())
    }
}

impl Cluster {
    fn change(&mut self, kind: &'static str, object: &Value) {
        let mut object = object.clone();
        object["metadata"]["resourceVersion"] = (self.history.len() + 1).to_string().into();
        self.history.push((kind, object));
    }

    /// A connection that is about to be closed learns nothing more.
    fn change_at(&self, index: usize, epoch: u32) -> Option<(&'static str, Value)> {
        self.history.get(index).filter(|_| epoch == self.epoch).cloned()
    }

    fn list(&self, query: &Query) -> Answer {
        let changes = self.history.iter().filter(|(_, object)| query.selects(object));
        let latest: BTreeMap<_, _> =
            changes.map(|c| (c.1["metadata"]["name"].as_str(), c)).collect();
        let present = latest.into_values().filter(|(kind, _)| *kind != "DELETED");
        let items: Vec<_> = present.map(|(_, object)| garbled(object, self.fault)).collect();
        let version = self.history.len().to_string();
        let mut list = json!({"metadata": {"resourceVersion": version}, "items": items});
        match (self.fault, query.resource.as_str()) {
            (Some(Fault::CutsBetweenPages(code)), "pods") if query.has("continue") => {
                return refusal(code);
            }
            (Some(Fault::CutsBetweenPages(_)), "pods") => {
                list["items"] = json!([]);
                list["metadata"]["continue"] = "next".into();
            }
            (Some(Fault::CutsListShort), "pods") => return whole(200, r#"{"items": ["#.into()),
            (Some(Fault::QuotesSecrets), "secrets") => return whole(502, format!("<p>{list}")),
            _ => {}
        }
        whole(200, list.to_string())
    }

    fn lease(&self) -> Answer {
        let renewed = self.lease_holder.as_ref().map(|_| format!("{:.6}", Timestamp::now()));
        let spec = json!({
            "holderIdentity": self.lease_holder,
            "renewTime": renewed,
            "leaseDurationSeconds": 15,
        });
        whole(200, json!({"metadata": {}, "spec": spec}).to_string())
    }

    fn issue_token(&mut self, spec: &Value) -> Answer {
        let issued = Timestamp::now().as_second() - self.token_age;
        let claims = json!({
            "iat": issued,
            "exp": issued + spec["expirationSeconds"].as_i64().unwrap(),
            "jti": self.tokens.len(),
            "kubernetes.io": {"pod": {"uid": spec["boundObjectRef"]["uid"]}},
        });
        let token = format!("header.{}.signature", URL_SAFE_NO_PAD.encode(claims.to_string()));
        self.tokens.push(token.clone());
        whole(201, json!({"status": {"token": token}}).to_string())
    }
}

struct Query {
    /// The last element of the path.
    resource: String,
    parameters: BTreeMap<String, String>,
}

impl Query {
    fn of(uri: &http::Uri) -> Self {
        let pairs = uri.query().unwrap_or_default().split('&').filter_map(|p| p.split_once('='));
        Self {
            resource: uri.path().rsplit('/').next().unwrap().to_owned(),
            parameters: pairs.map(|(name, value)| (name.into(), value.into())).collect(),
        }
    }

    fn has(&self, parameter: &str) -> bool {
        self.parameters.contains_key(parameter)
    }

    /// It panics on a request for every pod or every Secret.
    fn selects(&self, object: &Value) -> bool {
        let (field, value) = self.parameters["fieldSelector"].split_once("%3D").unwrap();
        let kind = if self.resource == "pods" { "Pod" } else { "Secret" };
        let field = field.split('.').fold(object, |object, step| &object[step]);
        object["kind"] == kind && field == value
    }
}

/// The decoder's own error would quote the value that it did not expect.
fn garbled(object: &Value, fault: Option<Fault>) -> Value {
    let mut object = object.clone();
    if fault == Some(Fault::GarblesSecrets) && object["kind"] == "Secret" {
        object["metadata"]["generation"] = object["data"]["key"].clone();
    }
    object
}

fn merge(target: &mut Value, patch: &Value) {
    match patch.as_object() {
        Some(fields) => fields.iter().for_each(|(name, value)| merge(&mut target[name], value)),
        None => *target = patch.clone(),
    }
    if let Some(fields) = target.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
}

fn status(code: u16) -> Value {
    json!({"kind": "Status", "status": "Failure", "code": code, "reason": "Fault", "message": "no"})
}

fn refusal(code: u16) -> Answer {
    whole(code, status(code).to_string())
}

fn whole(code: u16, body: String) -> Answer {
    Response::builder().status(code).body(Full::new(body.into()).boxed_unsync()).unwrap()
}
