//! Verified TLS to RDS, whose authorities are in no public store.

use std::env::var_os;
use std::path::{Path, PathBuf};

use datapump_model::{Error, Result};
use datapump_source::postgres::Address;

/// `make lambda` puts the bundle in each zip under this name.
const BUNDLE_IN_ZIP: &str = "rds-authorities.pem";

/// In Lambda, and wherever `DATAPUMP_RDS_AUTHORITIES` names the bundle, an RDS host has to prove who
/// it is. Elsewhere libpq's habits hold.
pub(crate) fn verified_if_rds(address: Address) -> Result<Address> {
    let in_zip = || Some(PathBuf::from(var_os("LAMBDA_TASK_ROOT")?).join(BUNDLE_IN_ZIP));
    match var_os("DATAPUMP_RDS_AUTHORITIES").map(PathBuf::from).or_else(in_zip) {
        Some(bundle) if address.hosts().any(is_rds) => verified(&address, &bundle),
        _ => Ok(address),
    }
}

fn is_rds(host: &str) -> bool {
    // In China the region comes between the two.
    let host = host.to_ascii_lowercase();
    host.contains(".rds.") && host.contains(".amazonaws.com")
}

fn verified(address: &Address, bundle: &Path) -> Result<Address> {
    let (address, host) = (address.verified(), address.host());
    if !address.ssl_mode().starts_with("verify") {
        return Err(Error::usage(format!(
            "sslmode={} would not verify the RDS host {host}. Leave sslmode out",
            address.ssl_mode()
        )));
    }
    let pem = std::fs::read(bundle).map_err(|error| {
        Error::failed(format!("cannot verify the RDS host {host} without {}: {error}", bundle.display()))
            .advise("`make lambda` and `make image` add that bundle of authorities")
    })?;
    Ok(address.with_trusted_roots(&pem))
}
