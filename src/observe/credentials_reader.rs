//! Keeps the daemon's [`Credentials`] fresh. Reading them opens every file of a revision, so it is
//! done on a thread, and a large workload holds up no decision.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::credentials;
use crate::model::{Credentials, Records, Revisions, revisions_at_boot};
use crate::store::Layout;

/// Files on the host are renewed with no word to us.
const MAX_AGE: Duration = Duration::from_mins(1);
/// Enough for most, so that the status of a new revision seldom lags behind it.
const PATIENCE: Duration = Duration::from_millis(30);

#[derive(Default)]
pub(crate) struct CredentialsReader {
    last: Option<Credentials>,
    /// When the newest reading began, and on which revisions.
    begun: Option<(Instant, Revisions)>,
    under_way: Option<Receiver<Credentials>>,
}

impl CredentialsReader {
    pub(crate) fn latest(&mut self, layout: &Layout, records: &Records) -> &Credentials {
        self.collect(Duration::ZERO);
        let revisions = revisions_at_boot(records);
        let is_fresh = |(at, on): &(Instant, Revisions)| at.elapsed() < MAX_AGE && *on == revisions;
        if self.under_way.is_none() && !self.begun.as_ref().is_some_and(is_fresh) {
            self.begun = Some((Instant::now(), revisions));
            if self.last.is_some() {
                self.begin(layout.clone(), records.clone());
                self.collect(PATIENCE);
            }
        }
        // No verdict is given without a first reading.
        self.last.get_or_insert_with(|| credentials::read(layout, records, None))
    }

    fn begin(&mut self, layout: Layout, records: Records) {
        let (sender, receiver) = mpsc::channel();
        let read = move || sender.send(credentials::read(&layout, &records, None)).is_ok();
        let _shows_as_disconnected = std::thread::Builder::new().spawn(read);
        self.under_way = Some(receiver);
    }

    fn collect(&mut self, patience: Duration) {
        let Some(reading) = self.under_way.take() else { return };
        match reading.recv_timeout(patience) {
            Err(RecvTimeoutError::Timeout) => self.under_way = Some(reading),
            ended => self.last = ended.ok(),
        }
    }
}
