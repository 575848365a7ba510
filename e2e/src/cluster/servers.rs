//! What runs outside the nodes: an external etcd, and a load balancer for several masters.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, ensure};

use super::network::{self, SWITCH};
use super::{Cluster, Etcd};
use crate::shell::{self, Run};
use crate::wait;

#[derive(Default)]
pub(super) struct Server(Mutex<Option<Child>>);

impl Server {
    fn start(&self, command: &mut Command, log: &Path) -> Result<()> {
        self.stop()?;
        command.stdout(shell::append_to(log)?).stderr(shell::append_to(log)?);
        let child = command.spawn().with_context(|| format!("start {command:?}"))?;
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(child);
        Ok(())
    }

    pub(super) fn stop(&self) -> Result<()> {
        if let Some(mut child) = self.0.lock().unwrap_or_else(PoisonError::into_inner).take() {
            child.kill()?;
            child.wait()?;
        }
        Ok(())
    }
}

pub(super) fn etcd_url() -> String {
    format!("http://{SWITCH}:2379")
}

impl Cluster {
    pub(super) fn start_servers(&self) -> Result<()> {
        if self.spec.etcd == Etcd::External {
            self.start_etcd()?;
        }
        self.start_load_balancer()
    }

    pub(crate) fn start_etcd(&self) -> Result<()> {
        let url = etcd_url();
        let mut etcd = cmd!("etcd", "--data-dir", self.etcd_data());
        etcd.words(&format!("--listen-client-urls {url} --advertise-client-urls {url}"));
        // A lone member still waits out an election before it answers.
        etcd.words("--heartbeat-interval 40 --election-timeout 200");
        self.etcd.start(&mut etcd, &self.sandbox.logs.join("etcd.log"))?;
        wait::quietly("etcd listens", || Ok(std::net::TcpStream::connect((SWITCH, 2379))?))?;
        wait::quietly("etcd answers", || self.etcdctl("endpoint health")).map(drop)
    }

    pub(crate) fn stop_etcd(&self) -> Result<()> {
        ensure!(self.spec.etcd == Etcd::External, "etcd is stacked");
        wait::note("etcd stops");
        self.etcd.stop()
    }

    pub(crate) fn etcd_data(&self) -> PathBuf {
        self.scratch().join("etcd")
    }

    /// Runs in [`Cluster::scratch`].
    pub(crate) fn etcdctl(&self, words: &str) -> Result<String> {
        cmd!("etcdctl", "--endpoints", etcd_url()).words(words).current_dir(self.scratch()).run()
    }

    fn start_load_balancer(&self) -> Result<()> {
        if self.nodes.len() == 1 {
            return Ok(());
        }
        let mut config = format!(
            "global
               maxconn 500
             listen apiservers
               mode tcp
               bind {SWITCH}:6443
               timeout connect 300ms
               timeout check 3s
               timeout client 1h
               timeout server 1h
               retries 3
               option redispatch 1
               option httpchk GET /readyz
               default-server check check-ssl verify none inter 500ms rise 1 fall 2 \
                 on-marked-down shutdown-sessions\n"
        );
        for address in (1..=self.spec.masters).flat_map(network::addresses) {
            writeln!(config, "server {address} {address}:6443")?;
        }
        let file = self.scratch().join("haproxy.cfg");
        shell::write(&file, config)?;
        let log = self.sandbox.logs.join("haproxy.log");
        self.load_balancer.start(&mut cmd!("haproxy", "-db", "-f", file), &log)
    }
}
