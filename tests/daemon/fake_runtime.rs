//! A CRI server whose bytes are encoded here, from `api.proto`, and not by the daemon's structs.

use std::convert::Infallible;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};

use futures::stream;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Bytes, Frame, Incoming};
use hyper_util::rt::{TokioExecutor, TokioIo};
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;
use tokio::net::UnixListener;

use crate::Server;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    Unimplemented,
    Hangs,
    /// Sandboxes are still listed.
    ContainersUnavailable,
    StopUnavailable,
}

#[derive(Default)]
pub(crate) struct Machine {
    /// Each has a ready sandbox and one container, `main`.
    pub(crate) pods: Vec<Pod>,
    pub(crate) fault: Option<Fault>,
    /// Failed calls, and lists of containers. The daemon makes at least one on each pass.
    pub(crate) polls: usize,
    /// Containers that were created, as they are listed.
    pub(crate) holds: Vec<Vec<u8>>,
}

pub(crate) struct Pod {
    pub(crate) running: bool,
    id: String,
    metadata: Value,
    created: u64,
}

#[derive(Clone, Default)]
pub(crate) struct Runtime(Arc<Mutex<Machine>>);

impl Runtime {
    /// Makes a new socket, as a runtime does when it restarts.
    pub(crate) fn listen(&self, socket: &Path) -> Server {
        let _absent = std::fs::remove_file(socket);
        let listener = std::os::unix::net::UnixListener::bind(socket).unwrap();
        listener.set_nonblocking(true).unwrap();
        let runtime = self.clone();
        Server::spawn(async move {
            let listener = UnixListener::from_std(listener).unwrap();
            while let Ok((stream, _)) = listener.accept().await {
                let runtime = runtime.clone();
                let service = hyper::service::service_fn(move |request| {
                    let runtime = runtime.clone();
                    async move {
                        let frames = runtime.answer(request).await.into_iter();
                        let body = StreamBody::new(stream::iter(frames.map(Ok::<_, Infallible>)));
                        Response::builder().header("content-type", "application/grpc").body(body)
                    }
                });
                let http = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
                tokio::spawn(http.serve_connection(TokioIo::new(stream), service));
            }
        })
    }

    pub(crate) fn machine(&self) -> MutexGuard<'_, Machine> {
        self.0.lock().unwrap()
    }

    /// Runs a pod as the kubelet would. One with no UID is from a manifest.
    pub(crate) fn run(&self, pod: &Value) {
        let mut metadata = pod["metadata"].clone();
        let created = Timestamp::now().as_nanosecond().try_into().unwrap();
        let is_static = metadata["uid"].is_null();
        let source = if is_static { "file" } else { "api" };
        metadata["annotations"]["kubernetes.io/config.source"] = source.into();
        if is_static {
            metadata["uid"] = metadata["name"].clone();
        }
        let id = format!("{}-{created}", text(&metadata["name"]));
        self.machine().pods.push(Pod { running: true, id, metadata, created });
    }

    async fn answer(&self, request: Request<Incoming>) -> Vec<Frame<Bytes>> {
        const UNIMPLEMENTED: u16 = 12;
        const UNAVAILABLE: u16 = 14;
        let method = request.uri().path().trim_start_matches("/runtime.v1.").to_owned();
        let Ok(body) = request.into_body().collect().await else { return Vec::new() };
        let lists_containers = method == "RuntimeService/ListContainers";
        let fault = self.machine().fault;
        self.machine().polls += usize::from(lists_containers || fault.is_some());
        let outcome = match fault {
            Some(Fault::Hangs) => std::future::pending().await,
            Some(Fault::Unimplemented) => Err(UNIMPLEMENTED),
            Some(Fault::ContainersUnavailable) if lists_containers => Err(UNAVAILABLE),
            Some(Fault::StopUnavailable) if method.ends_with("StopContainer") => Err(UNAVAILABLE),
            _ => self.machine().call(&method, &body.to_bytes()).ok_or(UNIMPLEMENTED),
        };
        let mut trailers = HeaderMap::new();
        trailers.insert("grpc-status", (*outcome.as_ref().err().unwrap_or(&0)).into());
        let data = outcome.map(|message| {
            let length = u32::try_from(message.len()).unwrap().to_be_bytes();
            Frame::data([&[0], &length[..], &message].concat().into())
        });
        data.into_iter().chain([Frame::trailers(trailers)]).collect()
    }
}

impl Machine {
    fn call(&mut self, method: &str, request: &[u8]) -> Option<Vec<u8>> {
        let each = |encode: fn(&Pod) -> Vec<u8>| {
            self.pods.iter().flat_map(|pod| bytes(1, encode(pod))).collect()
        };
        Some(match method {
            "RuntimeService/Version" => [bytes(2, "fake"), bytes(4, "v1")].concat(),
            "RuntimeService/ListPodSandbox" => each(Pod::sandbox),
            "RuntimeService/Status" => {
                bytes(2, [bytes(1, "config"), bytes(2, r#"{"sandboxImage": "pause"}"#)].concat())
            }
            "RuntimeService/ListContainers" => {
                let holds = self.holds.iter().flat_map(|hold| bytes(1, hold));
                each(Pod::container).into_iter().chain(holds).collect()
            }
            "RuntimeService/CreateContainer" => {
                let request = &request[5..];
                let config = fields(request, 2).pop()?;
                // Refused without a log, since the kubelet's removal of it would delete `/bin`.
                let (directory, log) = (fields(fields(request, 3).pop()?, 3), fields(config, 11));
                directory.first().zip(log.first()).filter(|(path, _)| path.starts_with(b"/"))?;
                let labels = fields(config, 9).into_iter().flat_map(|label| bytes(8, label));
                let place = [bytes(1, "hold"), bytes(2, fields(request, 1).pop()?)];
                let metadata = bytes(3, fields(config, 1).pop()?);
                self.holds.push([place.concat(), metadata, labels.collect()].concat());
                bytes(1, "hold")
            }
            "RuntimeService/ContainerStatus" => {
                bytes(1, [number(3, 2), number(6, 1), number(7, 137)].concat())
            }
            "RuntimeService/StopContainer" => {
                // The ID is the first field after the five bytes that frame the message.
                let is_named = |pod: &&mut Pod| request[5..].starts_with(&bytes(1, &pod.id));
                self.pods.iter_mut().find(is_named)?.running = false;
                Vec::new()
            }
            "ImageService/ImageStatus" => bytes(1, bytes(1, "sha256:image")),
            _ => return None,
        })
    }
}

impl Pod {
    /// Ready is zero, so the state is left out.
    fn sandbox(&self) -> Vec<u8> {
        let field = |tag, name| bytes(tag, text(&self.metadata[name]));
        let metadata = [field(1, "name"), field(2, "uid"), field(3, "namespace")].concat();
        let annotations = self.metadata["annotations"].as_object().unwrap().iter();
        let annotations =
            annotations.flat_map(|(k, v)| bytes(6, [bytes(1, k), bytes(2, text(v))].concat()));
        let id = bytes(1, format!("sandbox-{}", self.id));
        [id, bytes(2, metadata), number(4, self.created), annotations.collect()].concat()
    }

    fn container(&self) -> Vec<u8> {
        let fields = [
            bytes(1, &self.id),
            bytes(2, format!("sandbox-{}", self.id)),
            bytes(3, bytes(1, "main")),
            bytes(4, bytes(1, "app")),
            number(6, if self.running { 1 } else { 2 }),
            number(7, self.created),
        ];
        fields.concat()
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// The values of one field, in a message that has only strings and messages.
fn fields(mut message: &[u8], wanted: u32) -> Vec<&[u8]> {
    let mut values = Vec::new();
    while let Ok((tag, _)) = prost::encoding::decode_key(&mut message) {
        let length = prost::decode_length_delimiter(&mut message).unwrap();
        let value = message.split_off(..length).unwrap();
        values.extend((tag == wanted).then_some(value));
    }
    values
}

fn number(tag: u64, value: u64) -> Vec<u8> {
    [varint(tag << 3), varint(value)].concat()
}

fn bytes(tag: u64, value: impl AsRef<[u8]>) -> Vec<u8> {
    let value = value.as_ref();
    [varint(tag << 3 | 2), varint(value.len() as u64), value.to_vec()].concat()
}

fn varint(value: u64) -> Vec<u8> {
    let low = value.to_le_bytes()[0] & 0x7f;
    if value < 0x80 { vec![low] } else { [vec![low | 0x80], varint(value >> 7)].concat() }
}
