//! Whether a boot with no API and no registry would have its images. `status` and `pivot` both ask.

use crate::model::{Images, Problem, Reason, Shape, keys};

pub(crate) fn missing_sandbox(images: &Images) -> Option<Problem> {
    let image = images.sandbox.as_ref().filter(|i| images.present.get(*i) != Some(&true))?;
    Some(Reason::SandboxImageMissing.because(format!(
        "No pod can start without the sandbox image {image}, which the runtime does not report. \
         Pull or import it."
    )))
}

/// For a pod that needs a pull secret, under a kubelet that may insist on it.
pub(crate) fn pull_secret_needed() -> Problem {
    Reason::PullSecretNeeded.because(format!(
        "A checkpoint can name no pull secret, and from Kubernetes 1.35 the kubelet keeps an image \
         that was pulled with one from any pod without it. Import the image on the node, or set \
         imagePullCredentialsVerificationPolicy to NeverVerify. Then annotate the pod {}: \"true\".",
        keys::PULL_SECRETS_OPTIONAL
    ))
}

pub(crate) fn local_only(shape: &Shape, images: &Images) -> Option<Problem> {
    let image = shape.images().find(|image| images.is_cri_o && image.starts_with("localhost/"))?;
    Some(Reason::ImageLocalOnly.because(format!(
        "CRI-O may delete its images after a power cut, and {image} cannot be pulled again. Use \
         one from a registry."
    )))
}
