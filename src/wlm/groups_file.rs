//! The `--groups` file: reading it, and noticing that it has changed.
//!
//! It is polled and compared by content. That one way sees a write in place, a rename, a swapped
//! symbolic link and a change on a network mount alike.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::{fs, io};

use xxhash_rust::xxh3::xxh3_128;

use super::change::{Change, State, context};
use super::error::bad_value;
use super::{Error, Wlm};
use crate::backend::ServerFacts;
use crate::config::Settings;
use crate::groups::{Spec, Tree};
use crate::telemetry::{Event, EventKind};

const LARGEST: u64 = 64 << 20;

pub(super) struct GroupsFile {
    pub path: PathBuf,
    pub spec: Spec,
    pub digest: u128,
}

/// What the poll remembers of a file that it could not put in force.
#[derive(Default)]
pub(super) struct Watch {
    refused: Option<Refused>,
    reported: Option<String>,
}

struct Refused {
    /// `None` if the file could not be read.
    digest: Option<u128>,
    /// When either changes the file gets another try: a rule that stood in its way may be gone,
    /// or a grant given.
    against: Weak<State>,
    server: Option<Arc<ServerFacts>>,
    reason: String,
}

impl GroupsFile {
    pub fn read(settings: &Settings) -> Result<Option<Arc<Self>>, Error> {
        let Some(path) = &settings.groups else {
            return Ok(None);
        };
        let shown = path.display();
        let text =
            read(path).map_err(|error| bad_value(format_args!("cannot read {shown}: {error}")))?;
        let spec = Spec::from_json(&text, &context(settings));
        Ok(Some(Arc::new(Self {
            path: path.clone(),
            spec: spec.map_err(|error| bad_value(format_args!("{shown}: {error}")))?,
            digest: xxh3_128(&text),
        })))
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

impl Wlm {
    /// Why the groups file, as it now stands, is not the one in force.
    pub fn groups_file_error(&self) -> Option<String> {
        self.watch.lock().reported.clone()
    }

    /// A bad file is reported only when a second poll finds it unchanged, since the first may have
    /// caught it half written.
    pub(super) fn poll_groups_file(&self) {
        let state = self.state.load_full();
        let Some(file) = &state.file else { return };
        let digest = read(&file.path).ok().map(|text| xxh3_128(&text));
        if digest == Some(file.digest) {
            return self.forget_groups_file_error();
        }
        let earlier = self.watch.lock().refused.take();
        let earlier = earlier.filter(|refused| refused.digest == digest);
        let is_settled = earlier.is_some();
        let server = self.backend.facts();
        let reason = match earlier {
            Some(refused)
                if refused.against.as_ptr() == Arc::as_ptr(&state) && refused.server == server =>
            {
                refused.reason
            }
            _ => match self.load_groups_file() {
                Ok(()) => return self.forget_groups_file_error(),
                Err(error) => error.reason().to_owned(),
            },
        };
        let mut watch = self.watch.lock();
        if is_settled && watch.reported.as_ref() != Some(&reason) {
            let detail = format!("the old groups stay in force: {reason}");
            self.telemetry.event(Event::new(EventKind::Warning, detail));
            watch.reported = Some(reason.clone());
        }
        watch.refused = Some(Refused {
            digest,
            against: Arc::downgrade(&state),
            server,
            reason,
        });
    }

    pub(super) fn forget_groups_file_error(&self) {
        *self.watch.lock() = Watch::default();
    }

    fn load_groups_file(&self) -> Result<(), Error> {
        let loaded = self.change(None, |draft| {
            draft.file = GroupsFile::read(&draft.settings)?;
            Ok(Change::new("read the groups file again"))
        });
        loaded.map(drop)
    }
}
