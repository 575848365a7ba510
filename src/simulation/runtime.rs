//! Sandboxes, and the programs in them: how each starts, binds its port, serves and ends.

use super::clock::{Clock, SECOND, Time};
use super::kernel::Port;
use super::workloads::{App, Behaviour, Key, Template};
use crate::model::{Container, ContainerState, Exit, Origin, ProbeResult, RuntimePod, Socket};

#[derive(Clone, Default)]
pub(super) struct Runtime {
    pub(super) sandboxes: Vec<Sandbox>,
    /// By [`App`].
    pub(super) ports: [Port; 4],
    /// Goes up with every change.
    pub(super) version: u64,
}

#[derive(Clone)]
pub(super) struct Sandbox {
    /// As the runtime would list it. The main container, once there, is the last.
    pub(super) pod: RuntimePod,
    pub(super) template: Template,
    pub(super) process: Option<Process>,
    pub(super) is_after_reboot: bool,
}

#[derive(Clone, Default)]
pub(super) struct Process {
    pub(super) key: Key,
    pub(super) started: Time,
    pub(super) has_port: bool,
    pub(super) serves: bool,
    pub(super) has_served: bool,
    /// It passes its own probe.
    pub(super) is_ready: bool,
    has_bound: bool,
    socket: Socket,
    /// It answers requests, if only to say that it is not ready.
    pub(super) accepts: bool,
    /// When an apiserver first accepted, its call to itself went to another. It will never be ready.
    pub(super) lacks_loopback: bool,
    /// The address for that call was another's, then or within a second.
    pub(super) has_lost_address: bool,
    accepting_since: Option<Time>,
    /// Decided at its start: one that runs reloads its key.
    has_retired_key: bool,
    /// When it will end, and with what code, once it has been told to.
    ending: Option<(Time, i32)>,
    deprived_since: Option<Time>,
}

/// What programs depend on.
#[derive(Clone, Copy)]
pub(super) struct Surroundings {
    pub(super) etcd: bool,
    pub(super) api: bool,
    pub(super) slowness: Time,
    /// Of the apiserver's. With an older key it cannot read what is in etcd.
    pub(super) oldest_key: u32,
    pub(super) spoilt: Option<(Template, Time)>,
}

impl Runtime {
    pub(super) fn sandbox(&mut self, uid: &str) -> Option<&mut Sandbox> {
        self.sandboxes.iter_mut().find(|sandbox| sandbox.pod.uid == uid)
    }

    pub(super) fn running(&self, app: App) -> impl Iterator<Item = (&Sandbox, &Process)> {
        let sandboxes = self.sandboxes.iter().filter(move |sandbox| sandbox.template.app == app);
        sandboxes.filter_map(|sandbox| Some((sandbox, sandbox.process.as_ref()?)))
    }

    pub(super) fn answers(&self, app: App) -> bool {
        self.probe(app, None) == ProbeResult::Passes
    }

    /// Of this listener, or else as a client. One that may be reached and does not serve spoils it.
    pub(super) fn probe(&self, app: App, index: Option<usize>) -> ProbeResult {
        let port = &self.ports[app as usize];
        let is_reached = |uid: &String| port.reached(index.or(port.clients())).any(|it| it == uid);
        let reached = || self.running(app).filter(|(it, _)| is_reached(&it.pod.uid)).map(|it| it.1);
        if reached().next().is_some() && reached().all(|process| process.serves) {
            ProbeResult::Passes
        } else if reached().any(|process| process.is_ready && !process.serves) {
            ProbeResult::RejectsCredential
        } else if reached().any(|process| process.accepts && !process.serves) {
            ProbeResult::NotReady
        } else {
            ProbeResult::Fails
        }
    }

    /// After any process has bound its port, or may have closed it.
    pub(super) fn follow_ports(&mut self) {
        for app in App::ALL {
            let open = self.sandboxes.iter().filter(|it| it.template.app == app).filter_map(|it| {
                Some((it.process.as_ref().filter(|it| it.has_port)?.socket, &it.pod.uid))
            });
            self.ports[app as usize].follow(open);
        }
    }

    pub(super) fn by_container(&mut self, id: &str) -> Option<&mut Sandbox> {
        self.sandboxes
            .iter_mut()
            .find(|s| s.process.is_some() && s.main().is_some_and(|c| c.id == id))
    }

    pub(super) fn run(&mut self, around: Surroundings, clock: &Clock) {
        self.follow_ports();
        for index in 0..self.sandboxes.len() {
            let template = self.sandboxes[index].template;
            let shares = |other: &Sandbox| {
                other.template.options.shares_port && template.options.shares_port
            };
            let contends = template.app != App::Checkpointer && !template.options.on_pod_network;
            let is_taken =
                contends && self.running(template.app).any(|(s, p)| p.has_port && !shares(s));
            let (port, sandbox) = (&self.ports[template.app as usize], &mut self.sandboxes[index]);
            if let Some(process) =
                sandbox.process.as_mut().filter(|_| template.app == App::Apiserver)
            {
                let reaches_itself = port.reached(port.loopback()).any(|it| *it == sandbox.pod.uid);
                process.follow_loopback(reaches_itself, clock);
            }
            if sandbox.run(is_taken, around, clock) {
                self.version += 1;
                self.follow_ports();
            }
        }
    }

    pub(super) fn cut_power(&mut self, clock: &Clock) {
        for sandbox in &mut self.sandboxes {
            sandbox.pod.ready = false;
            sandbox.exit(255, clock);
        }
        self.follow_ports();
        self.version += 1;
    }
}

impl Sandbox {
    pub(super) fn is_checkpoint(&self) -> bool {
        matches!(self.pod.origin, Origin::Checkpoint { .. })
    }

    pub(super) fn main(&self) -> Option<&Container> {
        self.pod.container("main")
    }

    pub(super) fn add(&mut self, name: &str, state: ContainerState, clock: &Clock) {
        let earlier = self.pod.container(name).map(|earlier| earlier.attempt + 1);
        let attempt = earlier.unwrap_or(self.is_after_reboot.into());
        self.pod.containers.retain(|container| container.name != name);
        let id = format!("c{}", clock.serial());
        self.pod.containers.push(Container {
            id,
            name: name.to_owned(),
            created: clock.wall(),
            attempt,
            state,
        });
    }

    pub(super) fn start(&mut self, key: Key, clock: &Clock) {
        self.add("main", ContainerState::Created, clock);
        let started =
            if self.template.options.binds_at_once { clock.now } else { clock.after(20..120) };
        self.process =
            Some(Process { key, started, socket: clock.serial().into(), ..Process::default() });
    }

    /// An apiserver frees its port at once, and then runs on for its whole grace period.
    pub(super) fn terminate(&mut self, grace: Time, clock: &Clock) -> bool {
        let (delay, code) = match (self.template.behaviour, self.template.app) {
            // What hangs may be slow even to be killed, and holds its port to the end.
            (Behaviour::Hangs, _) => (grace + 3 * SECOND, 137),
            (_, App::Apiserver) => (grace, 137),
            _ => (grace.min(50), 2),
        };
        let Some(process) = &mut self.process else { return false };
        let end = clock.now + delay + 10;
        let is_sooner = process.ending.is_none_or(|(known, _)| end < known);
        if is_sooner {
            (process.ending, process.serves, process.is_ready) = (Some((end, code)), false, false);
            process.has_port &= self.template.behaviour == Behaviour::Hangs;
        }
        is_sooner
    }

    pub(super) fn exit(&mut self, code: i32, clock: &Clock) {
        if self.process.take().is_some() {
            self.set_state(ContainerState::Exited(Exit {
                at: clock.wall(),
                code,
                out_of_memory: false,
            }));
        }
    }

    pub(super) fn set_state(&mut self, state: ContainerState) {
        self.pod.containers.last_mut().unwrap().state = state;
    }

    /// Returns whether anything changed.
    fn run(&mut self, port_is_taken: bool, around: Surroundings, clock: &Clock) -> bool {
        let Some(process) = self.process.as_mut().filter(|p| clock.has_reached(p.started)) else {
            return false;
        };
        let before = (process.has_port, process.accepts, process.serves, process.is_ready);
        if let Some(code) = process.run(self.template, port_is_taken, around, clock) {
            self.exit(code, clock);
            return true;
        }
        let has_changed =
            before != (process.has_port, process.accepts, process.serves, process.is_ready);
        let is_new = self.main().is_some_and(|main| main.state == ContainerState::Created);
        self.set_state(ContainerState::Running);
        has_changed || is_new
    }
}

impl Process {
    fn follow_loopback(&mut self, reaches_itself: bool, clock: &Clock) {
        if !self.accepts {
            (self.lacks_loopback, self.has_lost_address) = (!reaches_itself, !reaches_itself);
        } else if clock.now <= *self.accepting_since.get_or_insert(clock.now) + SECOND {
            self.has_lost_address |= !reaches_itself;
        }
    }

    /// Returns its exit code if it ends.
    fn run(
        &mut self,
        template: Template,
        port_is_taken: bool,
        around: Surroundings,
        clock: &Clock,
    ) -> Option<i32> {
        if let Some((end, code)) = self.ending {
            return clock.has_reached(end).then_some(code);
        }
        if !clock.has_reached(self.started + if template.options.binds_at_once { 0 } else { 150 }) {
            return None;
        }
        if !self.has_bound
            && (port_is_taken || self.key.ruined || template.behaviour == Behaviour::Exits)
        {
            return Some(1);
        }
        if around
            .spoilt
            .is_some_and(|(it, after)| it == template && clock.has_reached(self.started + after))
        {
            return Some(2);
        }
        if !self.has_bound && template.app == App::Apiserver {
            self.has_retired_key = self.key.secret_version < around.oldest_key;
        }
        (self.has_bound, self.has_port) = (true, true);

        // An apiserver gives up on etcd, and a scheduler on its lease.
        let (has_its_need, start_up, patience) = match template.app {
            App::Apiserver => {
                (around.etcd, 3 * SECOND + around.slowness, (!self.is_ready).then_some(20 * SECOND))
            }
            App::Scheduler => (around.api, SECOND, Some(10 * SECOND)),
            App::Agent | App::Checkpointer => (true, SECOND / 2, None),
        };
        self.deprived_since = (!has_its_need).then(|| self.deprived_since.unwrap_or(clock.now));
        if self
            .deprived_since
            .zip(patience)
            .is_some_and(|(since, wait)| clock.has_reached(since + wait))
        {
            return Some(255);
        }
        let start_up = start_up + if template.options.is_slow { 40 * SECOND } else { 0 };
        self.accepts = template.behaviour != Behaviour::Hangs
            && clock.has_reached(self.started + start_up * 2 / 3);
        if self.lacks_loopback
            && self.accepts
            && clock.has_reached(self.started + start_up + 60 * SECOND)
        {
            return Some(255);
        }
        self.is_ready = has_its_need
            && !self.lacks_loopback
            && !self.has_retired_key
            && matches!(
                template.behaviour,
                Behaviour::Good | Behaviour::Rejects | Behaviour::Idles
            )
            && clock.has_reached(self.started + start_up);
        self.serves = self.is_ready && template.behaviour != Behaviour::Rejects;
        self.has_served |= self.serves;
        None
    }
}
