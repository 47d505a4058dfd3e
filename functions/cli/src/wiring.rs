//! From the command line to a [`Pump`]. An AWS client exists only once an `s3://` address asks for one.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use datapump_aws::{S3Store, load_config};
use datapump_lake::Lake;
use datapump_model::config::{Config, MAX_CONFIG_BYTES};
use datapump_model::{Error, Kind, Result};
use datapump_pipeline::{Capacity, ConfiguredLogins, LiveSources, Pump};

use crate::args::{Common, Direct, LakeOnly};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

pub fn is_s3(address: &str) -> bool {
    address.starts_with("s3://")
}

impl Common {
    /// The name of the cluster that `--from` gives.
    pub fn cluster_name(&self) -> &str {
        self.cluster.as_deref().unwrap_or("main")
    }

    /// For a command that reads the source.
    pub async fn config_for(&self, direct: &Direct, access: Access) -> Result<Config> {
        match (&direct.from, &direct.lake.to) {
            (Some(from), Some(to)) => Config::plain(self.cluster_name(), from, to),
            (Some(from), None) if access == Access::Read => Config::plain(self.cluster_name(), from, "lake"),
            (Some(_), None) => {
                Err(Error::usage("--from needs --to, the folder or s3:// address of the lake"))
            }
            (None, Some(_)) => Err(Error::usage("--to needs --from, the database to copy")),
            (None, None) => self.load().await,
        }
    }

    /// For a command that needs only the lake.
    pub async fn config_for_lake(&self, lake: &LakeOnly) -> Result<Config> {
        match lake.to.clone() {
            Some(lake) => Ok(Config { lake, athena: None, clusters: BTreeMap::new(), tables: Vec::new() }),
            None => self.load().await,
        }
    }

    pub async fn load(&self) -> Result<Config> {
        let place = &self.config;
        let text = read_config(place).await.map_err(|error| match error.kind {
            Kind::Missing => Error::usage(format!(
                "there is no configuration at {place}. Write one with `datapump init`, name one with --config, or \
                 do without: `datapump run --from URL --to LAKE`, `datapump query --lake LAKE`"
            )),
            _ => error.within(place),
        })?;
        let mut config = Config::parse(&text).map_err(|error| error.within(place))?;
        let folders = config.clusters.values_mut().filter_map(|cluster| cluster.exports.as_mut());
        for address in folders.chain([&mut config.lake]).filter(|address| !address.contains("://")) {
            if is_s3(place) && Path::new(address).is_relative() {
                return Err(Error::usage(format!(
                    "{place}: {address:?} is relative to a file on S3. Give a whole address"
                )));
            }
            *address =
                Path::new(place).parent().unwrap_or(Path::new("")).join(&*address).display().to_string();
        }
        Ok(config)
    }
}

async fn read_config(place: &str) -> Result<String> {
    let mut bytes = Vec::new();
    if let Some((folder, name)) = place.rsplit_once('/').filter(|_| is_s3(place)) {
        bytes = open_lake(folder, Access::Read).await?.bytes(name).await?.into();
    } else {
        let read = std::fs::File::open(place)
            .and_then(|file| file.take(MAX_CONFIG_BYTES as u64 + 1).read_to_end(&mut bytes));
        read.map_err(|error| {
            Error::new(
                if error.kind() == std::io::ErrorKind::NotFound { Kind::Missing } else { Kind::Usage },
                error,
            )
        })?;
    }
    String::from_utf8(bytes)
        .map_err(|_| Error::usage("it is not UTF-8 text, which TOML requires. Save it as UTF-8"))
}

pub async fn open_lake(address: &str, access: Access) -> Result<Lake> {
    if is_s3(address) {
        return Ok(Lake::on_store(Arc::new(S3Store::new(&load_config().await, address)?), address));
    }
    if let Some((scheme, _)) = address.split_once("://") {
        return Err(Error::usage(format!(
            "a lake is a folder or s3://bucket/prefix, not a {scheme}:// address"
        )));
    }
    match access {
        Access::Read => Lake::in_folder_if_there(Path::new(address)),
        Access::Write => Lake::in_folder(Path::new(address)),
    }
}

pub async fn pump(config: Config, capacity: Capacity, access: Access) -> Result<Pump> {
    let (lake, config) = (open_lake(&config.lake, access).await?, Arc::new(config));
    let sources = LiveSources::new(config.clone(), Arc::new(ConfiguredLogins(config.clone())));
    Ok(Pump::new(lake, config, Arc::new(sources), capacity))
}
