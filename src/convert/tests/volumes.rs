use serde_json::json;

use super::{Case, shown, yaml};
use crate::convert::{ObjectRef, Obstacle};
use crate::model::{LiveContent, TokenSpec};

const TOKEN: &str = "projected: {sources: [{serviceAccountToken: {path: auth/token}}]}";

fn files(case: &Case) -> Vec<String> {
    case.saved().listing("volumes/data")
}

#[test]
fn every_key_is_a_file_on_a_read_only_mount() {
    let case = Case::volume("configMap: {name: settings}");
    assert_eq!(
        files(&case),
        ["A 644 0:0 from-map", "B 644 0:0 $(A) costs $$5", r"blob 644 0:0 \xff\x00\xfe"]
    );
    assert_eq!(
        case.saved().main()["volumeMounts"],
        yaml("[{name: data, mountPath: /data, readOnly: true}]")
    );
    assert_eq!(case.saved().mounts(), ["/data=/files/volumes/data[]"]);
}

#[test]
fn items_choose_keys_paths_and_modes() {
    let case = Case::volume(
        "secret: {secretName: tls, defaultMode: 0400, defaultUser: 7, items: [
           {key: tls.crt, path: ./a//b/crt, mode: 0755}, {key: tls.crt, path: again, user: 8}]}",
    );
    assert_eq!(
        files(&case),
        ["a/ 755 0:0", "a/b/ 755 0:0", "a/b/crt 755 7:0 certificate", "again 400 8:0 certificate"]
    );
}

#[test]
fn fs_group_owns_and_may_read_everything() {
    let case = Case::volume(
        "secret: {secretName: tls, defaultMode: 0200, items: [{key: tls.crt, path: a/b}]}",
    )
    .with("spec.securityContext", "{fsGroup: 2000, runAsUser: 1000}");
    assert_eq!(
        case.saved().listing("volumes"),
        ["data/ 2755 0:2000", "data/a/ 2755 0:2000", "data/a/b 640 0:2000 certificate"]
    );
}

#[test]
fn a_later_projected_source_wins() {
    let case = Case::volume(
        "projected: {sources: [{secret: {name: tls}}, {configMap: {name: settings, items: [{key: A, path: tls.key}]}}]}",
    );
    assert_eq!(files(&case), ["tls.crt 644 0:0 certificate", "tls.key 644 0:0 from-map"]);
}

#[test]
fn optional_covers_what_is_absent_but_not_what_is_unknown() {
    let secret = |fields: &str| Case::volume(&format!("secret: {{{fields}}}"));
    let items = "items: [{key: gone, path: a}, {key: tls.crt, path: b}]";
    assert_eq!(
        secret("secretName: gone, optional: true").saved().listing("volumes"),
        ["data/ 755 0:0"]
    );
    assert_eq!(
        files(&secret(&format!("secretName: tls, optional: true, {items}"))),
        ["b 644 0:0 certificate"]
    );
    assert!(
        matches!(secret("secretName: gone").obstacle(), Obstacle::Missing(why) if why.contains("Secret default/gone"))
    );
    assert!(
        matches!(secret(&format!("secretName: tls, {items}")).obstacle(), Obstacle::Missing(why) if why.contains("no key gone"))
    );
    assert!(matches!(
        secret("secretName: unread, optional: true").obstacle(),
        Obstacle::Waiting(_)
    ));
}

#[test]
fn a_token_is_a_link_into_a_live_folder() {
    let case = Case::volume(
        "projected: {sources: [{serviceAccountToken: {path: auth/token, audience: vault, expirationSeconds: 600}}]}",
    );
    let saved = case.with("spec.serviceAccountName", "web").saved();
    assert_eq!(
        saved.listing("volumes/data"),
        ["auth/ 755 0:0", "auth/..live-0/ 755 0:0", "auth/token -> ..live-0/value"]
    );
    assert_eq!(
        saved.mounts(),
        ["/data=/files/volumes/data[]", "/data/auth/..live-0=/live/token[]"]
    );
    let wanted = TokenSpec {
        service_account: "web".into(),
        audience: Some("vault".into()),
        expiration_seconds: 600,
    };
    let live: Vec<_> = saved.draft.snapshot.live.values().map(|file| &file.content).collect();
    assert_eq!(live, [&LiveContent::Token(wanted)]);
}

#[test]
fn a_tokens_owner_follows_the_kubelets_rules_and_names_its_folder() {
    let init =
        |user| format!("[{{name: init, image: app, securityContext: {{runAsUser: {user}}}}}]");
    let mut folders = std::collections::BTreeMap::new();
    for (context, init_user, expected) in [
        ("{}", 1000, "644 0:0"),
        ("{runAsUser: 1000}", 1000, "600 1000:0"),
        ("{runAsUser: 1000}", 1001, "644 0:0"),
        ("{runAsUser: 1000, fsGroup: 5}", 1000, "640 1000:5"),
        ("{runAsUser: 1000, fsGroup: 5}", 1001, "640 0:5"),
    ] {
        let case = Case::volume(TOKEN)
            .with("spec.securityContext", context)
            .with("spec.initContainers", &init(init_user));
        let (folder, file) = case.saved().draft.snapshot.live.pop_first().unwrap();
        assert_eq!(shown(file.access), expected, "{context} {init_user}");
        folders.insert(folder, expected);
    }
    assert_eq!(folders.len(), 4);
}

#[test]
fn a_sub_path_reaches_a_live_file_or_its_folder() {
    let mounts = "[{name: data, mountPath: /file, subPath: auth/token}, {name: data, mountPath: /folder/, subPath: auth},
                   {name: data, mountPath: /other, subPath: missing}]";
    let saved = Case::volume(TOKEN).with("spec.containers.0.volumeMounts", mounts).saved();
    assert_eq!(
        saved.mounts(),
        [
            "/file=/live/token[value]",
            "/folder/=/files/volumes/data[auth]",
            "/other=/files/volumes/data[missing]",
            "/folder/..live-0=/live/token[]",
        ]
    );
    // Or the kubelet would make it, inside the revision.
    assert!(saved.listing("volumes/data").contains(&"missing/ 755 0:0".to_owned()));

    let computed = "[{name: data, mountPath: /file, subPathExpr: $(WHICH)}]";
    Case::volume(TOKEN)
        .with("spec.containers.0.volumeMounts", computed)
        .assert_refused("subPathExpr");
}

#[test]
fn a_volume_mounted_inside_another_has_its_mount_point() {
    let case = Case::new(
        "volumes: [{name: data, configMap: {name: settings}}, {name: inner, secret: {secretName: tls}}]",
        "volumeMounts: [{name: data, mountPath: /data/}, {name: inner, mountPath: /data/x/y},
           {name: inner, mountPath: /data/blob}, {name: inner, mountPath: /data/B, subPath: tls.crt},
           {name: inner, mountPath: /database}]",
    );
    assert_eq!(
        files(&case),
        [
            "A 644 0:0 from-map",
            "B 644 0:0 $(A) costs $$5",
            "blob/ 755 0:0",
            "x/ 755 0:0",
            "x/y/ 755 0:0"
        ]
    );
}

#[test]
fn downward_files_describe_the_parent() {
    let case = Case::volume(
        "downwardAPI: {items: [
           {path: app, fieldRef: {fieldPath: \"metadata.labels['app']\"}},
           {path: cpu, resourceFieldRef: {containerName: main, resource: requests.cpu, divisor: 1m}},
           {path: labels, fieldRef: {fieldPath: metadata.labels}},
           {path: limit, mode: 0400, resourceFieldRef: {containerName: main, resource: limits.memory}},
           {path: name, fieldRef: {fieldPath: metadata.name}}]}",
    )
    .with("metadata.labels", "{app: web, tier: front, pod-template-hash: abc}")
    .with("spec.containers.0.resources", "requests: {cpu: 250m}");
    let saved = case.saved();
    assert_eq!(
        saved.listing("volumes/data")[2..],
        [
            "app 644 0:0 web",
            "cpu 644 0:0 250",
            r#"labels 644 0:0 app=\"web\"\ntier=\"front\""#,
            "limit -> ..live-0/value",
            "name -> ..live-1/value",
        ]
    );
    assert_eq!(saved.mounts()[1..], ["/data/..live-0=kubelet[]", "/data/..live-1=/live/name[]"]);
    assert_eq!(
        saved.spec()["volumes"][0]["downwardAPI"]["items"],
        yaml(
            "[{path: value, mode: 0400, resourceFieldRef: {containerName: main, resource: limits.memory}}]"
        )
    );
}

#[test]
fn our_volume_names_give_way_to_the_pods() {
    let volumes = format!(
        "volumes: [{{name: kube-api-access, emptyDir: {{}}}}, {{name: kube-api-access-abcde, {TOKEN}}}]"
    );
    let saved =
        Case::new(&volumes, "volumeMounts: [{name: kube-api-access-abcde, mountPath: /a}]").saved();
    assert_eq!(saved.main()["volumeMounts"][0]["name"], "kube-api-access-2");
}

#[test]
fn no_path_leaves_its_folder() {
    for path in ["../up", "a/../../up", "/etc/passwd", "..data", ".", "", "a\\0b", &"x".repeat(256)]
    {
        let source =
            format!("secret: {{secretName: tls, items: [{{key: tls.crt, path: \"{path}\"}}]}}");
        Case::volume(&source).assert_refused("spec.volumes[data].secret: the path");
    }
    Case::volume(TOKEN)
        .with("spec.containers.0.volumeMounts.0.subPath", "../up")
        .assert_refused("leaves its volume");
    Case::new("volumes: [{name: ../up, secret: {secretName: tls}}]", "")
        .assert_refused("DNS label");

    let mut case = Case::volume("secret: {secretName: tls}");
    case.objects.values_mut().for_each(|object| object["data"]["../up"] = "".into());
    case.assert_refused("leaves its volume");
}

#[test]
fn nothing_is_written_through_a_link() {
    let sources = "{serviceAccountToken: {path: a}}, {secret: {name: tls, items: [{key: tls.crt, path: a/b}]}}";
    Case::volume(&format!("projected: {{sources: [{sources}]}}")).assert_refused("wanted twice");
}

#[test]
fn what_the_kubelet_would_not_take_is_refused_by_its_field() {
    for (source, words) in [
        ("persistentVolumeClaim: {claimName: c}", "[data].persistentVolumeClaim"),
        ("csi: {driver: d}", "[data].csi"),
        ("ephemeral: {}", "[data].ephemeral"),
        ("futureKind: {}", "[data].futureKind"),
        ("emptyDir: {}, hostPath: {path: /}", "exactly one source"),
        ("projected: {sources: [{podCertificate: {signerName: s}}]}", "sources[0].podCertificate"),
        ("projected: {sources: [{podCertificate: {}}]}", "use a certificate in a Secret"),
        ("projected: {sources: [{futureSource: {}}]}", "sources[0].futureSource"),
        ("secret: {secretName: tls, defaultMode: 644}", "leading 0"),
    ] {
        Case::volume(source).assert_refused(words);
    }
    Case::new("volumes: [{name: twice}, {name: twice}]", "").assert_refused("no other volume");
}

#[test]
fn trust_bundles_are_chosen_by_name_or_by_signer_and_labels() {
    let pem =
        |body: &str| format!("-----BEGIN CERTIFICATE-----\n{body}\n-----END CERTIFICATE-----\n");
    let case = |fields: &str| {
        let mut case = Case::volume(&format!(
            "projected: {{sources: [{{clusterTrustBundle: {{path: ca, {fields}}}}}]}}"
        ));
        assert!(matches!(case.obstacle(), Obstacle::Waiting(_)));
        let bundles = [
            (
                "plain",
                None,
                "new",
                format!("a comment\n{}", pem(&format!("AAAA\r\n{}\n", "A".repeat(64)))),
            ),
            ("old", Some("s"), "old", pem("CCCC") + &pem("BBBB")),
            ("new", Some("s"), "new", pem("CCCC")),
        ];
        let items = bundles.map(|(name, signer, age, pem)| {
            json!({"metadata": {"name": name, "labels": {"age": age}}, "spec": {"signerName": signer, "trustBundle": pem}})
        });
        case.objects.insert(ObjectRef::TRUST_BUNDLES, json!({"items": items}));
        case
    };
    for (fields, expected) in [
        ("name: plain", pem(&format!("{}\nAAAA", "A".repeat(64)))),
        ("signerName: s, labelSelector: {}", pem("BBBB") + &pem("CCCC")),
        ("signerName: s, labelSelector: {matchLabels: {age: new}}", pem("CCCC")),
        ("signerName: s, optional: true", String::new()),
    ] {
        assert_eq!(case(fields).saved().bytes("volumes/data/ca"), expected.as_bytes(), "{fields}");
    }
    assert!(matches!(case("name: gone").obstacle(), Obstacle::Missing(_)));
    let owned = case("name: gone, optional: true").with("spec.securityContext", "runAsUser: 7");
    assert_eq!(files(&owned), ["ca 600 7:0 "]);
}
