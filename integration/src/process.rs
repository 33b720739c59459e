//! Child processes and temporary files that cannot outlive this process.
//!
//! Each has a shell that reads from a pipe whose write end only this process holds. The kernel
//! closes that end when this process exits, even by SIGKILL, and the shell then cleans up.

use std::{
    fs,
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, ExitStatus, Stdio},
    sync::LazyLock,
    time::Duration,
};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::{NamedTempFile, TempDir};

use crate::{Cmd, wait_until};

/// The program replaces the shell, so the child's PID is the program's. `kill 0` terminates its
/// process group. HUP is ignored because the kernel sends it to a group that is orphaned while one
/// of its processes is stopped.
const SUPERVISOR_SCRIPT: &str =
    r#"exec 3<&0; (trap '' HUP; read -r _ <&3; kill -KILL 0) & exec "$@" 3<&- </dev/null"#;
/// The delay lets the servers exit first, so that none writes to the directory during its removal.
const CLEANUP_SCRIPT: &str = r#"read -r _; sleep 1; rm -rf "$1""#;
const LOG_TAIL_LINE_COUNT: usize = 40;

fn build_shell_command(script: &str) -> Command {
    let mut shell = Command::new("sh");
    shell
        .args(["-c", script, "landfall-lab"])
        .stdin(Stdio::piped())
        .process_group(0);
    shell
}

/// Returns a private directory that is removed after this process exits.
pub(crate) fn get_temp_directory() -> &'static Path {
    static TEMP_DIRECTORY: LazyLock<(TempDir, Child)> = LazyLock::new(|| {
        let permissions = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let directory = tempfile::Builder::new()
            .prefix("landfall-lab-")
            .permissions(permissions)
            .tempdir();
        let directory = directory.expect("create a temporary directory");
        let cleanup_process = build_shell_command(CLEANUP_SCRIPT)
            .arg(directory.path())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
        (directory, cleanup_process.expect("start sh"))
    });
    TEMP_DIRECTORY.0.path()
}

/// A running program with its output captured. Dropping it kills the program and its children.
pub struct Process {
    name: String,
    child: Mutex<Child>,
    log_file: NamedTempFile,
}

impl Cmd {
    /// Starts the command in the background.
    pub fn spawn(&self) -> Process {
        Process::spawn(self)
    }
}

impl Process {
    /// Starts `cmd` with stdout and stderr redirected to a temporary log file.
    fn spawn(cmd: &Cmd) -> Self {
        let log_file =
            NamedTempFile::with_suffix_in(".log", get_temp_directory()).expect("create a log file");
        let output = || log_file.as_file().try_clone().expect("share the log file");
        let mut command = build_shell_command(SUPERVISOR_SCRIPT);
        cmd.configure(command.arg(&cmd.program));
        let child = command
            .stdout(output())
            .stderr(output())
            .spawn()
            .expect("start sh");
        Self {
            name: cmd.program.display().to_string(),
            child: Mutex::new(child),
            log_file,
        }
    }

    /// Returns the process ID.
    pub fn pid(&self) -> u32 {
        self.child.lock().id()
    }

    /// Returns everything written to stdout and stderr so far.
    pub fn read_log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log_path()).expect("read the log")).into_owned()
    }

    /// Waits until the log contains `fragment`.
    pub async fn wait_for_log(&self, fragment: &str) {
        let contains_fragment = async || {
            if self.read_log().contains(fragment) {
                Ok(())
            } else {
                Err(self.read_log_tail())
            }
        };
        wait_until(
            &format!("{} logs {fragment:?}", self.name),
            contains_fragment,
        )
        .await;
    }

    /// Returns the path of the log file.
    pub fn log_path(&self) -> &Path {
        self.log_file.path()
    }

    /// Returns the last lines of the log, formatted for a failure message.
    pub(crate) fn read_log_tail(&self) -> String {
        let log = self.read_log();
        let lines: Vec<_> = log.lines().collect();
        let tail = lines[lines.len().saturating_sub(LOG_TAIL_LINE_COUNT)..].join("\n");
        format!(
            "--- end of the log of {} ({})\n{tail}\n---",
            self.name,
            self.pid()
        )
    }

    /// Returns the exit status, or `None` while the process is running.
    pub fn poll_exit_status(&self) -> Option<ExitStatus> {
        self.child.lock().try_wait().expect("poll a child")
    }

    /// Panics with the end of the log if the process has exited.
    pub fn assert_running(&self) {
        if let Some(status) = self.poll_exit_status() {
            panic!(
                "{} exited with {status}\n{}",
                self.name,
                self.read_log_tail()
            );
        }
    }

    /// Waits until the process exits, and returns its exit status.
    pub async fn wait_for_exit(&self) -> ExitStatus {
        wait_until(&format!("{} exits", self.name), async || {
            self.poll_exit_status()
        })
        .await
    }

    /// Sends SIGTERM, and waits until the process exits.
    pub async fn stop(&self) -> ExitStatus {
        self.send_signal(Signal::TERM);
        self.wait_for_exit().await
    }

    /// Sends SIGINT, as Ctrl-C does, and waits until the process exits.
    pub async fn interrupt(&self) -> ExitStatus {
        self.send_signal(Signal::INT);
        self.wait_for_exit().await
    }

    /// Sends SIGKILL, and waits until the process exits.
    pub fn kill(&self) {
        self.send_signal(Signal::KILL);
        self.child.lock().wait().expect("reap a child");
    }

    /// Returns the user and system CPU time used so far.
    pub fn read_cpu_time(&self) -> Duration {
        let stat = self.read_proc_file("stat");
        let after_name = stat.rsplit(") ").next().unwrap_or_default();
        let ticks: u64 = after_name
            .split(' ')
            .skip(11)
            .take(2)
            .map(|field| field.parse::<u64>().expect("ticks"))
            .sum();
        // A clock tick is 10 ms on every Linux architecture that Kubernetes supports.
        Duration::from_millis(ticks * 10)
    }

    /// Returns the resident set size in MiB.
    pub fn read_resident_mib(&self) -> f64 {
        self.read_status_mib("VmRSS:")
    }

    /// Returns the peak resident set size in MiB.
    pub fn read_peak_resident_mib(&self) -> f64 {
        self.read_status_mib("VmHWM:")
    }

    fn read_status_mib(&self, field: &str) -> f64 {
        let status = self.read_proc_file("status");
        let kib = status
            .lines()
            .find_map(|line| line.strip_prefix(field)?.split_whitespace().next());
        kib.and_then(|kib| kib.parse::<f64>().ok()).expect(field) / 1024.0
    }

    fn read_proc_file(&self, file: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{file}", self.pid())).expect("read /proc")
    }

    /// Suspends the process with SIGSTOP.
    pub fn suspend(&self) {
        self.send_signal(Signal::STOP);
    }

    /// Resumes the process with SIGCONT.
    pub fn resume(&self) {
        self.send_signal(Signal::CONT);
    }

    fn send_signal(&self, signal: Signal) {
        let mut child = self.child.lock();
        // After the child is reaped, its PID may belong to another process.
        if matches!(child.try_wait(), Ok(None)) {
            kill_process(Pid::from_child(&child), signal).expect("signal a child");
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
