//! Clients that use the API all through a change, from off the node, from the node and from a pod.

mod client;
mod tally;

use std::fs::File;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result};
use kube::config::{KubeConfigOptions, Kubeconfig};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde_json::json;
use tokio::sync::watch;

use self::client::{Clients, OBJECT};
pub(crate) use self::tally::{Second, Tally};
use super::{Cluster, Role, network};
use crate::image::BUSYBOX;
use crate::wait;

const POD: &str = "client";

struct Load {
    running: watch::Sender<()>,
    threads: Vec<JoinHandle<Result<Tally>>>,
}

/// Where a client is.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Place {
    OffTheNode,
    OverIpv6,
    /// It names 127.0.0.1, as some kubelets do.
    OnTheNode,
    /// It goes through the `kubernetes` Service.
    InAPod,
}

impl Place {
    pub(crate) const ALL: [Self; 4] =
        [Self::OffTheNode, Self::OverIpv6, Self::OnTheNode, Self::InAPod];
}

impl Cluster {
    /// Makes what a load needs, which outlasts a reboot.
    pub(crate) fn prepare_load(&self) -> Result<()> {
        let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": OBJECT}});
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": POD}, "spec": {
            "nodeName": self.node().name,
            "automountServiceAccountToken": false,
            "containers": [{"name": POD, "image": BUSYBOX}],
        }});
        // The Service leads to the other masters too, which need a way back to the pod.
        let (pods, first) = (network::pods(self.node().number), self.node().address());
        for other in self.nodes().iter().skip(1) {
            other.sh(&format!("ip route replace {pods} via {first}"))?;
        }
        wait::quietly("the load has its objects", || self.apply(&[object.clone(), pod.clone()]))?;
        wait::quietly("its pod runs", || self.node().only(POD, Role::Parent))?;
        wait::until("the Service answers", || self.node().service_answers())
    }

    /// Makes a change while clients in these places use the API.
    pub(crate) fn under_load(
        &self,
        places: &[Place],
        change: impl FnOnce() -> Result<()>,
    ) -> Result<Tally> {
        let (running, _) = watch::channel(());
        let mut load = Load { running, threads: Vec::new() };
        for place in places {
            load.threads.push(self.start_clients(*place, load.running.subscribe())?);
        }
        let changed = change();
        let tally = load.stop()?;
        wait::note(tally.to_string());
        changed.map(|()| tally)
    }

    fn start_clients(
        &self,
        place: Place,
        running: watch::Receiver<()>,
    ) -> Result<JoinHandle<Result<Tally>>> {
        let node = self.node();
        let (name, process, server): (_, PathBuf, _) = match place {
            Place::OffTheNode => ("off the node", "/proc/self".into(), self.address() + ":6443"),
            Place::OverIpv6 => {
                let address = network::FIRST_NODE_V6;
                node.sh(&format!("ip address replace {address}/64 dev eth0 nodad"))?;
                ("IPv6", "/proc/self".into(), format!("[{address}]:6443"))
            }
            Place::OnTheNode => ("the node", node.path("/proc/1"), "127.0.0.1:6443".into()),
            Place::InAPod => {
                ("a pod", node.only(POD, Role::Parent)?.process, network::API_SERVICE.into())
            }
        };
        let namespace = File::open(process.join("ns/net"))?;
        let kubeconfig = Kubeconfig::read_from(self.scratch().join(".kube/config"))?;
        let period = Duration::from_millis(self.options().load_period.get());
        let run = async move || {
            let options = KubeConfigOptions::default();
            let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &options).await?;
            config.cluster_url = format!("https://{server}").parse()?;
            (config.tls_server_name, config.default_retry) = (Some("kubernetes".into()), false);
            let clients = Clients { name, config, period, running, tally: <_>::default() };
            if place == Place::OffTheNode {
                tokio::try_join!(
                    clients.read_on_new_connections(period),
                    clients.read_on_one_connection(),
                    clients.write_and_watch(),
                )?;
            } else {
                clients.read_on_new_connections(period * 4).await?;
            }
            Ok(clients.tally.into_inner())
        };
        Ok(thread::spawn(move || {
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?;
            tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(run())
        }))
    }
}

impl Load {
    fn stop(self) -> Result<Tally> {
        drop(self.running);
        self.threads.into_iter().try_fold(Tally::default(), |sum, thread| {
            Ok(sum.and(thread.join().ok().context("a client panicked")??))
        })
    }
}
