//! A shutdown in the order that systemd gives it, with or without the kubelet's part.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::{Node, Service};
use crate::shell::Run;
use crate::wait;

const LOGIND: &str = include_str!("logind.sh");
/// An apiserver whose etcd has gone outlasts it, as it outlasts systemd's.
const TIME_TO_EXIT: Duration = Duration::from_secs(5);

impl Node {
    /// Until the next boot. Ordinary pods get two minutes, and then critical ones half a minute.
    pub(crate) fn enable_graceful_shutdown(&self) -> Result<()> {
        self.logind("start")?;
        wait::quietly("logind answers", || self.logind("allow-delay"))?;
        self.configure_kubelet("shutdownGracePeriod", "150s")?;
        self.configure_kubelet("shutdownGracePeriodCriticalPods", "30s")?;
        self.restart(Service::Kubelet)?;
        wait::until("the kubelet would delay a shutdown", || {
            ensure!(self.delays_shutdown()?, "it holds no inhibitor");
            Ok(())
        })
    }

    /// The kubelet then stops its pods by priority, and admits no other.
    pub(crate) fn announce_shutdown(&self) -> Result<()> {
        wait::note(format!("{} is about to shut down", self.name));
        self.logind("announce").map(drop)
    }

    pub(crate) fn wait_until_kubelet_allows_shutdown(&self) -> Result<()> {
        wait::within(Duration::from_mins(5), "the kubelet has stopped its pods", || {
            ensure!(!self.delays_shutdown()?, "{:?} still run", self.containers());
            Ok(())
        })
    }

    /// With its cgroup driver, systemd stops every container and service at once, and starts no
    /// other. At worst the runtime lasts long enough to record each exit.
    pub(crate) fn shut_down(&self) -> Result<()> {
        self.stop(Service::Kubelet)?;
        self.terminate_all();
        let _ = wait::within(TIME_TO_EXIT, "every container has exited", || {
            ensure!(self.containers().is_empty(), "some still run");
            Ok(())
        });
        self.stop(Service::Containerd)?;
        self.sync()?;
        self.power_off()?;
        [Service::Kubelet, Service::Containerd].into_iter().try_for_each(|it| self.enable(it))
    }

    fn delays_shutdown(&self) -> Result<bool> {
        Ok(self.logind("list-inhibitors")?.contains("kubelet"))
    }

    fn logind(&self, action: &str) -> Result<String> {
        self.command("bash").args(["-c", LOGIND, "logind", action]).run()
    }
}
