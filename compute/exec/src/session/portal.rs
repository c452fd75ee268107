//! Portals: statements with their parameters, ready to run or partly read. A cursor is a portal made by SQL.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use hashbrown::HashMap;
use tarn_sql::plan::Plan;
use tarn_types::{ArcStr, Result, Value, bail};

use super::calls::PortalCall;
use super::rows::Rows;
use super::statement::Statement;
use super::{ResultColumn, RowLayout, Session};

pub(super) struct Portal {
    pub name: ArcStr,
    pub sql: ArcStr,
    /// `None` if it returns no rows.
    pub columns: Option<Rc<[ResultColumn]>>,
    pub layout: RowLayout,
    pub options: Options,
    /// A loop in a routine reads it, across commits and rollbacks, and closes it.
    pub is_pinned: Cell<bool>,
    pub created_at: i64,
    pub call: PortalCall,
    /// Its place among all the portals that the session has made.
    serial: u64,
    /// Empty while it runs, and after a run that failed.
    progress: RefCell<Option<Stage>>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Options {
    pub is_holdable: bool,
    pub is_scrollable: bool,
    pub is_binary: bool,
}

pub(super) enum Stage {
    /// Nothing with an effect has run yet.
    Bound(Bound),
    /// With the tag to end on, unless an execution gives it.
    Reading(Rows, Option<crate::utility::Done>),
    Finished,
}

pub(super) struct Bound {
    pub statement: Rc<Statement>,
    pub parameters: Vec<Value>,
    /// The plan that was made ready when the parameters came, with the version of the catalog then.
    pub plan: Option<(Rc<Plan>, u64)>,
}

impl Portal {
    fn outlives_commit(&self) -> bool {
        self.options.is_holdable || self.is_pinned.get()
    }

    /// A failure leaves the portal unusable.
    pub fn run<T>(&self, step: impl FnOnce(Stage) -> Result<(Stage, T)>) -> Result<T> {
        let Some(stage) = self.progress.take() else {
            bail!(OBJECT_NOT_IN_PREREQUISITE_STATE, "portal \"{}\" cannot be run", self.name);
        };
        let (stage, outcome) = step(stage)?;
        self.progress.replace(Some(stage));
        Ok(outcome)
    }

    /// Looks at the rows, if it is being read and is not running now.
    pub fn with_rows<T>(&self, look: impl FnOnce(&Rows) -> T) -> Option<T> {
        if let Some(Stage::Reading(rows, _)) = &*self.progress.borrow() { Some(look(rows)) } else { None }
    }
}

#[derive(Default)]
pub(super) struct Portals {
    unnamed: RefCell<Option<Rc<Portal>>>,
    named: RefCell<HashMap<ArcStr, Rc<Portal>>>,
    made: Cell<u64>,
}

impl Portals {
    pub fn get(&self, name: &str) -> Option<Rc<Portal>> {
        if name.is_empty() { self.unnamed.borrow().clone() } else { self.named.borrow().get(name).cloned() }
    }

    /// False if there was none.
    pub fn remove(&self, name: &str) -> bool {
        if name.is_empty() { self.unnamed.take().is_some() } else { self.named.borrow_mut().remove(name).is_some() }
    }

    /// Oldest first.
    pub fn named(&self) -> Vec<Rc<Portal>> {
        let mut portals: Vec<_> = self.named.borrow().values().cloned().collect();
        portals.sort_by_key(|portal| portal.serial);
        portals
    }

    pub fn check_free(&self, name: &str) -> Result<()> {
        if self.named.borrow().contains_key(name) {
            bail!(DUPLICATE_CURSOR, "cursor \"{name}\" already exists");
        }
        Ok(())
    }

    pub fn mark(&self) -> u64 {
        self.made.get()
    }

    /// Closes those made since `mark`.
    pub fn roll_back(&self, mark: u64) {
        self.retain(|portal| portal.serial < mark || portal.is_pinned.get());
    }

    pub fn keep_holdable(&self) {
        self.retain(Portal::outlives_commit);
    }

    pub fn clear(&self) {
        self.retain(|_| false);
    }

    fn retain(&self, keeps: impl Fn(&Portal) -> bool) {
        self.unnamed.borrow_mut().take_if(|portal| !keeps(portal));
        self.named.borrow_mut().retain(|_, portal| keeps(portal));
    }
}

/// What a portal returns, and in which form.
pub(super) struct Shape {
    pub columns: Option<Rc<[ResultColumn]>>,
    pub layout: RowLayout,
    pub options: Options,
}

impl Session {
    /// The name must be free, or empty.
    pub(super) fn add_portal(&self, name: ArcStr, sql: ArcStr, shape: Shape, stage: Stage) {
        // A portal ends with the transaction in which it was made, so there has to be one.
        self.with_open(|_| ());
        let (Shape { columns, layout, options }, portals) = (shape, &self.portals);
        let (serial, progress) = (portals.made.replace(portals.mark() + 1), RefCell::new(Some(stage)));
        let portal = Portal {
            name,
            sql,
            columns,
            layout,
            options,
            is_pinned: Cell::new(false),
            created_at: self.statement_timestamp(),
            call: PortalCall::default(),
            serial,
            progress,
        };
        match portal.name.is_empty() {
            true => portals.unnamed.replace(Some(Rc::new(portal))),
            false => portals.named.borrow_mut().insert(portal.name.clone(), Rc::new(portal)),
        };
    }

    /// Before a commit, computes the rest of each `WITH HOLD` cursor. Returns whether any had to run.
    pub(super) fn hold_cursors(&self) -> Result<bool> {
        let mut has_run = false;
        if self.portals.named.borrow().is_empty() {
            return Ok(has_run);
        }
        for portal in self.portals.named().iter().filter(|portal| portal.outlives_commit()) {
            if portal.with_rows(|_| ()).is_none() {
                self.portals.remove(&portal.name);
                continue;
            }
            portal.run(|mut stage| {
                if let Stage::Reading(rows, _) = &mut stage {
                    has_run |= rows.execution.is_some();
                    rows.detach(self)?;
                }
                Ok((stage, ()))
            })?;
        }
        Ok(has_run)
    }
}
