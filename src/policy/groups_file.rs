//! Reads the `--groups` file.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use xxhash_rust::xxh3::xxh3_128;

use super::error::{Error, invalid};
use crate::config::Settings;
use crate::groups::{Context, Spec, Tree};

const LARGEST: u64 = 64 << 20;

pub struct GroupsFile {
    pub path: PathBuf,
    pub spec: Spec,
    pub(super) digest: u128,
}

impl GroupsFile {
    pub(super) fn read(settings: &Settings) -> Result<Option<Arc<Self>>, Error> {
        let Some(path) = &settings.groups else {
            return Ok(None);
        };
        let shown = path.display();
        let text =
            read(path).map_err(|error| invalid(format_args!("cannot read {shown}: {error}")))?;
        let spec = Spec::from_json(&text, &context(settings));
        Ok(Some(Arc::new(Self {
            path: path.clone(),
            spec: spec.map_err(|error| invalid(format_args!("{shown}: {error}")))?,
            digest: xxh3_128(&text),
        })))
    }

    /// `None` if the file cannot be read.
    pub(super) fn digest_on_disk(&self) -> Option<u128> {
        read(&self.path).ok().map(|text| xxh3_128(&text))
    }
}

/// The tree of the file alone, if there is one, for `wlm-proxy check`.
pub fn check_groups_file(settings: &Settings) -> Result<Option<Tree>, Error> {
    let build = |file: Arc<GroupsFile>| Ok(Tree::build(&file.spec, &context(settings))?);
    GroupsFile::read(settings)?.map(build).transpose()
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    // A pipe would block, and could not be read twice.
    match fs::metadata(path)? {
        file if !file.is_file() => Err(io::Error::other("it is not a regular file")),
        file if file.len() > LARGEST => Err(io::Error::other("it is larger than 64MB")),
        _ => fs::read(path),
    }
}

pub(super) fn context(settings: &Settings) -> Context {
    Context {
        backend_memory: settings.backend_memory,
        queue_time: settings.limits.queue_time,
        max_instances: settings.limits.group_instances,
        max_depth: settings.limits.tree_depth,
    }
}
