//! The replicas, from `NAME=URL` words or the file's table. No message quotes a URL or a bad name,
//! since either may hold a password.

use std::collections::BTreeMap;

use super::{BackendUrl, Error};
use crate::notation::check_replica_name;

/// As written. The file's table is read untyped, because the parser would quote a misplaced URL.
pub(super) fn resolve(
    words: &[String],
    table: Option<&toml::Value>,
    backend: &BackendUrl,
) -> Result<BTreeMap<String, BackendUrl>, Error> {
    let invalid = |problem: &str| Error::invalid("replicas", problem);
    let words = words.iter().flat_map(|it| it.split_whitespace());
    let pairs: Option<Vec<_>> = words.map(|word| word.split_once('=')).collect();
    let mut pairs = pairs.ok_or_else(|| invalid("expected NAME=mysql://HOST:PORT"))?;
    if let Some(table) = table.filter(|_| pairs.is_empty()) {
        let entries = table.as_table().and_then(|table| {
            let entries = table.iter();
            entries
                .map(|(name, url)| Some((name.as_str(), url.as_str()?)))
                .collect()
        });
        pairs =
            entries.ok_or_else(|| invalid("expected a table of NAME = \"mysql://HOST:PORT\""))?;
    }
    let mut replicas = BTreeMap::new();
    for (name, url) in pairs {
        check_replica_name(name).map_err(invalid)?;
        let url = BackendUrl::parse(url, Some(backend));
        let url = url.map_err(|problem| invalid(&format!("'{name}': {problem}")))?;
        if replicas.insert(name.to_owned(), url).is_some() {
            return Err(invalid(&format!("'{name}' is given twice")));
        }
    }
    Ok(replicas)
}
