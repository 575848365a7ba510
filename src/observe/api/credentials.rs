//! From a kubeconfig to a client, with none of kube's defaults that would hide a fault.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::{HeaderValue, header};
use k8s_openapi::jiff::Timestamp;
use kube::client::ClientBuilder;
use kube::config::{AuthInfo, KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use secrecy::ExposeSecret;
use tower::layer::layer_fn;

use super::retry_after::RetryAfter;
use crate::convert::input;
use crate::model::{Claims, Digest};
use crate::observe::certificate;

/// Where kubeadm, then other installers, put the kubelet's kubeconfig.
pub(crate) const KUBELET_FILES: [&str; 4] = [
    "/etc/kubernetes/kubelet.conf",
    "/var/lib/kubelet/kubeconfig",
    "/etc/kubernetes/kubeconfig",
    "/etc/kubernetes/kubeconfig-kubelet",
];

pub(crate) const USER_AGENT: &str = "pod-checkpointer";

#[derive(Clone)]
pub(crate) struct Connection {
    pub(crate) client: Client,
    /// What the client was made from.
    pub(crate) config: Config,
    /// Of each certificate authority that it trusts.
    pub(crate) authorities: BTreeSet<Digest>,
    /// When its certificate or token does.
    pub(super) expires: Option<Timestamp>,
    /// So its rights are known, and no proxy ends its TLS on the way to an apiserver.
    pub(super) is_kubelet_certificate: bool,
}

/// A kubeconfig as it is on disk now.
pub(crate) struct Credentials {
    path: PathBuf,
    pub(crate) kubeconfig: Kubeconfig,
    /// Of the file and the certificates that it names. kube reads those only once.
    pub(super) fingerprint: Digest,
}

impl Credentials {
    /// With no path, reads the first of the kubelet's usual files that exists.
    pub(crate) fn read(path: Option<&Path>) -> Result<Self> {
        let usual = || KUBELET_FILES.into_iter().map(Path::new).find(|path| path.exists());
        let path = path.or_else(usual).context("the kubelet has no kubeconfig yet")?;
        let context = || format!("cannot read the kubeconfig {}", path.display());
        let mut bytes = std::fs::read(path).with_context(context)?;
        // The parser's own error would quote the lines around the fault, keys and all.
        let kubeconfig = Kubeconfig::read_from(path).ok().or_else(|| read_unnamed(path, &bytes));
        let kubeconfig = kubeconfig.context("it is not valid").with_context(context)?;

        let users = kubeconfig.auth_infos.iter().filter_map(|named| named.auth_info.as_ref());
        let clusters = kubeconfig.clusters.iter().filter_map(|named| named.cluster.as_ref());
        let files = (users
            .flat_map(|user| [&user.client_certificate, &user.client_key, &user.token_file]))
        .chain(clusters.map(|cluster| &cluster.certificate_authority));
        bytes.extend(files.flatten().flat_map(std::fs::read).flatten());
        Ok(Self { path: path.to_owned(), kubeconfig, fingerprint: Digest::of(&bytes) })
    }

    pub(crate) async fn connect(&self) -> Result<Connection> {
        let context = || format!("cannot use the kubeconfig {}", self.path.display());
        let config = self.config().await.with_context(context)?;
        let authorities = config.root_cert.iter().flatten().map(|der| Digest::of(der)).collect();
        let client = client(config.clone()).with_context(context)?;
        let user = &config.auth_info;
        let is_kubelet_certificate = KUBELET_FILES.iter().any(|file| self.path == Path::new(file))
            && (user.client_certificate.is_some() || user.client_certificate_data.is_some());
        Ok(Connection {
            client,
            expires: expires(user),
            config,
            authorities,
            is_kubelet_certificate,
        })
    }

    pub(super) async fn config(&self) -> Result<Config> {
        let mut kubeconfig = self.kubeconfig.clone();
        // kube does not trim a token file, and we notice a new token by the fingerprint anyway.
        for user in kubeconfig.auth_infos.iter_mut().filter_map(|named| named.auth_info.as_mut()) {
            if let Some(Ok(token)) = user.token_file.as_ref().map(std::fs::read_to_string) {
                user.token = Some(token.into());
            }
        }
        // bootkube's kubeconfig has one unnamed context, and no current one.
        if kubeconfig.current_context.is_none() {
            kubeconfig.current_context =
                kubeconfig.contexts.first().map(|named| named.name.clone());
        }
        Ok(Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?)
    }
}

/// It retries nothing: each caller has rules of its own for that.
pub(crate) fn client(mut config: Config) -> Result<Client> {
    config.connect_timeout = Some(Duration::from_secs(5));
    config.default_retry = false;
    trim_token(&mut config)?;
    config.headers.push((header::USER_AGENT, HeaderValue::from_static(USER_AGENT)));
    Ok(ClientBuilder::try_from(config)?.with_layer(&layer_fn(RetryAfter::new)).build())
}

/// kube panics on a token that cannot be a header, such as one that ends in a newline.
pub(super) fn trim_token(config: &mut Config) -> Result<()> {
    if let Some(token) = &mut config.auth_info.token {
        *token = token.expose_secret().trim().into();
        let is_text = HeaderValue::from_str(token.expose_secret()).is_ok();
        ensure!(is_text, "its token has a control character");
    }
    Ok(())
}

fn expires(user: &AuthInfo) -> Option<Timestamp> {
    let inline = user.client_certificate_data.as_ref().and_then(|data| STANDARD.decode(data).ok());
    let pem = inline.or_else(|| std::fs::read(user.client_certificate.as_ref()?).ok());
    let of_token =
        || Some(Claims::of(user.token.as_ref()?.expose_secret().trim().as_bytes())?.expires);
    pem.and_then(|pem| certificate::expiry(&pem)).or_else(of_token)
}

/// Its host and port.
pub(crate) fn server(config: &Config) -> (String, u16) {
    let url = &config.cluster_url;
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
    (host, url.port_u16().unwrap_or(if url.scheme_str() == Some("http") { 80 } else { 443 }))
}

/// client-go lets a context go without a name, as bootkube's does, and kube does not.
fn read_unnamed(path: &Path, bytes: &[u8]) -> Option<Kubeconfig> {
    let mut document = input::first_document(bytes)?;
    for context in document.get_mut("contexts")?.as_array_mut()? {
        context.as_object_mut()?.entry("name").or_insert("".into());
    }
    let mut kubeconfig: Kubeconfig = serde_json::from_value(document).ok()?;
    let users = kubeconfig.auth_infos.iter_mut().filter_map(|named| named.auth_info.as_mut());
    let clusters = kubeconfig.clusters.iter_mut().filter_map(|named| named.cluster.as_mut());
    let files =
        users.flat_map(|u| [&mut u.client_certificate, &mut u.client_key, &mut u.token_file]);
    for file in files.chain(clusters.map(|cluster| &mut cluster.certificate_authority)).flatten() {
        path.parent()?.join(&file).to_str()?.clone_into(file);
    }
    Some(kubeconfig)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_trimmed_and_one_that_cannot_be_sent_is_an_error() {
        let with = |token: &str| {
            let mut config = Config::new("http://127.0.0.1:1".parse().unwrap());
            (config.auth_info.token, config.accept_invalid_certs) = (Some(token.into()), true);
            crate::observe::task::block_on(async { client(config).map(drop) })
                .map_err(|e| e.to_string())
        };
        assert_eq!(with("token\n"), Ok(()));
        assert_eq!(with("to\nken"), Err("its token has a control character".to_owned()));
    }
}
