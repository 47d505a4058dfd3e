//! The settings that the page shows.

use datapump_model::config::{Config, PartitionBy, TableConfig};
use datapump_model::{Result, TableId};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Draft {
    pub partition_by: Vec<PartitionBy>,
    pub sort_by: Vec<String>,
    pub replace_direct_copy: bool,
    pub keep_history: bool,
    pub update_changed_rows: bool,
    pub key: Vec<String>,
    pub changed_when: Option<String>,
}

impl Draft {
    pub fn of(settings: &TableConfig) -> Self {
        Self {
            partition_by: settings.partition_by.clone(),
            sort_by: settings.sort_by.clone(),
            replace_direct_copy: settings.replace_direct_copy,
            keep_history: settings.keep_history,
            update_changed_rows: settings.update_changed_rows,
            key: settings.key.clone(),
            changed_when: settings.changed_when.clone(),
        }
    }

    /// These settings, and the rest as `saved` has them.
    pub fn over(&self, saved: &TableConfig) -> TableConfig {
        let Self {
            partition_by,
            sort_by,
            replace_direct_copy,
            keep_history,
            update_changed_rows,
            key,
            changed_when,
        } = self.clone();
        TableConfig {
            partition_by,
            sort_by,
            replace_direct_copy,
            keep_history,
            update_changed_rows,
            key,
            changed_when,
            ..saved.clone()
        }
    }
}

/// Changes when this table's settings do. It covers no connection string, since the browser gets it.
pub fn revision(config: &Config, id: &TableId) -> Result<String> {
    config.table(id).digest(config.cluster(&id.cluster)?.time_zone)
}
