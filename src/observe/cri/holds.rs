//! Holds images against the kubelet's garbage collection, which spares an image while any container
//! has it. A hold is a container that is created and never started. It belongs to the pod of the
//! checkpointer's static copy, so the kubelet keeps it over a reboot and removes it with that pod.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;

use super::{Client, messages};
use crate::model::{Digest, Hold, RuntimePod, keys};

const POD_UID: &str = "io.kubernetes.pod.uid";
/// CRI-O refuses a container whose program does not exist, so ours is mounted here.
const PROGRAM: &str = "/.pod-checkpointer";

impl Hold {
    pub(super) fn of(container: &messages::Container) -> Option<Self> {
        Some(Self {
            container: container.id.clone(),
            pod_uid: container.labels.get(POD_UID)?.clone(),
            image_id: container.labels.get(keys::HOLDS_IMAGE)?.clone(),
        })
    }
}

impl Client {
    pub(crate) async fn hold(&self, image_id: &str, pod: &RuntimePod, binary: &Path) -> Result<()> {
        let name = format!("hold-{}", Digest::of(image_id.as_bytes()).short());
        let labels = [
            (keys::HOLDS_IMAGE, image_id),
            (POD_UID, &pod.uid),
            ("io.kubernetes.pod.name", &pod.name),
            ("io.kubernetes.pod.namespace", &pod.namespace),
            ("io.kubernetes.container.name", &name),
        ];
        let labels = BTreeMap::from(labels.map(|(key, value)| (key.to_owned(), value.to_owned())));
        let mount = messages::Mount {
            container_path: PROGRAM.to_owned(),
            host_path: binary.to_string_lossy().into_owned(),
            readonly: true,
        };
        let metadata = messages::SandboxMetadata {
            name: pod.name.clone(),
            uid: pod.uid.clone(),
            namespace: pod.namespace.clone(),
            attempt: 0,
        };
        // With a container, the kubelet deletes all that matches `<its log's path>*`. The runtime
        // gives it an empty path unless both parts are set, and then `/bin` is the first to go.
        let log_directory = format!("/var/log/pods/{}_{}_{}", pod.namespace, pod.name, pod.uid);
        let log_path = format!("{name}.log");
        self.create(messages::CreateContainer {
            sandbox_id: pod.sandbox.clone(),
            config: messages::ContainerConfig {
                metadata: messages::ContainerMetadata { name, attempt: 0 },
                image: messages::ImageSpec { image: image_id.to_owned() },
                command: vec![PROGRAM.to_owned(), "--version".to_owned()],
                mounts: vec![mount],
                labels,
                log_path,
            },
            sandbox_config: messages::SandboxConfig { metadata, log_directory },
        })
        .await
    }

    pub(crate) async fn release(&self, hold: Hold) -> Result<()> {
        self.remove(hold.container).await
    }
}
