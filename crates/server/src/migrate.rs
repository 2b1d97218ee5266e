//! Moves a data directory into a new cluster, with no server.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use stockade_api::{Error, Result};
use stockade_control::{Control, Moved, SharedKeys, Vault};
use stockade_depot::Depot;
use stockade_store::{DATABASE, NO_WORKER, Store};
use stockade_worker::{AUTHORITY_FILE, LocalWorker};

use crate::config::Config;
use crate::data_dir::{DataDir, Tenant};
use crate::keys::{Keys, SEALING_KEY};
use crate::{Options, assembly, cluster, outside};

/// Also gives the file of the encryption key, which the cluster's workers need. The process must have no child yet.
pub async fn migrate(options: Options, storage: &str, database_ca: Option<&Path>) -> Result<(Moved, PathBuf)> {
    if !options.data_dir.join(DATABASE).exists() {
        let message = format!("{} is no server's data directory", options.data_dir.display());
        return Err(Error::invalid(message, "name it with --data-dir"));
    }
    let (config, depot) = (Config::load(options.config.as_deref(), &options.data_dir)?, Depot::open(storage)?);
    let target = cluster::database(database_ca, 1, NO_WORKER).await?;
    let data_dir = DataDir::claim(&options.data_dir, Tenant::Server)?;
    let (dir, files) = (data_dir.path(), Keys::new(data_dir.path(), &config));
    let encryption_key = files.sealing()?;
    let vault = Vault::new(&encryption_key);
    let authority = files.authority(&vault)?;
    let authority_pem = std::fs::read_to_string(dir.join(AUTHORITY_FILE))
        .map_err(|error| Error::data_io("read the certificate authority", &error))?;
    let keys = SharedKeys { signing: files.signing(&vault)?, authority_pem, depot: SharedKeys::new_depot_key()? };
    let of_worker =
        assembly::worker_settings(&config, &options, Arc::new(outside::configure(&config, &options)?), authority);
    let worker = LocalWorker::open(
        dir,
        stockade_worker::Settings { pool: 0, depot: Some(depot.sealed(keys.depot)), ..of_worker },
    )?;
    let issuer = Arc::new(|_| Err(Error::internal("the server is moving")));
    let settings = assembly::control_settings(dir, &config, &options, issuer, keys.signing);
    let moved =
        Control::move_to_cluster(Store::open(dir)?, Arc::new(worker), settings, &encryption_key, (target, depot, keys))
            .await?;
    Ok((moved, config.sealing_key.unwrap_or_else(|| dir.join(SEALING_KEY))))
}
