//! Looking for objects that no watch shows, since they are not towline's.

use super::{Api, body::path_of};
use crate::model::{Failure, Probe};

pub(crate) async fn probe(api: &Api, probe: &Probe) -> Result<bool, Failure> {
    for (resource, id) in &probe.objects {
        if api.find(&path_of(resource, id)).await.map_err(|error| error.failure())?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}
