//! Watches a simulated lake and checks the promises after every change to it.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use datapump_lake::{Lake, Table};
use datapump_model::{Area, Manifest};
use datapump_testkit::{Operation, Verb};
use futures::executor::block_on;
use object_store::ObjectStore;

use super::model::{ID, Model, Row, Settings};
use super::observed::{Areas, Bag, Observer};
use super::server::{Server, table_id};

/// What a run was started to do.
#[derive(Debug, Clone)]
pub enum Intent {
    Export { id: String, settings: Settings },
    Restore { id: String, export: String },
}

pub struct Referee {
    /// Follows the commits, in the order in which the store took them.
    pub model: Model,
    pub intents: HashMap<String, Intent>,
    pub commits: u64,
    /// The rows of the last export that `twin` took.
    twin: Vec<Row>,
    /// Every row version that `longterm/` or its overrides have shown.
    shown: Vec<Row>,
    erased: BTreeSet<Option<i64>>,
    lake: Lake,
    observer: Observer,
    server: Arc<Server>,
}

impl Referee {
    pub fn new(store: Arc<dyn ObjectStore>, server: Arc<Server>) -> Self {
        let (lake, observer) = (Lake::on_store(store.clone(), "s3://lake"), Observer::new(store));
        let (model, intents, twin, shown, erased) = Default::default();
        Self { model, intents, commits: 0, twin, shown, erased, lake, observer, server }
    }

    pub fn after(&mut self, operation: &Operation) {
        let path = operation.path.as_ref();
        assert!(!path.contains("db.broken/manifests"), "a table that cannot be read was committed");
        if path.contains("/manifests/") {
            self.follow_commit(&block_on(self.lake.read(path)).unwrap());
        }
        if path.starts_with("longterm/") && operation.verb != Verb::Delete {
            self.shown.extend(self.observer.rows(path, path));
        }
        if path.starts_with("longterm/") && operation.verb == Verb::Delete {
            let must_stay: Bag = self.shown.iter().filter(|row| !self.erased.contains(&row[&ID])).collect();
            let history = self.observer.areas(None).history();
            assert_eq!(must_stay.missing_from(&history), None, "a row left history unsaved at {operation:?}");
        }
        let matters =
            path.contains("/manifests/") || (operation.verb == Verb::Delete && !path.contains("/runs/"));
        if matters && path.contains("db.t/") {
            assert_eq!(self.readable("t"), Areas::of(&self.model), "what a reader gets after {operation:?}");
        }
        if matters && path.contains("db.twin/") {
            assert_eq!(self.readable("twin"), Areas::new([("catalog".to_owned(), self.twin.clone())]));
        }
    }

    /// Both tables must hold the rows of the one moment that their run saw.
    fn follow_commit(&mut self, manifest: &Manifest) {
        let rows = || self.server.moments.lock().unwrap()[&manifest.run].heap.rows();
        if manifest.table.name == "twin" {
            self.twin = rows();
            return;
        }
        self.commits += 1;
        assert_eq!(manifest.version, self.commits, "two runs committed the same version");
        match self.intents[&manifest.run].clone() {
            Intent::Export { id, settings } => assert!(self.model.take_export(&id, &rows(), settings)),
            Intent::Restore { id, export } => self.model.restore(&id, &export),
        }
    }

    /// What `datapump query` would find. Every file must be there.
    fn readable(&self, name: &str) -> Areas {
        let Some(Table { manifest, contents }) = block_on(self.lake.readable(&table_id(name))).unwrap()
        else {
            return Areas::default();
        };
        let present: BTreeSet<String> = self.observer.paths("").into_iter().collect();
        Areas::new(contents.files.iter().filter_map(|file| {
            assert!(present.contains(&file.data.path), "the committed file {} is nowhere", file.data.path);
            let area = match &file.area {
                Area::Overrides(export) => export,
                Area::Replacements(_) => return None,
                other => other.name(),
            };
            Some((area.to_owned(), self.observer.rows(&file.data.path, &manifest.path(file))))
        }))
    }
}
