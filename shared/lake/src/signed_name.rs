//! The names of published files: `{manifest version}-{id}-{signature}.parquet`.
//!
//! A name is given only by a commit, and its signature covers the table's chain and the directory.
//! So the name alone proves that one of this table's manifests listed that very path, and old
//! file lists need not be kept to know what may be deleted. The version keeps a path from ever
//! coming back, which makes a late delete harmless.

pub(crate) fn sign(chain: &str, directory: &str, version: u64, id: &str) -> String {
    let stem = format!("{version:06}-{id}");
    format!("{stem}-{}.parquet", signature(chain, directory, &stem))
}

/// The version of the manifest that first listed this path, if it is one of this chain's.
pub(crate) fn version_of(chain: &str, path: &str) -> Option<u64> {
    let (directory, name) = path.split_at(path.rfind('/')? + 1);
    let (stem, signed) = name.strip_suffix(".parquet")?.rsplit_once('-')?;
    (signed == signature(chain, directory, stem)).then_some(stem.split_once('-')?.0.parse().ok()?)
}

fn signature(chain: &str, directory: &str, stem: &str) -> String {
    format!("{:08x}", xxhash_rust::xxh3::xxh3_64(format!("{chain}/{directory}{stem}").as_bytes()) >> 32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_signed_path_is_ours() {
        let name = sign("chain", "catalog/c/d.t/ano=2024/", 7, "ab12");
        assert_eq!(version_of("chain", &format!("catalog/c/d.t/ano=2024/{name}")), Some(7));
        assert_eq!(version_of("other", &format!("catalog/c/d.t/ano=2024/{name}")), None);
        assert_eq!(version_of("chain", &format!("catalog/c/d.t/ano=2025/{name}")), None);
        assert_eq!(version_of("chain", "catalog/c/d.t/ano=2024/mine.parquet"), None);
    }
}
