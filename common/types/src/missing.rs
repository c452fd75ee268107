//! Functions that PostgreSQL has and Tarn lacks, so that a call is refused as unsupported rather than as a typo.

/// Each feature, with parts of the names of its functions. `^` stands for the start of a name and `$` for its end.
const FEATURES: [(&str, &str); 5] = [
    ("XML", "^xml _to_xml ^xpath"),
    ("that part of PostGIS", "^st_ ^postgis_ ^addgeometrycolumn$ ^box2d$ ^box3d$"),
    ("PostgreSQL's own geometric types", "^point$ ^box$ ^line$ ^lseg$ ^path$ ^polygon$ ^circle$"),
    ("large objects", "^lo_ ^loread$ ^lowrite$"),
    ("encryption with pgcrypto", "^pgp_ ^encrypt$ ^decrypt$ ^encrypt_iv$ ^decrypt_iv$"),
];

/// The unsupported feature that a function of this name belongs to.
pub fn missing_feature(function: &str) -> Option<&'static str> {
    let name = format!("^{function}$");
    FEATURES.iter().find(|(_, parts)| parts.split(' ').any(|part| name.contains(part))).map(|feature| feature.0)
}
