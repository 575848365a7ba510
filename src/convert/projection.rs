//! The files that the kubelet would write into a Secret, ConfigMap, downward API or projected volume.

use std::collections::BTreeMap;

use serde_json::Value;

use super::downward::Answer;
use super::objects::{Purpose, Selector};
use super::{Converter, members};
use crate::model::pod::{items, text};
use crate::model::{Access, LiveContent, TokenSpec, pod};

/// By their path in the volume.
pub(super) type Files = BTreeMap<String, (Access, Content)>;

pub(super) enum Content {
    Bytes(Vec<u8>),
    /// Bytes that are owned as a token is.
    TrustAnchors(Vec<u8>),
    Live(LiveContent),
    /// A downward API item that only the kubelet can fill.
    Kubelet(Value),
}

/// One file, before its path and access are checked: the item that asks for it, and its content.
type Projected<'a> = (&'a str, &'a Value, Content);

impl Converter<'_, '_> {
    pub(super) fn project(&mut self, field: &str, volume: &Value, kind: &str) -> Files {
        let defaults = &volume[kind];
        let sources: Vec<(String, &Value)> = match kind {
            "projected" => items(&defaults["sources"])
                .enumerate()
                .map(|(index, source)| (format!("{field}.sources[{index}]"), source))
                .collect(),
            _ => vec![(field.to_owned(), volume)],
        };
        let mut files = Files::new();
        for (field, source) in sources {
            let mut add = |this: &mut Self, (path, item, content): Projected<'_>| {
                let Some(path) = this.inner_path(&field, path) else { return };
                if path.is_empty() || path.starts_with("..") {
                    let why =
                        format!("the path {path:?} is empty or starts with '..'; use another");
                    return this.refuse(&field, why);
                }
                let access = this.access(&field, item, defaults, &content);
                // A later source overwrites an earlier one.
                files.insert(path, (access, content));
            };
            match Selector::within(source) {
                Some(selector) => self.project_object(&field, selector, &mut add),
                None => self.project_other(&field, source, &mut add),
            }
        }
        files
    }

    fn project_object(
        &mut self,
        field: &str,
        selector: Selector<'_>,
        add: &mut impl FnMut(&mut Self, Projected<'_>),
    ) {
        let Some(data) = self.data(field, selector, Purpose::Files) else { return };
        let listed = items(&selector.fields["items"]);
        let wanted: Vec<(&str, &str, &Value)> = match listed.len() {
            0 => data.keys().into_iter().map(|key| (key, key, &Value::Null)).collect(),
            _ => listed.map(|item| (text(&item["key"]), text(&item["path"]), item)).collect(),
        };
        for (key, path, item) in wanted {
            if let Some(bytes) = self.value(field, &data, key) {
                add(self, (path, item, Content::Bytes(bytes)));
            }
        }
    }

    fn project_other(
        &mut self,
        field: &str,
        source: &Value,
        add: &mut impl FnMut(&mut Self, Projected<'_>),
    ) {
        for (kind, fields) in members(source).filter(|(kind, _)| *kind != "name") {
            let why = match kind {
                "downwardAPI" => {
                    for item in items(&fields["items"]) {
                        let content = match self.downward(field, item, "") {
                            Some(Answer::Frozen(value)) => Content::Bytes(value.into_bytes()),
                            Some(Answer::ParentName) => Content::Live(LiveContent::ParentName),
                            Some(Answer::ParentUid) => Content::Live(LiveContent::ParentUid),
                            Some(Answer::Kubelet) => Content::Kubelet(item.clone()),
                            None => continue,
                        };
                        add(self, (text(&item["path"]), item, content));
                    }
                    continue;
                }
                "serviceAccountToken" => {
                    let token = LiveContent::Token(TokenSpec {
                        service_account: pod::service_account(self.parent).to_owned(),
                        audience: fields["audience"]
                            .as_str()
                            .filter(|a| !a.is_empty())
                            .map(Into::into),
                        expiration_seconds: fields["expirationSeconds"].as_i64().unwrap_or(3600),
                    });
                    add(self, (text(&fields["path"]), fields, Content::Live(token)));
                    continue;
                }
                "podCertificate" => {
                    "its key never leaves the kubelet; use a certificate in a Secret"
                }
                "clusterTrustBundle" => {
                    if let Some(anchors) = self.trust_anchors(field, fields) {
                        add(self, (text(&fields["path"]), fields, Content::TrustAnchors(anchors)));
                    }
                    continue;
                }
                _ => "this kind of source is unknown; use another, or a newer pod-checkpointer",
            };
            self.refuse(&format!("{field}.{kind}"), why);
        }
    }

    /// A path inside a volume, cleaned. The volume itself is the empty path.
    pub(super) fn inner_path(&mut self, field: &str, path: &str) -> Option<String> {
        if path.starts_with('/') || path.split('/').any(|element| element == "..") {
            self.refuse(field, format!("the path {path:?} leaves its volume; use a relative one"));
            return None;
        }
        Some(cleaned(path))
    }

    /// As `pkg/volume/projected` and `pkg/volume/volume_linux.go` decide it.
    fn access(&mut self, field: &str, item: &Value, defaults: &Value, content: &Content) -> Access {
        let mode = item["mode"].as_i64().or(defaults["defaultMode"].as_i64()).unwrap_or(0o644);
        let mut mode =
            u32::try_from(mode).ok().filter(|mode| *mode <= 0o777).unwrap_or_else(|| {
                self.refuse(
                    field,
                    format!("the mode {mode} is not within 0777; write octal with a leading 0"),
                );
                0
            });
        let mut user = id(&item["user"]).or(id(&defaults["defaultUser"]));
        let group = self.fs_group();
        if matches!(content, Content::TrustAnchors(_) | Content::Live(LiveContent::Token(_))) {
            user = user.or(self.common_user());
            if user.is_some() || group.is_some() {
                mode = 0o600;
            }
        }
        Access { mode: if group.is_some() { mode | 0o440 } else { mode }, user, group }
    }

    pub(super) fn folder_access(&self) -> Access {
        let group = self.fs_group();
        Access { mode: if group.is_some() { 0o2755 } else { 0o755 }, user: None, group }
    }

    fn fs_group(&self) -> Option<u32> {
        id(&self.parent["spec"]["securityContext"]["fsGroup"])
    }

    /// The user that the pod gives to every one of its containers.
    fn common_user(&self) -> Option<u32> {
        let user = |holder: &Value| id(&holder["securityContext"]["runAsUser"]);
        let mut users =
            pod::containers(self.parent).map(|c| user(c).or(user(&self.parent["spec"])));
        let first = users.next()??;
        users.all(|other| other == Some(first)).then_some(first)
    }
}

/// Without empty and `.` elements, and so without a leading slash.
pub(super) fn cleaned(path: &str) -> String {
    path.split('/').filter(|element| !matches!(*element, "" | ".")).collect::<Vec<_>>().join("/")
}

fn id(value: &Value) -> Option<u32> {
    value.as_u64()?.try_into().ok()
}
