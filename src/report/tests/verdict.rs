//! Each clause of "safe", on both sides of its line.

use k8s_openapi::jiff::SignedDuration;
use serde_json::json;

use super::{Node, OWN, SCHEDULER, checkpoint, id, now, revision};
use crate::model::{
    Certificate, Component, Failure, ForeignManifest, Hold, Origin, ParentPhase, Pause, Reason,
    Role, ServedBy, Shape, State, revisions_at_boot,
};

#[track_caller]
fn gives(reasons: &[&str], spoil: impl FnOnce(&mut Node)) {
    let mut node = Node::safe();
    spoil(&mut node);
    let status = node.status();
    assert_eq!(status.reasons.iter().map(|f| f.reason.as_str()).collect::<Vec<_>>(), reasons);
    assert_eq!(status.safe_to_reboot, reasons.is_empty());
}

fn static_scheduler(node: &mut Node) {
    node.disk.foreign.push(ForeignManifest {
        file: "kube-scheduler.yaml".to_owned(),
        component: Some(Component::Scheduler),
        ..ForeignManifest::default()
    });
}

#[test]
fn the_node_itself_must_work() {
    gives(&[], |_| {});
    gives(&["NoDaemon"], |node| node.has_daemon = false);
    gives(&["RuntimeUnavailable"], |node| {
        node.runtime = Err("no socket");
        node.images.present.clear();
    });
    gives(&["Paused"], |node| node.disk.orders.pause = Some(Pause::Hold));
    gives(&["StoreFailed"], |node| {
        node.progress.write_fault = Some(Reason::StoreFailed.because("full"));
    });
}

#[test]
fn a_control_plane_that_went_with_its_node_is_named_once() {
    let losses =
        [(Reason::NodeDeleted, "NodeDeleted"), (Reason::ClusterStateLost, "ClusterStateLost")];
    for (reason, name) in losses {
        let lose =
            |node: &mut Node, name| node.record(name).status.error = Some(reason.because(""));
        gives(&[name], |node| lose(node, OWN));
        gives(&[name], |node| [OWN, SCHEDULER].into_iter().for_each(|name| lose(node, name)));
        gives(&[], |node| {
            lose(node, SCHEDULER);
            node.record(SCHEDULER).role = Role::Ordinary;
        });
    }
}

#[test]
fn the_kubelet_must_really_run_the_static_copy() {
    let reasons = &["StaticCopyNotRunning"];
    gives(reasons, |node| node.kill("static-copy"));
    gives(reasons, |node| node.disk.manifests.clear());
    gives(reasons, |node| node.disk.manifests[0].intact = false);
    gives(reasons, |node| drop(node.records.remove(&id(OWN))));
    gives(reasons, |node| {
        node.save(OWN, 2);
        node.record(OWN).state = State::StandingIn { revision: revision(2) };
        node.disk.manifests[0].revision = revision(2);
    });
}

#[test]
fn every_parent_needs_a_whole_revision_and_its_images() {
    gives(&[], |node| node.save("sample", 1));
    gives(&["NotSaved"], |node| node.parent("sample").revision = None);
    gives(&[], |node| node.parent("sample").opted_out = true);
    gives(&[], |node| node.parent("sample").phase = ParentPhase::Terminating);
    gives(&["NotSaved"], |node| {
        node.run("kube-scheduler-newer", "c", Origin::Api { opts_in: true });
    });
    gives(&["RevisionDamaged"], |node| node.stored(SCHEDULER).whole = false);
    gives(&["ImageMissing"], |node| {
        *node.images.present.get_mut("kube-scheduler:1").unwrap() = false;
    });
    gives(&["ImageMissing"], |node| {
        node.images.present.retain(|image, _| image != "kube-scheduler:1");
    });
}

#[test]
fn the_way_back_needs_its_images_too() {
    gives(&[], |node| node.save(SCHEDULER, 2));
    gives(&["ImageMissing"], |node| {
        node.save(SCHEDULER, 2);
        node.images.present.insert("kube-scheduler:1".to_owned(), false);
    });
}

#[test]
fn a_boot_needs_the_sandboxs_image_and_each_image_volume() {
    gives(&["SandboxImageMissing"], |node| _ = node.images.present.insert("pause".into(), false));
    let mount = |node: &mut Node| {
        let volumes = json!([{"name": "data", "image": {"reference": "data:1"}}]);
        node.stored(SCHEDULER).shape = Shape::of(&json!({"spec": {"volumes": volumes}})).into();
    };
    gives(&["ImageMissing"], mount);
    gives(&[], |node| {
        mount(node);
        node.images.present.insert("data:1".to_owned(), true);
    });
}

#[test]
fn an_image_that_is_there_may_still_be_of_no_use_at_boot() {
    for (is_old_kubelet, reasons) in [(false, &["PullSecretNeeded"][..]), (true, &[])] {
        gives(reasons, |node| {
            node.record(SCHEDULER).revisions[0].needs_pull_secret = true;
            node.save(SCHEDULER, 2);
            node.disk.kubelet.shares_pulled_images = is_old_kubelet;
        });
    }
    for (is_cri_o, reasons) in [(true, &["ImageLocalOnly"][..]), (false, &[])] {
        gives(reasons, |node| {
            let containers = json!([{"image": "localhost/own"}]);
            node.stored(OWN).shape = Shape::of(&json!({"spec": {"containers": containers}})).into();
            node.images.present.insert("localhost/own".to_owned(), true);
            node.images.is_cri_o = is_cri_o;
        });
    }
}

#[test]
fn what_a_boot_can_do_without_is_a_warning() {
    let warnings = |node: &Node| {
        let status = node.status();
        assert!(status.safe_to_reboot);
        status.warnings.into_iter().map(|warning| warning.reason).collect::<Vec<_>>().join(" ")
    };
    let mut node = Node::safe();
    node.images.ids.insert("kube-scheduler:1".to_owned(), "sha256:1".to_owned());
    assert_eq!(warnings(&node), "ImageNotHeld");
    node.holds.push(Hold { image_id: "sha256:1".to_owned(), ..Hold::default() });
    assert_eq!(warnings(&node), "");
    (node.images.sandbox, node.disk.kubelet.pod_slots) = (None, Some(1));
    assert_eq!(warnings(&node), "SandboxImageUnknown NoPodSlot");
}

#[test]
fn an_essential_workload_needs_proof_once_it_is_self_hosted() {
    gives(&["NotProven"], |node| node.record(SCHEDULER).revisions[0].proven = false);
    gives(&["NotProven"], |node| {
        let failure = Failure { why: "it exits".to_owned(), confirmed: true };
        node.record(SCHEDULER).revisions[0].failure = Some(failure);
    });
    gives(&["NotProven"], |node| {
        node.save("sample", 1);
        node.record("sample").role = Role::Essential;
    });
    gives(&[], |node| {
        node.record(SCHEDULER).revisions[0].proven = false;
        node.credentials.bound.insert((id(SCHEDULER), revision(1)));
        static_scheduler(node);
    });
    gives(&[], |node| {
        node.record(SCHEDULER).revisions[0].proven = false;
        node.record(SCHEDULER).state = State::Retiring;
    });
}

#[test]
fn an_essential_workload_needs_a_lasting_credential_in_its_way_back() {
    gives(&["TokenBound"], |node| {
        node.credentials.bound.insert((id(SCHEDULER), revision(1)));
        node.save(SCHEDULER, 2);
    });
    gives(&[], |node| {
        node.save("sample", 1);
        node.credentials.bound.insert((id("sample"), revision(1)));
    });
}

#[test]
fn a_self_hosted_component_must_opt_in() {
    let run = |node: &mut Node| node.run("api-x", "kube-apiserver", Origin::Api { opts_in: false });
    gives(&["Unprotected"], run);
    gives(&["Unprotected"], |node| node.parent(SCHEDULER).opted_out = true);
    gives(&[], |node| {
        node.parent(SCHEDULER).opted_out = true;
        static_scheduler(node);
    });
    gives(&[], |node| {
        run(node);
        node.pods().last_mut().unwrap().namespace = "tenant".to_owned();
    });
}

#[test]
fn a_handover_must_be_over_or_held_up() {
    let stand_in = |node: &mut Node, held_up, error: Option<Reason>| {
        let record = node.record(SCHEDULER);
        record.state = State::StandingIn { revision: revision(1) };
        (record.status.held_up, record.status.error) = (held_up, error.map(|it| it.because("why")));
    };
    gives(&["HandoverUnderWay"], |node| node.record(SCHEDULER).state = State::HandingOver);
    gives(&["HandoverUnderWay"], |node| stand_in(node, false, None));
    gives(&["HandoverUnderWay"], |node| stand_in(node, false, Some(Reason::TokenMissing)));
    gives(&[], |node| stand_in(node, true, Some(Reason::ParentNotStarting)));
    gives(&["NotServing"], |node| stand_in(node, false, Some(Reason::NotServing)));
    gives(&["NotServing"], |node| {
        stand_in(node, true, Some(Reason::ReplacementMissing));
        node.record(SCHEDULER).status.served_by = ServedBy::None;
    });
}

#[test]
fn a_rollout_must_be_over_from_the_old_pods_deletion_to_the_new_ones_proof() {
    for name in [SCHEDULER, OWN] {
        let reasons = &["RolloutUnderWay"];
        gives(reasons, |node| node.parent(name).phase = ParentPhase::Terminating);
        gives(reasons, |node| node.parent(name).run = None);
        gives(reasons, |node| {
            node.parent(name).run = None;
            node.save(name, 2);
        });
    }
}

#[test]
fn what_is_stale_or_unread_is_not_safe() {
    gives(&["ApiUnavailable"], |node| node.progress.has_pod_list = false);
    gives(&["CredentialsUnread"], |node| node.credentials.read.clear());
}

#[test]
fn a_revision_that_needs_the_launcher_needs_it_on_disk() {
    for (has_launcher, reasons) in [(false, &["RevisionDamaged"][..]), (true, &[])] {
        gives(reasons, |node| {
            (node.stored(SCHEDULER).needs_launcher, node.disk.has_launcher) = (true, has_launcher);
        });
    }
}

#[test]
fn a_component_that_the_node_had_must_be_there_or_be_seen_elsewhere() {
    let had = |reasons, change: fn(&mut Node)| {
        gives(reasons, |node| {
            node.disk.components.insert(Component::Scheduler);
            node.kill("kube-scheduler-abcde");
            change(node);
        });
    };
    had(&[], |_| {});
    had(&["ComponentMissing"], |node| drop(node.records.remove(&id(SCHEDULER))));
    had(&[], |node| {
        node.records.remove(&id(SCHEDULER));
        static_scheduler(node);
    });
    had(&["ComponentMissing"], |node| node.record(SCHEDULER).state = State::Retiring);
    had(&[], |node| {
        node.parent(SCHEDULER).phase = ParentPhase::Terminating;
        node.record(SCHEDULER).state = State::Reserve;
    });
    had(&["ComponentMissing"], |node| {
        node.parent(SCHEDULER).phase = ParentPhase::Terminating;
        let record = node.record(SCHEDULER);
        (record.state, record.failed_experiments) = (State::Reserve, 1);
    });
}

#[test]
fn a_certificate_warns_for_thirty_days_and_then_forbids() {
    const MONTH: i64 = 30 * 24 * 3600;
    for (seconds, unsafe_for, warned_of) in
        [(MONTH + 1, 0, 0), (MONTH, 0, 1), (0, 0, 1), (-1, 1, 0)]
    {
        let mut node = Node::safe();
        let expires = now() + SignedDuration::from_secs(seconds);
        node.credentials.certificates.insert(Certificate {
            workload: None,
            place: "a".into(),
            expires,
        });
        let status = node.status();
        assert_eq!((status.reasons.len(), status.warnings.len()), (unsafe_for, warned_of));
        assert_eq!(status.kubelet_certificate_expiry, Some(expires));
    }
}

#[test]
fn a_superseded_revisions_certificates_do_not_count() {
    let mut node = Node::safe();
    node.save(SCHEDULER, 2);
    node.record(SCHEDULER).revisions[1].proven = true;
    node.save(SCHEDULER, 3);
    let all = revisions_at_boot(&node.records).into_iter();
    let schedulers: Vec<_> = all.filter(|(id, _)| id.name == SCHEDULER).map(|(_, r)| r).collect();
    assert_eq!(schedulers, [revision(2), revision(3)]);
}

#[test]
fn with_no_daemon_what_runs_comes_from_the_runtime() {
    let mut node = Node::safe();
    node.has_daemon = false;
    let scheduler = |node: &Node| {
        let status = node.status().workloads.remove(0);
        (status.served_by, status.active)
    };
    assert_eq!(scheduler(&node), ("parent".to_owned(), Some(revision(1))));
    node.kill("kube-scheduler-abcde");
    assert_eq!(scheduler(&node), ("none".to_owned(), None));
    node.run("kube-scheduler-newer", SCHEDULER, Origin::Api { opts_in: true });
    assert_eq!(scheduler(&node), ("parent".to_owned(), None));
    node.run("stand-in", SCHEDULER, checkpoint(SCHEDULER));
    assert_eq!(scheduler(&node), ("checkpoint".to_owned(), Some(revision(1))));
    node.runtime = Err("no socket");
    assert_eq!(scheduler(&node), ("unknown".to_owned(), None));
}
