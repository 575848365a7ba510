//! The one reading of the clocks that a plan is made with.

use std::time::Instant;

use k8s_openapi::jiff::Timestamp;

use crate::model::Now;

pub(crate) fn now() -> Now {
    Now { instant: Instant::now(), wall: Timestamp::now() }
}
