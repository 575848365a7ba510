//! Fails when k8s-openapi gains a field that nobody has decided about.

use k8s_openapi::api::core::v1 as core;
use serde::de::value::Error;
use serde::de::{DeserializeOwned, Deserializer, Error as _, Visitor};

use crate::convert::{fields, volumes};

#[test]
fn every_field_of_a_pod_spec_has_a_fate() {
    assert_classified::<core::PodSpec>(fields::SPEC.iter().map(|(name, _)| *name));
}

#[test]
fn every_kind_of_volume_has_a_fate() {
    assert_classified::<core::Volume>(volumes::KINDS.iter().map(|(name, _)| *name).chain(["name"]));
}

/// A new field here would pass through, or be lost with the volume or variable that holds it.
#[test]
fn every_field_that_conversion_reads_by_name_has_been_considered() {
    let names = str::split_whitespace;
    assert_classified::<core::Container>(names(
        "args command env envFrom image imagePullPolicy lifecycle livenessProbe name ports \
         readinessProbe resizePolicy resources restartPolicy restartPolicyRules securityContext \
         startupProbe stdin stdinOnce terminationMessagePath terminationMessagePolicy tty \
         volumeDevices volumeMounts workingDir",
    ));
    assert_classified::<core::VolumeMount>(names(
        "bindMountOptions mountPath mountPropagation name readOnly recursiveReadOnly subPath \
         subPathExpr",
    ));
    assert_classified::<core::ResourceRequirements>(names("claims limits requests"));
    assert_classified::<core::EnvVar>(names("name value valueFrom"));
    assert_classified::<core::EnvFromSource>(names("configMapRef prefix secretRef"));
    assert_classified::<core::EnvVarSource>(names(
        "configMapKeyRef fieldRef fileKeyRef resourceFieldRef secretKeyRef",
    ));
    assert_classified::<core::VolumeProjection>(names(
        "clusterTrustBundle configMap downwardAPI podCertificate secret serviceAccountToken",
    ));
    let of_a_volume = "defaultMode defaultUser items name optional secretName sources";
    assert_classified::<core::SecretVolumeSource>(names(of_a_volume));
    assert_classified::<core::ConfigMapVolumeSource>(names(of_a_volume));
    assert_classified::<core::DownwardAPIVolumeSource>(names(of_a_volume));
    assert_classified::<core::ProjectedVolumeSource>(names(of_a_volume));
    let of_a_file = "audience expirationSeconds fieldRef key mode path resourceFieldRef user";
    assert_classified::<core::KeyToPath>(names(of_a_file));
    assert_classified::<core::DownwardAPIVolumeFile>(names(of_a_file));
    assert_classified::<core::ServiceAccountTokenProjection>(names(of_a_file));
}

#[test]
fn the_manual_names_every_field_and_kind() {
    let manual =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/conversion.md"))
            .unwrap();
    for (name, _) in fields::SPEC.iter().chain(volumes::KINDS) {
        assert!(manual.contains(&format!("`{name}`")), "docs/conversion.md lacks {name}");
    }
}

#[track_caller]
fn assert_classified<T: DeserializeOwned>(known: impl Iterator<Item = &'static str>) {
    let mut fields: &[&str] = &[];
    let _always_an_error = T::deserialize(FieldNames(&mut fields));
    assert!(!fields.is_empty(), "the type no longer announces its fields");
    let known: Vec<&str> = known.collect();
    let new: Vec<_> = fields.iter().filter(|field| !known.contains(field)).collect();
    assert!(new.is_empty(), "decide what a checkpoint does with {new:?}");
}

/// Records the fields that a type announces when it starts to deserialize.
struct FieldNames<'a>(&'a mut &'static [&'static str]);

impl<'de> Deserializer<'de> for FieldNames<'_> {
    type Error = Error;

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        *self.0 = fields;
        self.deserialize_any(visitor)
    }

    fn deserialize_any<V: Visitor<'de>>(self, _visitor: V) -> Result<V::Value, Error> {
        Err(Error::custom("there is no value"))
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}
