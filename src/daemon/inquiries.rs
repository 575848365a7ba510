//! How `status` sees that the leader makes progress: it connects to a socket beside the lock, and is
//! answered after a pass that began later. A held lock shows only that a process exists.

use std::cell::RefCell;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::model::Progress;
use crate::observe::task::{self, Task};

/// A pass takes milliseconds, unless the runtime or the disk hangs.
const PATIENCE: Duration = Duration::from_secs(5);
const LARGEST_ANSWER: u64 = 1 << 20;

#[derive(Default)]
pub(crate) struct Inquiries {
    waiting: Rc<RefCell<Vec<UnixStream>>>,
    _task: Option<Task>,
}

/// Those that the next pass is to answer.
pub(crate) struct Waiting(Vec<UnixStream>);

impl Inquiries {
    /// Only for the holder of the lock, which replaces the socket of the one before.
    pub(crate) fn listen(lock_file: &Path, wake: Rc<Notify>) -> Result<Self> {
        let path = socket(lock_file);
        let _absent = fs::remove_file(&path);
        let context =
            || format!("`status` will not be answered: cannot listen on {}", path.display());
        let listener = UnixListener::bind(&path).with_context(context)?;
        fs::set_permissions(&path, Permissions::from_mode(0o600)).with_context(context)?;
        let waiting = Rc::<RefCell<Vec<_>>>::default();
        let arrivals = waiting.clone();
        let task = task::spawn(async move {
            loop {
                match listener.accept().await {
                    Ok((stream, _)) => arrivals.borrow_mut().push(stream),
                    // Out of descriptors, most likely.
                    Err(_) => sleep(Duration::from_secs(1)).await,
                }
                wake.notify_one();
            }
        });
        Ok(Self { waiting, _task: Some(task) })
    }

    pub(crate) fn take(&self) -> Waiting {
        Waiting(self.waiting.take())
    }

    /// Whether a version that answers has led since the boot.
    pub(crate) fn is_offered(lock_file: &Path) -> bool {
        socket(lock_file).exists()
    }

    /// `None` if no leader answers in time.
    pub(crate) async fn ask(lock_file: &Path) -> Option<Progress> {
        let answer = async {
            let stream = UnixStream::connect(socket(lock_file)).await.ok()?;
            // Anyone may create files in the usual folder of locks.
            let user = stream.peer_cred().ok()?.uid();
            (user == 0 || user == rustix::process::geteuid().as_raw()).then_some(())?;
            let mut bytes = Vec::new();
            stream.take(LARGEST_ANSWER).read_to_end(&mut bytes).await.ok()?;
            serde_json::from_slice(&bytes).ok()
        };
        timeout(PATIENCE, answer).await.ok()?
    }
}

impl Waiting {
    /// The answer fits a socket's buffer, so nobody can hold this up.
    pub(crate) async fn answer(self, progress: &Progress) {
        for mut stream in self.0 {
            let _gone = stream.write_all(serde_json::json!(progress).to_string().as_bytes()).await;
        }
    }
}

fn socket(lock_file: &Path) -> PathBuf {
    lock_file.with_added_extension("status")
}
