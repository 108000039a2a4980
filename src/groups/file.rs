//! Trino's resource-groups file to a [`Spec`], with the line, column and key of any mistake.

use std::collections::BTreeMap;
use std::mem;

use super::json::{Json, Member};
use super::keys::{self, Values};
use super::spec::join;
use super::{
    Context, Error, GROUP_KEYS, GroupSpec, Place, SELECTOR_KEYS, SelectorSpec, Spec, Tree,
};

impl Spec {
    /// Reads a file and checks it in full: [`Tree::build`] accepts what this returns.
    pub fn from_json(text: &[u8], context: &Context) -> Result<Self, Error> {
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        let json = Json::parse(text).map_err(|error| {
            let (line, column) = (error.line(), error.column());
            let problem = error
                .to_string()
                .replace(&format!(" at line {line} column {column}"), "");
            Error::InFile {
                line,
                column,
                problem: format!("not valid JSON: {problem}"),
            }
        })?;
        let mut reader = Reader {
            objects: Vec::new(),
            warnings: Vec::new(),
        };
        let checked = reader.spec(&json).and_then(|spec| {
            check_weights(&spec, &Tree::build(&spec, context)?)?;
            Ok(spec)
        });
        checked.map_err(|error| reader.locate(error, text))
    }
}

/// `wlm` sets weights one group at a time, so only a file is held to "all or none".
fn check_weights(spec: &Spec, tree: &Tree) -> Result<(), Error> {
    let has_weight = |group: &GroupSpec| group.values.contains_key("scheduling_weight");
    for (path, parent) in spec.groups() {
        let weighs = tree
            .group(&path)
            .is_some_and(|group| group.policy.uses_weights());
        if weighs
            && parent.children.iter().any(has_weight)
            && let Some(child) = parent.children.iter().find(|child| !has_weight(child))
        {
            let place = Place::Group(join(&path, &child.name));
            return Err(place.error("schedulingWeight", "required, because a sibling has one"));
        }
    }
    Ok(())
}

struct Reader<'a> {
    /// Each object read so far, with its offset, to trace an error back to the text.
    objects: Vec<(Place, usize, &'a [Member])>,
    warnings: Vec<String>,
}

/// The members of an object that are not null, by their keys' names in snake_case.
type Members<'a> = BTreeMap<&'static str, &'a Json>;

impl<'a> Reader<'a> {
    fn spec(&mut self, json: &'a Json) -> Result<Spec, Error> {
        let place = Place::TopLevel;
        let members = self.members(
            json,
            &place,
            ["root_groups", "selectors", "cpu_quota_period"],
        )?;
        let required = |key, spelling| match list(&members, key, &place)? {
            [] => Err(place.error(spelling, "needs at least one entry")),
            entries => Ok(entries),
        };
        let roots = required("root_groups", "rootGroups")?
            .iter()
            .map(|root| self.group(root, ""));
        let roots = roots.collect::<Result<_, _>>()?;
        let selectors = (1..).zip(required("selectors", "selectors")?);
        let selectors: Vec<_> = selectors
            .map(|(id, json)| self.selector(json, id))
            .collect::<Result<_, _>>()?;
        let cpu_quota_period = members.get("cpu_quota_period").map(|period| period.text());
        Ok(Spec {
            roots,
            last_selector_id: selectors.len() as u64,
            selectors,
            cpu_quota_period,
            warnings: mem::take(&mut self.warnings),
        })
    }

    fn group(&mut self, json: &'a Json, parent: &str) -> Result<GroupSpec, Error> {
        let name = match json {
            Json::Object { members, .. } => members
                .iter()
                .find(|member| keys::spells(&member.key, "name")),
            _ => None,
        };
        let name = name.map_or_else(|| "(unnamed)".into(), |member| member.value.text());
        let path = join(parent, &name);
        let place = Place::Group(path.clone());
        let mut members = self.members(
            json,
            &place,
            keys::names(GROUP_KEYS).chain(["name", "sub_groups"]),
        )?;
        if !matches!(members.remove("name"), Some(Json::Scalar(_))) {
            return Err(place.error("name", "a text is required"));
        }
        if !members.contains_key("hard_concurrency_limit") {
            return Err(place.error("hardConcurrencyLimit", "required"));
        }
        let children = list(&members, "sub_groups", &place)?
            .iter()
            .map(|child| self.group(child, &path));
        let children = children.collect::<Result<_, _>>()?;
        members.remove("sub_groups");
        let mut values = values(members);
        values
            .entry("max_queued".into())
            .or_insert_with(|| "0".into());
        Ok(GroupSpec {
            name,
            values,
            children,
        })
    }

    fn selector(&mut self, json: &'a Json, id: u64) -> Result<SelectorSpec, Error> {
        let place = Place::Selector(id);
        for key in json.repeated_keys() {
            let warning = format!("{place}: '{key}' is given more than once, and the last counts");
            self.warnings.push(warning);
        }
        let mut members =
            self.members(json, &place, keys::names(SELECTOR_KEYS).chain(["group"]))?;
        let group = members
            .remove("group")
            .ok_or_else(|| place.error("group", "required"))?;
        // As text, a list of users would read as a character class and quietly match other names.
        let structured = ["client_tags", "source_ip", "selector_resource_estimate"];
        let misshapen = |(key, value): &(&&str, &&Json)| {
            !matches!(value, Json::Scalar(_)) && !structured.contains(key)
        };
        if let Some((key, _)) = members.iter().find(misshapen) {
            return Err(place.error(key, "must be one text"));
        }
        Ok(SelectorSpec {
            id,
            group: group.text(),
            conditions: values(members),
        })
    }

    fn members(
        &mut self,
        json: &'a Json,
        place: &Place,
        names: impl IntoIterator<Item = &'static str> + Clone,
    ) -> Result<Members<'a>, Error> {
        let Json::Object { offset, members } = json else {
            return Err(place.refuse("must be an object"));
        };
        self.objects.push((place.clone(), *offset, members));
        let mut found = Members::new();
        let mut spellings = BTreeMap::new();
        for Member { key, value, .. } in members {
            if matches!(value, Json::Scalar(value) if value.is_null()) && keys::is_unsupported(key)
            {
                continue;
            }
            let name =
                keys::find(key, names.clone()).map_err(|problem| place.error(key, problem))?;
            // Trino's own examples repeat a selector's key. In a group a repeat would drop a limit.
            let may_repeat = |earlier| earlier == key && matches!(place, Place::Selector(_));
            if !spellings.insert(name, key).is_none_or(may_repeat) {
                return Err(place.error(key, "given twice"));
            }
            found.insert(name, value);
        }
        found.retain(|_, value| !matches!(value, Json::Scalar(value) if value.is_null()));
        Ok(found)
    }

    /// Gives `error` its position, and its key the spelling that the file uses.
    fn locate(&self, mut error: Error, text: &[u8]) -> Error {
        let mut offset = 1;
        if let Error::Invalid { place, key, .. } = &mut error
            && let Some((_, start, members)) = self.objects.iter().rfind(|(at, ..)| at == place)
        {
            offset = *start;
            if let Some(key) = key
                && let Some(member) = members
                    .iter()
                    .rfind(|member| keys::spells(&member.key, key))
            {
                offset = member.offset;
                key.clone_from(&member.key);
            }
        }
        let before = String::from_utf8_lossy(&text[..offset.min(text.len())]);
        let line = before.matches('\n').count() + 1;
        let column = before
            .chars()
            .rev()
            .take_while(|char| *char != '\n')
            .count();
        Error::InFile {
            line,
            column,
            problem: error.to_string(),
        }
    }
}

fn list<'a>(members: &Members<'a>, key: &str, place: &Place) -> Result<&'a [Json], Error> {
    match members.get(key) {
        None => Ok(&[]),
        Some(Json::List(items)) if items.iter().all(|item| matches!(item, Json::Object { .. })) => {
            Ok(items)
        }
        Some(_) => Err(place.error(key, "must be a list of objects")),
    }
}

fn values(members: Members) -> Values {
    members
        .into_iter()
        .map(|(key, value)| (key.into(), value.text()))
        .collect()
}
