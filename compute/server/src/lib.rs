//! Cores, connections and the PostgreSQL protocol.
