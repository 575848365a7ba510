//! What is sent to the API and to Prometheus, and how seldom.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use http_body_util::BodyExt;
use k8s_openapi::jiff::SignedDuration;
use kube::client::Body;
use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};

use super::{Node, OWN, SCHEDULER, id, now};
use crate::model::{Certificate, Decision, DecisionKind, ParentName, Reason, keys};
use crate::observe::api::Failure;
use crate::observe::task;
use crate::report::events::{BETWEEN_REPEATS, Events, MOST_EVENTS, Queue};
use crate::report::node::{Publisher, patch};
use crate::report::request::Retries;
use crate::report::state::{DaemonState, Lead, Phase};
use crate::report::{NodeStatus, metrics, published};

struct Request {
    line: String,
    body: Value,
    at: Instant,
}

/// An API that answers everything with this code, and an empty object.
fn api(code: u16) -> (kube::Client, mpsc::UnboundedReceiver<Request>) {
    let (sender, requests) = mpsc::unbounded_channel();
    let service = tower::service_fn(move |request: http::Request<Body>| {
        let (sender, line) =
            (sender.clone(), format!("{} {}", request.method(), request.uri().path()));
        async move {
            let body = request.into_body().collect().await.unwrap().to_bytes();
            let body = serde_json::from_slice(&body).unwrap_or_default();
            let _heard = sender.send(Request { line, body, at: Instant::now() });
            let answer = Body::from(json!({"code": code}).to_string().into_bytes());
            Ok::<_, Infallible>(http::Response::builder().status(code).body(answer).unwrap())
        }
    });
    (kube::Client::new(service, "default"), requests)
}

fn within_a_minute(test: impl Future<Output = ()>) {
    task::block_on(async { Ok(tokio::time::timeout(Duration::from_mins(1), test).await?) })
        .unwrap();
}

fn decision(kind: DecisionKind, why: &str) -> Decision {
    let parent = ParentName { name: "pod".to_owned(), uid: "uid".to_owned() };
    Decision { workload: id(SCHEDULER), parent, kind, why: why.to_owned() }
}

/// A patch has the shape of the Node that it leaves.
fn published(status: &NodeStatus) -> Value {
    patch(&json!({}), status, "{}", now()).unwrap()
}

#[test]
fn a_node_is_written_only_when_it_differs() {
    let (status, later) = (Node::safe().status(), now() + SignedDuration::from_hours(1));
    let node = published(&status);
    assert_eq!(patch(&node, &status, "{}", later), None);
    for lost in ["metadata", "status"] {
        let mut node = node.clone();
        node[lost].take();
        assert!(patch(&node, &status, "{}", later).is_some(), "{lost}");
    }
}

#[test]
fn the_transition_time_moves_only_with_the_verdict() {
    let (mut node, later) = (Node::safe(), now() + SignedDuration::from_hours(1));
    let object = published(&node.status());
    let condition = |node: &Node| {
        let condition =
            &patch(&object, &node.status(), "{}", later).unwrap()["status"]["conditions"][0];
        json!([condition["status"], condition["reason"], condition["lastTransitionTime"]])
    };
    node.save(SCHEDULER, 2);
    assert_eq!(condition(&node), json!(["True", "SafeToReboot", "2030-01-01T00:00:00Z"]));
    node.kill("static-copy");
    assert_eq!(condition(&node), json!(["False", "StaticCopyNotRunning", "2030-01-01T01:00:00Z"]));
}

#[test]
fn a_crowded_nodes_annotation_fits_and_keeps_its_verdict() {
    let mut node = Node::safe();
    for number in 0..250 {
        node.parent(&format!("w{number}")).fault = Some(Reason::Refused.because("x".repeat(999)));
    }
    let object = published(&node.status());
    let annotation = object["metadata"]["annotations"][keys::STATUS].as_str().unwrap();
    let brief: NodeStatus = serde_json::from_str(annotation).unwrap();
    assert!(annotation.len() < 64 << 10 && !brief.safe_to_reboot && brief.workloads.len() == 2);
}

#[test]
fn the_node_is_written_once_the_api_answers() {
    within_a_minute(async {
        let ((client, mut requests), (session, follower)) = (api(200), watch::channel(None));
        let _publisher = Publisher::start(&Node::safe().status(), "{}", follower);
        session.send_replace(Some(client));
        assert_eq!(requests.recv().await.unwrap().line, "GET /api/v1/nodes/n1");
        assert_eq!(requests.recv().await.unwrap().line, "PATCH /api/v1/nodes/n1/status");
    });
}

#[test]
fn a_refusal_is_not_retried_hot_however_much_changes() {
    within_a_minute(async {
        let ((client, mut requests), events) = (api(403), Events::start("n1"));
        let count = Cell::new(0);
        let churn = async {
            loop {
                let why = count.replace(count.get() + 1).to_string();
                events.record(&[decision(DecisionKind::Saved, &why)], Some(client.clone()));
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        let two = async { (requests.recv().await.unwrap(), requests.recv().await.unwrap()) };
        let (first, second) = tokio::select! { two = two => two, never = churn => never };
        assert!(second.at - first.at >= Duration::from_secs(1));
    });
    let (mut retries, refusal) =
        (Retries::default(), Failure { code: Some(403), why: "no".into() });
    let first_hour: Duration = (0..16).map(|_| retries.pause_after("it", &refusal)).sum();
    assert!(first_hour > Duration::from_hours(1));
}

#[test]
fn an_outages_events_are_sent_in_order_even_by_a_copy_that_has_yielded() {
    within_a_minute(async {
        let ((client, mut requests), events) = (api(201), Events::start("n1"));
        events.record(&[], Some(client));
        let activated = decision(DecisionKind::Activated, "no API");
        let long = decision(DecisionKind::FellBack, &"€".repeat(999));
        events.record(&[activated.clone(), long, activated], None);
        tokio::time::sleep(Duration::from_millis(100)).await;
        assert!(requests.is_empty());

        events.carry_on_alone();
        for expected in [("CheckpointActivated", "Normal", 2), ("CheckpointFellBack", "Warning", 1)]
        {
            let Request { line, body, .. } = requests.recv().await.unwrap();
            assert_eq!(line, "POST /api/v1/namespaces/kube-system/events");
            assert_eq!(json!([body["reason"], body["type"], body["count"]]), json!(expected));
            assert_eq!(body["involvedObject"]["uid"], "uid");
            assert!(body["message"].as_str().unwrap().len() <= 1024);
        }
    });
}

#[test]
fn repeats_are_counted_and_sent_once_a_minute() {
    let (mut queue, start) = (Queue::default(), Instant::now());
    let mut counts = Vec::new();
    for at in (0..=2 * BETWEEN_REPEATS.as_secs()).map(|s| start + Duration::from_secs(s)) {
        queue.add(&decision(DecisionKind::Stopped, "again"), now());
        if let Some(entry) = queue.due(at).cloned() {
            queue.settle(&entry, None, at);
            counts.push(entry.count);
        }
    }
    assert_eq!(counts, [1, 61, 121]);
}

#[test]
fn the_oldest_events_give_way_and_so_does_one_that_is_refused() {
    let (mut queue, at) = (Queue::default(), Instant::now());
    for number in 0..MOST_EVENTS + 2 {
        queue.add(&decision(DecisionKind::Saved, &number.to_string()), now());
    }
    for (code, next) in [(None, "2"), (Some(503), "2"), (Some(403), "3")] {
        let entry = queue.due(at).cloned().unwrap();
        for _ in 0..5 {
            queue.settle(&entry, Some(&Failure { code, why: String::new() }), at);
        }
        assert_eq!(queue.due(at).unwrap().decision.why, next);
    }
}

#[test]
fn an_annotation_counts_only_on_a_ready_node_where_a_copy_runs() {
    let reason = |ready: &str, running: &[Value]| {
        let mut node = published(&Node::safe().status());
        node["metadata"]["name"] = "n1".into();
        node["status"]["conditions"] = json!([{"type": "Ready", "status": ready}]);
        let status = published::status_of(&node, running);
        assert_eq!(status.safe_to_reboot, status.reasons.is_empty());
        status.reasons.first().map(|finding| finding.reason.clone()).unwrap_or_default()
    };
    let mirror = |name, node| {
        [
            json!({"metadata": {"annotations": {keys::WORKLOAD: id(name)}}, "spec": {"nodeName": node}}),
        ]
    };
    assert_eq!(reason("True", &mirror(OWN, "n1")), "");
    assert_eq!(reason("Unknown", &mirror(OWN, "n1")), "NodeNotReady");
    assert_eq!(reason("True", &mirror(OWN, "n2")), "NoDaemon");
    assert_eq!(reason("True", &mirror(SCHEDULER, "n1")), "NoDaemon");
}

fn metrics_page() -> String {
    let mut node = Node::safe();
    node.record(SCHEDULER).status.error = Some(Reason::RevisionFailed.because("why"));
    let expires = now() - SignedDuration::from_hours(1);
    node.credentials.certificates.insert(Certificate {
        workload: None,
        place: "a".into(),
        expires,
    });
    let lead =
        Lead { at: Instant::now(), status: node.status(), api_answers: true, impediment: None };
    let decisions = [(DecisionKind::FellBack, 2)].into();
    metrics::render(&DaemonState { phase: Phase::Leading(Box::new(lead)), decisions }).unwrap()
}

#[test]
fn the_metrics_say_what_the_status_says() {
    let page = metrics_page();
    for series in [
        "safe_to_reboot 0",
        r#"unsafe_reasons{reason="CertificateExpired"} 1"#,
        r#"certificate_expiry_timestamp_seconds{workload="kubelet"} 1893452400"#,
        r#"decisions_total{decision="FellBack"} 2"#,
        r#"workload_error{workload="kube-system/daemonset/kube-scheduler",reason="RevisionFailed"} 1"#,
    ] {
        assert!(page.contains(&format!("\npod_checkpointer_{series}\n")), "{series} in {page}");
    }
}

/// promtool cannot tell, since its tests invent their own series.
#[test]
fn the_alerts_use_only_metrics_that_exist() {
    let names = |text: &str| -> BTreeSet<String> {
        let words = text.split(|c: char| !c.is_ascii_lowercase() && c != '_');
        words.filter(|word| word.starts_with("pod_checkpointer_")).map(str::to_owned).collect()
    };
    let used = names(include_str!("../../../manifests/alerts.yaml"));
    assert!(!used.is_empty() && used.is_subset(&names(&metrics_page())), "{used:?}");
}
