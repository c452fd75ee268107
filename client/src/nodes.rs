//! `tarn cluster status`.

use anyhow::Result;

use crate::api::{Api, ApiOptions};

pub fn show_nodes(options: ApiOptions) -> Result<()> {
    let api = Api::managing(options)?;
    api.print(
        &api.get(api.route(&["nodes"])?)?,
        &["service", "listen", "zone", "role", "votes_in", "leads", "state", "trouble"],
    )
}
