//! Functions that PostgreSQL has and Tarn lacks, so that a call is refused as unsupported rather than as a typo.

/// Each feature, with parts of the names of its functions. `^` stands for the start of a name and `$` for its end.
const FEATURES: &[(&str, &str)] = &[
    ("XML", "^xml _to_xml ^xpath"),
    ("that part of PostGIS", "^st_ ^postgis_ ^addgeometrycolumn$ ^box2d$ ^box3d$"),
    (
        "PostgreSQL's own geometric types",
        "^point$ ^box$ ^line$ ^lseg$ ^path$ ^polygon$ ^circle$ ^area$ ^center$ ^diagonal$ ^diameter$ ^height$ ^width$ \
         ^isclosed$ ^isopen$ ^ishorizontal$ ^isvertical$ ^isparallel$ ^isperp$ ^npoints$ ^pclose$ ^popen$ ^radius$ ^slope$",
    ),
    ("large objects", "^lo_ ^loread$ ^lowrite$ ^has_largeobject_privilege$"),
    ("encryption with pgcrypto", "^pgp_ ^encrypt$ ^decrypt$ ^encrypt_iv$ ^decrypt_iv$"),
    (
        "PostgreSQL's replication",
        "^pg_logical_ ^pg_replication_ _replication_slot ^pg_promote$ ^pg_log_standby_ \
         ^pg_show_replication_ ^pg_get_publication_",
    ),
    (
        "PostgreSQL's write-ahead log",
        "^pg_wal ^pg_get_wal_ ^pg_is_wal_ ^pg_switch_wal$ ^pg_backup_ _restore_point$ \
         _wal_summaries$ ^pg_split_walfile_name$",
    ),
    (
        "the server's files",
        "^pg_ls_ ^pg_read_file$ ^pg_read_binary_file$ ^pg_stat_file$ ^pg_control_ _logfile$ \
         ^pg_config$ ^pg_filenode_relation$ ^pg_relation_filepath$ ^pg_tablespace_databases$",
    ),
    ("a configuration file", "^pg_reload_conf$ ^pg_conf_load_time$ ^pg_hba_file_ ^pg_ident_file_ ^pg_show_all_file_"),
    (
        "PostgreSQL's statistics collector",
        "^pg_stat_get_ ^pg_stat_reset ^pg_stat_clear_ ^pg_stat_force_ ^pg_stat_have_",
    ),
    ("snapshots as values", "^pg_export_snapshot$ _current_snapshot$ ^pg_snapshot_ ^txid_snapshot_ _in_snapshot$"),
    ("a record of past transactions", "^pg_xact_ ^txid_status$ ^pg_last_committed_xact$ ^mxid_age$ _multixact_"),
    ("event triggers", "^pg_event_trigger_"),
    ("foreign data", "^has_foreign_data_wrapper_privilege$ ^has_server_privilege$ _fdw_validator$"),
    ("privileges on settings", "^has_parameter_privilege$"),
    ("prepared transactions", "^pg_prepared_xact$"),
    ("PostgreSQL's planner statistics", "^pg_clear_ ^pg_restore_ ^pg_mcv_list_items$ ^pg_get_statisticsobjdef_"),
    ("the system's collations", "^icu_ _collation_actual_version$ ^pg_import_system_collations$"),
    ("extensions as scripts", "^pg_extension_ ^pg_available_extension_versions$ ^pg_get_loaded_modules$"),
    ("PostgreSQL's upgrades in place", "^binary_upgrade_ ^pg_nextoid$ ^pg_stop_making_pinned_objects$"),
    (
        "PostgreSQL's layout of tables and indexes",
        "^brin_ ^gin_clean_ ^amvalidate$ ^currtid2$ ^pg_column_compression$ ^pg_column_toast_ \
         ^pg_indexam_progress_ ^satisfies_hash_partition$",
    ),
    (
        "PostgreSQL's server processes",
        "_memory_contexts$ ^pg_get_shmem_ ^pg_get_aios$ ^pg_get_wait_events$ ^pg_jit_available$ \
         ^pg_numa_available$ ^pg_isolation_test_ ^pg_safe_snapshot_",
    ),
    (
        "the functions behind PostgreSQL's system views",
        "^pg_cursor$ ^pg_lock_status$ ^pg_prepared_statement$ ^pg_timezone_ ^pg_settings_get_flags$ \
         ^pg_get_catalog_foreign_keys$ ^pg_get_object_address$ ^pg_identify_object_as_address$",
    ),
    (
        "PostgreSQL's internal names for functions",
        "^RI_FKey_ ^fmgr_ ^unique_key_recheck$ ^dlog1$ ^dlog10$ ^dround$ ^dtrunc$ ^int8_sum$ ^textlen$ ^numeric_div_trunc$ \
         ^numeric_exp$ ^numeric_ln$ ^numeric_log$ ^numeric_sqrt$ ^similar_escape$",
    ),
    ("that conversion", "^cash_words$ ^to_ascii$ ^pg_lsn$"),
    ("that knowledge of character sets", "^unicode_assigned$ ^unicode_version$ ^pg_encoding_max_length$"),
];

/// The unsupported feature that a function of this name belongs to.
pub fn missing_feature(function: &str) -> Option<&'static str> {
    let name = format!("^{function}$");
    FEATURES.iter().find(|(_, parts)| parts.split(' ').any(|part| name.contains(part))).map(|feature| feature.0)
}
