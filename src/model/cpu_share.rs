//! A pod that requests no CPU is starved whenever others start, as they all do at boot.

use serde_json::Value;

use super::pod::containers_mut;
use super::program::component_port;
use super::workload::{Component, Role};

impl Role {
    /// In thousandths of a core. The apiserver's is what kubeadm gives it.
    pub(crate) fn cpu_share(self) -> u128 {
        match self {
            Self::ControlPlane(Component::Apiserver) => 250,
            Self::ControlPlane(_) => 50,
            _ => 0,
        }
    }

    /// A request may not exceed a limit, so a pod that has one is left as it is.
    pub(crate) fn request_cpu_share(self, manifest: &mut Value) {
        let is_limited = |holder: &Value| !holder["resources"]["limits"]["cpu"].is_null();
        if self.cpu_share() == 0 || !manifest["spec"]["resources"].is_null() {
            return;
        }
        let component =
            containers_mut(&mut manifest["spec"]).find(|it| component_port(it).is_some());
        if let Some(container) = component.filter(|it| !is_limited(it)) {
            container["resources"]["requests"]["cpu"] = format!("{}m", self.cpu_share()).into();
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_components_own_container_gets_it_and_never_beside_a_limit() {
        let limited = json!({"limits": {"cpu": "100m"}, "requests": {"cpu": "0"}});
        let share = json!({"requests": {"cpu": "250m"}});
        for (before, after) in [(Value::Null, share), (limited.clone(), limited)] {
            let pod = |resources| {
                let own = json!({"command": ["kube-apiserver"], "resources": resources});
                json!({"spec": {"containers": [{"command": ["helper"]}, own]}})
            };
            let mut manifest = pod(before);
            Role::APISERVER.request_cpu_share(&mut manifest);
            assert_eq!(manifest, pod(after));
        }
    }
}
