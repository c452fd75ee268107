//! Decides where each column of the file goes, and how its values are read.
//!
//! `1,234` and `01/02/2024` can be read in two ways. The rest of the column decides, then the other columns, and
//! otherwise the user is asked.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, bail, ensure};
use indicatif::ProgressBar;
use postgres::types::Type;

use super::convert::Target;
use super::profile::{MARKS, ORDERS, Profile, Readings};
use super::source::{FileColumn, MAX_COLUMNS, Source};
use crate::family::Family;
use crate::names::{MAX_NAME_BYTES, clipped, loose, tidied};
use crate::options::{DateOrder, DecimalMark, ImportOptions};
use crate::report::shown;

const SYSTEM_COLUMNS: [&str; 6] = ["tableoid", "ctid", "xmin", "xmax", "cmin", "cmax"];

pub struct TableColumn {
    pub name: String,
    pub family: Family,
    pub is_generated: bool,
}

pub struct GivenType<'a> {
    pub column: &'a str,
    pub sql_type: &'a str,
    pub family: Family,
}

#[derive(Default)]
pub struct Plan {
    pub targets: Vec<Target>,
    /// Names and types, unless the table exists.
    pub new_columns: Vec<(String, String)>,
    pub warnings: Vec<String>,
}

pub fn plan(
    source: &mut dyn Source,
    table: Option<&[TableColumn]>,
    given_types: &[GivenType],
    options: &ImportOptions,
    progress: &ProgressBar,
) -> Result<Plan> {
    let declares_types = source.columns().iter().any(|column| column.declared.is_some());
    let mut profiles = if declares_types { Vec::new() } else { survey(source, options, progress)? };
    let columns = source.columns();
    profiles.resize_with(columns.len(), Profile::default);
    // A delimiter at the end of every line makes a column with no name and no values.
    let is_real = |at: &usize| {
        declares_types || options.header_rows == Some(0) || !columns[*at].name.is_empty() || profiles[*at].values() > 0
    };
    let real: Vec<_> = (0..columns.len()).filter(is_real).collect();
    ensure!(!real.is_empty(), "it has no columns");
    ensure!(real.len() <= MAX_COLUMNS, "it has more than {MAX_COLUMNS} columns");

    let mut plan = Plan::default();
    let named = new_names(&columns, &real, options.keep_names);
    let inferred = match table {
        Some(table) => plan.match_columns(&columns, &named, table, options).map(|()| Vec::new())?,
        None => plan.define_columns(&columns, &named, &profiles, given_types)?,
    };
    let is_read_from_text = |target: &Target| {
        matches!(columns[target.source].declared, Some((_, Family::Text)))
            && (target.family.is_number() || target.family.is_moment())
    };
    if plan.targets.iter().any(is_read_from_text) {
        profiles = survey(source, options, progress)?;
        profiles.resize_with(columns.len(), Profile::default);
    }
    plan.settle(&profiles, &inferred, source.delimiter(), options)?;
    Ok(plan)
}

fn survey(source: &mut dyn Source, options: &ImportOptions, progress: &ProgressBar) -> Result<Vec<Profile>> {
    let mut profiles = Vec::new();
    source.scan(progress, &mut |row| {
        profiles.resize_with(profiles.len().max(row.width()), Profile::default);
        for (column, profile) in profiles.iter_mut().enumerate().take(row.width()) {
            if let Some((kind, text)) = row.get(column) {
                profile.observe(kind, text, row.place, options);
            }
        }
        Ok(())
    })?;
    Ok(profiles)
}

/// For each of these columns, a name that no other has and that a table can have.
fn new_names(columns: &[FileColumn], real: &[usize], keep_names: bool) -> Vec<(usize, String)> {
    let mut taken = HashSet::from(SYSTEM_COLUMNS.map(String::from));
    let name = |&at: &usize| {
        let wanted = if keep_names { columns[at].name.replace('\0', "") } else { tidied(&columns[at].name) };
        let wanted = if wanted.is_empty() { format!("column_{}", at + 1) } else { wanted };
        let numbered = (1..).map(|number| {
            let suffix = if number == 1 { String::new() } else { format!("_{number}") };
            format!("{}{suffix}", clipped(&wanted, MAX_NAME_BYTES - suffix.len()))
        });
        (at, numbered.into_iter().find(|name| taken.insert(name.clone())).expect("numbers do not run out"))
    };
    real.iter().map(name).collect()
}

impl Plan {
    fn add(&mut self, source: usize, name: &str, family: Family) {
        let (mark, order) = (DecimalMark::Point, DateOrder::Dmy);
        self.targets.push(Target { source, name: name.to_owned(), family, mark, order });
    }

    fn match_columns(
        &mut self,
        columns: &[FileColumn],
        named: &[(usize, String)],
        table: &[TableColumn],
        options: &ImportOptions,
    ) -> Result<()> {
        let writable: Vec<_> = (0..table.len()).filter(|at| !table[*at].is_generated).collect();
        let by_position = if named.len() == table.len() { (0..table.len()).collect() } else { writable };
        let exact: HashMap<_, _> = table.iter().enumerate().map(|(at, column)| (&*column.name, at)).collect();
        let mut alike = HashMap::<_, Vec<_>>::new();
        table.iter().enumerate().for_each(|(at, column)| alike.entry(loose(&column.name)).or_default().push(at));
        let mut filled_by = vec![None; table.len()];
        for (source, new_name) in named {
            let name = &*columns[*source].name;
            let label = shown(if name.is_empty() { new_name } else { name });
            // The second is the name that importing such a file gave the column.
            let spelled = [name, new_name].map(|name| exact.get(name).copied());
            let found = match alike.get(&loose(name)).map(Vec::as_slice) {
                _ if options.header_rows == Some(0) => by_position.get(*source).copied(),
                _ if spelled != [None, None] => spelled.into_iter().flatten().min_by_key(|at| filled_by[*at].is_some()),
                Some(&[one, other, ..]) => {
                    let (one, other) = (shown(&table[one].name), shown(&table[other].name));
                    bail!("column {label} could be the table's {one} or {other}; spell it exactly in the file")
                }
                candidates => candidates.map(|only| only[0]),
            };
            match found {
                None if options.ignore_extra_columns => {}
                None => {
                    let names: Vec<_> = table.iter().take(20).map(|column| shown(&column.name)).collect();
                    let more = if table.len() > names.len() { ", …" } else { "" };
                    let headless = if columns[*source].declared.is_none() && self.targets.is_empty() {
                        ", or --header-rows 0 if it is CSV with no header"
                    } else {
                        ""
                    };
                    bail!(
                        "the table has no column {label}, only {}{more}; pass --ignore-extra-columns to leave it \
                         out{headless}",
                        names.join(", ")
                    )
                }
                Some(at) => match filled_by[at].replace(label.clone()) {
                    Some(other) => bail!("columns {other} and {label} are both the table's {}", shown(&table[at].name)),
                    None if table[at].is_generated => {
                        self.warnings.push(format!("left out column {label}, which the table generates"));
                    }
                    None => self.add(*source, &table[at].name, table[at].family.clone()),
                },
            }
        }
        ensure!(!self.targets.is_empty(), "none of its columns is one that the table takes");
        Ok(())
    }

    /// Says for each whether its type was inferred.
    fn define_columns(
        &mut self,
        columns: &[FileColumn],
        named: &[(usize, String)],
        profiles: &[Profile],
        given_types: &[GivenType],
    ) -> Result<Vec<bool>> {
        let mut given_for = HashMap::new();
        for given in given_types {
            let exact = named.iter().find(|(_, name)| name == given.column);
            match exact.or_else(|| named.iter().find(|(at, _)| loose(&columns[*at].name) == loose(given.column))) {
                Some((at, _)) => given_for.insert(*at, given),
                None => bail!("--type names column {}, which the file does not have", shown(given.column)),
            };
        }
        let mut inferred = Vec::new();
        for (at, name) in named {
            let given = given_for.get(at).map(|given| (given.sql_type.to_owned(), given.family.clone()));
            let chosen = given.or(columns[*at].declared.clone());
            inferred.push(chosen.is_none());
            let (sql_type, family) = chosen.unwrap_or_else(|| {
                let (sql_type, remark) = profiles[*at].inferred();
                self.warnings.extend(remark.map(|remark| format!("column {} {remark}", shown(name))));
                (if sql_type == Type::BOOL { "boolean" } else { sql_type.name() }.to_owned(), Family::of(&sql_type))
            });
            self.add(*at, name, family);
            self.new_columns.push((name.clone(), sql_type));
        }
        Ok(inferred)
    }

    /// Chooses each column's decimal mark or order of dates.
    fn settle(
        &mut self,
        profiles: &[Profile],
        inferred: &[bool],
        delimiter: Option<u8>,
        options: &ImportOptions,
    ) -> Result<()> {
        let agreed = |applies: fn(&Family) -> bool, readings: fn(&Profile) -> &Readings| {
            let columns = self.targets.iter().filter(|target| applies(&target.family));
            let proven: HashSet<_> = columns.filter_map(|target| readings(&profiles[target.source]).proven()).collect();
            proven.iter().next().copied().filter(|_| proven.len() == 1)
        };
        let usual_mark = agreed(Family::is_number, |profile| &profile.numbers);
        let usual_order = agreed(Family::is_moment, |profile| &profile.dates);
        for (at, target) in self.targets.iter_mut().enumerate() {
            let (profile, is_inferred) = (&profiles[target.source], inferred.get(at) == Some(&true));
            let column = format!("in column {}", shown(&target.name));
            let or_text =
                if is_inferred { format!(", or --type {:?}", target.name.clone() + "=text") } else { String::new() };
            if target.family.is_number() {
                let numbers = &profile.numbers;
                if let Some(conflict) = numbers.conflict() {
                    bail!("{column}, {conflict}, so there is no one decimal mark");
                }
                if let Some(example) = numbers.only[1].as_ref().filter(|_| is_inferred && delimiter == Some(b',')) {
                    bail!("{column}, {example}, which could be a number or a list; pass --decimal comma{or_text}");
                }
                let mark = numbers.proven().or(usual_mark);
                // Semicolons are what spreadsheets use where the comma is the decimal mark.
                let unsure =
                    numbers.either.as_ref().filter(|either| either.text.contains(',') || delimiter == Some(b';'));
                if let (None, Some(example)) = (mark, unsure) {
                    bail!(
                        "{column}, {example}, whose mark could be for decimals or for thousands; pass --decimal point \
                         or --decimal comma{or_text}"
                    );
                }
                target.mark = options.decimal.unwrap_or(MARKS[mark.unwrap_or(0)]);
                if is_inferred && profile.is_bigint(target.mark) {
                    (target.family, self.new_columns[at].1) = (Family::Integer, "bigint".to_owned());
                }
            } else if target.family.is_moment() {
                if let Some(conflict) = profile.dates.conflict() {
                    bail!("{column}, {conflict}, so there is no one order of day and month");
                }
                if let Some(example) = &profile.short_year {
                    bail!("{column}, {example}, with a year of two digits; pass --date-order dmy, mdy or ymd{or_text}");
                }
                let order = profile.dates.proven().or(usual_order);
                if let (None, Some(example)) = (order, &profile.dates.either) {
                    bail!(
                        "{column}, {example}, which could start with the day or the month; pass --date-order dmy or mdy"
                    );
                }
                if let Some((zoned, local)) =
                    profile.mixed_zones().filter(|_| is_inferred && options.time_zone.is_none())
                {
                    bail!(
                        "{column}, {zoned} with an offset, and {local} with none; pass --time-zone for those with none"
                    );
                }
                target.order = options.date_order.unwrap_or(ORDERS[order.unwrap_or(0)]);
            }
        }
        Ok(())
    }
}
