//! Creates indexes, and the primary keys and unique constraints that own one.

use arcstr::ArcStr;
use tarn_sql::ast::{self, ConstrType, NodeExt, SortByDir, SortByNulls};
use tarn_sql::bind::{Binder, Clause, column_name, resolve_collation};
use tarn_sql::catalog::*;
use tarn_sql::expr::Expr;
use tarn_sql::planner::volatility;
use tarn_txn::LockMode;
use tarn_types::{Error, Oid, Result, TypeCatalog, TypeKind, vector};

use super::constraint::{constraint_mut, require_free_name, timing};
use super::ddl::{Ddl, given};
use super::options::{self, Owner};
use super::partition::translate_index;
use super::target::{is_system_column, unsupported_for};
use crate::{system, table};

const MAX_INDEX_COLUMNS: usize = 32;

/// The constraint that an index is made for.
#[derive(Clone, Copy)]
pub struct Key {
    primary: bool,
    timing: Timing,
    parent: Option<Oid>,
}

impl From<&Constraint> for Key {
    fn from(constraint: &Constraint) -> Self {
        Self {
            primary: matches!(constraint.kind, ConstraintKind::PrimaryKey(_)),
            timing: constraint.timing,
            parent: None,
        }
    }
}

pub fn index_mut(table: &mut Relation, oid: Oid) -> &mut Index {
    table.indexes.iter_mut().find(|index| index.oid == oid).expect("the table is locked")
}

fn indexed_column<'t>(table: &'t Relation, name: &str, in_key: bool) -> Result<&'t Column> {
    match table.column_named(name) {
        Some(column) => Ok(column),
        None if is_system_column(name) => Err(Error::unsupported("index creation on system columns")),
        None if in_key => bail!(UNDEFINED_COLUMN, "column \"{name}\" named in key does not exist"),
        None => bail!(UNDEFINED_COLUMN, "column \"{name}\" does not exist"),
    }
}

/// Whether a partition's index holds what the copy of its parent's would.
fn is_equivalent(own: &Index, copy: &Index) -> bool {
    let same_key = |(own, copy): (&IndexKey, &IndexKey)| IndexKey { name: copy.name.clone(), ..own.clone() } == *copy;
    let shape = |index: &Index| (index.method, index.unique, index.nulls_not_distinct, index.keys.len());
    (shape(own), &own.include, &own.predicate) == (shape(copy), &copy.include, &copy.predicate)
        && own.exclusions == copy.exclusions
        && own.keys.iter().zip(&copy.keys).all(same_key)
}

impl Ddl<'_> {
    pub fn create_index(&mut self, statement: &ast::IndexStmt) -> Result<()> {
        if statement.concurrent {
            self.refuse_transaction_block("CREATE INDEX CONCURRENTLY")?;
        }
        let range = given(&statement.relation)?;
        let table = self
            .lock_owned(range, if statement.concurrent { LockMode::ShareUpdateExclusive } else { LockMode::Share })?;
        if !matches!(table.kind, RelationKind::Table | RelationKind::MaterializedView) {
            return Err(err!(WRONG_OBJECT_TYPE, "cannot create index on relation \"{}\"", table.name)
                .detail(unsupported_for(&table)));
        }
        if statement.concurrent && table.partition_key.is_some() {
            bail!(FEATURE_NOT_SUPPORTED, "cannot create index on partitioned table \"{}\" concurrently", table.name);
        }
        self.require_idle(&table, "CREATE INDEX")?;
        self.require_create(table.schema)?;
        options::check_tablespace(&statement.table_space)?;
        let method = self.index_method(&statement.access_method)?;
        let (name, unique, nulls_not_distinct) =
            (statement.idxname.as_str().into(), statement.unique, statement.nulls_not_distinct);
        let mut index = Index { name, method, unique, nulls_not_distinct, ..Index::default() };
        options::set(&mut index.options, Owner::Index(method), &statement.options)?;
        for element in nodes!(IndexElem, statement.index_params) {
            let key = self.index_key(&table, &index, element)?;
            index.keys.push(key);
        }
        for element in nodes!(IndexElem, statement.index_including_params) {
            if element.expr.is_some() {
                bail!(FEATURE_NOT_SUPPORTED, "expressions are not supported in included columns");
            }
            let is_ordered = element.ordering() != SortByDir::SortbyDefault
                || element.nulls_ordering() != SortByNulls::SortbyNullsDefault;
            if is_ordered || !element.collation.is_empty() || !element.opclass.is_empty() {
                bail!(
                    INVALID_OBJECT_DEFINITION,
                    "including column does not support a collation, operator class or order"
                );
            }
            index.include.push(indexed_column(&table, &element.name, false)?.attribute);
        }
        index.predicate = self.index_predicate(&table, &statement.where_clause)?;
        if !index.name.is_empty() && !self.claim_relation_name(table.schema, &index.name, statement.if_not_exists)? {
            return Ok(());
        }
        if !statement.concurrent {
            return self.install_index(table.oid, index, None, range.inh);
        }
        let index = self.define_index(table.oid, index, None, true)?;
        self.build_concurrently(&*self.relation(table.oid)?, &[index], LockMode::Share)
    }

    pub fn index_method(&self, name: &str) -> Result<IndexMethod> {
        Ok(match name {
            "btree" => IndexMethod::Btree,
            "hash" => IndexMethod::Hash,
            "brin" => IndexMethod::Brin,
            "gin" => IndexMethod::Gin,
            "gist" => IndexMethod::Gist,
            "hnsw" if self.catalog.extension(vector::EXTENSION).is_some() => IndexMethod::Hnsw,
            "ivfflat" if self.catalog.extension(vector::EXTENSION).is_some() => IndexMethod::Ivfflat,
            "spgist" => return Err(Error::unsupported(format_args!("index method \"{name}\""))),
            _ => bail!(UNDEFINED_OBJECT, "access method \"{name}\" does not exist"),
        })
    }

    pub fn index_predicate(&self, table: &Relation, written: &Option<Box<ast::Node>>) -> Result<Option<Expr>> {
        let Some(node) = written.get() else { return Ok(None) };
        let predicate = Binder::new(&self.cx).with_table(table).condition(node, Clause::IndexPredicate, "WHERE")?;
        if volatility(&predicate, &self.catalog) != Volatility::Immutable {
            bail!(INVALID_OBJECT_DEFINITION, "functions in index predicate must be marked IMMUTABLE");
        }
        Ok(Some(predicate))
    }

    pub fn index_key(&self, table: &Relation, index: &Index, element: &ast::IndexElem) -> Result<IndexKey> {
        let (mut expr, name) = match element.expr.get() {
            Some(node) => {
                let mut binder = Binder::new(&self.cx).with_table(table);
                let expr = binder.expression(node, Clause::IndexExpression)?;
                (binder.settle(expr)?, column_name(node).unwrap_or("expr"))
            }
            None => (indexed_column(table, &element.name, false)?.expr(), element.name.as_str()),
        };
        if volatility(&expr, &self.catalog) != Volatility::Immutable {
            bail!(INVALID_OBJECT_DEFINITION, "functions in index expression must be marked IMMUTABLE");
        }
        if self.type_info(expr.ty().oid)?.kind == TypeKind::Pseudo {
            bail!(INVALID_TABLE_DEFINITION, "column \"{name}\" has pseudo-type {}", self.type_name(expr.ty().oid));
        }
        let mut collation = None;
        while let Expr::Collate(inner, name) = expr {
            (expr, collation) = (*inner, collation.or(Some(name)));
        }
        if !element.collation.is_empty() {
            collation = Some(resolve_collation(&self.cx, &element.collation, expr.ty())?);
        }
        let (descending, nulls) = (element.ordering() == SortByDir::SortbyDesc, element.nulls_ordering());
        if index.method != IndexMethod::Btree
            && (element.ordering() != SortByDir::SortbyDefault || nulls != SortByNulls::SortbyNullsDefault)
        {
            bail!(FEATURE_NOT_SUPPORTED, "access method \"{}\" does not support ASC/DESC options", index.method.name());
        }
        let numbered = |number: usize| if number == 0 { ArcStr::from(name) } else { arcstr::format!("{name}{number}") };
        let name = (0..=index.keys.len()).map(numbered).find(|name| index.keys.iter().all(|key| key.name != *name));
        let written = ast::names(&element.opclass).pop();
        let class = self.operator_class(index.method, expr.ty().oid, written)?;
        let class_options = class_options(index.method, written, &element.opclassopts)?;
        Ok(IndexKey {
            operator_class: if class_options.is_empty() { class } else { written.map(ArcStr::from) },
            class_options,
            expr,
            name: name.unwrap_or_default(),
            descending,
            nulls_first: nulls == SortByNulls::SortbyNullsFirst || descending && nulls != SortByNulls::SortbyNullsLast,
            collation: collation.filter(|name| name != "default"),
        })
    }

    /// Checks that the method can index the type. Gives the class's name unless it is the default.
    pub fn operator_class(&self, method: IndexMethod, ty: Oid, written: Option<&str>) -> Result<Option<ArcStr>> {
        let default = system::default_operator_class(self, method, ty).map(|class| class.name);
        let (method_name, type_name) = (method.name(), self.type_name(ty));
        let Some(name) = written else {
            let lack = format!("has no default operator class for access method \"{method_name}\"");
            return default.map(|_| None).ok_or_else(|| err!(UNDEFINED_OBJECT, "data type {type_name} {lack}"));
        };
        if matches!(name, "bit_jaccard_ops" | "gist_geometry_ops_nd") {
            return Err(Error::unsupported(format_args!("operator class \"{name}\"")));
        }
        match system::operator_class(method, name).filter(|class| class.schema(self).is_some()) {
            None => {
                bail!(UNDEFINED_OBJECT, "operator class \"{name}\" does not exist for access method \"{method_name}\"")
            }
            Some(class) if !class.accepts(self, ty) => {
                bail!(DATATYPE_MISMATCH, "operator class \"{name}\" does not accept data type {type_name}")
            }
            Some(_) => Ok((default != Some(name)).then(|| name.into())),
        }
    }

    /// Adds a primary key or a unique constraint.
    pub fn add_key(&mut self, table: &Relation, written: &ast::Constraint, recurse: bool) -> Result<()> {
        let key =
            Key { primary: written.contype() == ConstrType::ConstrPrimary, timing: timing(written), parent: None };
        if written.without_overlaps {
            return Err(Error::unsupported("WITHOUT OVERLAPS"));
        }
        if !written.indexname.is_empty() {
            return self.adopt_index(table, written, key);
        }
        options::check_tablespace(&written.indexspace)?;
        let (name, nulls_not_distinct) = (written.conname.as_str().into(), written.nulls_not_distinct);
        let mut index =
            Index { name, unique: true, nulls_not_distinct, deferrable: written.deferrable, ..Index::default() };
        options::set(&mut index.options, Owner::Index(index.method), &written.options)?;
        for name in ast::names(&written.keys) {
            indexed_column(table, name, true).map_err(|error| error.at(written.location))?;
            if index.keys.iter().any(|earlier| earlier.name == name) {
                let kind = if key.primary { "primary key" } else { "unique" };
                return Err(
                    err!(DUPLICATE_COLUMN, "column \"{name}\" appears twice in {kind} constraint").at(written.location)
                );
            }
            let (ordering, nulls_ordering) = (SortByDir::SortbyDefault as i32, SortByNulls::SortbyNullsDefault as i32);
            let element = ast::IndexElem { name: name.to_owned(), ordering, nulls_ordering, ..Default::default() };
            index.keys.push(self.index_key(table, &index, &element)?);
        }
        self.add_constraint_index(table, index, written, recurse)
    }

    pub fn add_constraint_index(
        &mut self,
        table: &Relation,
        mut index: Index,
        written: &ast::Constraint,
        recurse: bool,
    ) -> Result<()> {
        let key =
            Key { primary: written.contype() == ConstrType::ConstrPrimary, timing: timing(written), parent: None };
        for name in ast::names(&written.including) {
            index.include.push(indexed_column(table, name, true)?.attribute);
        }
        self.install_index(table.oid, index, Some(key), recurse)
    }

    /// `USING INDEX`.
    fn adopt_index(&mut self, table: &Relation, written: &ast::Constraint, key: Key) -> Result<()> {
        let name = &written.indexname;
        let Some(index) = table.indexes.iter().find(|index| index.name == *name) else {
            if self.catalog.named(Namespace::Relation, table.schema, name).next().is_some() {
                bail!(OBJECT_NOT_IN_PREREQUISITE_STATE, "index \"{name}\" does not belong to table \"{}\"", table.name);
            }
            bail!(UNDEFINED_OBJECT, "index \"{name}\" does not exist");
        };
        if table.partition_key.is_some() {
            return Err(Error::unsupported("ADD CONSTRAINT USING INDEX on a partitioned table"));
        }
        if table.constraint_of_index(index.oid).is_some() {
            bail!(OBJECT_NOT_IN_PREREQUISITE_STATE, "index \"{name}\" is already associated with a constraint");
        }
        let is_plain = |key: &IndexKey| {
            key.attribute().is_some()
                && !key.descending
                && !key.nulls_first
                && key.operator_class.is_none()
                && key.collation.is_none()
        };
        if !index.unique || index.predicate.is_some() || !index.keys.iter().all(is_plain) {
            return Err(err!(WRONG_OBJECT_TYPE, "\"{name}\" is not a plain unique index")
                .detail("Cannot create a primary key or unique constraint using such an index."));
        }
        if key.primary && index.nulls_not_distinct {
            bail!(INVALID_TABLE_DEFINITION, "primary keys cannot use NULLS NOT DISTINCT indexes");
        }
        let mut adopted = Index { deferrable: key.timing.deferrable, ..index.clone() };
        if !written.conname.is_empty() && written.conname != *name {
            self.notice(format!(
                "ALTER TABLE / ADD CONSTRAINT USING INDEX will rename index \"{name}\" to \"{}\"",
                written.conname
            ));
            adopted.name = written.conname.as_str().into();
        }
        let constraint = self.key_constraint(table.oid, &adopted, key, true)?;
        self.edit(table.oid, |table| {
            *index_mut(table, index.oid) = adopted;
            table.constraints.push(constraint);
        })?;
        // A deferrable index's keys have another form.
        if key.timing.deferrable { self.rebuild_index(table.oid, index.oid) } else { Ok(()) }
    }

    fn key_constraint(&mut self, oid: Oid, index: &Index, key: Key, recurse: bool) -> Result<Constraint> {
        let table = self.relation(oid)?;
        if key.primary {
            if table.primary_key().is_some() {
                bail!(INVALID_TABLE_DEFINITION, "multiple primary keys for table \"{}\" are not allowed", table.name);
            }
            for attribute in index.attributes().unwrap_or_default() {
                self.set_not_null(&*self.relation(oid)?, &table.column(attribute).name, recurse)?;
            }
        }
        require_free_name(&table, &index.name)?;
        let kind = match (key.primary, index.unique) {
            (true, _) => ConstraintKind::PrimaryKey(index.oid),
            (_, true) => ConstraintKind::Unique(index.oid),
            _ => ConstraintKind::Exclusion(index.oid),
        };
        Ok(Constraint {
            timing: key.timing,
            parent: key.parent,
            ..Constraint::new(self.new_oid()?, index.name.clone(), kind)
        })
    }

    /// Adds an empty index to a table, naming it if it has no name.
    fn define_index(&mut self, oid: Oid, mut index: Index, key: Option<Key>, recurse: bool) -> Result<Index> {
        let table = self.open(oid)?;
        check_shape(&table, &index)?;
        require_dimensions(&self.cx, &index)?;
        if index.name.is_empty() {
            let included = index.include.iter().map(|attribute| &table.column(*attribute).name);
            let columns: Vec<&ArcStr> = index.keys.iter().map(|key| &key.name).chain(included).collect();
            index.name = match key {
                Some(Key { primary: true, .. }) => self.relation_name(&table, &columns[..0], "pkey"),
                Some(_) => self.relation_name(&table, &columns, if index.unique { "key" } else { "excl" }),
                None => self.relation_name(&table, &columns, "idx"),
            };
        }
        if !key.is_some_and(|key| key.primary && table.primary_key().is_some()) {
            self.claim_relation_name(table.schema, &index.name, false)?;
        }
        index.oid = self.new_oid()?;
        if table.partition_key.is_none() {
            index.storage = self.new_storage(&table);
        }
        let constraint = key.map(|key| self.key_constraint(oid, &index, key, recurse)).transpose()?;
        self.edit(oid, |table| {
            table.indexes.push(index.clone());
            table.constraints.extend(constraint);
        })?;
        Ok(index)
    }

    /// Adds and fills an index, and unless `recurse` is false gives every partition one like it.
    pub fn install_index(&mut self, oid: Oid, index: Index, key: Option<Key>, recurse: bool) -> Result<()> {
        let index = self.define_index(oid, index, key, recurse)?;
        let table = self.relation(oid)?;
        if table.partition_key.is_none() {
            self.as_owner(&table, || table::build_index(self, &table, &index))?;
        } else if recurse {
            for partition in self.lock_partitions(oid, LockMode::Share)? {
                self.inherit_index(&table, &index, partition)?;
            }
        }
        Ok(())
    }

    /// Runs a table's expressions with its owner's privileges, not those of whoever maintains it.
    pub fn as_owner<T>(&self, table: &Relation, run: impl FnOnce() -> Result<T>) -> Result<T> {
        self.session.restricted(table.owner, run)
    }

    pub fn rebuild_index(&mut self, oid: Oid, index: Oid) -> Result<()> {
        let mut table = self.open(oid)?;
        self.require_idle(&table, "REINDEX")?;
        if table.partition_key.is_some() {
            return Ok(());
        }
        let storage = self.new_storage(&table);
        self.retire(std::mem::replace(&mut index_mut(&mut table, index).storage, storage));
        self.put(table)?;
        let table = self.relation(oid)?;
        self.as_owner(&table, || table.index(index).map_or(Ok(()), |index| table::build_index(self, &table, index)))
    }

    /// Gives a partition an index like its parent's, or adopts one that it has.
    pub fn inherit_index(&mut self, parent: &Relation, index: &Index, oid: Oid) -> Result<()> {
        let partition = self.relation(oid)?;
        let (copy, constraint) = (translate_index(index, parent, &partition), parent.constraint_of_index(index.oid));
        let is_usable = |own: &&Index| {
            own.parent.is_none()
                && self.catalog.is_index_valid(&partition, own.oid)
                && is_equivalent(own, &copy)
                && (constraint.is_none() || partition.constraint_of_index(own.oid).is_some())
        };
        let is_primary =
            |table: &Relation, index: &Index| table.primary_key().is_some_and(|(_, primary)| primary.oid == index.oid);
        match partition
            .indexes
            .iter()
            .filter(is_usable)
            .min_by_key(|own| is_primary(&partition, own) != is_primary(parent, index))
        {
            Some(own) => self.link_index(&partition, own.oid, index.oid, constraint),
            None => {
                let key = constraint.map(|constraint| Key { parent: Some(constraint.oid), ..constraint.into() });
                self.install_index(oid, copy, key, true)
            }
        }
    }

    fn link_index(
        &mut self,
        partition: &Relation,
        own: Oid,
        parent: Oid,
        constraint: Option<&Constraint>,
    ) -> Result<()> {
        let own_constraint = partition.constraint_of_index(own).map(|own| own.oid);
        self.edit(partition.oid, |partition| {
            index_mut(partition, own).parent = Some(parent);
            if let Some((own, parent)) = own_constraint.zip(constraint) {
                constraint_mut(partition, own).parent = Some(parent.oid);
            }
        })
    }

    /// `ALTER INDEX … ATTACH PARTITION`.
    pub fn attach_index(&mut self, parent: &Relation, index: &Index, child: &ast::RangeVar) -> Result<()> {
        let (oid, partition) = self.lock_owned_class(Name::from_range(&self.cx, child)?, LockMode::AccessExclusive)?;
        let Some(own) = partition.index(oid) else {
            bail!(INVALID_OBJECT_DEFINITION, "\"{}\" is not an index", child.relname)
        };
        let refusal = format!("cannot attach index \"{}\" as a partition of index \"{}\"", own.name, index.name);
        let constraint = parent.constraint_of_index(index.oid);
        if own.parent == Some(index.oid) {
            return Ok(());
        }
        if partition.partition_of.as_ref().is_none_or(|of| of.parent != parent.oid)
            || own.parent.is_some()
            || partition.indexes.iter().any(|other| other.parent == Some(index.oid))
        {
            bail!(OBJECT_NOT_IN_PREREQUISITE_STATE, "{refusal}");
        }
        if !is_equivalent(own, &translate_index(index, parent, &partition))
            || constraint.is_some() && partition.constraint_of_index(oid).is_none()
        {
            return Err(err!(INVALID_OBJECT_DEFINITION, "{refusal}").detail("The index definitions do not match."));
        }
        self.link_index(&partition, oid, index.oid, constraint)
    }
}

/// The only parameter is the length of the signatures that PostgreSQL's GiST keeps of texts.
fn class_options(method: IndexMethod, class: Option<&str>, written: &[ast::Node]) -> Result<Options> {
    let mut options = Options::new();
    match (method, class) {
        _ if written.is_empty() => {}
        (IndexMethod::Gist, Some("gist_trgm_ops" | "tsvector_ops")) => {
            options::set(&mut options, Owner::Signatures, written)?
        }
        _ => return Err(Error::unsupported("an operator class with parameters")),
    }
    Ok(options)
}

pub fn require_dimensions(types: &dyn TypeCatalog, index: &Index) -> Result<()> {
    let is_for_vectors = matches!(index.structure(0, types), Some(Structure::Vectors(_)));
    if is_for_vectors && types.base_type(index.keys[0].expr.ty()).typmod < 1 {
        return Err(err!(INVALID_PARAMETER_VALUE, "column does not have dimensions")
            .hint("Give its type a number of dimensions, as in vector(384)."));
    }
    Ok(())
}

fn check_shape(table: &Relation, index: &Index) -> Result<()> {
    if index.keys.len() + index.include.len() > MAX_INDEX_COLUMNS {
        bail!(TOO_MANY_COLUMNS, "cannot use more than {MAX_INDEX_COLUMNS} columns in an index");
    }
    let lacking = match index.method {
        IndexMethod::Btree => None,
        _ if index.unique => Some("unique indexes"),
        _ if !index.include.is_empty() && index.method != IndexMethod::Gist => Some("included columns"),
        IndexMethod::Hash | IndexMethod::Hnsw | IndexMethod::Ivfflat if index.keys.len() > 1 => {
            Some("multicolumn indexes")
        }
        _ => None,
    };
    if let Some(feature) = lacking {
        bail!(FEATURE_NOT_SUPPORTED, "access method \"{}\" does not support {feature}", index.method.name());
    }
    let mut used = index.keys.iter().map(|key| &key.expr).chain(&index.predicate).flat_map(Expr::attributes);
    if used.any(|attribute| attribute != 0 && table.column(attribute).generated == Some(Generated::Virtual)) {
        return Err(Error::unsupported("an index on a virtual generated column"));
    }
    // Each partition's index sees only its own rows, so equal keys must fall in the same partition.
    for part in
        table.partition_key.iter().flat_map(|key| &key.keys).filter(|_| index.unique || !index.exclusions.is_empty())
    {
        if !matches!(part, Expr::Attribute(..)) {
            bail!(FEATURE_NOT_SUPPORTED, "unsupported unique constraint with a partition key that has expressions");
        }
        let is_equal =
            |position: usize| index.exclusions.get(position).is_none_or(|test| test.operator_name() == Some("="));
        if !index.keys.iter().enumerate().any(|(position, key)| key.expr == *part && is_equal(position)) {
            bail!(
                FEATURE_NOT_SUPPORTED,
                "unique constraint on partitioned table must include all partitioning columns"
            );
        }
    }
    Ok(())
}
