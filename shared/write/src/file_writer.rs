//! Rows to Parquet files of a good size.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datapump_model::{Result, Written};

use crate::encode::Chunk;
use crate::parquet_file::{Format, ParquetFile};
use crate::{FileSpec, Staging};

pub struct FileWriter {
    staging: Staging,
    format: Arc<Format>,
    open: Option<ParquetFile>,
    written: Vec<Written>,
}

impl FileWriter {
    pub fn new(staging: &Staging, spec: &FileSpec) -> Result<Self> {
        Ok(Self::of(staging.clone(), Format::new(spec)?))
    }

    pub(crate) fn of(staging: Staging, format: Arc<Format>) -> Self {
        Self { staging, format, open: None, written: Vec::new() }
    }

    pub async fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        self.file_with_room().await?.write(batch).await
    }

    pub(crate) async fn copy_group(&mut self, chunks: Vec<Chunk>, rows: usize) -> Result<()> {
        self.file_with_room().await?.copy_group(chunks, rows).await
    }

    /// No rows make no files.
    pub async fn finish(mut self) -> Result<Vec<Written>> {
        if let Some(file) = self.open {
            self.written.push(file.finish().await?);
        }
        Ok(self.written)
    }

    async fn file_with_room(&mut self) -> Result<&mut ParquetFile> {
        if let Some(full) = self.open.take_if(|file| file.is_full()) {
            self.written.push(full.finish().await?);
        }
        Ok(match &mut self.open {
            Some(file) => file,
            none => none.insert(ParquetFile::new(&self.staging, &self.format)?),
        })
    }
}

/// A file with a schema and no rows.
pub async fn write_empty(staging: &Staging, spec: &FileSpec) -> Result<Written> {
    ParquetFile::new(staging, &Format::new(spec)?)?.finish().await
}
