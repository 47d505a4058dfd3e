//! Snapshot exports of a real database, written by pyarrow.

use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex};

use serde_json::{Value, json};

use crate::Database;
use crate::script::Script;

impl Database {
    /// Writes the export `id` under `folder`, and gives its own folder. `options` is an object
    /// with fields of `tools/exporter/request.py`.
    #[track_caller]
    pub fn export(&self, folder: &Path, id: &str, mut options: Value) -> PathBuf {
        static SHARED: LazyLock<Mutex<Script>> =
            LazyLock::new(|| Mutex::new(Script::start("tools.exporter")));
        let folder = std::path::absolute(folder).unwrap();
        (options["url"], options["folder"], options["id"]) = (json!(self.url()), json!(folder), json!(id));
        let answer: Result<(), String> = SHARED.lock().unwrap().ask(&options);
        answer.unwrap();
        folder.join(id)
    }
}
