//! Whether two copies of a pod may listen on its port at once, and whether they can be steered.

use serde_json::Value;

use super::pod::{self, items};
use super::program::component_port;
use super::workload::Component;

pub(crate) const PERMIT_PORT_SHARING: &str = "permit-port-sharing";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Sharing {
    #[default]
    NotPermitted,
    /// Two schedulers or controller managers would both act.
    NoLeaderElection,
    /// The daemon cannot join in: the kernel shares a port within one user.
    NotRoot,
    /// They may have ports or sockets of their own on the host.
    OtherContainers,
    /// Only a probe of the shared port can be steered to one process.
    ProbedElsewhere,
    Permitted,
}

impl Sharing {
    pub(crate) fn of(pod: &Value) -> Self {
        let permits = |it: &&Value| pod::flag(it, PERMIT_PORT_SHARING).is_some_and(pod::is_true);
        let Some(container) = pod::containers(pod).find(permits) else { return Self::NotPermitted };
        let (spec, component) = (&pod["spec"], component_port(container));
        let has_lease = component.is_some_and(|(it, _)| it != Component::Apiserver);
        // It is on by default, but a file that we cannot see may turn it off.
        let elects = pod::flag(container, "leader-elect")
            .map_or(pod::flag(container, "config").is_none(), pod::is_true);
        let user = [container, spec].map(|it| it["securityContext"]["runAsUser"].as_u64());
        let sidecars = items(&spec["initContainers"]).filter(|it| pod::is_sidecar(it));
        if has_lease && !elects {
            Self::NoLeaderElection
        } else if user.into_iter().flatten().next().is_some_and(|user| user != 0) {
            Self::NotRoot
        } else if items(&spec["containers"]).chain(sidecars).count() > 1 {
            Self::OtherContainers
        } else if component.is_some_and(|(_, own)| probed_ports(container).any(|it| it != own)) {
            Self::ProbedElsewhere
        } else {
            Self::Permitted
        }
    }

    pub(crate) fn obstacle(self) -> Option<&'static str> {
        match self {
            Self::NotPermitted => Some("it lacks --permit-port-sharing=true"),
            Self::NoLeaderElection => Some("it lacks --leader-elect=true"),
            Self::NotRoot => Some("it does not run as root"),
            Self::OtherContainers => Some("it has other containers, which may not run twice"),
            Self::ProbedElsewhere => Some("a probe names a port other than its --secure-port"),
            Self::Permitted => None,
        }
    }
}

fn probed_ports(container: &Value) -> impl Iterator<Item = u16> {
    let probes = ["startupProbe", "readinessProbe", "livenessProbe"].map(|it| &container[it]);
    let actions = probes.into_iter().flat_map(|it| [&it["httpGet"], &it["tcpSocket"], &it["grpc"]]);
    actions.filter_map(|action| pod::port_number(container, &action["port"]))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_port_is_shared_only_by_root_and_with_leader_election() {
        let sharing = |user: u64, command: &str| {
            let containers = json!([{"command": command.split(' ').collect::<Vec<_>>()}]);
            let spec = json!({"securityContext": {"runAsUser": user}, "containers": containers});
            Sharing::of(&json!({"spec": spec}))
        };
        for (user, flags, expected) in [
            (0, "--leader-elect=true", Sharing::NotPermitted),
            (0, "--permit-port-sharing=false", Sharing::NotPermitted),
            (0, "--permit-port-sharing", Sharing::Permitted),
            (7, "--permit-port-sharing", Sharing::NotRoot),
            (0, "--permit-port-sharing --leader-elect=false", Sharing::NoLeaderElection),
            (0, "--permit-port-sharing --config=file", Sharing::NoLeaderElection),
            (0, "--permit-port-sharing --config=file --leader-elect", Sharing::Permitted),
        ] {
            assert_eq!(sharing(user, &format!("kube-scheduler {flags}")), expected, "{flags}");
        }
    }

    #[test]
    fn only_a_lone_container_that_is_probed_on_its_own_port_is_steered() {
        let probed = |port: u16| {
            let command = ["kube-apiserver", "--permit-port-sharing"];
            json!({"command": command, "readinessProbe": {"httpGet": {"port": port}}})
        };
        let (init, sidecar) = (json!({}), json!({"restartPolicy": "Always"}));
        for (spec, expected) in [
            (json!({"containers": [probed(6443)], "initContainers": [init]}), Sharing::Permitted),
            (json!({"containers": [probed(6444)]}), Sharing::ProbedElsewhere),
            (json!({"containers": [probed(6443), {}]}), Sharing::OtherContainers),
            (
                json!({"containers": [probed(6443)], "initContainers": [sidecar]}),
                Sharing::OtherContainers,
            ),
        ] {
            assert_eq!(Sharing::of(&json!({"spec": spec})), expected, "{spec}");
        }
    }
}
