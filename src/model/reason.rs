//! What is wrong, in a word for programs and a sentence for people.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::workload::WorkloadId;

/// A stable reason, and a sentence that says what to do. It never holds a Secret's value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Problem {
    /// Text, so that an older static copy can read what a newer version wrote.
    pub(crate) reason: String,
    pub(crate) message: String,
}

/// A [`Problem`] that counts towards a node's verdict.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Finding {
    pub(crate) reason: String,
    pub(crate) workload: Option<String>,
    pub(crate) message: String,
}

/// `docs/status.md` explains each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    ApiUnavailable,
    CertificateExpired,
    CertificateExpiring,
    ClusterStateLost,
    ComponentMissing,
    CredentialsUnread,
    DaemonNotResponding,
    DuplicateComponent,
    EncryptionKeyNotBackedUp,
    GateRefused,
    HandoverUnderWay,
    ImageLocalOnly,
    ImageMissing,
    ImageNotHeld,
    NoDaemon,
    NoPodSlot,
    NoStatus,
    NodeDeleted,
    NodeNotReady,
    NotChecked,
    NotProven,
    NotSaved,
    NotServing,
    ObjectMissing,
    ObjectUnavailable,
    ParentFailed,
    ParentNotStarting,
    Paused,
    Pinned,
    PullSecretNeeded,
    Refused,
    RehearsalFailed,
    ReplacementMissing,
    RevisionDamaged,
    RevisionFailed,
    RolloutBlocked,
    RolloutUnderWay,
    RuntimeUnavailable,
    SandboxImageMissing,
    SandboxImageUnknown,
    StaticCopyNotRunning,
    StaticPodPresent,
    StillNeeded,
    StoreDamaged,
    StoreFailed,
    TokenBound,
    TokenDead,
    TokenMissing,
    UninstallBlocked,
    Unprotected,
}

impl Reason {
    pub(crate) fn because(self, message: impl Into<String>) -> Problem {
        Problem { reason: self.as_str().to_owned(), message: message.into() }
    }

    /// These are released: never change one.
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::ApiUnavailable => "ApiUnavailable",
            Self::CertificateExpired => "CertificateExpired",
            Self::CertificateExpiring => "CertificateExpiring",
            Self::ClusterStateLost => "ClusterStateLost",
            Self::ComponentMissing => "ComponentMissing",
            Self::CredentialsUnread => "CredentialsUnread",
            Self::DaemonNotResponding => "DaemonNotResponding",
            Self::DuplicateComponent => "DuplicateComponent",
            Self::EncryptionKeyNotBackedUp => "EncryptionKeyNotBackedUp",
            Self::GateRefused => "GateRefused",
            Self::HandoverUnderWay => "HandoverUnderWay",
            Self::ImageLocalOnly => "ImageLocalOnly",
            Self::ImageMissing => "ImageMissing",
            Self::ImageNotHeld => "ImageNotHeld",
            Self::NoDaemon => "NoDaemon",
            Self::NoPodSlot => "NoPodSlot",
            Self::NoStatus => "NoStatus",
            Self::NodeDeleted => "NodeDeleted",
            Self::NodeNotReady => "NodeNotReady",
            Self::NotChecked => "NotChecked",
            Self::NotProven => "NotProven",
            Self::NotSaved => "NotSaved",
            Self::NotServing => "NotServing",
            Self::ObjectMissing => "ObjectMissing",
            Self::ObjectUnavailable => "ObjectUnavailable",
            Self::ParentFailed => "ParentFailed",
            Self::ParentNotStarting => "ParentNotStarting",
            Self::Paused => "Paused",
            Self::Pinned => "Pinned",
            Self::PullSecretNeeded => "PullSecretNeeded",
            Self::Refused => "Refused",
            Self::RehearsalFailed => "RehearsalFailed",
            Self::ReplacementMissing => "ReplacementMissing",
            Self::RevisionDamaged => "RevisionDamaged",
            Self::RevisionFailed => "RevisionFailed",
            Self::RolloutBlocked => "RolloutBlocked",
            Self::RolloutUnderWay => "RolloutUnderWay",
            Self::RuntimeUnavailable => "RuntimeUnavailable",
            Self::SandboxImageMissing => "SandboxImageMissing",
            Self::SandboxImageUnknown => "SandboxImageUnknown",
            Self::StaticCopyNotRunning => "StaticCopyNotRunning",
            Self::StaticPodPresent => "StaticPodPresent",
            Self::StillNeeded => "StillNeeded",
            Self::StoreDamaged => "StoreDamaged",
            Self::StoreFailed => "StoreFailed",
            Self::TokenBound => "TokenBound",
            Self::TokenDead => "TokenDead",
            Self::TokenMissing => "TokenMissing",
            Self::UninstallBlocked => "UninstallBlocked",
            Self::Unprotected => "Unprotected",
        }
    }
}

impl Problem {
    pub(crate) fn is(&self, reason: Reason) -> bool {
        self.reason == reason.as_str()
    }

    pub(crate) fn about(self, workload: &WorkloadId) -> Finding {
        Finding { workload: Some(workload.to_string()), ..self.about_node() }
    }

    pub(crate) fn about_node(self) -> Finding {
        Finding { reason: self.reason, workload: None, message: self.message }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.reason, self.message)
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.workload {
            Some(workload) => write!(f, "{}: {workload}: {}", self.reason, self.message),
            None => write!(f, "{}: {}", self.reason, self.message),
        }
    }
}
