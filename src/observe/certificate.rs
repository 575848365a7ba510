//! Reads a certificate's dates.

use k8s_openapi::jiff::Timestamp;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use x509_cert::certificate::{CertificateInner, Raw};
use x509_cert::der::Decode;
use x509_cert::ext::pkix::BasicConstraints;

/// When a PEM file stops being of use: with its leaf, or, as a bundle of authorities may keep old
/// ones, with the last of them.
pub(crate) fn expiry(pem: &[u8]) -> Option<Timestamp> {
    let ders = CertificateDer::pem_slice_iter(pem).map_while(Result::ok);
    let all: Vec<_> = ders.flat_map(|der| CertificateInner::<Raw>::from_der(&der)).collect();
    let first = all.first()?.tbs_certificate();
    let is_authority = match first.get_extension::<BasicConstraints>() {
        Ok(Some((_, constraints))) => constraints.ca,
        _ => first.issuer() == first.subject(),
    };
    let deciding = all.iter().take(if is_authority { all.len() } else { 1 });
    let last =
        deciding.map(|c| c.tbs_certificate().validity().not_after.to_unix_duration()).max()?;
    // "Never" is written as the last second of 9999, which is beyond a timestamp.
    Timestamp::from_second(last.as_secs().try_into().ok()?).ok()
}
