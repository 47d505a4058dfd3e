//! Who holds a lease, precisely enough for the same machine to see that it died.

use serde::{Deserialize, Serialize};
use sysinfo::{Pid, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pub host: String,
    /// Containers may share a host name and still number their processes apart.
    namespace: String,
    pub pid: u32,
    started: u64,
}

impl Process {
    pub fn current() -> Option<Self> {
        Self::running(std::process::id())
    }

    /// False for a process on another machine, where nothing can be told.
    pub fn is_known_dead(&self) -> bool {
        // Start times are derived from the boot time, which moves with the clock.
        let same = |now: Self| now.started.abs_diff(self.started) <= 2;
        Self::current().is_some_and(|us| (&us.host, &us.namespace) == (&self.host, &self.namespace))
            && !Self::running(self.pid).is_some_and(same)
    }

    fn running(pid: u32) -> Option<Self> {
        let mut system = System::new();
        let only = [Pid::from_u32(pid)];
        system.refresh_processes_specifics(
            ProcessesToUpdate::Some(&only),
            false,
            ProcessRefreshKind::nothing(),
        );
        let process =
            system.process(Pid::from_u32(pid)).filter(|process| process.status() != ProcessStatus::Zombie)?;
        let namespace = std::fs::read_link("/proc/self/ns/pid").unwrap_or_default().display().to_string();
        Some(Self { host: System::host_name()?, namespace, pid, started: process.start_time() })
    }
}
