//! A projected `clusterTrustBundle`, as `pkg/kubelet/clustertrustbundle` writes it.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use pem::{EncodeConfig, LineEnding, Pem};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::Deserialize;
use serde_json::Value;

use super::{Converter, Lookup, ObjectRef, Obstacle};
use crate::model::pod::{items, text};
use crate::model::{Digest, pod};

impl Converter<'_, '_> {
    /// Each certificate once. They are sorted, where the kubelet shuffles them.
    pub(super) fn trust_anchors(&mut self, field: &str, source: &Value) -> Option<Vec<u8>> {
        let Lookup::Found(list) = (self.context.objects)(&ObjectRef::TRUST_BUNDLES) else {
            let why = format!("{field}: the ClusterTrustBundles have not been read yet");
            self.obstacles.push(Obstacle::Waiting(why));
            return None;
        };
        let bundles: Vec<_> = items(&list["items"]).filter(|b| selects(source, b)).collect();
        if bundles.is_empty() && source["optional"] != true {
            let why =
                format!("{field}: no ClusterTrustBundle matches; create one, or mark it optional");
            self.obstacles.push(Obstacle::Missing(why));
            return None;
        }
        let mut anchors = BTreeSet::new();
        for bundle in bundles {
            let own: BTreeSet<String> =
                certificates(text(&bundle["spec"]["trustBundle"])).collect();
            let digest =
                Digest::of(own.iter().flat_map(|pem| pem.bytes()).collect::<Vec<_>>().as_slice());
            let name = format!("ClusterTrustBundle {}", pod::name(bundle));
            self.draft.snapshot.sources.insert(name, digest);
            anchors.extend(own);
        }
        Some(anchors.into_iter().flat_map(String::into_bytes).collect())
    }
}

fn selects(source: &Value, bundle: &Value) -> bool {
    if let Some(name) = source["name"].as_str() {
        return pod::name(bundle) == name;
    }
    // An absent selector matches nothing, and an empty one everything.
    let selector = LabelSelector::deserialize(&source["labelSelector"]).ok();
    let labels = BTreeMap::deserialize(&bundle["metadata"]["labels"]).unwrap_or_default();
    source["signerName"] == bundle["spec"]["signerName"]
        && selector.and_then(|s| Selector::try_from(s).ok()).is_some_and(|s| s.matches(&labels))
}

/// Each block, wrapped anew and without the text around it. The API allows only certificates.
fn certificates(bundle: &str) -> impl Iterator<Item = String> {
    let config = EncodeConfig::new().set_line_ending(LineEnding::LF);
    // Unlike Go's reader and this one, the pem crate's rejects a blank line within a block.
    let ders = CertificateDer::pem_slice_iter(bundle.as_bytes()).map_while(Result::ok);
    ders.map(move |der| pem::encode_config(&Pem::new("CERTIFICATE", der.to_vec()), config))
}
