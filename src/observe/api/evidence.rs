//! What the gatherers of evidence have in common.

use std::cell::Cell;
use std::time::Duration;

use crate::model::Evidence;

pub(super) const POLL: Duration = Duration::from_secs(1);
pub(super) const DEADLINE: Duration = Duration::from_secs(3);

/// With how long after [`Evidence::after`] it still speaks of the present.
pub(super) type Latest = Cell<Option<(Evidence, Duration)>>;
