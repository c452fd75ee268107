//! Tenants, roles and databases.
