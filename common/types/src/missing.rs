//! Functions that PostgreSQL has and Tarn lacks, so that a call is refused as unsupported rather than as a typo.

/// Each feature, with parts of the names of its functions. `^` stands for the start of a name and `$` for its end.
const FEATURES: &[(&str, &str)] = &[
    ("XML", "^xml _to_xml ^xpath"),
    ("that part of PostGIS", "^st_ ^postgis_ ^addgeometrycolumn$ ^box2d$ ^box3d$"),
    ("PostgreSQL's own geometric types", "^point$ ^box$ ^line$ ^lseg$ ^path$ ^polygon$ ^circle$"),
    ("large objects", "^lo_ ^loread$ ^lowrite$ ^has_largeobject_privilege$"),
    ("encryption with pgcrypto", "^pgp_ ^encrypt$ ^decrypt$ ^encrypt_iv$ ^decrypt_iv$"),
    ("PostgreSQL's replication", "^pg_logical_ ^pg_replication_ _replication_slot ^pg_promote$ ^pg_log_standby_"),
    ("PostgreSQL's write-ahead log", "^pg_wal ^pg_get_wal_ ^pg_is_wal_ ^pg_switch_wal$ ^pg_backup_ _restore_point$"),
    ("the server's files", "^pg_ls_ ^pg_read_file$ ^pg_read_binary_file$ ^pg_stat_file$ ^pg_control_ _logfile$"),
    ("a configuration file", "^pg_reload_conf$ ^pg_conf_load_time$"),
    ("PostgreSQL's statistics collector", "^pg_stat_get_ ^pg_stat_reset ^pg_stat_clear_ ^pg_stat_force_"),
    ("snapshots as values", "^pg_export_snapshot$ _current_snapshot$ ^pg_snapshot_ ^txid_snapshot_ _in_snapshot$"),
    ("a record of past transactions", "^pg_xact_ ^txid_status$ ^pg_last_committed_xact$"),
    ("event triggers", "^pg_event_trigger_"),
    ("foreign data", "^has_foreign_data_wrapper_privilege$ ^has_server_privilege$"),
];

/// The unsupported feature that a function of this name belongs to.
pub fn missing_feature(function: &str) -> Option<&'static str> {
    let name = format!("^{function}$");
    FEATURES.iter().find(|(_, parts)| parts.split(' ').any(|part| name.contains(part))).map(|feature| feature.0)
}
