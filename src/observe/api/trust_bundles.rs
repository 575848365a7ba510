//! The cluster's ClusterTrustBundles, as one source.

use std::rc::Rc;

use kube::api::{ApiResource, GroupVersionKind};
use serde_json::json;

use super::follower::{Follower, Query, Selection, View};
use super::link::Link;
use super::{Fetched, Source};
use crate::model::Digest;

/// A cluster serves one or both, and may change which in an upgrade.
const VERSIONS: [&str; 2] = ["v1", "v1beta1"];

pub(super) struct TrustBundles([Follower<Source>; 2]);

impl TrustBundles {
    pub(super) fn follow(link: &Rc<Link>) -> Self {
        Self(VERSIONS.map(|version| {
            let kind = GroupVersionKind::gvk("certificates.k8s.io", version, "ClusterTrustBundle");
            let resource = ApiResource::from_gvk(&kind);
            Follower::start(
                Query { resource, namespace: None, selection: Selection::All },
                Source::digest,
                link,
            )
        }))
    }

    pub(super) fn list(&self) -> Fetched {
        let mut why = None;
        for follower in &self.0 {
            match &*follower.view() {
                View::Listed { objects, .. } => {
                    let items: Vec<_> = objects.values().map(|source| &source.json).collect();
                    let json = json!({"items": items});
                    let fingerprint = Digest::of(json.to_string().as_bytes());
                    return Fetched::Found(Rc::new(Source {
                        json,
                        fingerprint,
                        data_changed: None,
                    }));
                }
                View::Failed(failure) => why = Some(failure.why.clone()),
                View::Pending => {}
            }
        }
        Fetched::Unknown(why)
    }
}
