//! Looks at what tables' folders really hold, beside what their manifests say.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use datapump_model::{Area, Error, Result, TableId};
use futures::stream::{self, BoxStream, StreamExt};

use crate::{Drift, Lake, Listing, REQUESTS_AT_ONCE, Table};

const OVERRIDES: &str = "longterm/overrides/";

#[derive(Debug, PartialEq)]
pub struct Surveyed {
    /// None before its first commit.
    pub table: Option<Table>,
    pub drift: Drift,
}

impl Lake {
    /// Surveys these tables, a few at a time, and gives them in the same order.
    pub async fn survey(&self, tables: Vec<TableId>) -> Result<BoxStream<'_, (TableId, Result<Surveyed>)>> {
        let folders = self.table_folders(&tables).await?;
        let mut overrides = self.overrides_by_table().await?;
        let surveys = stream::iter(tables).map(move |id| {
            let areas = [Area::Catalog, Area::Direct, Area::Longterm];
            let present =
                areas.iter().map(|area| id.folder(area)).filter(|folder| folders.contains(folder)).collect();
            let listing = overrides.remove(&id).unwrap_or_default();
            async move {
                let surveyed = self.survey_one(&id, present, listing).await;
                (id, surveyed)
            }
        });
        Ok(surveys.buffered(REQUESTS_AT_ONCE).boxed())
    }

    /// The table for a reader: each file's `data.path` is where it is now, published or not. An
    /// error of kind `Missing` here or from one of the files means that the reader should start again.
    pub async fn readable(&self, id: &TableId) -> Result<Option<Table>> {
        let internal = self.list(&id.internal_folder()).await?;
        let Some(manifest) = self.head_among(id, &internal).await? else { return Ok(None) };
        let mut table = self.with_contents(manifest).await?;
        // Staging and the earlier file list go only once every file is in place.
        let mut drift = Drift::between(&table, &internal)?;
        drift.copies.clear();
        if !(drift.spent_staging.is_empty() && drift.old_lists.is_empty())
            && let Some((_, surveyed)) = self.survey(vec![id.clone()]).await?.next().await
        {
            let surveyed = surveyed?;
            (table, drift) = (surveyed.table.unwrap_or(table), surveyed.drift);
        }
        let mut sources: HashMap<String, String> =
            drift.copies.into_iter().map(|copy| (copy.to, copy.from)).collect();
        for file in &mut table.contents.files {
            let published = table.manifest.path(file);
            file.data.path = sources.remove(&published).unwrap_or(published);
        }
        Ok(Some(table))
    }

    async fn survey_one(&self, id: &TableId, folders: Vec<String>, mut listing: Listing) -> Result<Surveyed> {
        for folder in folders {
            listing.append(&mut self.list(&folder).await?);
        }
        // Files before manifests: the other way round, what another run publishes in between
        // would look like files with no manifest.
        let internal = self.list(&id.internal_folder()).await?;
        let Some(manifest) = self.head_among(id, &internal).await? else {
            return match listing.keys().find(|path| !crate::drift::is_hidden(path)) {
                None => Ok(Surveyed { table: None, drift: Drift::default() }),
                Some(path) => Err(Error::failed(format!(
                    "{path} is there but the table has no manifest, and the file may be the only copy of its rows. \
                     Put {} back, or move the table's files away",
                    id.internal_folder()
                ))),
            };
        };
        listing.extend(internal);
        let table = self.with_contents(manifest).await?;
        let spent_records = self.apply_damage(&table, &mut listing).await?;
        let mut drift = Drift::between(&table, &listing)?;
        drift.spent_records = spent_records;
        Ok(Surveyed { drift, table: Some(table) })
    }

    /// Most tables have only one area. Knowing which spares two listings for each.
    async fn table_folders(&self, tables: &[TableId]) -> Result<HashSet<String>> {
        let mut folders = HashSet::new();
        for cluster in tables.iter().map(|table| &table.cluster).collect::<BTreeSet<_>>() {
            for area in [Area::Catalog, Area::Direct, Area::Longterm] {
                let parent = format!("{}/{cluster}/", area.name());
                folders.extend(self.subfolders(&parent).await?.iter().map(|name| format!("{parent}{name}/")));
            }
        }
        Ok(folders)
    }

    async fn overrides_by_table(&self) -> Result<BTreeMap<TableId, Listing>> {
        let mut by_table = BTreeMap::<TableId, Listing>::new();
        for (path, size) in self.list(OVERRIDES).await? {
            let parts: Vec<&str> = path.split('/').collect();
            if let [_, _, _export, cluster, name, _, ..] = parts[..]
                && let Some(table) = TableId::from_lake_name(cluster, name)
            {
                by_table.entry(table).or_default().insert(path, size);
            }
        }
        Ok(by_table)
    }
}
