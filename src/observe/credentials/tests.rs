//! Certificates and tokens, found in pods that went through the real conversion.

use std::collections::BTreeMap;
use std::fs;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::convert::{self, Lookup, SERVICE_ACCOUNT_PATH};
use crate::model::{Credentials, RevisionId};

/// A pod with a default token, a Secret at `/secret`, and `host` at `/host`.
fn inspect(command: &[&str], secret: &[(&str, &str)], host: &[(&str, &str)]) -> Credentials {
    inspect_edited(command, secret, host, |_| {})
}

fn inspect_edited(
    command: &[&str],
    secret: &[(&str, &str)],
    host: &[(&str, &str)],
    edit: impl FnOnce(&mut Value),
) -> Credentials {
    let folder = TempDir::new().unwrap();
    for (name, content) in host {
        fs::write(folder.path().join(name), content).unwrap();
    }
    let mut pod = json!({
        "metadata": {"name": "sample", "namespace": "kube-system", "uid": "uid"},
        "spec": {
            "containers": [{"name": "main", "image": "image", "command": command, "volumeMounts": [
                {"name": "token", "mountPath": SERVICE_ACCOUNT_PATH},
                {"name": "host", "mountPath": "/host"},
                {"name": "secret", "mountPath": "/secret"},
            ]}],
            "volumes": [
                {"name": "token", "projected": {"sources": [{"serviceAccountToken": {"path": "token"}}]}},
                {"name": "host", "hostPath": {"path": folder.path()}},
                {"name": "secret", "secret": {"secretName": "secret"}},
            ],
        },
    });
    edit(&mut pod["spec"]);
    let data: BTreeMap<_, _> = secret.iter().map(|(key, v)| (key, STANDARD.encode(v))).collect();
    let secret = json!({"data": data});
    let context = convert::Context {
        objects: &|_| Lookup::Found(&secret),
        images: &BTreeMap::new(),
        api_server: None,
    };
    let draft = convert::convert(&pod, &context).map(|conversion| conversion.draft).unwrap();
    let mut credentials = Credentials::default();
    credentials.inspect(&RevisionId::placeholder(), &draft);
    credentials
}

fn pem(year: i32, is_ca: IsCa) -> String {
    let mut params = CertificateParams::default();
    (params.not_after, params.is_ca) = (rcgen::date_time_ymd(year, 1, 1), is_ca);
    params.self_signed(&KeyPair::generate().unwrap()).unwrap().pem()
}

fn leaf(year: i32) -> String {
    pem(year, IsCa::ExplicitNoCa)
}

fn authority(year: i32) -> String {
    pem(year, IsCa::Ca(BasicConstraints::Unconstrained))
}

fn kubeconfig(user: &Value) -> String {
    let unused = json!({"client-certificate-data": STANDARD.encode(leaf(2001))});
    let config = json!({
        "current-context": "used",
        "contexts": [
            {"name": "unused", "context": {"user": "unused"}},
            {"name": "used", "context": {"user": "used"}},
        ],
        "users": [{"name": "unused", "user": unused}, {"name": "used", "user": user}],
    });
    serde_saphyr::to_string(&config).unwrap()
}

fn years(credentials: &Credentials) -> Vec<String> {
    let expiries = credentials.certificates.iter().map(|c| c.expires.strftime("%Y").to_string());
    let mut years: Vec<_> = expiries.collect();
    years.sort();
    years
}

#[test]
fn finds_saved_certificates_and_those_that_the_pod_names_on_the_host() {
    let embedded = kubeconfig(&json!({"client-certificate-data": STANDARD.encode(leaf(2033))}));
    let by_file = kubeconfig(&json!({"client-certificate": "client.pem"}));
    let with_key = KeyPair::generate().unwrap().serialize_pem() + &leaf(2034);
    let credentials = inspect(
        &["run", "--cert=/host/a.crt", "--kubeconfig", "/host/embedded", "--config=/host/config"],
        &[("tls.crt", &leaf(2031))],
        &[
            ("a.crt", &leaf(2032)),
            ("embedded", &embedded),
            ("config", "clientConnection: {kubeconfig: /host/by-file}"),
            ("by-file", &by_file),
            ("client.pem", &with_key),
            ("unnamed.crt", &leaf(2002)),
        ],
    );
    assert_eq!(years(&credentials), ["2031", "2032", "2033", "2034"]);
}

#[test]
fn a_chain_ends_with_its_leaf_and_a_bundle_with_its_last_authority() {
    let (chain, bundle) = (leaf(2031) + &authority(2040), authority(2001) + &authority(2035));
    let credentials = inspect(&["run"], &[("chain", &chain), ("bundle", &bundle)], &[]);
    assert_eq!(years(&credentials), ["2031", "2035"]);
}

#[test]
fn what_cannot_be_read_has_not_expired() {
    let endless = kubeconfig(&json!({"client-certificate": "/host/./endless"}));
    let torn = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
    let huge = leaf(2001) + &"\n".repeat(1 << 20);
    let credentials = inspect(
        &["run", "/host/absent,/host/torn,/host/huge", "/host/endless", "/host/list", "/in/image"],
        &[],
        &[("torn", torn), ("huge", &huge), ("endless", &endless), ("list", "[contexts")],
    );
    assert_eq!(years(&credentials), [""; 0]);
}

#[test]
fn a_default_token_counts_only_if_the_pod_lives_on_it() {
    let is_bound = |command: &[&str], config: &str| {
        let files = [
            ("kubeconfig", config),
            ("config", "clientConnection: {kubeconfig: /host/kubeconfig}"),
        ];
        !inspect(command, &files, &files).bound.is_empty()
    };
    let lasting = kubeconfig(&json!({"token": "static"}));
    let bound = kubeconfig(&json!({"tokenFile": format!("{SERVICE_ACCOUNT_PATH}/token")}));

    assert!(is_bound(&["kube-scheduler"], &lasting));
    assert!(is_bound(
        &["kube-scheduler", "--authentication-kubeconfig=/host/kubeconfig"],
        &lasting
    ));
    assert!(is_bound(&["kube-scheduler", "--kubeconfig=/secret/kubeconfig"], &bound));
    assert!(is_bound(&["kube-scheduler", "--config=/secret/config"], &bound));

    assert!(!is_bound(&["kube-apiserver"], &lasting));
    assert!(!is_bound(&["kube-scheduler", "--kubeconfig=/host/kubeconfig"], &lasting));
    assert!(!is_bound(&["kube-scheduler", "--kubeconfig=/host/out-of-our-sight"], &lasting));
    assert!(!is_bound(&["kube-scheduler", "--config=/secret/config"], &lasting));
    assert!(!is_bound(
        &["sh", "-c", "exec kube-scheduler --kubeconfig /host/kubeconfig"],
        &lasting
    ));
}

#[test]
fn a_token_from_a_secret_outlives_the_pod() {
    let credentials = inspect_edited(&["kube-scheduler"], &[("token", "lasting")], &[], |spec| {
        spec["volumes"][0] = json!({"name": "token", "secret": {"secretName": "secret"}});
    });
    assert!(credentials.bound.is_empty());
}
