//! Parser, catalog, binder, planner and deparser.
