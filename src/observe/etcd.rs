//! Looks whether etcd is why an apiserver does not serve. It reads only `/health`, with the
//! apiserver's own certificate.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::future::join_all;
use tokio::net::{TcpStream, lookup_host};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::api::{client, server};
use super::mounts::Files;
use super::mounts::kubeconfig::flag;
use super::task::{self, Task};
use crate::model::{Draft, pod};

const POLL: Duration = Duration::from_secs(1);
/// A member with no quorum accepts a connection, and then says nothing.
const DEADLINE: Duration = Duration::from_secs(3);

pub(crate) struct EtcdWatch {
    is_down: Rc<Cell<bool>>,
    _task: Task,
}

/// A member, as one revision would reach it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Member {
    url: String,
    /// In base64.
    certificate: Option<String>,
    key: Option<String>,
}

impl EtcdWatch {
    /// It is down only if it is for all of these revisions. Otherwise one of them is at fault.
    pub(crate) fn start(
        revisions: impl Iterator<Item = Draft>,
        node: Option<IpAddr>,
        wake: Rc<Notify>,
    ) -> Self {
        let members: BTreeSet<_> = revisions.flat_map(|draft| members(&draft, node)).collect();
        let is_down = Rc::new(Cell::new(false));
        let latest = is_down.clone();
        let task = task::spawn(async move {
            while !members.is_empty() {
                let answers = join_all(members.iter().map(Member::is_down)).await;
                let all_down = answers.iter().all(|answer| *answer == Some(true));
                if latest.replace(all_down) != all_down {
                    wake.notify_one();
                }
                sleep(POLL).await;
            }
        });
        Self { is_down, _task: task }
    }

    pub(crate) fn is_down(&self) -> bool {
        self.is_down.get()
    }
}

fn members(draft: &Draft, node: Option<IpAddr>) -> Vec<Member> {
    let members = pod::containers(&draft.snapshot.pod).flat_map(|container| {
        let files = Files::Container { draft, container };
        let pem = move |name| {
            Some(STANDARD.encode(files.open(Path::new(&flag(container, name)?))?.bytes()))
        };
        let urls = flag(container, "etcd-servers").unwrap_or_default();
        let member = |url| Member {
            url: on_node(url, node),
            certificate: pem("etcd-certfile"),
            key: pem("etcd-keyfile"),
        };
        urls.split_terminator(',').map(member).collect::<Vec<_>>()
    });
    members.collect()
}

/// A variable in the place of the host is taken for the node's address, as `pivot` writes it.
fn on_node(url: &str, node: Option<IpAddr>) -> String {
    match (
        url.split_once("$(").and_then(|(start, rest)| Some((start, rest.split_once(')')?.1))),
        node,
    ) {
        (Some((start, end)), Some(node)) => format!("{start}{node}{end}"),
        _ => url.to_owned(),
    }
}

impl Member {
    /// `None` if that cannot be told from here, as when the certificate is on a path that we do not mount.
    async fn is_down(&self) -> Option<bool> {
        let mut config = kube::Config::new(self.url.parse().ok()?);
        // Nothing secret is sent. With no list of roots kube wants the system's, and the image has none.
        (config.accept_invalid_certs, config.root_cert) = (true, Some(Vec::new()));
        config.default_retry = false;
        config.auth_info.client_certificate_data.clone_from(&self.certificate);
        config.auth_info.client_key_data = self.key.clone().map(Into::into);
        let addresses: Vec<_> =
            timeout(DEADLINE, lookup_host(server(&config))).await.ok()?.ok()?.collect();
        let (client, request) = (
            client(config).ok()?,
            http::Request::get("/health?exclude=NOSPACE").body(Vec::new()).ok()?,
        );
        let is_down = async {
            match client.request_text(request).await {
                Ok(_) => Some(false),
                Err(kube::Error::Api(status)) => (status.code >= 500).then_some(true),
                Err(_) => TcpStream::connect(addresses.as_slice()).await.is_err().then_some(true),
            }
        };
        timeout(DEADLINE, is_down).await.unwrap_or(Some(true))
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;

    #[test]
    fn only_silence_a_closed_port_or_its_own_word_shows_that_it_is_down() {
        for (answer, expected) in [
            (Some("HTTP/1.0 200 OK\r\n\r\n"), Some(false)),
            (Some("HTTP/1.0 503 No leader\r\n\r\n"), Some(true)),
            (Some("HTTP/1.0 403 Forbidden\r\n\r\n"), None),
            (Some("not HTTP"), None),
            (None, Some(true)),
        ] {
            let asked = task::block_on(async {
                let listener = TcpListener::bind("127.0.0.1:0").await?;
                let url = format!("http://{}", listener.local_addr()?);
                let member = Member { url, certificate: None, key: None };
                let server = task::spawn(async move {
                    while let Ok((mut stream, _)) = listener.accept().await {
                        let _request = stream.read(&mut [0; 1024]).await;
                        let Some(answer) = answer else { return std::future::pending().await };
                        let _gone = stream.write_all(answer.as_bytes()).await;
                    }
                });
                let while_listening = member.is_down().await;
                server.abort();
                let _aborted = server.await;
                Ok((while_listening, member.is_down().await))
            });
            assert_eq!(asked.unwrap(), (expected, Some(true)), "{answer:?}");
        }
    }
}
