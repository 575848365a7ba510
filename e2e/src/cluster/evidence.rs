//! What a failed scenario leaves to read. Each part is best effort: the cluster may be in any state.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::Result;

use super::{Cluster, MANIFESTS, Node, STORE};
use crate::shell::{self, Run};

impl Cluster {
    /// The kubelet deletes a pod's logs with the pod, so link to each one as soon as it appears.
    pub(super) fn keeping_pod_logs<T>(&self, work: impl FnOnce() -> T) -> T {
        std::thread::scope(|scope| {
            let (_working, done) = mpsc::channel::<()>();
            scope.spawn(move || {
                while done.recv_timeout(Duration::from_millis(500))
                    == Err(RecvTimeoutError::Timeout)
                {
                    self.nodes.iter().for_each(link_pod_logs);
                }
            });
            work()
        })
    }

    pub(super) fn collect_evidence(&self) {
        let save = |name: &str, text: Result<String>| {
            let text = text.unwrap_or_else(|error| format!("{error:#}"));
            let _ = shell::write(self.sandbox.logs.join(name), text);
        };
        for node in &self.nodes {
            link_pod_logs(node);
            save(&format!("{}/running.txt", node.name), Ok(format!("{:#?}\n", node.containers())));
            let status = node.checkpointer("status -o json");
            save(&format!("{}/status.json", node.name), status.map(|s| s.stdout + &s.stderr));
            let logs = node.path("/var/log");
            let _ = cmd!("cp", "-a", node.path(MANIFESTS), node.path(STORE), logs).run();
            let _ = fs::remove_dir_all(logs.join("checkpoints/bin"));
        }
        if self.api_ready().is_ok() {
            save("overview.txt", self.kubectl("get nodes,daemonsets,pods -A -o wide"));
            save("objects.yaml", self.kubectl("get nodes,daemonsets,pods -A -o yaml"));
            save("events.txt", self.kubectl("events -A"));
        }
    }
}

fn link_pod_logs(node: &Node) {
    let (pods, kept) = (node.path("/var/log/pods"), node.path("/var/log/all-pods"));
    for log in shell::files_under(&pods) {
        if let (Ok(name), Ok(metadata)) = (log.strip_prefix(&pods), log.metadata()) {
            // A checkpoint that comes back has the same path as before, but another inode.
            let name = name.with_extension(format!("{}.log", metadata.ino()));
            let _ = fs::create_dir_all(&kept);
            let _ = fs::hard_link(&log, kept.join(name.to_string_lossy().replace('/', "_")));
        }
    }
}
