//! Finding and running programs.

use std::{
    env,
    ffi::{OsStr, OsString},
    path::PathBuf,
    process::{Command, Stdio},
};

use futures::future::BoxFuture;
use serde_json::Value;
use tokio::io::AsyncWriteExt;

use crate::WAIT_TIMEOUT;

/// Returns the path of the program `name` in `$KUBEBUILDER_ASSETS`, or else on `$PATH`.
pub fn find_tool(name: &str) -> PathBuf {
    let assets = env::var_os("KUBEBUILDER_ASSETS").map(PathBuf::from);
    let path = env::var_os("PATH").unwrap_or_default();
    let tool_path = assets
        .into_iter()
        .chain(env::split_paths(&path))
        .map(|directory| directory.join(name))
        .find(|file| file.is_file());
    tool_path.unwrap_or_else(|| {
        panic!("{name} is in neither $KUBEBUILDER_ASSETS nor $PATH; scripts/test fetches it")
    })
}

/// Returns `$LANDFALL_BIN`, or else the `landfall` binary in this program's target directory.
pub fn find_landfall_binary() -> PathBuf {
    env::var_os("LANDFALL_BIN")
        .map(PathBuf::from)
        .unwrap_or_else(|| {
            let current_exe = env::current_exe().expect("this program's path");
            let binary = current_exe
                .ancestors()
                .skip(1)
                .map(|directory| directory.join("landfall"))
                .find(|file| file.is_file());
            binary
                .expect("landfall is not built; run `cargo build -p landfall` or set $LANDFALL_BIN")
        })
}

/// Builds a `landfall` command with an empty kubeconfig. See also
/// [`Fleet::cli`](crate::Fleet::cli).
pub fn build_landfall_command(args: &[&str]) -> Cmd {
    Cmd::new(find_landfall_binary()).args(args)
}

/// A command line. Await it for its [`CommandOutput`], or run it in the background with
/// [`Cmd::spawn`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Cmd {
    pub(crate) program: PathBuf,
    args: Vec<OsString>,
    env: Vec<(String, OsString)>,
    stdin: Vec<u8>,
}

impl Cmd {
    /// Creates a command that runs `program` with no arguments.
    pub fn new(program: impl Into<PathBuf>) -> Self {
        Self {
            program: program.into(),
            args: Vec::new(),
            env: Vec::new(),
            stdin: Vec::new(),
        }
    }

    /// Replaces the program, and keeps the arguments, environment and input.
    pub fn with_program(mut self, program: impl Into<PathBuf>) -> Self {
        self.program = program.into();
        self
    }

    /// Appends `args` to the arguments.
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.args
            .extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    /// Sets the environment variable `name`.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.to_owned(), value.as_ref().to_owned()));
        self
    }

    /// Sets the standard input. It applies only when the command is awaited.
    pub fn stdin(mut self, input: impl AsRef<[u8]>) -> Self {
        self.stdin = input.as_ref().to_vec();
        self
    }

    /// Applies the arguments and environment to `command`, and removes the variables that could
    /// lead it to the developer's own clusters or proxies.
    pub(crate) fn configure(&self, command: &mut Command) {
        for name in [
            "HTTPS_PROXY",
            "https_proxy",
            "HTTP_PROXY",
            "http_proxy",
            "KUBERNETES_SERVICE_HOST",
        ] {
            command.env_remove(name);
        }
        command
            .env("KUBECONFIG", "/dev/null")
            .envs(self.env.iter().cloned())
            .args(&self.args);
    }

    async fn run_to_completion(self) -> CommandOutput {
        let command_line = format!("{} {:?}", self.program.display(), self.args);
        let mut command = tokio::process::Command::new(&self.program);
        self.configure(command.as_std_mut());
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        let mut child = command
            .spawn()
            .unwrap_or_else(|error| panic!("{command_line}: {error}"));
        let mut stdin = child.stdin.take().expect("stdin is piped");
        // Write errors are ignored, because a program may exit before it has read all its input.
        let write_stdin = async move { stdin.write_all(&self.stdin).await.ok() };
        let completion = tokio::time::timeout(2 * WAIT_TIMEOUT, async {
            tokio::join!(write_stdin, child.wait_with_output()).1
        });
        let output = completion
            .await
            .unwrap_or_else(|_| panic!("{command_line} did not exit before the timeout"))
            .expect("read a child's output");
        let decode = |bytes| String::from_utf8_lossy(bytes).into_owned();
        CommandOutput {
            exit_code: output.status.code(),
            stdout: decode(&output.stdout),
            stderr: decode(&output.stderr),
            command_line,
        }
    }
}

impl IntoFuture for Cmd {
    type Output = CommandOutput;
    type IntoFuture = BoxFuture<'static, CommandOutput>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run_to_completion())
    }
}

/// The exit code and output of a command that has finished.
#[derive(Clone, Debug)]
pub struct CommandOutput {
    command_line: String,
    /// `None` if the process was terminated by a signal.
    pub exit_code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl CommandOutput {
    /// Asserts that the exit code is 0, and returns stdout.
    #[track_caller]
    pub fn expect_success(self) -> String {
        assert_eq!(
            self.exit_code,
            Some(0),
            "{} failed:\n{}{}",
            self.command_line,
            self.stdout,
            self.stderr
        );
        self.stdout
    }

    /// Asserts that the exit code is not 0, and returns stderr.
    #[track_caller]
    pub fn expect_failure(self) -> String {
        assert_ne!(
            self.exit_code,
            Some(0),
            "{} succeeded:\n{}{}",
            self.command_line,
            self.stdout,
            self.stderr
        );
        self.stderr
    }

    /// Asserts that the exit code is 0, and parses stdout as JSON.
    #[track_caller]
    pub fn expect_json(self) -> Value {
        let stdout = self.expect_success();
        serde_json::from_str(&stdout).unwrap_or_else(|error| panic!("{error} in {stdout}"))
    }
}
