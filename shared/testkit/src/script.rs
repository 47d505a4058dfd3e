//! A Python module from `tools/` that answers lines of JSON, and ends when its input closes.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub(crate) struct Script {
    child: Child,
    replies: BufReader<ChildStdout>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Reply<T> {
    Ok(T),
    Error(String),
}

impl Script {
    pub(crate) fn start(module: &str) -> Self {
        Self::start_in("readers", module)
    }

    /// With the Python environment that `make tools` installs under this name.
    pub(crate) fn start_in(environment: &str, module: &str) -> Self {
        let repository = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
        let tools = std::env::var_os("DATAPUMP_TOOLS").filter(|folder| !folder.is_empty());
        let python = repository.join(tools.unwrap_or(".tools".into())).join(environment).join("bin/python");
        let mut child = Command::new(&python)
            .args(["-m", module])
            .current_dir(repository)
            .env_remove("AWS_PROFILE")
            .envs(crate::safe_aws_env())
            // Out of the test's process group, it survives Ctrl-C long enough to clean up.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {} ({error}): run make tools", python.display()));
        let replies = BufReader::new(child.stdout.take().unwrap());
        Self { child, replies }
    }

    pub(crate) fn ask<T: DeserializeOwned>(&mut self, request: &Value) -> Result<T, String> {
        let mut line = String::new();
        let sent = self.child.stdin.as_mut().unwrap().write_all(format!("{request}\n").as_bytes());
        if sent.and_then(|()| self.replies.read_line(&mut line)).unwrap_or(0) == 0 {
            return Err("a script from tools/ ended without answering: run make tools".into());
        }
        match serde_json::from_str(&line).map_err(|error| format!("{error}: {line}"))? {
            Reply::Ok(value) => Ok(value),
            Reply::Error(message) => Err(message),
        }
    }
}

impl Drop for Script {
    fn drop(&mut self) {
        // Waiting closes the input first.
        self.child.wait().ok();
    }
}
