//! The kubeconfig that a container names, and the credential in it.

use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kube::config::AuthInfo;
use serde_json::Value;

use super::{File, Files};
use crate::convert::{SERVICE_ACCOUNT_PATH, input};
use crate::model::pod;
use crate::model::pod::{items, text};

/// Only a certificate or a token. A kubeconfig can also name a program, which we would run as root.
pub(crate) fn credential(files: Files<'_>, container: &Value) -> Option<AuthInfo> {
    let token_in = |file: File| String::from_utf8(file.bytes().to_vec()).ok();
    let Some(path) = kubeconfig_path(files, container) else {
        let token = token_in(files.open(&Path::new(SERVICE_ACCOUNT_PATH).join("token"))?)?;
        return Some(AuthInfo { token: Some(token.into()), ..AuthInfo::default() });
    };
    let config = configuration(&files.open(&path)?);
    let user = in_use(&config, "user");
    let inline = |field: &str| user[field].as_str().map(str::to_owned);
    let named = |field: &str| files.open(&beside(&path, user[field].as_str()?));
    let pem = |field: &str| {
        inline(&format!("{field}-data")).or_else(|| Some(STANDARD.encode(named(field)?.bytes())))
    };
    Some(AuthInfo {
        client_certificate_data: pem("client-certificate"),
        client_key_data: pem("client-key").map(Into::into),
        token: inline("token").or_else(|| token_in(named("tokenFile")?)).map(Into::into),
        ..AuthInfo::default()
    })
}

pub(crate) fn kubeconfig_path(files: Files<'_>, container: &Value) -> Option<PathBuf> {
    let configured = || {
        let config = component_configuration(files, container);
        config["clientConnection"]["kubeconfig"].as_str().map(PathBuf::from)
    };
    let variable = || {
        let variable = items(&container["env"]).find(|variable| variable["name"] == "KUBECONFIG");
        variable?["value"].as_str().map(PathBuf::from)
    };
    configured().or_else(|| path_flag(container, "kubeconfig")).or_else(variable)
}

/// What the container's `--config` holds, or null.
pub(crate) fn component_configuration(files: Files<'_>, container: &Value) -> Value {
    let file = path_flag(container, "config").and_then(|path| files.open(&path));
    file.as_ref().map(configuration).unwrap_or_default()
}

fn path_flag(container: &Value, name: &str) -> Option<PathBuf> {
    flag(container, name).map(PathBuf::from)
}

/// By words, because the command may be a shell script.
pub(crate) fn flag(container: &Value, name: &str) -> Option<String> {
    let split = pod::command_line(container).flat_map(str::split_whitespace);
    let words = serde_json::json!({"args": split.collect::<Vec<_>>()});
    pod::flag(&words, name).filter(|value| !value.is_empty()).map(str::to_owned)
}

/// A kubeconfig or a component's configuration. Any other file is null, and costs no parsing.
pub(crate) fn configuration(file: &File) -> Value {
    let content = str::from_utf8(file.bytes()).unwrap_or_default();
    let is_one =
        ["contexts", "clientConnection", "leaderElection"].iter().any(|key| content.contains(key));
    is_one.then(|| input::first_document(file.bytes())).flatten().unwrap_or_default()
}

/// The `user` or `cluster` of a kubeconfig's current context, or else of its first.
pub(crate) fn in_use<'a>(config: &'a Value, part: &str) -> &'a Value {
    let named = |list: &'a Value, name: &Value| {
        items(list).find(|item| text(&item["name"]) == text(name)).unwrap_or(&list[0])
    };
    let context = &named(&config["contexts"], &config["current-context"])["context"];
    &named(&config[format!("{part}s")], &context[part])[part]
}

/// A path in a kubeconfig is relative to its folder.
pub(crate) fn beside(file: &Path, name: &str) -> PathBuf {
    file.parent().unwrap_or(file).join(name)
}
