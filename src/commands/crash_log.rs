//! The end of a crashed container's log. It can hold a Secret, so it is only ever shown on the node.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};

use crate::model::RuntimePod;
use crate::observe::cri;
use crate::report::CrashStatus;

const TAIL_BYTES: u64 = 16 << 10;
const LONGEST_LINE: usize = 500;

pub(super) async fn add(status: &mut CrashStatus, running: &[RuntimePod], client: &cri::Client) {
    let crash = &status.crash;
    // The kubelet soon removes an exited container with its log. A later try's is the next best.
    let pod = running.iter().find(|pod| pod.name == crash.pod);
    let latest = pod.and_then(|pod| pod.container(&crash.container)).map(|container| &container.id);
    for container in [&crash.container_id].into_iter().chain(latest) {
        if let Some((path, line)) = read(container, client).await {
            (status.log_path, status.last_line) = (Some(path), line);
            return;
        }
    }
}

/// The path of a container's log, and its last line.
pub(super) async fn read(
    container: &str,
    client: &cri::Client,
) -> Option<(String, Option<String>)> {
    let path = client.log_path(container).await.ok().filter(|path| !path.is_empty())?;
    let line = tail(&path).as_deref().and_then(last_line);
    Some((path, line))
}

fn tail(path: &str) -> Option<String> {
    let (mut file, mut bytes) = (File::open(path).ok()?, Vec::new());
    file.seek(SeekFrom::Start(file.metadata().ok()?.len().saturating_sub(TAIL_BYTES))).ok()?;
    file.take(TAIL_BYTES).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// The runtime puts a time, a stream and a flag before each line.
pub(super) fn last_line(log: &str) -> Option<String> {
    let mut lines = log.lines().filter_map(|line| line.splitn(4, ' ').nth(3)).map(str::trim);
    Some(lines.rfind(|line| !line.is_empty())?.chars().take(LONGEST_LINE).collect())
}

#[cfg(test)]
mod tests {
    use super::last_line;

    #[test]
    fn the_last_line_is_the_last_that_says_anything() {
        let log = "T stdout F starting\nT stderr F Error: unknown flag: --x\nT stderr F \n";
        assert_eq!(last_line(log).as_deref(), Some("Error: unknown flag: --x"));
        assert_eq!(last_line(""), None);
    }
}
